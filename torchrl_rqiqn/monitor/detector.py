"""The monitor's core: calibrated signals and their chart, with no state of its own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .chart import Chart, Verdict
from .reading import Reader
from .signals import Signal, Step


@dataclass
class Detector:
    """What the transform, ``step``, the scoring of recordings and the ONNX file all run.

    Attributes:
        signal_thresholds: ``[signals]``, for the same false alarms with one signal alone.
        false_alarm_rate, horizon: the guarantee for episodes; NaN and 0 if there is none.
        run_length: the guarantee for streams; NaN if there is none.
        log_columns: those of the log that it was calibrated on, if it was.
    """

    signals: list[Signal]
    reader: Reader
    chart: Chart
    signal_thresholds: Tensor
    false_alarm_rate: float = float("nan")
    horizon: int = 0
    run_length: float = float("nan")
    log_columns: dict[str, Any] | None = None

    @property
    def columns(self) -> list[str]:
        return column_names(self.signals)

    def start(self, count: int) -> list[Tensor]:
        """What ``count`` streams carry, all zeros: age, steps of rest, averages, and memories."""
        averages = self.chart.zeros(count)
        memories = [averages.new_zeros(count, signal.memory_size) for signal in self.signals]
        age, resting = (averages.new_zeros(count, 1, dtype=torch.int64) for _ in range(2))
        return [age, resting, averages, *memories]

    def refresh(self, carried: Sequence[Tensor], time: int) -> None:
        for signal, memory in zip(self.signals, carried[3:], strict=True):
            if signal.period and time % signal.period == 0:
                signal.refresh(memory)

    def advance(self, step: Step, carried: Sequence[Tensor]) -> tuple[Verdict, list[Tensor]]:
        """The verdict on one step of each stream. The memories change in place."""
        age, resting, averages, *memories = carried
        pairs = zip(self.signals, memories, strict=True)
        values = torch.cat([signal(step, memory).float() for signal, memory in pairs], 1)
        verdict, averages, resting = self.chart.advance(averages, resting[:, 0], values, age[:, 0])
        return verdict, [age + 1, resting[:, None], averages, *memories]

    def to(self, device: torch.device) -> None:
        """Moves the chart and the signals' tensors."""
        for signal in self.signals:
            vars(signal).update(_moved(vars(signal), device))
        parts = {name: getattr(self.chart, name) for name in ("mean", "gain", "offset", "columns")}
        self.chart = replace(self.chart, **_moved(parts, device))
        self.signal_thresholds = self.signal_thresholds.to(device)

    def only(self, names: Collection[str]) -> Detector:
        """With these signals alone and the same thresholds, so with no more false alarms."""
        chart, kept = self.chart, torch.tensor([signal.name in names for signal in self.signals])
        signals = [signal for signal in self.signals if signal.name in names]
        widths = torch.tensor(chart.widths)
        own = {
            name: getattr(chart, name)[..., kept.repeat_interleave(widths)]
            for name in ("mean", "gain", "offset")
        }
        widths_kept = widths[kept].tolist()
        chart = replace(
            chart, widths=widths_kept, columns=column_indices(signals, widths_kept), **own
        )
        reader = self.reader.only(signals)
        thresholds = self.signal_thresholds[kept]
        return replace(
            self, signals=signals, reader=reader, chart=chart, signal_thresholds=thresholds
        )


def column_names(signals: Sequence[Signal]) -> list[str]:
    return list(dict.fromkeys(name for signal in signals for name in signal.columns()))


def column_indices(signals: Sequence[Signal], widths: Sequence[int]) -> Tensor:
    """``[C]``: where each number's column is in :func:`column_names`, or -1."""
    places = {name: index for index, name in enumerate(column_names(signals))}
    indices: list[int] = []
    for signal, width in zip(signals, widths, strict=True):
        if len(own := signal.columns()) not in (0, width):
            raise ValueError(f"signal {signal.name!r} names {len(own)} of its {width} numbers")
        indices += [places[name] for name in own] or [-1] * width
    return torch.tensor(indices)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {key: _moved(entry, device) for key, entry in value.items()}
    return value.to(device) if isinstance(value, Tensor) else value
