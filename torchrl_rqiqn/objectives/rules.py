"""Target rules: how the next state's quantiles become one return distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from torchrl_rqiqn._checks import positive, within
from torchrl_rqiqn.envs.actions import mask_values
from torchrl_rqiqn.functional import Mean
from torchrl_rqiqn.modules import QuantileModule

TargetNetwork = Callable[[TensorDictBase, Tensor], Tensor]
"""A state and fractions ``[..., T]`` to the target network's quantiles ``[..., T, actions]``."""


class TargetRule:
    """Subclass this for targets of your own. Only ``prepare`` runs with gradients."""

    def prepare(self, loss: Any, batch: TensorDictBase) -> tuple[TensorDictBase, Tensor | None]:
        """The batch as the loss should see it, and any loss ``[...]`` of the rule's own to add."""
        return batch, None

    def next_quantiles(
        self, online: QuantileModule, target: TargetNetwork, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        """The return from the next ``state``, ``[..., N']``, at ``tau``."""
        raise NotImplementedError

    def bonus(
        self,
        online: QuantileModule,
        target: TargetNetwork,
        state: TensorDictBase,
        action_key: NestedKey,
    ) -> Tensor | None:
        """``[..., 1]`` to add to the reward for the action taken in ``state``, if anything."""
        return None


@dataclass(frozen=True)
class Greedy(TargetRule):
    """All targets come from the one allowed action that is best under the actor's risk measure.

    Args:
        double: the online network picks that action (van Hasselt et al., 2016).
        reuse_targets: under the mean, rank actions by the N' targets themselves, with no K more
            fractions. That is exact on a grid, and slightly optimistic with random fractions.
    """

    double: bool = False
    reuse_targets: bool = False

    def values_and_quantiles(
        self, online: QuantileModule, target: TargetNetwork, state: TensorDictBase, tau: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Values to rank by, ``[..., actions]``, and the targets, ``[..., N', actions]``."""
        if self.reuse_targets and not self.double and isinstance(online.risk, Mean):
            quantiles = target(state, tau)
            return quantiles.mean(-2), quantiles
        ranking = online.risk_fractions(state)
        if self.double:
            return online.quantiles(state, ranking).mean(-2), target(state, tau)
        # One call for both sets of fractions runs the encoder once.
        leading = ranking.shape[:-1] or tau.shape[:-1]
        both = target(
            state, torch.cat([ranking.expand(*leading, -1), tau.expand(*leading, -1)], -1)
        )
        return both[..., : ranking.shape[-1], :].mean(-2), both[..., ranking.shape[-1] :, :]

    def next_quantiles(
        self, online: QuantileModule, target: TargetNetwork, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        values, quantiles = self.values_and_quantiles(online, target, state, tau)
        return online.pick(quantiles, online.best(state, values))


@dataclass(frozen=True)
class Munchausen(Greedy):
    """Soft targets, with the action's log-probability added to the reward (Vieillard et al., 2020).

    Args:
        temperature: of the softmax policy, in units of return.
        weight: of the log-probability.
        floor: the least that the scaled log-probability can be.
    """

    temperature: float = 0.03
    weight: float = 0.9
    floor: float = -1.0

    def __post_init__(self) -> None:
        positive(temperature=self.temperature)
        within(0, 1, weight=self.weight)

    def _log_policy(self, online: QuantileModule, state: TensorDictBase, values: Tensor) -> Tensor:
        log_policy = online.codec.log_softmax(
            mask_values(values / self.temperature, online.mask(state))
        )
        return log_policy.clamp_min(torch.finfo(values.dtype).min / 2)

    def next_quantiles(
        self, online: QuantileModule, target: TargetNetwork, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        values, quantiles = self.values_and_quantiles(online, target, state, tau)
        log_policy = self._log_policy(online, state, values).unsqueeze(-2)
        policy = log_policy.exp()
        soft = policy * quantiles - self.temperature * (policy * log_policy)
        return soft.sum(-1) / len(online.codec.sizes)

    def bonus(
        self,
        online: QuantileModule,
        target: TargetNetwork,
        state: TensorDictBase,
        action_key: NestedKey,
    ) -> Tensor:
        values = target(state, online.risk_fractions(state)).mean(-2)
        log_policy = self._log_policy(online, state, values).unsqueeze(-2)
        taken = online.taken(log_policy, state.get(action_key))
        return self.weight * (self.temperature * taken).clamp(self.floor, 0)


@dataclass(frozen=True)
class StateValue(TargetRule):
    """For a critic that reads no action: the next state's quantiles, as they are."""

    def next_quantiles(
        self, online: QuantileModule, target: TargetNetwork, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        return target(state, tau).mean(-1)


@dataclass(frozen=True)
class ActorAction(TargetRule):
    """The next action comes from ``policy``, as in DDPG, TD3 and SAC.

    Args:
        policy: writes the action, under ``ExplorationType.RANDOM``. The loss neither owns nor
            trains it; pass a delayed copy or add noise here for TD3's targets.
        entropy: for SAC's targets, the weight of the log-probability that the policy writes.
        truncation: against overestimation, TQC pools an ensemble's quantiles and drops this share
            of the highest. That cuts real good luck too, again at every step. With 0, each
            fraction takes the lowest member's quantile, which keeps the spread where they agree.
    """

    policy: TensorDictModuleBase
    entropy: float = 0.0
    log_prob_key: NestedKey = "action_log_prob"
    truncation: float = 0.0

    def __post_init__(self) -> None:
        within(0, 0.99, truncation=self.truncation)

    def act(
        self, state: TensorDictBase, action_key: NestedKey
    ) -> tuple[TensorDictBase, Tensor | None]:
        """A copy of ``state`` with the policy's action, and any entropy bonus ``[..., 1]``."""
        state = self.policy(state.copy())
        if not self.entropy:
            return state, None
        return state, -self.entropy * state[self.log_prob_key].reshape(
            *state[action_key].shape[:-1], 1
        )

    def pooled(self, quantiles: Tensor) -> Tensor:
        """The targets ``[..., M]``, from the members' quantiles ``[..., N', members]``."""
        if not self.truncation:
            return quantiles.amin(-1)
        ordered = quantiles.flatten(-2).sort(-1).values
        return ordered[..., : max(round(ordered.shape[-1] * (1 - self.truncation)), 1)]

    def next_quantiles(
        self, online: QuantileModule, target: TargetNetwork, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        state, bonus = self.act(state, online.action_key)
        quantiles = self.pooled(target(state, tau))
        return quantiles if bonus is None else quantiles + bonus
