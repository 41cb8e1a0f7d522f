"""A detector as tensors and plain values, and the migration of format 1."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor

from .boat import SonarGaps, VortexStrength
from .chart import Chart
from .detector import Detector, column_indices
from .reading import Reader
from .residual import Residual, Reward
from .signals import Signal, Spread, Step, Surprise
from .survey import VortexSurvey

FORMAT_VERSION = 2
BUILT_IN: tuple[type[Signal], ...] = (
    *(Spread, Surprise, Residual, Reward),
    *(VortexStrength, VortexSurvey, SonarGaps),
)
_PLAIN = ("signal_thresholds", "false_alarm_rate", "horizon", "run_length", "log_columns")


def stored(detector: Detector) -> dict[str, Any]:
    def plain(part: Any) -> dict[str, Any]:
        return {one.name: getattr(part, one.name) for one in fields(part)}

    return {
        "signals": {signal.name: dict(vars(signal)) for signal in detector.signals},
        "reader": plain(detector.reader),
        "chart": plain(detector.chart),
        **{name: getattr(detector, name) for name in _PLAIN},
    }


def restored(signals: Sequence[Signal], state: dict[str, Any]) -> Detector:
    """``signals`` take their stored attributes."""
    signals = [
        LinearResidual() if _is_linear(one, state["signals"][one.name]) else one for one in signals
    ]
    for signal in signals:
        vars(signal).update(state["signals"][signal.name])
    if "fitted" in state:
        return _from_format_1(signals, state)
    reader, chart = Reader(**state["reader"]), Chart(**state["chart"])
    return Detector(signals, reader, chart, **{name: state[name] for name in _PLAIN})


def is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (Tensor, bool, int, float, str)


def _from_format_1(signals: list[Signal], state: dict[str, Any]) -> Detector:
    """Its one threshold holds at every step, and its averages were not taken from the mean."""
    fitted = state["fitted"]
    widths, mean, gain = fitted["owner"].bincount().tolist(), fitted["mean"], fitted["gain"]
    columns = column_indices(signals, widths).to(mean.device)
    chart = Chart(mean, gain, fitted["offset"] + gain * mean, widths, columns, state["threshold"])
    reader = Reader(discrete=True, fractions=1, least_spread=1e-6).only(signals)
    guarantee = (fitted["signal_thresholds"], state["false_alarm_rate"], state["horizon"])
    return Detector(signals, reader, chart, *guarantee)


def _is_linear(signal: Signal, attributes: dict[str, Any]) -> bool:
    return isinstance(signal, Residual) and "bias" in attributes


@dataclass
class LinearResidual(Signal):
    """The residual of format 1, from a linear model for each action. It is no longer fitted."""

    observation_keys: list[NestedKey] = field(default_factory=list)
    weights: Tensor = field(default_factory=lambda: torch.empty(0))  # [D, actions * D]
    bias: Tensor = field(default_factory=lambda: torch.empty(0))  # [actions * D]
    precision: Tensor = field(default_factory=lambda: torch.empty(0))  # [D]
    name = "residual"
    compilable = True
    reads_quantiles = False

    def keys(self) -> list[NestedKey]:
        return self.observation_keys

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        now, after = (
            torch.cat([side[key].reshape(len(side), -1) for key in self.keys()], 1).float()
            for side in (step.state, step.after)
        )
        each = torch.addmm(self.bias.double(), now.double(), self.weights.double()).float()
        each = each.view(len(now), -1, now.shape[1])
        index = step.action.clamp_max(each.shape[1] - 1).view(-1, 1, 1)
        change = each.take_along_dim(index, 1)[:, 0]
        error = ((after - now - change) * self.precision).asinh()
        return torch.cat([error.abs(), error * change.sign()], 1)
