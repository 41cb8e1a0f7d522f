import math
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

import torchrl_rqiqn as rq
from tests.helpers import AGENTS, ROOT, needs, tiny
from torchrl_rqiqn import configs
from torchrl_rqiqn._seeding import derive_seed
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.configs.schema import OptimizerConfig
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import make_task


def names(group):
    return sorted(path.stem for path in Path(configs.__file__).parent.glob(f"{group}/*.yaml"))


def trains(folder, *overrides):
    """Whether a few updates change the weights from where a run without updates leaves them."""
    quick = [*overrides, "evaluation.validations=0", "evaluation.episodes=1"]
    summary = rq.train(tiny(f"run_dir={folder}", *quick))
    config = RunFolder(folder).read_config()
    task = make_task(config)
    torch.manual_seed(derive_seed(config.seed))
    start, end = config.agent.actor(task), rq.load_policy(folder)
    pairs = list(zip(start.parameters(), end.parameters(), strict=True))
    moved = max((a - b).abs().max().item() for a, b in pairs)
    return summary["updates"] > 0 and 0 < moved < 4 * summary["updates"] * config.optimizer.lr


# usv_general has every part of usv_best and usv_crowded.
DISCRETE = sorted(set(names("experiment")) - {"pendulum", "offline", "usv_best", "usv_crowded"})


@pytest.mark.parametrize("experiment", DISCRETE)
@pytest.mark.parametrize("agent", AGENTS)
def test_every_experiment_takes_every_agent(experiment, agent, tmp_path):
    words = [f"experiment={experiment}", f"agent={agent}", *needs(experiment)]
    # Every second pair trains, which gives each experiment three agents.
    if (DISCRETE.index(experiment) + AGENTS.index(agent)) % 2:
        assert train_config(words).agent.name == agent
    else:
        assert trains(tmp_path / "run", *words)


@pytest.mark.parametrize("agent", sorted(set(names("agent")) - set(AGENTS)))
def test_every_variant_trains(agent, tmp_path):
    experiment = "pendulum" if agent == "tqc" else "cartpole"
    assert trains(tmp_path / "run", f"experiment={experiment}", f"agent={agent}")


@pytest.mark.parametrize("agent", ["rqiqn", "iqn", "qrdqn"])
@pytest.mark.parametrize("seed", range(3))
def test_the_switches_combine(agent, seed, tmp_path):
    switches = [
        "agent.double",
        "agent.dueling",
        "agent.noisy",
        "agent.munchausen",
        "replay.prioritized",
    ]
    torch.manual_seed(seed)
    chosen = [f"{name}={seed == 0 or bool(torch.rand(()) < 0.5)}" for name in switches]
    masked = ["experiment=gym", "env.id=Taxi-v4", "network.scale=10", "agent.radius.initial=1"]
    assert trains(tmp_path / "run", *masked, f"agent={agent}", f"agent.n_step={1 + seed}", *chosen)


@pytest.mark.parametrize(
    ("agent", "lr", "eps", "steps", "prioritized", "outputs"),
    [
        ("dqn", 6.25e-5, 1.5e-4, 1, False, 1),
        ("c51", 2.5e-4, 3.125e-4, 1, False, 51),
        ("qrdqn", 5e-5, 3.125e-4, 3, True, 200),
        ("iqn", 5e-5, 3.125e-4, 3, False, 1),
        ("rainbow", 6.25e-5, 1.5e-4, 3, True, 51),
        ("rqiqn", 5e-5, 3.125e-4, 3, False, 1),
    ],
)
def test_dopamines_protocol(agent, lr, eps, steps, prioritized, outputs):
    config = train_config(["experiment=atari", f"agent={agent}"])
    own, replay, schedule = config.agent, config.replay, config.schedule
    assert config.optimizer == OptimizerConfig(lr, eps, 1, max_grad_norm=None, weight_decay=0)
    assert (own.gamma, own.n_step, own.double, own.dueling, own.noisy) == (
        0.99,
        steps,
        False,
        False,
        False,
    )
    assert (replay.capacity, replay.batch_size, replay.prioritized) == (10**6, 32, prioritized)
    assert (replay.alpha, replay.beta) == (0.5, 0.5)
    assert (schedule.warmup, schedule.update_every, schedule.target_every) == (20_000, 4, 8000)
    assert (config.exploration.end, config.exploration.frames) == (0.01, 250_000)
    assert (config.env.sticky_actions, config.env.max_steps, config.total_frames) == (
        0.25,
        27_000,
        5e7,
    )

    task = make_task(config)
    actor = config.agent.actor(task)
    loss, layers = config.agent.loss(config, actor), list(actor.modules())
    assert task.log_every == 250_000
    pads = [layer.padding for layer in layers if isinstance(layer, nn.ZeroPad2d)]
    assert pads == [(2, 2, 2, 2), (1, 2, 1, 2), (1, 1, 1, 1)]
    dense, last = [layer for layer in layers if isinstance(layer, nn.Linear)][:2]
    assert (dense.weight.shape, last.out_features) == ((512, 7744), 6 * outputs)
    bound = math.sqrt(6 / (7744 + 512)) if agent == "dqn" else 3**0.25 / math.sqrt(7744)
    assert dense.weight.abs().max().item() == pytest.approx(bound, rel=1e-3)
    assert not dense.bias.any()
    if agent == "dqn":
        assert loss.loss_function == "l2"
    elif outputs == 51:
        assert actor.support[[0, -1]].tolist() == [-10, 10]
    else:
        assert loss.kappa == (agent != "rqiqn")
        assert loss.schedule == rq.RadiusSchedule(float(agent == "rqiqn"), 3.75e6, 1.2e-6)
    if agent.endswith("iqn"):
        counts = [loss.fractions, loss.target_fractions, actor.fractions]
        assert counts == [rq.UniformFractions(count) for count in (64, 64, 32)]
        assert loss.target_rule == rq.Greedy()
        torch.testing.assert_close(actor.network.head.frequencies / math.pi, torch.arange(1.0, 65))


def test_the_papers_boat_recipe():
    config = train_config(["experiment=usv_paper"])
    layers = config.agent.actor(make_task(config)).modules()
    shapes = [tuple(layer.weight.shape) for layer in layers if isinstance(layer, nn.Linear)]
    assert shapes == [(16, 2), (16, 2), (176, 22), (64, 208), (64, 64), (9, 64), (208, 64)]
    dqn = train_config(["experiment=usv_paper", "agent=dqn"])
    assert (config.schedule.update_every, config.optimizer.max_grad_norm) == (4, 0.5)
    assert (dqn.schedule.update_every, dqn.optimizer.max_grad_norm, dqn.agent.kappa) == (1, 10, 1)


@pytest.mark.parametrize(("sweep", "jobs"), [("atari_figure3", 126), ("atari_figure4", 12)])
def test_sweeps_name_real_settings(sweep, jobs):
    params = OmegaConf.load(ROOT / f"configs/sweep/{sweep}.yaml").hydra.sweeper.params
    choices = {key: values.split(",") for key, values in params.items()}
    assert math.prod(map(len, choices.values())) == jobs
    for index in range(max(map(len, choices.values()))):
        config = train_config(
            [f"{key}={values[index % len(values)]}" for key, values in choices.items()]
        )
        assert make_task(config).action_spec.n >= 6
