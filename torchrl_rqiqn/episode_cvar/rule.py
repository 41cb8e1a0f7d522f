"""The Bellman targets of an agent that minimises its shortfall."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_rqiqn.objectives import Greedy, TargetRule
from torchrl_rqiqn.objectives.base import using
from torchrl_rqiqn.objectives.bellman import backup, next_state

from .targets import expected_shortfall

_WEIGHT = 64.0
"""Of the shortfall's loss beside the quantiles', which is a sum over fractions."""
_SMALL = 0.01
"""In scales: an error counts relative to the shortfall's size, down to this."""


@dataclass(frozen=True)
class ShortfallRule(TargetRule):
    """Picks the next action by its shortfall, and adds the loss that learns the shortfall.

    ``RQIQNLoss`` uses it for an :class:`EpisodeCVaRActor`. With a ``gamma`` below the target's own
    discount, the agent plans as if the episode might end at each step with the chance that is left.

    Args:
        double: the online network picks the next action.
    """

    double: bool = False

    @classmethod
    def in_place_of(cls, rule: TargetRule) -> ShortfallRule:
        if not isinstance(rule, cls) and type(rule) is not Greedy:
            raise ValueError(f"the CVaR of an episode cannot be learned by {type(rule).__name__}")
        return cls(rule.double)

    def _next(self, loss: Any, after: TensorDictBase, tau: Tensor) -> tuple[Tensor, Tensor]:
        """The next action's target quantiles ``[..., N']`` and worth ``[..., 1]``."""
        actor = loss.value_network
        with using(loss._target_params, actor):
            outputs = actor.run(after, tau)
        action = actor.best(after, actor.values(actor.run(after, tau) if self.double else outputs))
        worth = outputs["worth"].unsqueeze(-2)
        return actor.pick(outputs["quantiles"], action), actor.pick(worth, action)

    def _worth(self, loss: Any, batch: TensorDictBase) -> Tensor:
        """The online network's ``[..., members]``, of the action that was taken."""
        actor = loss.value_network
        # One pass of the encoder serves this loss and the quantiles'.
        batch.set("target_features", features := actor.network.features(batch))
        worth = actor.network.worth(features).unsqueeze(-2)
        return actor.taken(worth, batch[loss.tensor_keys.action])

    def prepare(self, loss: Any, batch: TensorDictBase) -> tuple[TensorDictBase, Tensor]:
        actor, keys, gamma = loss.value_network, loss.tensor_keys, loss.value_estimator.gamma
        after, scale = next_state(batch).copy(), actor.scale
        with torch.no_grad():
            tau = loss.target_fractions.sample(batch.batch_size, actor.like(batch))
            quantiles, worth = self._next(loss, after, tau)
            # How much of the next target will be won, and so how much of this one is missed.
            won = expected_shortfall(worth, after["target"], scale) + after["target"].relu()
            missed = (batch["target"] - actor.value_unit * after[keys.reward]).relu()
            unrewarded = batch.copy().set("next", after.copy().set(keys.reward, -missed))
            wanted = backup(unrewarded, keys, gamma, won).clamp_max(0)
        batch = batch.copy().set("next", after.set("chosen_quantiles", quantiles))
        worth = self._worth(loss, batch)
        shortfall = expected_shortfall(worth.detach(), batch["target"], scale)
        error = shortfall - wanted
        relative = error / (shortfall.abs().clamp_max(scale) + _SMALL * scale)
        # The gradient skips the softplus, as cross-entropy's skips the sigmoid, so it never fades.
        return batch, (_WEIGHT / scale * relative * (error / 2 + worth - worth.detach())).mean(-1)

    def next_quantiles(
        self, online: Any, target: Any, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        return state["chosen_quantiles"]
