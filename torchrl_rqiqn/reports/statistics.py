"""Statistics across seeds. scipy loads on use, since every command imports the reports."""

import numpy as np
from numpy.typing import ArrayLike


def interquartile_mean(values: ArrayLike) -> float:
    """The mean without the lowest and highest quarter, as in rliable (Agarwal et al., 2021).

    Example:
        >>> interquartile_mean([0, 2, 4, 100])
        3.0
    """
    from scipy import stats

    return float(stats.trim_mean(values, 0.25))


def mean_interval(values: ArrayLike) -> np.ndarray:
    """Student's 95% interval ``[2, ...]`` of the mean over the first axis, of two or more.

    With a handful of seeds, a bootstrap's interval is far too narrow.
    """
    from scipy import stats

    samples = np.asarray(values, float)
    half_width = stats.t.ppf(0.975, len(samples) - 1) * samples.std(0, ddof=1) / len(samples) ** 0.5
    return np.stack([samples.mean(0) - half_width, samples.mean(0) + half_width])
