"""From signals' values to scores: moving averages, measured against their normal ranges."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .calibration import peak_scaling
from .episodes import Episodes
from .signals import Signal

RATES = (0.3, 0.08, 0.02)
"""Of the moving averages: the fast one catches large shifts soon, the slow one small shifts."""
Ranges = dict[str, Tensor]


def averaged(averages: Tensor, parts: list[Tensor], ranges: Ranges) -> Tensor:
    """Moving averages ``[B, 1, rates, C]`` after one more step's values."""
    return averages.lerp(torch.cat(parts, 1).float()[:, None, None], ranges["rates"])


def scored(averages: Tensor, ranges: Ranges) -> Tensor:
    """``[B, signals]``: each signal's most unusual average, upwards or downwards."""
    each = torch.addcmul(ranges["offset"], averages, ranges["gain"]).amax((1, 2))
    scores = each.new_empty(len(each), len(ranges["signal_thresholds"]))
    return scores.scatter_reduce_(
        1, ranges["owner"].expand_as(each), each, "amax", include_self=False
    )


def first_averages(count: int, ranges: Ranges) -> Tensor:
    return ranges["mean"].repeat(count, 1, len(RATES), 1)


def new_memories(signals: Sequence[Signal], count: int, like: Tensor) -> list[Tensor]:
    return [like.new_zeros(count, signal.memory_size) for signal in signals]


def refresh(signals: Sequence[Signal], memories: Sequence[Tensor], time: int) -> None:
    for signal, memory in zip(signals, memories, strict=True):
        if signal.period and time % signal.period == 0:
            signal.refresh(memory)


def fit_ranges(signals: Sequence[Signal], episodes: Episodes) -> Ranges:
    """Fits the signals, and then the scale on which each one's averages are unusual."""
    for signal in signals:
        signal.fit(episodes.all_steps())
    values = list(_values(signals, episodes))
    joined = torch.cat([torch.cat(parts, 1) for _, parts in values])
    widths = torch.tensor([part.shape[1] for part in values[0][1]], device=joined.device)
    ranges = {
        "mean": joined.mean(0),
        "rates": joined.new_tensor(RATES).view(-1, 1),
        "owner": torch.arange(len(widths), device=joined.device).repeat_interleave(widths),
        "signal_thresholds": joined.new_full(widths.shape, -torch.inf),
    }
    sides = joined.new_tensor([1.0, -1.0]).view(2, 1, 1)
    peaks = joined.new_full((len(episodes), 2, len(RATES), joined.shape[1]), -torch.inf)
    averages = first_averages(len(episodes), ranges)
    for running, parts in values:
        averages[running] = moved = averaged(averages[running], parts, ranges)
        peaks[running] = torch.maximum(peaks[running], sides * moved)
    floor = torch.maximum(peaks.std(0), 0.05 * joined.std(0) + 1e-4)
    gain, offset = peak_scaling(peaks, 0.5, 0.95, floor)
    # Again for whole signals, so that one with many numbers does not drown the others.
    by_signal = scored(peaks, ranges | {"gain": gain, "offset": offset})
    outer = peak_scaling(by_signal, 0.8, 0.98, joined.new_tensor(0.2))
    outer_gain, outer_offset = (part[ranges["owner"]] for part in outer)
    return ranges | {
        "gain": gain * outer_gain * sides,
        "offset": offset * outer_gain + outer_offset,
    }


def peak_scores(signals: Sequence[Signal], episodes: Episodes, ranges: Ranges) -> Tensor:
    """Each episode's highest scores, ``[episodes, signals]``."""
    averages = first_averages(len(episodes), ranges)
    peaks = averages.new_full((len(episodes), len(signals)), -torch.inf)
    for running, parts in _values(signals, episodes):
        averages[running] = moved = averaged(averages[running], parts, ranges)
        peaks[running] = torch.maximum(peaks[running], scored(moved, ranges))
    return peaks


def _values(signals: Sequence[Signal], episodes: Episodes) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """For each time, the episodes that are still running and each signal's values in them."""
    memories = new_memories(signals, len(episodes), episodes.steps["value"])
    for time, (running, step) in enumerate(episodes.in_time()):
        own = [memory[running] for memory in memories]
        refresh(signals, own, time)
        parts = [signal(step, one).float() for signal, one in zip(signals, own, strict=True)]
        for memory, one in zip(memories, own, strict=True):
            memory[running] = one
        yield running, parts
