"""Evaluation: a task's metrics, and whether the predicted quantiles are right."""

from collections import defaultdict
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from torchrl_rqiqn.modules import QuantileActor
from torchrl_rqiqn.tasks import Split, Task
from torchrl_rqiqn.tasks.episodes import derive_seed, horizon, own_randomness, play, returns_to_go

COVERAGE_TAU = torch.arange(1, 20) / 20


def measure(task: Task, actor: TensorDictModuleBase, split: Split, episodes: int) -> dict[str, Any]:
    """Each metric's mean over a split's episodes; ``None`` where it applies to none of them."""
    columns = defaultdict(list)
    with own_randomness(derive_seed(split)):
        for env in task.waves(split, episodes):
            steps = play(env, actor, [("next", name) for name in task.outcomes])
            for name, values in task.episode_metrics(steps, split).items():
                columns[name].append(values.double())
    means = {name: torch.cat(parts).nanmean() for name, parts in columns.items()}
    figures = {name: None if mean.isnan() else float(mean) for name, mean in means.items()}
    return {"episodes": episodes, **figures}


def evaluate_actor(task: Task, actor: TensorDictModuleBase) -> dict[str, Any]:
    """Everything that a run reports: test metrics and, for a distribution, its calibration."""
    results = measure(task, actor, Split.TEST, task.test_episodes()) | task.agent_metrics(actor)
    episodes = task.config.evaluation.calibration_episodes
    if isinstance(actor, QuantileActor) and episodes:
        results |= calibration(task, actor, episodes)
    return results


class PredictingPolicy(TensorDictModuleBase):
    """Acts as ``policy`` does, and writes ``"predicted"``: its action's quantiles at ``tau``."""

    def __init__(self, actor: QuantileActor, tau: Tensor) -> None:
        super().__init__()
        self.actor, self.tau = actor, tau
        self.in_keys, self.out_keys = actor.in_keys, [*actor.out_keys, "predicted"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        action = self.actor(tensordict)["action"]
        quantiles = self.actor.quantiles(tensordict, self.tau)
        return tensordict.set("predicted", self.actor.taken(quantiles, action))


def calibration(task: Task, actor: QuantileActor, episodes: int) -> dict[str, Any]:
    """How often realised discounted returns fall below each predicted quantile.

    A step counts if it lies a horizon before the time limit, however its episode ended: dropping
    truncated episodes would keep only those that end early.
    """
    gamma = task.config.agent.gamma
    usable = task.time_limit(Split.CALIBRATION) - horizon(gamma) + 1
    below, crossings, count = torch.zeros_like(COVERAGE_TAU).double(), 0, 0
    with own_randomness(derive_seed(Split.CALIBRATION)):
        for env in task.waves(Split.CALIBRATION, episodes if usable > 0 else 0):
            steps = play(env, PredictingPolicy(actor, COVERAGE_TAU), ["predicted"])
            if (transform := task.learning_reward()) is not None:
                steps = transform(steps)
            returns = returns_to_go(steps["next", "reward"].squeeze(-1), gamma)
            counted = steps["alive"] & (torch.arange(steps.shape[1]) < usable)
            predicted = steps["predicted"][counted]
            below += (returns[counted].unsqueeze(-1) < predicted).sum(0)
            crossings += int((predicted.diff() < 0).sum())
            count += len(predicted)
    if not count:
        return {"calibration_steps": 0}
    return {
        "calibration_steps": count,
        "calibration_error": float((below / count - COVERAGE_TAU).abs().mean()),
        "crossing_rate": crossings / (count * (len(COVERAGE_TAU) - 1)),
        "coverage": {
            f"{tau:.2f}": share
            for tau, share in zip(COVERAGE_TAU.tolist(), (below / count).tolist(), strict=True)
        },
    }
