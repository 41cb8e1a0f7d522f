"""Fraction samplers: where on the quantile function a loss or a policy looks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchrl_rqiqn._checks import within

MAX_FRACTIONS = 1024


@dataclass(frozen=True)
class FractionSampler:
    """Gives ``count`` fractions for each sample. Subclass it and override :meth:`sample`."""

    count: int

    def __post_init__(self) -> None:
        within(1, MAX_FRACTIONS, fractions=self.count)

    def sample(self, batch: Sequence[int], like: Tensor) -> Tensor:
        """``[*batch, count]``, or ``[count]`` for all samples, with ``like``'s dtype and device."""
        raise NotImplementedError

    def grid(self, like: Tensor) -> Tensor:
        """The midpoints ``[count]`` of equal bins, which evaluation uses in place of a sample."""
        edge = 0.5 / self.count
        return torch.linspace(edge, 1 - edge, self.count, dtype=like.dtype, device=like.device)


@dataclass(frozen=True)
class GridFractions(FractionSampler):
    """Always the midpoints, as in QR-DQN."""

    def sample(self, batch: Sequence[int], like: Tensor) -> Tensor:
        return self.grid(like)


@dataclass(frozen=True)
class UniformFractions(FractionSampler):
    """Independent uniform draws, as in IQN. ``shared`` uses one draw for the whole batch."""

    shared: bool = False

    def sample(self, batch: Sequence[int], like: Tensor) -> Tensor:
        shape = (self.count,) if self.shared else (*batch, self.count)
        return torch.rand(shape, dtype=like.dtype, device=like.device)


@dataclass(frozen=True)
class StratifiedFractions(UniformFractions):
    """One uniform draw in each of ``count`` equal bins: unbiased, with far less variance."""

    def sample(self, batch: Sequence[int], like: Tensor) -> Tensor:
        bins = torch.arange(self.count, dtype=like.dtype, device=like.device)
        return (bins + super().sample(batch, like)) / self.count


def as_sampler(fractions: FractionSampler | int) -> FractionSampler:
    """A number stands for that many stratified fractions."""
    return StratifiedFractions(fractions) if isinstance(fractions, int) else fractions
