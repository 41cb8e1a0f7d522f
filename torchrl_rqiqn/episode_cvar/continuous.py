"""The CVaR of a whole episode, with continuous actions."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from torchrl_rqiqn.modules import ContinuousActor, FractionSampler, QuantileCritic
from torchrl_rqiqn.objectives import ActorAction
from torchrl_rqiqn.objectives.base import using

from .actor import Shortfall, TargetActor
from .networks import ShortfallNetwork
from .rule import ShortfallRule
from .targets import SOFTNESS


class ShortfallCritic(QuantileCritic):
    """An ensemble whose value, which the policy climbs, follows the :class:`Shortfall` objective.

    Args:
        value_unit: what the quantiles, and the rewards that they are learned from, were divided by.
    """

    risk: Shortfall

    def __init__(
        self,
        networks: list[ShortfallNetwork],
        risk: Shortfall,
        fractions: FractionSampler | int = 32,
        *,
        value_unit: float = 1.0,
    ) -> None:
        super().__init__(networks, risk, fractions)
        self.scale, self.value_unit = networks[0].scale, value_unit

    def values(self, outputs: TensorDictBase) -> Tensor:
        # Its gradient is the objective's, brought to the same size in every state. Otherwise the
        # entropy bonus would drown it wherever the target is nearly safe.
        worth = outputs["worth"].mean(-1, keepdim=True)
        at_risk = ((outputs["target"] - worth.detach()) / (SOFTNESS * self.scale)).sigmoid()
        share = at_risk / (at_risk + self.risk.level * self.risk.mean_weight + 1e-12)
        return super().values(outputs).lerp(worth / self.value_unit, share)

    def rule_for(self, asked: Any) -> Any:
        if isinstance(asked, ActorAction):
            return _CriticRule(acting=asked)
        return asked if isinstance(asked, _CriticRule) else super().rule_for(asked)


@dataclass(frozen=True, kw_only=True)
class _CriticRule(ShortfallRule):
    acting: ActorAction

    def _next(self, loss: Any, after: TensorDictBase, tau: Tensor) -> tuple[Tensor, Tensor]:
        critic = loss.value_network
        after, _ = self.acting.act(after, critic.action_key)
        with using(loss._target_params, critic):
            outputs = critic.run(after, tau)
        return self.acting.pooled(outputs["quantiles"]), outputs["worth"].amin(-1, keepdim=True)

    def _worth(self, loss: Any, batch: TensorDictBase) -> Tensor:
        members = loss.value_network.network.members
        return torch.cat([one.worth(one.features(batch)) for one in members], -1)


class ContinuousCVaRActor(TargetActor, ContinuousActor):
    """:class:`EpisodeCVaRActor` for continuous actions. The policy reads ``"target"`` too."""

    def __init__(self, policy: TensorDictModuleBase, critic: ShortfallCritic) -> None:
        super().__init__(policy, critic)
        self._add_target(critic.risk, critic.scale, critic.value_unit)

    def _best_worth(self, states: TensorDictBase, tau: Tensor) -> Tensor:
        return self.run(self.policy(states), tau)["worth"].mean(-1, keepdim=True)
