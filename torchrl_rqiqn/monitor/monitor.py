"""The shift monitor: a TorchRL transform that also watches plain loops and recordings."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import Transform
from torchrl.record.loggers import Logger

from torchrl_rqiqn._files import load_tensors, save_tensors
from torchrl_rqiqn.modules.actor import QuantileModule

from .batch import VERDICT, WRITTEN, WatchedBatch
from .chart import Verdict
from .detector import Detector
from .fitting import fit_detector, readable
from .formats import BUILT_IN, FORMAT_VERSION, is_plain, restored, stored
from .recordings import checked_rollout, in_order, one_transition, read_steps
from .replay import ChartReplay, SignalReplay
from .residual import Residual
from .signals import Signal, Spread, Surprise


class Reading(NamedTuple):
    """What :meth:`ShiftMonitor.step` says of a transition. It is true if it is an alarm."""

    alarm: bool
    signal: str | None  # the one that raised the alarm
    column: str | None  # the input behind it, where the signal has one
    scores: dict[str, float]

    def __bool__(self) -> bool:
        return self.alarm


class ShiftMonitor(Transform):
    """Scores every transition, and raises an alarm when the environment no longer looks normal.

    It watches any policy. As a transform it adds, for each environment, ``"shift_scores"``
    ``[..., signals]``, and as ``[..., 1]``: ``"shift_alarm"``; ``"shift_signal"`` and
    ``"shift_column"``, the indices in ``names`` and ``columns`` of what raised it, or -1;
    ``"shift_calm"``, the steps since this episode's last alarm and any rest after it; and
    ``"shift_calm_episodes"``, the episodes that have ended since one that had an alarm. A reading
    that is not a number is an alarm. Every episode's scores start afresh. Called on a recorded
    rollout ``[..., T]``, it writes the first four under ``"next"``. For a loop without TorchRL
    there is :meth:`step`.

    Args:
        signals: by default :class:`Residual`, after :class:`Spread` and :class:`Surprise` if the
            policy writes ``"quantiles"``, or else before :class:`Reward` if there are rewards.
        actor: computes the quantiles where the acting policy writes none. Calibration needs it for
            actions of several parts.

    Attributes:
        threshold: an alarm is any score above it.
        signal_thresholds: ``[signals]``; for the same false-alarm rate with one signal alone.
        false_alarm_rate, horizon: the rate holds for episodes up to this long.
        run_length: past the horizon, false alarms are at least this many steps apart on average.
    """

    def __init__(
        self, signals: Sequence[Signal] | None = None, actor: QuantileModule | None = None
    ) -> None:
        super().__init__()
        self._chooses_signals = signals is None
        self.signals = [Spread(), Surprise(), Residual()] if signals is None else list(signals)
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError(f"a monitor needs signals with distinct names, not {self.names}")
        self._actor = (actor,)  # in a tuple, so that its weights are not the monitor's
        self._compiled = False
        self._use(None)

    def _use(self, detector: Detector | None) -> None:
        self._detector, self.signals = detector, detector.signals if detector else self.signals
        self._batch = WatchedBatch()
        self._stream: list[Tensor] = []  # what step() carries

    @property
    def detector(self) -> Detector:
        """The calibrated core."""
        if self._detector is None:
            raise RuntimeError("calibrate the monitor, or load one, before using it")
        return self._detector

    @property
    def names(self) -> list[str]:
        return [signal.name for signal in self.signals]

    @property
    def columns(self) -> list[str]:
        return self.detector.columns

    @property
    def threshold(self) -> float:
        return self._detector.chart.threshold if self._detector else float("nan")

    @threshold.setter
    def threshold(self, value: float) -> None:
        chart = self.detector.chart
        later = chart.stream_threshold + value - chart.threshold
        self.detector.chart = replace(chart, threshold=value, stream_threshold=later)
        self._batch.program = None

    @property
    def signal_thresholds(self) -> Tensor:
        return self.detector.signal_thresholds

    @property
    def false_alarm_rate(self) -> float:
        return self._detector.false_alarm_rate if self._detector else float("nan")

    @property
    def horizon(self) -> int:
        return self._detector.horizon if self._detector else 0

    @property
    def run_length(self) -> float:
        return self._detector.run_length if self._detector else float("nan")

    def compile(self) -> ShiftMonitor:
        """Compiles the transform's scoring at its next step, which then takes some seconds."""
        if others := [signal.name for signal in self.signals if not signal.compilable]:
            raise ValueError(f"these signals are not marked compilable: {', '.join(others)}")
        self._compiled = True
        return self

    def clone(self) -> ShiftMonitor:
        """A monitor with the same calibration, for another environment."""
        other: ShiftMonitor = super().clone()
        other.signals = [copy.copy(signal) for signal in self.signals]
        other._use(self._detector and replace(self._detector, signals=other.signals))
        return other

    def only(self, *names: str) -> ShiftMonitor:
        """A clone with just these signals. Its thresholds stay, so it has no more false alarms."""
        if not names or not set(names) <= set(self.names):
            raise ValueError(f"choose among the signals {', '.join(self.names)}, not {list(names)}")
        other = self.clone()
        other._chooses_signals = False
        other._use(other.detector.only(names))
        return other

    # Calibration

    @torch.no_grad()
    def calibrate(
        self,
        rollouts: TensorDictBase | Iterable[TensorDictBase],
        false_alarm_rate: float | None = None,
        *,
        run_length: float | None = None,
    ) -> ShiftMonitor:
        """Learns what is normal, from episodes or, given only ``run_length``, from a stream.

        Args:
            rollouts: ``[..., T]`` with the policy that will be watched. For episodes, they begin at
                a reset, as ``env.rollout(limit, actor, break_when_any_done=False)`` gives them, and
                each row's first episode counts. For a stream every step counts, and a rollout
                ``[T]`` continues the one before it. :func:`recording` makes one of arrays.
            false_alarm_rate: the share of normal episodes that may raise an alarm; 0.05 by default.
            run_length: the mean number of steps between false alarms. With episodes it holds past
                the horizon, and is by default the longest that they can vouch for.
        """
        signals = None if self._chooses_signals else self.signals
        self._use(fit_detector(rollouts, signals, self._actor[0], false_alarm_rate, run_length))
        return self

    def _readable(self, state: TensorDictBase) -> TensorDictBase:
        return readable(state, self.detector.reader, self._actor[0])

    def _on(self, device: torch.device) -> Detector:
        if self.detector.chart.mean.device != device:
            self.detector.to(device)
            self._batch.program = None
        return self.detector

    # A plain loop, and recordings

    @torch.no_grad()
    def step(
        self,
        observation: Any,
        action: Any,
        next_observation: Any,
        reward: float | None = None,
        terminated: bool = False,
        quantiles: Any = None,
    ) -> Reading:
        """Scores one transition of one stream, given as arrays, numbers, or dicts of them.

        Args:
            terminated: the episode has ended, and the next step begins another.
            quantiles: ``[K]``, of the action's return, for signals that read them.
        """
        detector, given = self._on(torch.device("cpu")), (reward, terminated, quantiles)
        state, after = one_transition(
            detector.reader, observation, action, next_observation, *given
        )
        carried = self._stream = self._stream or detector.start(1)
        detector.refresh(carried, int(carried[0]))
        step = detector.reader(self._readable(state), after, carried[0])
        verdict, carried = detector.advance(step, carried)
        self._stream = [] if terminated else carried
        signal, column = int(verdict.signal), int(verdict.column)
        return Reading(
            signal >= 0,
            self.names[signal] if signal >= 0 else None,
            self.columns[column] if column >= 0 else None,
            dict(zip(self.names, verdict.scores[0].tolist(), strict=True)),
        )

    def reset(self) -> None:
        """Makes the next :meth:`step` the first of an episode."""
        self._stream = []

    @torch.no_grad()
    def watch(
        self, rollouts: Iterable[TensorDictBase], always_restart: bool = False
    ) -> Iterator[tuple[TensorDictBase, Verdict]]:
        """Scores a recording of any length, and gives pieces ``[N]`` of it with their verdicts.

        Args:
            rollouts: as :meth:`calibrate` takes a stream.
            always_restart: start afresh after an alarm within the horizon too.
        """
        values, verdicts = SignalReplay(self.detector.signals), None
        for piece in in_order(map(checked_rollout, rollouts)):
            detector = self._on(piece["age"].device)
            verdicts = verdicts or ChartReplay(detector.chart, always_restart)
            steps = read_steps(detector.reader, self.signals, self._readable(piece))
            yield piece, verdicts(torch.cat(values(steps), 1), piece["age"])

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        verdicts = [verdict for _, verdict in self.watch([tensordict])]
        for key, parts in zip(VERDICT, zip(*verdicts, strict=True), strict=True):
            tensordict.set(("next", key), torch.cat(parts).view(*tensordict.shape, -1))
        return tensordict

    # The transform

    def _reset(self, tensordict: TensorDictBase | None, reset: TensorDictBase) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        return self._batch.reset(self._on(reset["done"].device), chosen, reset)

    @torch.no_grad()
    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        detector = self._on(after["done"].device)
        state = self._readable(tensordict)
        return self._batch.step(detector, state, after, self._compiled)

    def transform_observation_spec(self, spec: Composite) -> Composite:
        column, device = (*spec.shape, 1), spec.device
        spec["shift_scores"] = Unbounded((*spec.shape, len(self.signals)), device, torch.float32)
        spec["shift_alarm"] = Categorical(2, column, device, torch.bool)
        for key in WRITTEN[2:]:
            spec[key] = Unbounded(column, device, torch.int64)
        return spec

    def log(self, logger: Logger, batch: TensorDictBase, step: int) -> None:
        """Logs a batch's share of alarmed steps, in all and by signal, and its highest scores."""
        culprit, scores = batch["next", "shift_signal"], batch["next", "shift_scores"]
        logger.log_scalar("shift/alarm", float((culprit >= 0).float().mean()), step)
        logger.log_scalar("shift/threshold", self.threshold, step)
        for index, name in enumerate(self.names):
            logger.log_scalar(f"shift/alarm_{name}", float((culprit == index).float().mean()), step)
            logger.log_scalar(f"shift/score_{name}", float(scores[..., index].max()), step)

    # Files

    def get_extra_state(self) -> dict[str, Any]:
        """What ``state_dict`` holds: the calibration and the signals' attributes."""
        return stored(self._detector) if self._detector else {}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if not state.get("chart", state.get("fitted")):
            return self._use(None)
        names = list(state["signals"])
        known = {kind.name: kind() for kind in BUILT_IN} if self._chooses_signals else {}
        signals = [known[name] for name in names] if known.keys() >= set(names) else self.signals
        if [signal.name for signal in signals] != names:
            raise ValueError(f"the state is of the signals {names}, not {self.names}")
        self._use(restored(signals, state))

    def save(self, path: str | PathLike[str]) -> None:
        """Saves the calibration and the signals' attributes, but not the open episodes."""
        state = stored(self.detector)
        for name, attributes in state["signals"].items():
            if not is_plain(attributes):
                raise ValueError(
                    f"signal {name!r} has attributes that are not tensors or plain values"
                )
        save_tensors(state, Path(path), FORMAT_VERSION)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        custom: Sequence[Signal] = (),
        actor: QuantileModule | None = None,
    ) -> ShiftMonitor:
        """Loads a monitor. A file holds no code, so pass an instance of each ``custom`` signal."""
        saved = load_tensors(Path(path), FORMAT_VERSION)
        if "signals" not in saved:
            raise ValueError(f"{path} is not a saved monitor")
        known = {kind.name: kind() for kind in BUILT_IN} | {one.name: one for one in custom}
        for name in saved["signals"]:
            if name not in known:
                raise ValueError(f"{path} uses the signal {name!r}: pass one in custom=[...]")
        monitor = cls([known[name] for name in saved["signals"]], actor)
        monitor.set_extra_state(saved)
        return monitor
