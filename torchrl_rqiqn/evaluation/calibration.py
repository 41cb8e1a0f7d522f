"""Whether the predicted quantiles are right."""

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from torchrl_rqiqn._devices import copy_on
from torchrl_rqiqn._seeding import derive_seed, own_randomness
from torchrl_rqiqn.data.episodes import at_end, horizon, play, returns_to_go
from torchrl_rqiqn.functional import Mean
from torchrl_rqiqn.modules import QuantileModule
from torchrl_rqiqn.tasks import Split, Task

COVERAGE_TAU = torch.arange(1, 20) / 20
CALIBRATION_KEYS = ("calibration_steps", "calibration_error", "crossing_rate", "coverage")


class PredictingPolicy(TensorDictModuleBase):
    """Acts as ``actor`` does, and writes ``"predicted"``: its action's quantiles, with no risk.

    Args:
        tau: the fractions; by default the actor's own grid.
    """

    def __init__(self, actor: QuantileModule, tau: Tensor | None = None) -> None:
        super().__init__()
        self.actor, self.tau = actor, tau
        self.in_keys, self.out_keys = actor.in_keys, [*actor.out_keys, "predicted"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        actor, quantiles = self.actor, self.actor(tensordict)["quantiles"]
        if self.tau is not None or not isinstance(actor.risk, Mean):
            tau = actor.fractions.grid(quantiles) if self.tau is None else self.tau
            quantiles = actor.quantiles(tensordict, tau)
        return tensordict.set("predicted", actor.taken(quantiles, tensordict["action"]))


def calibration(task: Task, actor: QuantileModule, episodes: int) -> dict[str, Any]:
    """How often realised discounted returns fall below each predicted quantile.

    A step counts if it lies a horizon before the time limit, however its episode ended: dropping
    truncated episodes would keep only those that end early. Under a shorter limit, all steps count.
    """
    gamma, limit = task.config.agent.gamma, task.time_limit(Split.CALIBRATION)
    usable = limit - horizon(gamma) + 1 if limit >= horizon(gamma) else limit
    below, crossings, count = torch.zeros_like(COVERAGE_TAU).double(), 0, 0
    policy = PredictingPolicy(copy_on(task.device, actor), COVERAGE_TAU.to(task.device))
    with own_randomness(derive_seed(Split.CALIBRATION)):
        for env in task.batches(Split.CALIBRATION, episodes):
            steps = play(env, policy, ["predicted"])
            if (transform := task.learning_reward()) is not None:
                steps = transform(steps)
            returns, observed = _completed_returns(steps, gamma)
            counted = observed & (torch.arange(steps.shape[1]) < usable)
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
        "coverage": coverage_by_fraction(below / count),
    }


def coverage_by_fraction(shares: Tensor) -> dict[str, float]:
    pairs = zip(COVERAGE_TAU.tolist(), shares.tolist(), strict=True)
    return {f"{tau:.2f}": share for tau, share in pairs}


def _completed_returns(steps: TensorDictBase, gamma: float) -> tuple[Tensor, Tensor]:
    """Returns ``[B, T]``, and the steps at which they are at least partly observed.

    What a truncated episode would have won from its last step on is drawn from the prediction.
    """
    rewards, observed = steps["next", "reward"].squeeze(-1).clone(), steps["alive"].clone()
    rows = (~at_end(steps, ("next", "terminated"))).nonzero().view(-1)
    last, drawn = observed.sum(1)[rows] - 1, torch.randint(len(COVERAGE_TAU), rows.shape)
    rewards[rows, last], observed[rows, last] = steps["predicted"][rows, last, drawn], False
    return returns_to_go(rewards, gamma), observed
