"""The lower tail of a sample of returns ``[n]``."""

import math

import numpy as np
from torch import Tensor

FEWEST_IN_TAIL = 5
"""A level needs this many returns in its tail before its figures are reported."""
_DRAWS, _GROUPS = 2000, 300


def value_at_risk(returns: Tensor, level: float) -> float:
    """The lowest return that at least ``level`` of the returns do not exceed."""
    return float(returns.kthvalue(max(math.ceil(len(returns) * level - 1e-9), 1)).values)


def conditional_value_at_risk(returns: Tensor, level: float) -> float:
    """The mean of the worst ``level`` of the returns; the one on the edge counts in part.

    Example:
        >>> import torch
        >>> conditional_value_at_risk(torch.tensor([8.0, 0.0, 3.0, 9.0]), 0.375)
        1.0
    """
    edge = value_at_risk(returns, level)
    return edge + float((returns.double() - edge).clamp_max(0).mean()) / level


def cvar_interval(returns: Tensor, level: float) -> tuple[float, float]:
    """A 95% interval for the CVaR of the distribution that the returns came from.

    It is the Bayesian bootstrap with one more return for each end (Gaffke, 2005): the best one for
    the upper end, and one worse than any seen for the lower. A plain bootstrap is far too narrow,
    since it knows nothing below the minimum. No interval can allow for a disaster never seen.
    """
    ordered = returns.double().sort().values.numpy()
    reach = 2 * max(value_at_risk(returns, level) - ordered[0], ordered.std())
    # The worst returns stand alone, and the others in ever larger groups, which bounds the cost.
    starts = np.unique(np.geomspace(1, len(ordered), _GROUPS).astype(int)) - 1
    counts = np.diff(starts, append=len(ordered))
    means = np.add.reduceat(ordered, starts) / counts
    draws = np.random.default_rng(0).standard_gamma([1, *counts], (_DRAWS, len(counts) + 1))
    weights = draws / draws.sum(1, keepdims=True)

    def resampled(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.diff(shares.cumsum(1).clip(max=level), prepend=0) @ values / level

    low = resampled(np.append(ordered[0] - reach, means), weights)
    high = resampled(np.append(means, ordered[-1]), np.roll(weights, -1, 1))
    return float(np.quantile(low, 0.025)), float(np.quantile(high, 0.975))
