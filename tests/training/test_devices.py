"""CUDA's rules, and what Windows and Apple's GPU lack, as far as they can be checked here."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensordict import assert_close
from torchrl.collectors import Collector
from torchrl.envs import Compose, InitTracker, StepCounter, TransformedEnv, step_mdp

import torchrl_rqiqn as rq
from tests.fake_cuda import fake_cuda
from tests.helpers import AGENTS, EXPERIMENTS, make_agent, needs, stop_at, tiny, tiny_run
from torchrl_rqiqn.envs.batched import TransformedBatch
from torchrl_rqiqn.envs.usv import BoatFeatures, USVEnv
from torchrl_rqiqn.training.learner import Learner

COVERED = ("usv_quick", "usv_best", "usv_crowded")  # by usv_general, which has all their parts


def test_the_check_finds_what_it_is_for():
    with fake_cuda():
        there = torch.ones(2, device="cuda")
        assert (there + torch.tensor(1.0)).is_cuda
        with pytest.raises(RuntimeError, match="mixes"):
            there + torch.ones(2)
        with pytest.raises(RuntimeError, match="mixes"):
            torch.ones(2)[there.long()]
        early = there.to("cpu", non_blocking=True)
        with pytest.raises(RuntimeError, match="before its copy"):
            early.tolist()
        torch.cuda.synchronize()
        assert early.tolist() == [1, 1]


@pytest.mark.parametrize(
    "words",
    [
        *([f"experiment={name}", *needs(name)] for name in EXPERIMENTS if name not in COVERED),
        ["experiment=gym", "env.id=Taxi-v4", "agent=dqn", "replay.directory=."],
        ["experiment=gym", "env.id=tests.environments:Board-v0", "agent=rainbow"],
        ["experiment=usv", "agent=fqf", "env.actuator_noise=0.1", "replay.directory=."],
        ["experiment=usv", "agent=tqc", "objective=cvar", "env.actuator_noise=0.1"],
        [
            "experiment=gym",
            "env.id=tests.environments:Dials-v0",
            "agent.recurrent=true",
            "agent.sequence=4",
        ],
    ],
    ids=lambda words: "-".join(word.split("=")[1] for word in words[:3]),
)
def test_a_run_keeps_to_cudas_rules_through_a_resume(words, cuda, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "experiment=offline" in words:
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
        rq.record(*rq.load_run(request.getfixturevalue("cartpole_run")), "cart-v0", 5)
        words = [*words, "dataset=cart-v0"]
    short = ["total_frames=160", "schedule.warmup=32", "evaluation.validations=1", "device=cuda"]
    short += ["evaluation.calibration_episodes=2", "env.max_steps=10"]
    short += ["env.evaluation_max_steps=10"] * words[0].startswith("experiment=usv")
    with cuda():
        stop_at(96, lambda: tiny_run("run", *words, *short, "network.head=[8]"))
        assert rq.resume("run")["updates"] == 8
    assert all(parameter.is_cpu for parameter in rq.load_policy("run").parameters())


def test_a_resumed_replay_is_back_on_the_gpu(cuda, tmp_path, monkeypatch):
    places, learn = set(), Learner.learn

    def watched(self, frames):
        places.add(self.replay.storage[:1]["action"].device.type)
        return learn(self, frames)

    with cuda():
        stop_at(96, lambda: tiny_run(tmp_path, "experiment=cartpole", "device=cuda"))
        monkeypatch.setattr(Learner, "learn", watched)
        rq.resume(tmp_path)
    assert places == {"cuda"}


def test_evaluation_acts_on_the_gpu_and_gives_the_cpus_figures(cuda, boat_run, monkeypatch):
    places, forward = set(), rq.QuantileActor.forward

    def watched(self, state):
        places.add(state["features"].device.type)
        return forward(self, state)

    expected = rq.evaluate(boat_run, calibration_episodes=2)
    monkeypatch.setattr(rq.QuantileActor, "forward", watched)
    with cuda():
        found = rq.evaluate(boat_run, calibration_episodes=2, device="cuda")
    assert places == {"cuda"}
    for name in ("returns", "calibration_error"):
        assert found[name] == pytest.approx(expected[name], abs=1e-3)


def test_a_replay_must_fit_the_gpu_that_holds_it(tmp_path):
    words = ["experiment=cartpole", "total_frames=20000000", "replay.capacity=20000000"]
    with fake_cuda(), pytest.raises(ValueError, match=r"needs 1\.9 GB of memory, and 1\.1 GB is"):
        tiny_run(tmp_path, *words, "device=cuda")


@pytest.mark.filterwarnings("ignore:No target network updater")
def test_a_users_loop_with_a_cuda_environment(cuda):
    with cuda():
        env = USVEnv(4, device="cuda").append_transform(BoatFeatures(1))
        network = rq.ValueNetwork(
            torch.nn.Linear(29, 8), rq.ImplicitQuantileHead(8, 9), ["features"]
        )
        actor = rq.QuantileActor(network, env.action_spec).to("cuda")
        loss, n_step = rq.RQIQNLoss(actor, radius=0.1), rq.NStep(3, 0.99)
        for batch in Collector(env, actor, frames_per_batch=16, total_frames=32):
            assert loss(n_step(batch))["loss"].is_cuda
        assert rq.play(env, actor, max_steps=3).shape == (4, 3)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_loss_holds_no_float64_which_mps_lacks(agent):
    loss = make_agent(agent, torch.nn.Linear(5, 8), 8, 3)[1]
    assert {tensor.dtype for tensor in [*loss.buffers(), *loss.parameters()]} == {torch.float32}


def test_training_needs_neither_the_resource_module_nor_to_open_a_folder(tmp_path):
    code = f"""
import os, sys, psutil, torch, torchrl
sys.modules["resource"] = None
del os.O_DIRECTORY, psutil.RLIMIT_AS
import torchrl_rqiqn as rq
rq.train({tiny("experiment=cartpole", "run_dir=run")})
print(rq.evaluate("run")["episodes"])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == "2", done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("experiment", ["usv", "cartpole", "atari_fast"])
def test_no_file_is_deleted_or_replaced_while_it_is_mapped(experiment, tmp_path, monkeypatch):
    words = [f"experiment={experiment}", *needs(experiment), "total_frames=160"]
    stop_at(96, lambda: tiny_run(tmp_path, *words, "replay.prioritized=true"))
    removed = []
    gc.collect()  # or an earlier test's replay on disk may be removed during this one

    def checked(function, position):
        def call(*paths, **options):
            removed.append(Path(paths[position]).name)
            assert str(paths[position]) not in Path("/proc/self/maps").read_text()
            return function(*paths, **options)

        return call

    monkeypatch.setattr(os, "unlink", checked(os.unlink, 0))
    monkeypatch.setattr(os, "replace", checked(os.replace, 1))
    rq.resume(tmp_path)
    assert {"state-000000000096.pt", "last.pt"} <= set(removed)


def test_a_batch_resets_as_torchrls_does_and_waits_less_for_the_gpu():
    def played(kind):
        with fake_cuda() as rules:
            boats = USVEnv(5, max_steps=3, seed=0, device="cuda")
            env = kind(boats, Compose(BoatFeatures(2), InitTracker(), StepCounter()))
            state = env.reset().set("action", torch.arange(5, device="cuda"))
            state = step_mdp(env.step(state))
            state["done"][::2] = True
            before = rules.waits
            return env.maybe_reset(state), rules.waits - before

    (ours, our_waits), (stock, stock_waits) = played(TransformedBatch), played(TransformedEnv)
    assert_close(ours, stock)
    assert ours["step_count"].view(-1).tolist() == [0, 1, 0, 1, 0]
    assert our_waits + 5 <= stock_waits
