"""What stored episodes that a policy has not learned from say about its predictions."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_rqiqn.data.episodes import returns_to_go
from torchrl_rqiqn.functional import quantile_regression_loss
from torchrl_rqiqn.functional.returns import off_policy_returns
from torchrl_rqiqn.functional.tail import conditional_value_at_risk, value_at_risk
from torchrl_rqiqn.modules import GridFractions, QuantileModule

from .calibration import COVERAGE_TAU, PredictingPolicy, coverage_by_fraction

_TAU = GridFractions(40).grid(torch.empty(0))
_ROWS = 512


@torch.no_grad()
def held_out_figures(
    actor: QuantileModule, episodes: Iterable[TensorDictBase], gamma: float
) -> dict[str, Any]:
    """The coverage of the episodes' ``[T]`` returns, and the tail predicted at their starts.

    The log's actions are not the policy's, so its returns are corrected by the policy's own
    estimates. They cannot show what happens in states that only the policy would reach.
    """
    below, count, starts, logged = torch.zeros(len(COVERAGE_TAU)), 0, [], []
    policy = PredictingPolicy(actor, _TAU)
    for steps in episodes:
        taken, later = [], []
        for part in steps.split(_ROWS):
            quantiles = actor.quantiles(part, torch.cat([COVERAGE_TAU, _TAU]))
            taken.append(actor.taken(quantiles, part["action"]))
            later.append(policy(part["next"].copy())["predicted"])
        predicted, grid = torch.cat(taken).split([len(COVERAGE_TAU), len(_TAU)], -1)
        after = steps["next"]
        targets = after["reward"] + gamma * torch.cat(later).masked_fill(after["terminated"], 0)
        returns = off_policy_returns(grid.mean(-1, keepdim=True), targets, after["done"], gamma)
        below += (returns.unsqueeze(-1) < predicted.unsqueeze(-2)).float().mean(1).sum(0)
        count += len(steps)
        starts.append(policy(steps[:1].copy())["predicted"][0])
        logged.append(returns_to_go(after["reward"].T, gamma)[0, 0])
    predicted, coverage = torch.cat(starts).double(), below / count
    return {
        "held_out_episodes": len(starts),
        "held_out_below_0.05": float(coverage[0]),
        "held_out_calibration_error": float((coverage - COVERAGE_TAU).abs().mean()),
        "held_out_coverage": coverage_by_fraction(coverage),
        "logged_return": float(torch.stack(logged).mean()),
        "predicted_return": float(predicted.mean()),
        "predicted_var_0.05": value_at_risk(predicted, 0.05),
        "predicted_cvar_0.05": conditional_value_at_risk(predicted, 0.05),
    }


@torch.no_grad()
def held_out_loss(actor: QuantileModule, episodes: Iterable[TensorDictBase], gamma: float) -> float:
    """The mean check loss of the logged returns, which rises once a network memorises.

    A cut episode's rest is the predicted mean.
    """
    total, count = 0.0, 0
    for steps in episodes:
        rewards, last = steps["next", "reward"].T.clone(), steps["next"][-1:].copy()
        if not last["terminated"]:
            rewards[0, -1] += gamma * PredictingPolicy(actor, _TAU)(last)["predicted"].mean()
        returns = returns_to_go(rewards, gamma).T.float().split(_ROWS)
        for part, wanted in zip(steps.split(_ROWS), returns, strict=True):
            predicted = actor.taken(actor.quantiles(part, _TAU), part["action"])
            total += float(quantile_regression_loss(predicted, wanted, _TAU).sum())
        count += len(steps)
    return total / (count * len(_TAU))
