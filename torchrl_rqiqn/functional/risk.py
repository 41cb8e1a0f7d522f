"""Risk measures, as distortions of the fractions at which quantiles are averaged.

See Dabney et al., "Implicit Quantile Networks" (2018), Section 4.1.
"""

from dataclasses import InitVar, dataclass
from typing import Protocol

import torch
from torch import Tensor

from torchrl_rqiqn._checks import LOWEST_CPW, at_least, within


def cvar(tau: Tensor, level: Tensor | float) -> Tensor:
    """The worst ``level`` of outcomes. A level for each sample is ``[..., 1]``."""
    return tau * level


def wang(tau: Tensor, eta: Tensor | float) -> Tensor:
    """Shifts the fractions by ``eta`` normal deviations: below 0 is cautious."""
    return torch.special.ndtr(torch.special.ndtri(tau) + eta)


def cpw(tau: Tensor, eta: Tensor | float) -> Tensor:
    """Cumulative probability weighting (Tversky and Kahneman, 1992)."""
    return tau**eta / (tau**eta + (1 - tau) ** eta) ** (1 / eta)


class RiskMeasure(Protocol):
    """Maps fractions ``[..., K]``, and the entries that ``in_keys`` names, to other fractions."""

    @property
    def in_keys(self) -> tuple[str, ...]: ...
    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Mean:
    """The expected return."""

    in_keys = ()

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return tau


@dataclass(frozen=True)
class CVaR:
    """The mean of the worst ``level`` of outcomes.

    Example:
        >>> CVaR(0.5)(torch.tensor([0.2, 1.0]))
        tensor([0.1000, 0.5000])
    """

    level: float
    in_keys = ()

    def __post_init__(self) -> None:
        if not 0 < self.level <= 1:
            raise ValueError(f"a CVaR level must be above 0 and at most 1, not {self.level}")

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return cvar(tau, self.level)


@dataclass(frozen=True)
class AdaptiveCVaR:
    """CVaR with each sample's own level, read as ``[..., 1]`` from ``level_key``."""

    level_key: str = "risk_level"

    @property
    def in_keys(self) -> tuple[str, ...]:
        return (self.level_key,)

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return cvar(tau, entries[0].to(tau.dtype))


@dataclass(frozen=True)
class Wang:
    """Wang's distortion: cautious for ``eta`` below 0, bold above."""

    eta: float = -0.75
    in_keys = ()

    def __post_init__(self) -> None:
        within(-10, 10, eta=self.eta)

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return wang(tau, self.eta)


@dataclass(frozen=True)
class CPW:
    """Cumulative probability weighting; 0.71 fits people's choices.

    Below 0.28 the weighting is not monotone, and is refused unless ``monotone`` is false.
    """

    eta: float = 0.71
    monotone: InitVar[bool] = True
    in_keys = ()

    def __post_init__(self, monotone: bool) -> None:
        at_least(LOWEST_CPW if monotone else 0, eta=self.eta)

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return cpw(tau, self.eta)


@dataclass(frozen=True)
class WithCVaR:
    """Another measure, and then CVaR at each sample's own level: an exported policy's input."""

    base: RiskMeasure
    level_key = "cvar_level"

    @property
    def in_keys(self) -> tuple[str, ...]:
        return (self.level_key, *self.base.in_keys)

    def __call__(self, tau: Tensor, *entries: Tensor) -> Tensor:
        return cvar(self.base(tau, *entries[1:]), entries[0].to(tau.dtype))
