"""From normal episodes to a threshold with a known false-alarm rate."""

import math

import torch
from torch import Tensor

FITTED_SHARE = 0.4
"""Of the episodes, for models and normal ranges. The rest, unseen by those, set the threshold."""
_FEWEST_FITTED = 10


def fitted_count(episodes: int) -> int:
    return max(int(FITTED_SHARE * episodes), _FEWEST_FITTED)


def episodes_needed(false_alarm_rate: float) -> int:
    """The fewest calibration episodes that can promise this rate.

    Example:
        >>> episodes_needed(0.05)
        31
    """
    if not 1e-6 <= false_alarm_rate < 1:
        raise ValueError(f"false_alarm_rate must be from 1e-6 to below 1, not {false_alarm_rate}")
    held_out = math.ceil(1 / false_alarm_rate - 1 - 1e-9)
    episodes = max(int((held_out - 1) / (1 - FITTED_SHARE)), _FEWEST_FITTED)
    while episodes - fitted_count(episodes) < held_out:
        episodes += 1
    return episodes


def check_enough(episodes: int, false_alarm_rate: float) -> None:
    if episodes < (needed := episodes_needed(false_alarm_rate)):
        raise ValueError(
            f"a false-alarm rate of {false_alarm_rate:g} needs at least {needed:,} calibration "
            f"episodes, not {episodes:,}"
        )


def conformal_threshold(peaks: Tensor, false_alarm_rate: float) -> Tensor:
    """The level ``[...]`` that a new episode's peak exceeds with at most that chance.

    Args:
        peaks: ``[episodes, ...]``, each held-out episode's largest statistic.
    """
    rank = math.ceil((len(peaks) + 1) * (1 - false_alarm_rate) - 1e-9)
    return torch.kthvalue(peaks, rank, dim=0).values


def peak_scaling(peaks: Tensor, usual: float, rare: float, floor: Tensor) -> tuple[Tensor, Tensor]:
    """The gain and offset that put the ``usual`` quantile of peaks at 0 and the ``rare`` at 1.

    That makes unlike statistics comparable, so that one threshold serves them all.

    Args:
        peaks: ``[episodes, ...]``.
        floor: the least width, for statistics whose peaks hardly vary.
    """
    ordered = peaks.sort(0).values
    low, high = ordered[int(usual * len(peaks))], ordered[int(rare * len(peaks))]
    gain = 1 / torch.maximum(high - low, floor)
    return gain, -low * gain
