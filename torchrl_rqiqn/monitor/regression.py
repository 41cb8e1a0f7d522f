"""Sparse nonlinear regression: terms are picked from a pool, one at a time, for each output."""

from typing import NamedTuple

import torch
from torch import Tensor

_MOST_PRODUCTS, _MOST_BENDS = 350, 200
_MOST_TERMS = 32
_EVIDENCE = 25.0
"""The squared t statistic that a term needs. Noise alone seldom gives that in a pool this size."""
_MEDIAN_OF_NORMAL = 0.6745


class Terms(NamedTuple):
    """F terms. Each is a product of two atoms: 1, an input, or a tanh of a few inputs."""

    slopes: Tensor  # [P, H], inside the tanh
    shifts: Tensor  # [H]
    left: Tensor  # [F], indices of atoms
    right: Tensor  # [F]

    def __call__(self, inputs: Tensor) -> Tensor:
        """``[B, F]`` from ``[B, P]``, whose first column is 1."""
        atoms = torch.cat([inputs, torch.addmm(self.shifts, inputs, self.slopes).tanh()], 1)
        return atoms.index_select(1, self.left) * atoms.index_select(1, self.right)

    def only(self, chosen: Tensor) -> Terms:
        """The terms at these indices, without the atoms that none of them uses."""
        count, left = len(self.slopes), self.left[chosen]
        # One tanh always stays, since ONNX cannot multiply empty matrices.
        bends = torch.cat([left[left >= count] - count, left.new_zeros(1)]).unique()
        left = torch.where(left < count, left, count + torch.searchsorted(bends, left - count))
        return Terms(self.slopes[:, bends], self.shifts[bends], left, self.right[chosen])


def draw_pool(inputs: Tensor, observed: int, present: int) -> tuple[Terms, Tensor]:
    """Candidate terms for standardised ``inputs`` ``[N, P]``, and each one's stage ``[F]``.

    Stage 0 is linear, 1 a product, and 2 a tanh. Only the first ``present`` inputs, and not the
    history behind them, enter nonlinear terms. Those from ``observed`` on are the action's.
    """
    random, count = torch.Generator().manual_seed(0), inputs.shape[1]
    varying = (inputs[:, :present].std(0, correction=0) > 0).nonzero().view(-1)
    varying = varying if len(varying) else varying.new_zeros(1)
    pairs = varying[torch.triu_indices(len(varying), len(varying))]
    # Where not all fit, those of an observation and an action go first.
    mixed = (pairs[0] < observed) & (pairs[1] >= observed)
    pairs = pairs[
        :, (torch.rand(len(mixed), generator=random) - 1.0 * mixed).argsort()[:_MOST_PRODUCTS]
    ]

    bends = min(_MOST_BENDS, 50 * len(varying))
    each, slopes = torch.arange(bends), inputs.new_zeros(count, bends)
    for share in (1, 0.5, 0.2):  # of the tanhs have a first, a second and a third input
        picks = varying[torch.randint(len(varying), (bends,), generator=random)]
        slope = torch.randn(bends, generator=random, dtype=inputs.dtype)
        slopes[picks, each] += slope * (each < share * bends)
    slopes *= 0.3 * 20 ** torch.rand(bends, generator=random)  # from smooth to nearly a step
    centres = inputs[torch.randint(len(inputs), (bends,), generator=random)]

    left = torch.cat([torch.arange(count), pairs[0], count + each])
    right = torch.cat([each.new_zeros(count), pairs[1], each.new_zeros(bends)])
    stages = torch.arange(3).repeat_interleave(torch.tensor([count, pairs.shape[1], bends]))
    return Terms(slopes, -(centres * slopes.T).sum(1), left, right), stages


def sparse_fit(terms: Tensor, outputs: Tensor, stages: Tensor, floor: Tensor) -> Tensor:
    """Weights ``[F, D]``, mostly 0, such that ``terms`` ``[N, F]`` predict ``outputs`` ``[N, D]``.

    Args:
        stages: ``[F]``; simpler terms are tried first. Term 0 is the constant.
        floor: ``[D]``, errors that are too small to matter.
    """
    weights = terms.new_zeros(terms.shape[1], outputs.shape[1])
    trust = torch.ones_like(outputs[:, :1])
    for _ in range(2):  # the second choice of terms gives little weight to the first one's outliers
        weighted = (terms * trust).T
        gram, moments = weighted @ terms, weighted @ outputs
        totals = (outputs.square() * trust).sum(0)
        weights.zero_()
        for column, output in enumerate(outputs.T):
            least = len(terms) * float(floor[column]) ** 2
            chosen = _select(gram, moments[:, column], totals[column], stages, len(terms), least)
            weights[chosen, column] = _robust_fit(terms[:, chosen], output, floor[column])
        errors = outputs - terms @ weights
        trust = _trust((errors / deviation(errors, floor)).abs().mean(1, keepdim=True))
        if trust.min() > 0.2:
            break
    return weights


def deviation(errors: Tensor, floor: Tensor) -> Tensor:
    """Of each column, robustly; a little of the mean size keeps it above 0 where most are 0."""
    size = errors.abs()
    return size.median(0).values / _MEDIAN_OF_NORMAL + 0.01 * size.mean(0) + floor


def _trust(deviations: Tensor) -> Tensor:
    return 1 / (deviations.abs() / 2.5).clamp_min(1).square()


def _select(
    gram: Tensor, moment: Tensor, total: Tensor, stages: Tensor, rows: int, least: float
) -> list[int]:
    """Forward selection on the normal equations, with a Cholesky factor that grows by a row."""
    most = min(_MOST_TERMS, 1 + rows // 8)
    factor, unexplained, moment = gram.new_zeros(most, len(gram)), gram.diag(), moment.clone()
    dependent, remaining = 1e-11 * unexplained, float(total)
    chosen: list[int] = []
    best, stage = 0, 0
    while True:
        earlier, norm = factor[: len(chosen)], unexplained[best].sqrt()
        row = factor[len(chosen)] = (gram[best] - earlier[:, best] @ earlier) / norm
        step = float(moment[best] / norm)
        moment -= step * row
        unexplained, remaining = unexplained - row.square(), remaining - step**2
        chosen.append(best)
        gains = (moment.square() / unexplained).where(unexplained > dependent, 0)
        needed = _EVIDENCE * max(remaining, least) / rows
        if len(chosen) == most or gains.max() <= needed:
            return chosen
        # A simpler term is preferred while it gains a tenth as much as any.
        for stage in range(3):
            gain, index = gains.where(stages <= stage, 0).max(0)
            if gain > max(needed, 0.1 * float(gains.max())):
                break
        best = int(index)


def _robust_fit(terms: Tensor, output: Tensor, floor: Tensor) -> Tensor:
    """Least squares, reweighted so that rare large errors do not set the fit."""
    trust = torch.ones_like(output)
    for _ in range(5):
        weighted = (terms * trust[:, None]).T
        gram = weighted @ terms
        weights = torch.linalg.solve(gram + 1e-13 * gram.diag().diag(), weighted @ output)
        errors = output - terms @ weights
        trust = _trust(errors / deviation(errors, floor))
    return weights
