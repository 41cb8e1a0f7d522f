"""Statistics across seeds, as Agarwal et al. (2021) recommend."""

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000


def interquartile_mean(values: ArrayLike) -> float:
    """The mean of the middle half; a value on its edge counts in part.

    Example:
        >>> interquartile_mean([0, 2, 4, 100])
        3.0
    """
    ordered = np.sort(np.asarray(values, float))
    edges = np.linspace(0, 1, len(ordered) + 1).clip(0.25, 0.75)
    return float(2 * np.diff(edges) @ ordered)


def bootstrap_interval(values: ArrayLike, confidence: float = 0.95) -> np.ndarray:
    """The percentile interval ``[2, ...]`` of the mean over the first axis of ``values``."""
    samples = np.asarray(values, float)
    count = len(samples)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    means = np.tensordot(draws / count, samples, 1)
    return np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
