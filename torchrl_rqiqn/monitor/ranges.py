"""Fits the signals, and then the scale on which each of their averages is unusual."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from tensordict import TensorDictBase
from torch import Tensor

from .chart import RATES, WINDOW, Chart
from .detector import column_indices
from .recordings import PIECE, as_step
from .replay import SignalReplay
from .signals import Signal

_FOLDS = 10
_HIGHEST_SEEN = 5.0
"""No normal peak scores more than this, so that one number's rare events do not hide the others."""


def fit_chart(signals: Sequence[Signal], steps: TensorDictBase, by_episode: bool) -> Chart:
    """A chart with no thresholds yet, from normal ``steps`` ``[N]``.

    A score of 0 is an average's usual peak, and 1 is a deviation of its peaks above that. That
    makes unlike numbers comparable, so that one threshold serves them all.

    Args:
        by_episode: peaks are those of whole episodes, and not of short stretches.
    """
    for signal in signals:
        signal.fit(as_step(steps))
    replay = SignalReplay(signals)
    pieces = [replay(piece) for piece in steps.split(PIECE)]
    widths = [part.shape[1] for part in pieces[0]]
    values = torch.cat([torch.cat(pieces.pop(0), 1) for _ in range(len(pieces))])
    check_finite(signals, values.split(widths, 1))
    sides = values.new_tensor([1.0, -1.0]).view(2, 1, 1).expand(2, len(RATES), sum(widths))
    columns = column_indices(signals, widths).to(values.device)
    chart = Chart(values.mean(0), sides, torch.zeros_like(sides), widths, columns)

    def for_each_number(by_signal: Sequence[float | Tensor]) -> Tensor:
        each = zip(by_signal, widths, strict=True)
        return values.new_tensor([float(one) for one, width in each for _ in range(width)])

    peaks = _peaks(chart, values, steps["age"][:, 0], by_episode)
    floor = 0.02 * values.std(0, correction=0) + 1e-4 * chart.mean.abs()
    floor += for_each_number([signal.resolution for signal in signals])
    usual, gain = _scale(peaks, floor)
    # Whole signals are then levelled, so that one with many numbers does not drown the others. A
    # scale flatters the peaks that it came from, so each is scored on the scale of other ones.
    folds, scores = torch.arange(len(peaks), device=peaks.device) % _FOLDS, []
    for fold in folds.unique():
        others_usual, others_gain = _scale(peaks[folds != fold], floor)
        scores.append(((peaks[folds == fold] - others_usual) * others_gain).amax((1, 2)))
    levels = [part.amax(1).quantile(0.9) for part in torch.cat(scores).split(widths, 1)]
    offset = for_each_number([signal.priority for signal in signals]) - usual * gain
    return replace(chart, gain=gain * sides, offset=offset - for_each_number(levels))


def _scale(peaks: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """The usual one of ``peaks`` ``[stretches, ...]``, and 1 over their spread."""
    usual, spread = peaks.mean(0), peaks.std(0, correction=0)
    spread = spread.maximum((peaks.amax(0) - usual) / _HIGHEST_SEEN).maximum(floor)
    return usual, 1 / spread.clamp_min(1e-30)


def check_finite(signals: Sequence[Signal], values: Sequence[Tensor]) -> None:
    for signal, part in zip(signals, values, strict=True):
        if not part.sum().isfinite():
            raise ValueError(f"the signal {signal.name!r} is not finite on the calibration steps")


def _peaks(chart: Chart, values: Tensor, age: Tensor, by_episode: bool) -> Tensor:
    """``[stretches, 2, R, C]``: how far the averages go up, and down."""
    peaks = []
    for episode in values.tensor_split((age == 0).nonzero().view(-1)[1:].tolist()):
        averages, own = chart.zeros(1), []
        for window in episode.split(WINDOW):
            moved = chart.averaged_over(averages, chart.centred(window)[None])
            own.append(torch.cat([moved.amax(1), -moved.amin(1)]))
            averages = moved[:, -1]
        peaks += [torch.stack(own).amax(0)] if by_episode else own
    return torch.stack(peaks)
