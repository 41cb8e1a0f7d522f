"""The network, the risk measure and the actor that read the remaining target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torch.nn import functional as F
from torchrl.data import TensorSpec
from torchrl.envs import ExplorationType, exploration_type

from torchrl_rqiqn._checks import at_least, positive
from torchrl_rqiqn.functional.tail import conditional_value_at_risk, value_at_risk
from torchrl_rqiqn.modules import FractionSampler, QuantileActor, ValueHead, ValueNetwork, mlp

from .targets import NEUTRAL, targets_around

FINE = 1 / 32
"""In scales: targets are resolved evenly up to about this size, and by their ratio beyond it."""
SOFTNESS = 1 / 16
_RAMPS = 28


class ShortfallNetwork(ValueNetwork):
    """``network``, reading ``"target"`` too. It also writes ``"shortfall"`` ``[..., actions]``.

    That is E[min(return - target, 0)], learned as a number of its own: at a low level it rests on a
    sliver of the distribution, which a few quantiles cannot resolve. It is ``-softplus(target -
    worth)``, so that small shortfalls are precise, and under a high target the worth is the mean.

    Args:
        network: a ``ValueNetwork`` with a quantile head.
        scale: the usual size of a return.
    """

    ramps: Tensor

    def __init__(self, network: ValueNetwork, actions: int, scale: float) -> None:
        positive(scale=scale)
        super().__init__(network.encoder, network.head, network.observation_keys)
        self.in_keys, self.out_keys = [*self.in_keys, "target"], [*self.out_keys, "shortfall"]
        width, self.scale = network.head.in_features, scale
        self.mix = mlp(width + _RAMPS + 1, [width], layer_norm=True)
        self.worth = ValueHead(width, actions, dueling=True, scale=scale)
        self.register_buffer("ramps", torch.arange(_RAMPS) - (_RAMPS - 1) / 2, persistent=False)

    def features(self, tensordict: TensorDictBase) -> Tensor:
        if (known := tensordict.get("target_features", None)) is not None:
            return known
        target = tensordict["target"].to(self.ramps.dtype) / self.scale
        code = (2 * (target / FINE).asinh() - self.ramps).clamp(-1, 1)
        return self.mix(torch.cat([super().features(tensordict), code, target.clamp(-4, 4)], -1))

    def shortfall(self, worth: Tensor, target: Tensor) -> Tensor:
        softness = SOFTNESS * self.scale
        return -softness * F.softplus((target - worth) / softness)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        features = self.features(tensordict)
        tensordict.set("shortfall", self.shortfall(self.worth(features), tensordict["target"]))
        return tensordict.set("quantiles", self.head(features, tensordict["tau"]))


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


class EpisodeCVaRActor(QuantileActor):
    """Acts so as to reach the remaining ``"target"``, which it sets at an episode's first step.

    That is ``first_target``; while exploring, it is drawn around that and around ``estimate``. The
    actor also takes it where the input has no ``"target"``.

    Args:
        value_unit: what the quantiles, and the rewards that they are learned from, were divided by.
        keys: those of :class:`QuantileActor`.
    """

    first_target: Tensor
    estimate: Tensor
    searched: Tensor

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
        self.objective, self.value_unit = risk, value_unit
        self.out_keys = [*self.out_keys, "target"]
        for name in ("first_target", "estimate"):
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("searched", torch.tensor(False))

    @property
    def in_keys(self) -> list[NestedKey]:
        return list(dict.fromkeys([*super().in_keys, "first_step"]))

    @property
    def neutral_target(self) -> float:
        """The first target with which the actor maximises the mean."""
        return NEUTRAL * self.network.scale

    def values(self, outputs: TensorDictBase) -> Tensor:
        mean = super().values(outputs)
        if not isinstance(self.risk, Shortfall):  # a ShiftResponse has put in another measure
            return mean
        return self.risk.values(outputs["shortfall"], self.value_unit * mean)

    def rule_for(self, asked: Any) -> Any:
        from .rule import ShortfallRule

        return ShortfallRule.in_place_of(asked)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        first = self.first_target.expand(*tensordict.batch_size, 1)
        if self.training and exploration_type() == ExplorationType.RANDOM:
            centre = torch.where(torch.rand_like(first) < 0.5, first, self.estimate)
            first = targets_around(centre, self.network.scale)
        if (target := tensordict.get("target", None)) is None:
            tensordict.set("target", first.clone())
        elif (starts := tensordict.get("first_step", None)) is not None:
            tensordict.set("target", torch.where(starts, first, target))
        return super().forward(tensordict)

    @torch.no_grad()
    def best_predicted_target(self, starts: TensorDictBase, level: float | None = None) -> float:
        """The first target with the best predicted CVaR, from episodes' first states ``[B]``."""
        grid = torch.linspace(-7, 7, 281, device=self.estimate.device).sinh()
        grid = grid * FINE * self.network.scale
        states = starts.to(grid.device).expand(len(grid), *starts.shape).copy()
        states.set("target", grid.view(-1, 1, 1).expand(*states.shape, 1))
        states = states.reshape(-1)
        outputs = self.run(states, self.fractions.grid(grid)[:1])
        best = self.best(states, outputs["shortfall"]).unsqueeze(-1)
        shortfall = outputs["shortfall"].gather(-1, best).view(len(grid), -1).mean(1)
        return float(grid[(grid + shortfall / (level or self.objective.level)).argmax()])

    def update_estimate(self, starts: TensorDictBase) -> None:
        """Call it now and then in training. It is also the first target until one is searched."""
        self.estimate.fill_(self.best_predicted_target(starts))
        self.first_target.copy_(torch.where(self.searched, self.first_target, self.estimate))


def search_first_target(actor: EpisodeCVaRActor, play_returns: Callable[[], Tensor]) -> Tensor:
    """Sets ``actor.first_target`` to the candidate that does best in played episodes.

    The neutral target is among them, so the result is no worse there than maximising the mean.

    Args:
        play_returns: plays the same seeded episodes at each call, and gives their returns ``[n]``.

    Returns:
        The returns under the chosen target.
    """
    played: dict[float, Tensor] = {}

    def best_of(*targets: float) -> float:
        for target in (one for one in targets if one not in played):
            actor.first_target.fill_(target)
            played[target] = play_returns()
        return max(played, key=lambda target: actor.objective.score(played[target]))

    estimate = float(actor.estimate)
    best = best_of(estimate, float(actor.first_target), actor.neutral_target)
    # At the optimum the target is the VaR. Following that alone can stall, so look beside it too.
    best = best_of(value_at_risk(played[best], actor.objective.level))
    centre = estimate if best == actor.neutral_target else best
    step = 0.15 * abs(centre) + FINE * actor.network.scale / 2
    best = best_of(centre - step, centre + step)
    actor.first_target.fill_(best)
    actor.searched.fill_(True)
    return played[best]
