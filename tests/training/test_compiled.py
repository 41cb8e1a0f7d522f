import itertools
import os
import random
from functools import partial

import gymnasium
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictSequential
from torchrl.data import Categorical
from torchrl.envs import ExplorationType, set_exploration_type

import torchrl_rqiqn as rq
from tests.helpers import (
    AGENTS,
    needs_compiler,
    needs_cuda,
    rqiqn,
    stop_at,
    table_actor,
    tiny,
    tiny_run,
)
from torchrl_rqiqn._compiled import Compiled
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.envs.usv import BoatFeatures, USVEnv
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Split, make_task


@needs_compiler
def test_tracing_changes_nothing_and_a_branch_on_a_value_runs_eagerly():
    total = torch.ones(())
    add = Compiled(lambda x: [x + torch.rand(2) * total.mul_(2)], [total])
    draws = torch.rand(2, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(add(torch.zeros(2))[0], 2 * draws[0])
    strided = torch.arange(4.0)[::2]
    torch.testing.assert_close(add(strided)[0], strided + 4 * draws[1])
    size = Compiled(lambda x: [x * total.add_(1) if x.sum() > 0 else -x], [total])
    assert [size(torch.tensor([x]))[0].item() for x in (2.0, -3.0)] == [2 * 5, 3]


class Varied(torch.nn.Module):
    """Random layers, mixed by scalars that are views into parameters and intermediate results."""

    def __init__(self, chance):
        super().__init__()
        widths = [5, *(chance.choice([1, 3, 17, 32]) for _ in range(2)), 3]
        self.layers = torch.nn.ModuleList(
            itertools.starmap(torch.nn.Linear, itertools.pairwise(widths))
        )
        self.gains = torch.nn.Parameter(torch.randn(3, 4))
        scalars = [
            lambda w, x, i: (2 * w)[i % 3, i],
            lambda w, x, i: w.exp().T[i].unbind()[2] * 1,
            lambda w, x, i: x.mean(1).flip(0)[i].clone(),
            lambda w, x, i: w.softmax(1).view(-1)[5 + i :][2],
        ]
        steps = [
            lambda layer, x, s: s * layer(x).tanh(),
            lambda layer, x, s: torch.nn.functional.layer_norm(layer(x), layer.bias.shape) + s,
            lambda layer, x, s: torch.addmm(layer.bias, x, layer.weight.T, beta=0.5, alpha=2) - s,
            lambda layer, x, s: layer(x).relu().maximum(s),
        ]
        self.plan = [
            (chance.choice(scalars), chance.choice(steps), chance.randint(1, 3)) for _ in range(3)
        ]

    def forward(self, x):
        for layer, (scalar, step, index) in zip(self.layers, self.plan, strict=True):
            x = step(layer, x, scalar(self.gains, x, index))
        return x


@needs_compiler
@pytest.mark.slow
def test_compiled_equals_eager_on_varied_networks_and_their_gradients():
    networks = [Varied(random.Random(seed)) for seed in range(8)]

    def run(x, s):
        outputs = [network(x) for network in networks]
        weights = [network.layers[0].weight for network in networks]
        gradients = torch.autograd.grad(sum(output.square().mean() for output in outputs), weights)
        return [x * (s * 2)[2], *(output.detach() for output in outputs), *gradients]

    inputs = torch.randn(20, 5), torch.randn(4)
    torch.testing.assert_close(list(Compiled(run)(*inputs)), run(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_compiler_that_fails_costs_one_line(tmp_path):
    (tmp_path / "cc").write_text(
        '#!/bin/sh\ncase "$1" in --version|-v) echo "g++ (GCC) 12.2.0";; *) exit 1;; esac'
    )
    (tmp_path / "cc").chmod(0o755)
    variables = {"CXX": str(tmp_path / "cc"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    words = tiny("experiment=cartpole", "compile=true")
    done = rqiqn("train", *words, cwd=tmp_path, env=os.environ | variables)
    assert done.returncode == 0
    ours = [line for line in done.stderr.splitlines() if "No CUDA runtime" not in line]  # torch's
    assert [line.endswith("runs eagerly.") for line in ours] == [True]


@needs_compiler
def test_a_compiled_policy_follows_weights_risk_and_masks():
    actor = table_actor([[[0, 1, -9], [4, 1, -9]]])  # a gamble, a sure thing, and a bad action
    policy = rq.CompiledPolicy(actor)

    def action(**entries):
        return policy(TensorDict(observation=[0], **entries, batch_size=[1]))["action"].item()

    assert action() == 0
    assert action(action_mask=[[False, False, True]]) == 2
    actor.risk = rq.CVaR(0.5)
    assert action() == 1
    actor.network.module.values.data[..., 2] = 9
    assert action() == 2


@needs_compiler
@pytest.mark.filterwarnings("ignore:No target network updater")
@pytest.mark.slow
def test_compiled_equals_eager_with_fresh_randomness():
    envs = [USVEnv(8, seed=0, substeps=2) for _ in range(2)]
    envs[1].compile()
    features = [BoatFeatures(1, navigate_at=2, course=True) for _ in envs]
    features[1].compile()
    envs = [env.append_transform(one) for env, one in zip(envs, features, strict=True)]
    action = torch.randint(9, (8,))
    eager, compiled = (env.step(env.reset().set("action", action)) for env in envs)
    torch.testing.assert_close(compiled.to_dict(), eager.to_dict(), atol=1e-4, rtol=1e-5)

    network = rq.ValueNetwork(torch.nn.Linear(26, 8), rq.ImplicitQuantileHead(8, 9, []))
    actor = rq.QuantileActor(network, Categorical(9), fractions=4)
    loss = rq.RQIQNLoss(actor, radius=rq.RadiusSchedule.over(10))
    rq_compile = partial(torch.compile, fullgraph=True, backend="aot_eager")
    fast, results = rq_compile(loss), []
    for objective, frames in [(loss, 0), (fast, 0), (loss, 5), (fast, 5)]:
        loss.set_frames(frames)
        torch.manual_seed(1)
        value = objective(eager.copy())["loss"]
        results.append([value, *torch.autograd.grad(value, list(actor.parameters()))])
    torch.testing.assert_close(results[1::2], results[::2], rtol=1e-4, atol=1e-4)
    assert results[1][0] != results[3][0]
    assert fast(eager.copy())["loss"] != fast(eager.copy())["loss"]

    policy = rq_compile(TensorDictSequential(actor, rq.EpsilonGreedy(Categorical(9), 10)))
    with set_exploration_type(ExplorationType.RANDOM), torch.no_grad():
        first, second = (policy(eager.select("observation")) for _ in range(2))
    assert not torch.equal(first["action"], second["action"])
    assert not torch.equal(first["quantiles"], second["quantiles"])


@needs_compiler
@pytest.mark.parametrize("options", [{}, {"backend": "eager"}])
def test_a_compiled_boat_follows_changes_to_its_physics(options, monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda record, *_: record)
    eager, compiled = (USVEnv(4, seed=0, substeps=2) for _ in range(2))
    states = eager.reset(), compiled.compile(**options).reset()
    for current in (1.0, 3.0):
        for env, state in zip((eager, compiled), states, strict=True):
            env.physics.current = current
            env.step(state.set("action", torch.arange(4)))
        torch.testing.assert_close(*(state["next"].to_dict() for state in states))


@needs_compiler
def test_a_compiled_run_equals_an_eager_one(tmp_path):
    masked = ["experiment=gym", "env.id=Taxi-v4", "exploration.longest_hold=5", "network.scale=10"]
    update = ["replay.prioritized=true", "optimizer.max_grad_norm=1", "optimizer.eps=1e-3"]
    runs = [
        tiny_run(tmp_path / str(flag), *masked, *update, f"compile={flag}")
        for flag in (False, True)
    ]
    torch.testing.assert_close(
        *(RunFolder(run).load_weights("last") for run in runs), rtol=0, atol=1e-4
    )


@needs_compiler
@pytest.mark.parametrize("agent", [*AGENTS, "fqf", "tqc"])
def test_every_agents_trace_repeats_its_eager_run(agent, tmp_path, monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda record, *_: torch.no_grad()(record))
    task = {"dqn": "Taxi-v4", "c51": "Blackjack-v1", "tqc": "Pendulum-v1"}.get(agent, "CartPole-v1")
    shared = ["experiment=gym", f"env.id={task}", f"agent={agent}", "optimizer.eps=1e-3"]
    shared += ["network.scale=10", f"agent.munchausen={agent == 'iqn'}"]
    runs = [tiny_run(tmp_path / str(flag), *shared, f"compile={flag}") for flag in (False, True)]
    torch.testing.assert_close(
        *(RunFolder(run).load_weights("last") for run in runs), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("experiment", ["usv", "usv_paper"])
def test_a_run_compiles_its_boats_and_their_features(experiment, monkeypatch):
    compiled = []
    for kind in (USVEnv, BoatFeatures):
        monkeypatch.setattr(kind, "compile", lambda self: compiled.append(type(self)))
    task = make_task(train_config([f"experiment={experiment}"]))
    task.compile(task.env(Split.TRAINING, range(1)))
    assert set(compiled) == ({USVEnv, BoatFeatures} if experiment == "usv" else {USVEnv})


def test_without_a_compiler_it_says_so_and_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert (
        rq.train(tiny(f"run_dir={tmp_path}", "experiment=cartpole", "compile=true"))["updates"]
        == 16
    )
    assert "no C++ compiler" in capsys.readouterr().err


def test_without_a_compiler_each_compiled_part_says_so_and_runs(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.delattr("torch._inductor.compile")
    observations = []
    for flag in (False, True):
        env = gymnasium.make("torchrl_rqiqn.envs.usv.gym:USV-v0", compile=flag)
        env.reset(seed=0)
        observations.append(env.step(8)[0].tolist())
        assert ("no C++ compiler" in capsys.readouterr().err) == flag
    assert observations[0] == observations[1]
    policy = rq.CompiledPolicy(table_actor([[[0, 1]]]))
    assert policy(TensorDict(observation=[0], batch_size=[1]))["action"] == 1
    assert "no C++ compiler" in capsys.readouterr().err


ON_A_GPU = {
    "boat": ["experiment=usv", "replay.prioritized=true"],
    "masks": ["experiment=gym", "env.id=Taxi-v4", "agent=rainbow", "network.scale=10"],
    "cvar": ["experiment=cartpole", "objective=cvar"],
    "continuous": ["experiment=pendulum"],
    "atari": ["experiment=atari_fast", "total_frames=160", "env.max_steps=10", "bfloat16=false"],
}


@needs_cuda
@pytest.mark.parametrize("case", ON_A_GPU)
def test_cuda_graphs_give_the_eager_weights_and_resume_exactly(case, tmp_path):
    def run(name, *words):
        return tiny_run(
            tmp_path / name, *ON_A_GPU[case], "device=cuda", "optimizer.eps=1e-3", *words
        )

    run("eager", "compile=false")
    run("graphs", "compile=true", "cuda_graphs=true")
    stop_at(96, lambda: run("resumed", "compile=true", "cuda_graphs=true"))
    rq.resume(tmp_path / "resumed")
    eager, graphs, resumed = (
        RunFolder(tmp_path / name).load_weights("last") for name in ("eager", "graphs", "resumed")
    )
    torch.testing.assert_close(graphs, eager, rtol=0, atol=1e-3)
    if case != "atari":  # an emulator's state cannot be saved
        torch.testing.assert_close(resumed, graphs, rtol=0, atol=0)
