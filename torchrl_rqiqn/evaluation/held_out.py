"""What stored episodes that a policy has not learned from say about its predictions."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_rqiqn.data.episodes import returns_to_go
from torchrl_rqiqn.data.n_step import MAX_STEPS, n_step_transitions
from torchrl_rqiqn.envs.actions import ActionCodec, BoxCodec
from torchrl_rqiqn.functional.tail import conditional_value_at_risk, value_at_risk
from torchrl_rqiqn.modules import GridFractions, QuantileModule

from .calibration import COVERAGE_TAU, PredictingPolicy, coverage_by_fraction

_TAU = GridFractions(100).grid(torch.empty(0))
_SAME_ACTION = 0.05
"""Of a continuous action's range."""
_ROWS = 512


@torch.no_grad()
def held_out_figures(
    actor: QuantileModule, codec: ActionCodec, episodes: Iterable[TensorDictBase], gamma: float
) -> dict[str, Any]:
    """The coverage of the episodes' ``[T]`` returns, and the tail predicted at their starts.

    A logged return is the policy's own only while the log does what the policy would. From the
    first other action on, it is completed by the prediction, which is a weaker test.
    """
    below, followed, count, starts, logged = torch.zeros(len(COVERAGE_TAU)), 0, 0, [], []
    for steps in episodes:
        acted = _predicted(actor, steps)
        steps = steps.copy().set("departs", _differ(codec, acted["action"], steps["action"]))
        last = _predicted(actor, steps["next"][-1:])["predicted"]
        steps.set(("next", "predicted"), torch.cat([acted["predicted"][1:], last]))
        windows = n_step_transitions(steps, min(MAX_STEPS, len(steps)), gamma, cut_key="departs")
        for part in windows.split(_ROWS):
            after = part["next"]
            later = part["gamma"].unsqueeze(-1) * after["predicted"]
            targets = after["reward"] + later.masked_fill(after["terminated"], 0)
            predicted = actor.taken(actor.quantiles(part, COVERAGE_TAU), part["action"])
            below += (targets.unsqueeze(-1) < predicted.unsqueeze(-2)).float().mean(1).sum(0)
        followed, count = followed + int(windows["steps_to_next_obs"].sum()), count + len(steps)
        starts.append(acted["predicted"][0])
        logged.append(returns_to_go(steps["next", "reward"].T, gamma)[0, 0])
    predicted, coverage = torch.cat(starts).double(), below / count
    return {
        "held_out_steps": count,
        "held_out_steps_followed": followed / count,
        "held_out_below_0.05": float(coverage[0]),
        "held_out_calibration_error": float((coverage - COVERAGE_TAU).abs().mean()),
        "held_out_coverage": coverage_by_fraction(coverage),
        "logged_return": float(torch.stack(logged).mean()),
        "predicted_return": float(predicted.mean()),
        "predicted_var_0.05": value_at_risk(predicted, 0.05),
        "predicted_cvar_0.05": conditional_value_at_risk(predicted, 0.05),
    }


def _predicted(actor: QuantileModule, states: TensorDictBase) -> TensorDictBase:
    policy = PredictingPolicy(actor, _TAU)
    return torch.cat([policy(x.copy()).select("action", "predicted") for x in states.split(_ROWS)])


def _differ(codec: ActionCodec, own: Tensor, logged: Tensor) -> Tensor:
    margin = _SAME_ACTION * (codec.high - codec.low) if isinstance(codec, BoxCodec) else 0
    return ((own - logged).abs() > margin).reshape(len(own), -1).any(-1)
