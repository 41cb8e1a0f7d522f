"""From normal episodes to a threshold with a known false-alarm rate."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from tensordict import TensorDictBase
from torch import Tensor

from .chart import Chart, rest_for
from .detector import Detector
from .ranges import check_finite, fit_chart
from .reading import Reader
from .recordings import PIECE
from .replay import ChartReplay, SignalReplay
from .signals import Signal
from .streams import above_ties, alarms_allowed, longest_run_length, with_rounding_noise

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


def calibrate_on_episodes(
    signals: list[Signal],
    reader: Reader,
    steps: TensorDictBase,
    false_alarm_rate: float,
    run_length: float | None,
) -> Detector:
    """From normal episodes that lie end to end in ``steps`` ``[N]``.

    Past the horizon a stream is watched as a series of episodes, with a higher threshold.
    """
    episode = (steps["age"][:, 0] == 0).cumsum(0) - 1
    check_enough(count := int(episode[-1]) + 1, false_alarm_rate)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    fitting = (order.to(episode.device) < fitted_count(count))[episode]
    held_out = steps[~fitting]
    allowed = 0 if run_length is None else alarms_allowed(len(held_out), run_length, len(steps))
    chart = fit_chart(signals, steps[fitting], by_episode=True)
    peaks = above_ties(_peak_scores(signals, chart, with_rounding_noise(held_out)))
    highest = peaks.amax(1).sort(descending=True).values
    threshold = float(conformal_threshold(highest, false_alarm_rate))
    stream_threshold = float(highest[min(allowed, len(highest) - 1)])
    if run_length is None:
        # Nobody asked for false alarms here, so go past the highest peak by the tail's own width.
        run_length = longest_run_length(len(held_out))
        stream_threshold += stream_threshold - float(highest[len(highest) // 20])
    horizon = int(steps["age"].max()) + 1
    chart = replace(chart, threshold=threshold, stream_threshold=stream_threshold)
    chart = replace(chart, stream_from=horizon, renew_every=horizon, rest=rest_for(run_length))
    alone = conformal_threshold(peaks, false_alarm_rate)
    return Detector(signals, reader, chart, alone, false_alarm_rate, horizon, run_length)


def _peak_scores(signals: Sequence[Signal], chart: Chart, steps: TensorDictBase) -> Tensor:
    """Each episode's highest scores, ``[episodes, signals]``."""
    values, verdicts, pieces = SignalReplay(signals), ChartReplay(chart), []
    for piece in steps.split(PIECE):
        check_finite(signals, parts := values(piece))
        pieces.append(verdicts(torch.cat(parts, 1), piece["age"]).scores)
    episodes = torch.cat(pieces).tensor_split((steps["age"] == 0).nonzero()[1:, 0].tolist())
    return torch.stack([scores.amax(0) for scores in episodes])
