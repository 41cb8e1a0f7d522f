"""Stubs with predictable output, and runs small enough for tests."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import Categorical
from torchrl.modules import QValueActor
from torchrl.objectives import HardUpdate

import torchrl_rqiqn as rq
from torchrl_rqiqn._compiled import has_compiler
from torchrl_rqiqn.modules import ValueHead
from torchrl_rqiqn.training.learner import Learner
from torchrl_rqiqn.training.loop import Stopped

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
EXPERIMENTS = sorted(path.stem for path in ROOT.glob("configs/experiment/*.yaml"))
RQIQN = str(Path(sys.executable).with_name("rqiqn"))
needs_cuda = pytest.mark.cuda
needs_compiler = pytest.mark.skipif(not has_compiler(), reason="no C++ compiler")

OPEN_WATER = {
    "start": [10, 10],
    "goal": [40, 10],
    "heading": 0,
    "speed": 0,
    "vortices": [],
    "obstacles": [],
}
TINY = {
    "total_frames": 320,
    "progress": "false",
    "env.num_envs": 4,
    "env.max_steps": 30,
    "schedule.warmup": 64,
    "schedule.collect": 16,
    "schedule.update_every": 16,
    "schedule.target_every": 64,
    "replay.batch_size": 8,
    "replay.capacity": 200,
    "evaluation.episodes": 2,
    "evaluation.calibration_episodes": 0,
    "evaluation.validations": 2,
    "evaluation.validate_from": 0,
    "evaluation.validation_episodes": 2,
}


def tiny(*overrides):
    """Overrides for a run of a few updates."""
    given = dict(word.split("=", 1) for word in overrides)
    boat = given.get("experiment", "usv").startswith("usv")
    values = {**TINY, **({"env.evaluation_max_steps": 30} if boat else {}), **given}
    return [f"{key}={value}" for key, value in values.items()]


def tiny_run(folder, *overrides):
    rq.train(tiny(f"run_dir={folder}", *overrides))
    return folder


def gym_run(folder, name, *overrides):
    """A tiny run on a task of ``environments.py``."""
    return tiny_run(folder, "experiment=gym", f"env.id=tests.environments:{name}-v0", *overrides)


def needs(experiment):
    """What an experiment needs for a tiny run."""
    if "atari" in experiment:
        return ["total_frames=80", "replay.batch_size=2", "network.head=[8]", "env.max_steps=10"]
    own = {"gym": ["env.id=Acrobot-v1"], "torchrl": ["env._target_=tests.environments.Walk"]}
    return own.get(experiment, [])


def stop_at(frames, work, number=signal.SIGTERM):
    """Sends this process a signal once training reaches ``frames``."""
    learn = Learner.learn

    def interrupted(self, now):
        if now >= frames:
            signal.raise_signal(number)
        return learn(self, now)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "learn", interrupted)
        with pytest.raises(Stopped, match="rqiqn resume"):
            work()


def rqiqn(*arguments, **options):
    """Runs the installed command."""
    command = [RQIQN, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


class Table(nn.Module):
    """Quantiles looked up in ``[states, steps, actions]``; the observation is the state's index."""

    def __init__(self, values):
        super().__init__()
        self.values = nn.Parameter(torch.as_tensor(values, dtype=torch.float32).clone())

    def forward(self, observation, tau):
        step = (tau * self.values.shape[1]).long().clamp_max(self.values.shape[1] - 1)
        return self.values[observation.unsqueeze(-1), step]


def table_actor(values, **options):
    table = Table(values)
    network = TensorDictModule(table, ["observation", "tau"], ["quantiles"])
    _, steps, actions = table.values.shape
    return rq.QuantileActor(
        network, Categorical(actions), fractions=rq.GridFractions(steps), **options
    )


def transitions(observation, action, reward, next_observation, terminated=False, **entries):
    action = torch.as_tensor(action)
    column = (*action.shape, 1)
    ended = torch.as_tensor(terminated).expand(action.shape).reshape(column)
    after = {
        "observation": next_observation,
        "reward": torch.as_tensor(reward, dtype=torch.float32).expand(action.shape).reshape(column),
        "terminated": ended,
        "done": ended,
    }
    return TensorDict(
        {"observation": observation, "action": action, "next": after, **entries}, action.shape
    )


AGENTS = ("rqiqn", "iqn", "qrdqn", "dqn", "c51", "rainbow")
DISTRIBUTIONAL = tuple(agent for agent in AGENTS if agent != "dqn")


def make_agent(
    agent, encoder, features, actions, gamma=0.5, in_keys=("observation",), masked=False, **options
):
    """An actor, its loss with grid fractions so that it is deterministic, and a target updater."""
    spec, grid = Categorical(actions), rq.GridFractions(16)
    head = {
        "dqn": lambda: ValueHead(features, actions),
        "qrdqn": lambda: rq.FixedQuantileHead(features, actions, quantiles=16),
        "c51": lambda: rq.CategoricalHead(features, actions, atoms=41),
        "rainbow": lambda: rq.CategoricalHead(features, actions, atoms=41, dueling=True),
    }.get(agent, lambda: rq.ImplicitQuantileHead(features, actions))()
    network = rq.ValueNetwork(encoder, head, in_keys)
    if agent in ("c51", "rainbow"):
        actor = rq.CategoricalActor(network, spec, torch.linspace(-10, 10, 41))
        loss = rq.CategoricalLoss(actor, gamma=gamma, double_dqn=agent == "rainbow", **options)
    elif agent == "dqn":
        actor = QValueActor(network, spec=spec, action_mask_key="action_mask" if masked else None)
        loss = rq.ExpectedValueLoss(actor, action_space="categorical", **options)
    else:
        actor = rq.QuantileActor(network, spec, fractions=grid)
        robust = agent == "rqiqn"
        loss = rq.RQIQNLoss(actor, radius=0.02 * robust, kappa=0.0 if robust else 1.0, **options)
    if agent not in ("c51", "rainbow"):
        loss.make_value_estimator(gamma=gamma)
    return actor, loss, HardUpdate(loss, value_network_update_interval=1)


def fit(loss, updater, batch, steps=150, lr=0.02):
    """Trains on one batch, and returns the first and last loss."""
    loss(batch.copy())  # lazy layers take their shapes
    optimizer, values = torch.optim.Adam(loss.parameters(), lr), []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)
        value = loss(batch.copy())["loss"]
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        updater.step()
        values.append(value.item())
    return values[0], values[-1]


OWN_TASK = """
import gymnasium

class Same(gymnasium.Wrapper):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {"mine": 7}

gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv")
"""
