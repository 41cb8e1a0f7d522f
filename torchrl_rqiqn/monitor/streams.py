"""From a long normal stream to a threshold with a known mean run length between false alarms."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from .chart import rest_for
from .detector import Detector
from .ranges import check_finite, fit_chart
from .reading import Reader
from .replay import ChartReplay, SignalReplay
from .signals import Signal

SHORTEST_RUN_LENGTH = 10
_SLACK, _CONFIDENCE = 1.2, 0.95
"""With this confidence, false alarms are at most that many times as frequent as was asked."""
_BURST = 3
"""Alarms come in bursts, so their count varies more than Poisson's. This size is allowed for."""
_BLOCK, _MOST_FITTED_BLOCKS, _FEWEST_STEPS = 512, 64, 2048
_FIRST_STRIDE = 3
"""Every third block fits the model, or fewer in a long stream. The others set the threshold."""
_ENOUGH_ALARMS, _ENOUGH_STEPS = 400, 200_000
"""Past both, more held-out steps would hardly move the threshold, and are not scored."""
_HIGH_THRESHOLD = 12.0
"""Ordinary streams give up to about 5."""
_TIE_MARGIN = 1e-3
_ROUNDING = 2e-6

Stream = Callable[[], Iterable[TensorDictBase]]
"""Gives a stream's steps in pieces, from its start, each time it is called."""


def above_ties(peaks: Tensor) -> Tensor:
    """Where episodes repeat, scores tie with the threshold, and rounding must not tip them over."""
    return peaks + _TIE_MARGIN * (1 + peaks.abs())


def with_rounding_noise(steps: TensorDictBase) -> TensorDictBase:
    """A copy whose predictions are off by more than rounding ever moves them.

    A network's outputs depend on the batch size in their last bits. Where nothing else varies,
    that alone would raise an alarm, unless the threshold has allowed for it.
    """
    value, spread = steps["value"], steps["spread"]
    noise = torch.randn(2, *value.shape, generator=torch.Generator().manual_seed(0))
    noise = noise.to(value.device) * _ROUNDING * (value.abs() + spread).median()
    noisy = {"value": value + noise[0], "spread": (spread + noise[1]).maximum(spread / 100)}
    return steps.copy().update(noisy)


def longest_run_length(held_out: int) -> int:
    """What that many steps without an alarm can vouch for."""
    return int(_SLACK * held_out / -math.log(1 - _CONFIDENCE))


def alarms_allowed(held_out: int, run_length: float, steps: int) -> int:
    """The most alarms in ``held_out`` of ``steps`` that still vouch for this run length."""
    from scipy.special import pdtr

    if run_length > (longest := longest_run_length(held_out)):
        raise ValueError(
            f"{steps:,} normal steps support a run length of at most {longest:,}, not "
            f"{run_length:,.0f}: record about {steps * run_length / max(longest, 1):,.0f}"
        )

    def events(expected: float) -> int:
        chances = pdtr(np.arange(int(expected)), _SLACK * expected)
        return max(int((chances <= 1 - _CONFIDENCE).sum()) - 1, 0)

    # Fewer than one burst's alarms are lone ones, or else one glitch would set the threshold.
    expected = held_out / run_length
    return max(_BURST * events(expected / _BURST), min(events(expected), _BURST))


def calibrate_on_stream(
    signals: list[Signal], reader: Reader, stream: Stream, run_length: float
) -> Detector:
    """Reads the stream three times, and keeps a bounded part of it."""
    fitted, stride, total = _fitting_blocks(stream)
    if total < _FEWEST_STEPS:
        raise ValueError(f"a stream needs at least {_FEWEST_STEPS:,} steps, not {total:,}")
    held_out = min(total - len(fitted), int(max(_ENOUGH_ALARMS * run_length, _ENOUGH_STEPS)))
    allowed = alarms_allowed(held_out, run_length, total)
    chart = fit_chart(signals, fitted, by_episode=False)
    chart = replace(chart, stream_from=0, rest=rest_for(run_length))

    def replayed(thresholds: Sequence[float]) -> Iterator[list[tuple[Tensor, ...]]]:
        """For each piece and threshold, the held-out steps' scores, alarms and indices."""
        values, seen, left = SignalReplay(signals), 0, held_out
        charts = [ChartReplay(replace(chart, stream_threshold=one)) for one in thresholds]
        for steps in stream():
            check_finite(signals, parts := values(with_rounding_noise(steps)))
            joined, index = torch.cat(parts, 1), seen + torch.arange(len(steps))
            rows = (index // _BLOCK % stride).nonzero().view(-1)[:left]
            verdicts = [replay(joined, steps["age"]) for replay in charts]
            yield [(one.scores[rows], one.alarm[rows], index[rows]) for one in verdicts]
            seen, left = seen + len(steps), left - len(rows)
            if not left:
                return

    # Peaks show about where the threshold lies. But one excursion may give several peaks, or with
    # restarts several alarms, so the alarms are then counted at some thresholds around there.
    stretch = int(min(max(run_length / 8, 1), _BLOCK))
    found, places = [], []
    for ((scores, _, index),) in replayed([math.inf]):
        for part, own in zip(scores.split(stretch), index.split(stretch), strict=True):
            if len(part):
                found.append(part.amax(0))
                places.append(int(own[part.amax(1).argmax()]))
    peaks = above_ties(torch.stack(found))
    highest = peaks.amax(1).sort(descending=True).values.tolist()
    ranks = [min(int(share * (allowed + 0.5)), len(highest) - 1) for share in (3, 1.4, 0.6)]
    ranks += [min(allowed, len(highest) - 1)] * (allowed <= _BURST)
    candidates = sorted({highest[rank] for rank in ranks} - {highest[0]})
    counts = np.zeros(len(candidates))
    for results in replayed(candidates) if candidates else ():
        counts += [int(alarms.sum()) for _, alarms, _ in results]
    threshold = _interpolated([*candidates, highest[0]], [*counts, 0], allowed)
    if threshold > _HIGH_THRESHOLD:
        warnings.warn(
            f"rare events, the largest near step {places[peaks.amax(1).argmax()] + 1:,}, have set "
            "the threshold so high that only large shifts will raise an alarm: cut them out if "
            "they were not normal, record for longer, or choose a shorter run_length",
            stacklevel=2,
        )
    alone = peaks.sort(0, descending=True).values[min(allowed, len(peaks) - 1)]
    chart = replace(chart, threshold=threshold, stream_threshold=threshold)
    return Detector(signals, reader, chart, alone, run_length=run_length)


def _fitting_blocks(stream: Stream) -> tuple[TensorDictBase, int, int]:
    """Evenly spaced blocks end to end, the spacing in blocks, and the stream's length."""
    kept: list[tuple[Tensor, TensorDictBase]] = []
    stride, total = _FIRST_STRIDE, 0
    for steps in stream():
        index = total + torch.arange(len(steps), device=steps["age"].device)
        total += len(steps)
        kept.append((index, steps))
        while total > stride * _BLOCK * _MOST_FITTED_BLOCKS:
            stride *= 2
        rows = [index // _BLOCK % stride == 0 for index, _ in kept]
        kept = [
            (index, steps) if own.all() else (index[own], steps[own])
            for (index, steps), own in zip(kept, rows, strict=True)
            if own.any()
        ]
    indices, blocks = zip(*kept, strict=True)
    index, steps = torch.cat(indices), TensorDictBase.cat(blocks)
    return steps.set("age", steps["age"].minimum(index[:, None] % _BLOCK)), stride, total


def _interpolated(thresholds: Sequence[float], counts: Sequence[float], allowed: int) -> float:
    """The threshold with ``allowed`` alarms, whose logarithm falls about linearly with it."""
    too_low = [index for index, count in enumerate(counts) if count > allowed]
    if not too_low:
        return thresholds[0]
    pair = slice(too_low[-1], too_low[-1] + 2)
    return float(np.interp(-np.log1p(allowed), -np.log1p(counts[pair]), thresholds[pair]))
