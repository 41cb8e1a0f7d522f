"""The risk measure and the actor that read the remaining target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec
from torchrl.envs import ExplorationType, exploration_type

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.functional.tail import conditional_value_at_risk, value_at_risk
from torchrl_rqiqn.modules import FractionSampler, QuantileActor, QuantileModule

from .networks import ShortfallNetwork
from .rule import ShortfallRule
from .targets import FINE, NEUTRAL, expected_shortfall, targets_around

_STEPS = (1, 0.5, 1.5, 0.25)
_NEUTRAL_EPISODES = 0.3
"""Of training's. An agent that only ever aims at a low target never finds the better outcomes."""


@dataclass(frozen=True)
class Shortfall:
    """The risk measure of CVaR at ``level``, plus ``mean_weight`` times the mean, of an episode.

    A small weight breaks the ties between actions that are all sure to reach the target.
    """

    level: float
    mean_weight: float = 0.001
    in_keys = ("target",)

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise ValueError(f"the level must be above 0 and below 1, not {self.level}")
        at_least(0, mean_weight=self.mean_weight)

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return tau

    def values(self, shortfall: Tensor, mean: Tensor) -> Tensor:
        """What to rank actions by, from their expected shortfalls and returns."""
        return shortfall + self.level * self.mean_weight * mean

    def score(self, returns: Tensor) -> float:
        """The objective, of played episodes' returns ``[n]``."""
        tail = conditional_value_at_risk(returns, self.level)
        return tail + self.mean_weight * float(returns.mean())


class TargetActor(QuantileModule):
    """What carries a target, whichever kind of action it takes."""

    first_target: Tensor
    estimate: Tensor
    searched: Tensor

    def _add_target(self, objective: Shortfall, scale: float, value_unit: float) -> None:
        self.objective, self.scale, self.value_unit = objective, scale, value_unit
        self.out_keys = [*self.out_keys, "target"]
        for name in ("first_target", "estimate"):
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("searched", torch.tensor(False))

    def _best_worth(self, states: TensorDictBase, tau: Tensor) -> Tensor:
        """``[B, 1]``: that of the best action."""
        raise NotImplementedError

    @property
    def in_keys(self) -> list[NestedKey]:
        return list(dict.fromkeys([*super().in_keys, "first_step"]))

    @property
    def neutral_target(self) -> float:
        """The first target with which the actor maximises the mean."""
        return NEUTRAL * self.scale

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        first = self.first_target.expand(*tensordict.batch_size, 1)
        if self.training and exploration_type() == ExplorationType.RANDOM:
            centre = torch.where(torch.rand_like(first) < 0.5, first, self.estimate)
            first = targets_around(centre, self.scale, _NEUTRAL_EPISODES)
        if (target := tensordict.get("target", None)) is None:
            tensordict.set("target", first.clone())
        elif (starts := tensordict.get("first_step", None)) is not None:
            tensordict.set("target", torch.where(starts, first, target))
        return super().forward(tensordict)

    @torch.no_grad()
    def best_predicted_target(self, starts: TensorDictBase, level: float | None = None) -> float:
        """The first target with the best predicted CVaR, from episodes' first states ``[B]``."""
        grid = torch.linspace(-7, 7, 281, device=self.estimate.device).sinh()
        grid = grid * FINE * self.scale
        states = starts.to(grid.device).expand(len(grid), *starts.shape).copy()
        states.set("target", grid.view(-1, 1, 1).expand(*states.shape, 1))
        states = states.reshape(-1)
        worth = self._best_worth(states, self.fractions.grid(grid)[:1])
        shortfall = expected_shortfall(worth, states["target"], self.scale)
        shortfall = shortfall.view(len(grid), -1).mean(1)
        return float(grid[(grid + shortfall / (level or self.objective.level)).argmax()])

    def update_estimate(self, starts: TensorDictBase) -> None:
        """Call it now and then in training. It is also the first target until one is searched."""
        self.estimate.fill_(self.best_predicted_target(starts))
        self.first_target.copy_(torch.where(self.searched, self.first_target, self.estimate))


class EpisodeCVaRActor(TargetActor, QuantileActor):
    """Acts so as to reach the remaining ``"target"``, which it sets at an episode's first step.

    That is ``first_target``; while exploring, it is drawn around that and around ``estimate``. The
    actor also takes it where the input has no ``"target"``.

    Args:
        value_unit: what the quantiles, and the rewards that they are learned from, were divided by.
        keys: those of :class:`QuantileActor`.
    """

    def __init__(
        self,
        network: ShortfallNetwork,
        spec: TensorSpec,
        risk: Shortfall,
        fractions: FractionSampler | int = 32,
        *,
        value_unit: float = 1.0,
        **keys: Any,
    ) -> None:
        super().__init__(network, spec, risk, fractions, **keys)
        self._add_target(risk, network.scale, value_unit)

    def values(self, outputs: TensorDictBase) -> Tensor:
        mean = super().values(outputs)
        if not isinstance(self.risk, Shortfall):  # a ShiftResponse has put in another measure
            return mean
        return self.risk.values(outputs["shortfall"], self.value_unit * mean)

    def rule_for(self, asked: Any) -> Any:
        return ShortfallRule.in_place_of(asked)

    def _best_worth(self, states: TensorDictBase, tau: Tensor) -> Tensor:
        worth = self.run(states, tau)["worth"]
        return self.pick(worth.unsqueeze(-2), self.best(states, worth))


def search_first_target(
    actor: TargetActor, play_returns: Callable[[], Tensor], tries: int = 6
) -> Tensor:
    """Sets ``actor.first_target`` to the candidate that does best in played episodes.

    The neutral target is among them, so the result is no worse there than maximising the mean.

    Args:
        play_returns: plays the same seeded episodes at each call, and gives their returns ``[n]``.
        tries: the most calls to it.

    Returns:
        The returns under the chosen target.
    """
    at_least(4, tries=tries)
    played: dict[float, Tensor] = {}

    def best_of(*targets: float) -> float:
        for target in targets:
            if target not in played and len(played) < tries:
                actor.first_target.fill_(target)
                played[target] = play_returns()
        return max(played, key=lambda target: actor.objective.score(played[target]))

    estimate = float(actor.estimate)
    best = best_of(estimate, float(actor.first_target), actor.neutral_target)
    # At the optimum the target is the VaR. Following that alone can stall, so look beside it too:
    # widely at first, since a learned policy's score is rugged.
    best = best_of(value_at_risk(played[best], actor.objective.level))
    for round_ in range(tries):
        centre = estimate if best == actor.neutral_target else best
        step = (0.15 * abs(centre) + FINE * actor.scale / 2) * _STEPS[round_ % len(_STEPS)]
        best = best_of(centre + step, centre - step)
    actor.first_target.fill_(best)
    actor.searched.fill_(True)
    return played[best]
