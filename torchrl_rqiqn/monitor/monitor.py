"""The shift monitor, a TorchRL transform."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import Transform
from torchrl.record.loggers import Logger

from torchrl_rqiqn._compiled import Compiled
from torchrl_rqiqn._files import load_tensors, save_tensors
from torchrl_rqiqn._rows import with_rows
from torchrl_rqiqn.functional import pick_action, quantile_spread
from torchrl_rqiqn.modules import QuantileActor

from .boat import SonarGaps, VortexStrength
from .calibration import check_enough, conformal_threshold, fitted_count
from .episodes import Episodes
from .scoring import (
    averaged,
    first_averages,
    fit_ranges,
    new_memories,
    peak_scores,
    refresh,
    scored,
)
from .signals import Residual, Signal, Spread, Step, Surprise
from .survey import VortexSurvey

FORMAT_VERSION = 1
_BUILT_IN: tuple[type[Signal], ...] = (
    Spread,
    Surprise,
    Residual,
    VortexStrength,
    VortexSurvey,
    SonarGaps,
)
_WRITTEN = ("shift_scores", "shift_alarm", "shift_signal", "shift_calm", "shift_calm_episodes")
_SETTINGS = ("threshold", "false_alarm_rate", "horizon")
_TIE_MARGIN = 1e-3
"""Where episodes repeat, scores tie with the threshold, and rounding must not tip them over."""
NEVER = 2**40
"""What ``"shift_calm"`` starts from: no alarm yet in this episode."""


class ShiftMonitor(Transform):
    """Scores every transition, and raises an alarm when the environment no longer looks normal.

    It reads the ``"quantiles"`` that a :class:`QuantileActor` writes. For each environment it adds
    ``"shift_scores"`` ``[..., signals]``, and, as ``[..., 1]``: ``"shift_alarm"``;
    ``"shift_signal"``, the index in ``names`` of the signal that raised it, or -1;
    ``"shift_calm"``, the steps since this episode's last alarm; and ``"shift_calm_episodes"``, the
    episodes that have ended since one that had an alarm. A score that is not a number is an alarm.
    Every episode's scores start afresh.

    Args:
        signals: by default :class:`Spread`, :class:`Surprise` and :class:`Residual`.
        actor: computes the quantiles where the acting policy writes none.

    Attributes:
        threshold: an alarm is any score above it.
        signal_thresholds: ``[signals]``; for the same false-alarm rate with one signal alone.
        horizon: the longest calibration episode; the rate holds for episodes up to this long.
    """

    def __init__(
        self, signals: Sequence[Signal] | None = None, actor: QuantileActor | None = None
    ) -> None:
        super().__init__()
        self.signals = [Spread(), Surprise(), Residual()] if signals is None else list(signals)
        self.names = [signal.name for signal in self.signals]
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError(f"a monitor needs signals with distinct names, not {self.names}")
        self._actor = (actor,)  # in a tuple, so that its weights are not the monitor's
        self._fitted: dict[str, Tensor] = {}
        self._state: list[Tensor] = []
        self._time, self._compiled = 0, False
        self._program: Compiled | None = None
        self.threshold, self.false_alarm_rate, self.horizon = float("nan"), float("nan"), 0

    @property
    def signal_thresholds(self) -> Tensor:
        return self._fitted["signal_thresholds"]

    @property
    def _keys(self) -> list[NestedKey]:
        return list(dict.fromkeys(key for signal in self.signals for key in signal.keys()))  # noqa: SIM118

    def compile(self) -> ShiftMonitor:
        """Compiles the scoring at the next step, which then takes some seconds."""
        if others := [signal.name for signal in self.signals if not signal.compilable]:
            raise ValueError(f"these signals are not marked compilable: {', '.join(others)}")
        self._compiled = True
        return self

    def clone(self) -> ShiftMonitor:
        """A monitor with the same calibration, for another environment."""
        other: ShiftMonitor = super().clone()
        other._state, other._program = [], None
        return other

    @torch.no_grad()
    def calibrate(
        self, rollouts: TensorDictBase | Iterable[TensorDictBase], false_alarm_rate: float = 0.05
    ) -> ShiftMonitor:
        """Learns what is normal, so that at most that share of normal episodes raises an alarm.

        Args:
            rollouts: ``[..., T]`` from a reset, with the policy that will be watched, as
                ``env.rollout(limit, actor, break_when_any_done=False)`` gives. Each row's first
                episode counts.
        """
        several = [rollouts] if isinstance(rollouts, TensorDictBase) else rollouts
        episodes = Episodes.of(several, self._read, self._keys)
        check_enough(len(episodes), false_alarm_rate)
        order = torch.randperm(len(episodes), generator=torch.Generator().manual_seed(0))
        fitting = order.to(episodes.lengths.device) < fitted_count(len(episodes))
        fitted = fit_ranges(self.signals, episodes.select(fitting))
        peaks = peak_scores(self.signals, episodes.select(~fitting).with_rounding_noise(), fitted)
        if not peaks.isfinite().all():
            raise ValueError("a signal is not finite on the calibration episodes")
        peaks = peaks + _TIE_MARGIN * (1 + peaks.abs())
        fitted["signal_thresholds"] = conformal_threshold(peaks, false_alarm_rate)
        self.threshold = float(conformal_threshold(peaks.amax(1), false_alarm_rate))
        self.false_alarm_rate, self.horizon = false_alarm_rate, int(episodes.lengths.max())
        self._fitted, self._state, self._program = fitted, [], None
        return self

    def _quantiles(self, state: TensorDictBase) -> Tensor:
        if (quantiles := state.get("quantiles", None)) is not None:
            return quantiles
        if (actor := self._actor[0]) is None:
            raise KeyError("the policy wrote no 'quantiles': give ShiftMonitor the actor")
        return actor.quantiles(state, actor.risk_fractions(state))

    def _read(self, state: TensorDictBase, after: TensorDictBase) -> Step:
        quantiles, action = self._quantiles(state), state.get("action")
        if action.ndim > 1:
            action = action.long().argmax(1) if action.shape[1] > 1 else action[:, 0]
        taken = pick_action(quantiles.detach(), action).float()
        spread = quantile_spread(taken).clamp_min(1e-6).unsqueeze(1)
        return Step(state, after, action, taken.mean(1, keepdim=True), spread)

    def _start(self, count: int, device: torch.device) -> list[Tensor]:
        """Episodes and steps since an alarm, moving averages, and signals' memories."""
        if not self._fitted:
            raise RuntimeError("calibrate the monitor, or load one, before using it")
        if self._fitted["mean"].device != device:
            self._program = None
            for holder in (self._fitted, *map(vars, self.signals)):
                holder.update({k: v.to(device) for k, v in holder.items() if isinstance(v, Tensor)})
        averages = first_averages(count, self._fitted)
        calm = torch.full((count, 1), NEVER, device=device)
        return [calm.clone(), calm, averages, *new_memories(self.signals, count, averages)]

    def _reset(self, tensordict: TensorDictBase | None, reset: TensorDictBase) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        fresh = self._start(reset.numel(), reset["done"].device)
        if self._state and len(self._state[0]) == reset.numel():
            episodes, calm = self._state[:2]
            # A reset straight after a reset ends no episode.
            fresh[0] = (episodes + (calm > NEVER)).masked_fill(calm < NEVER, 0).to(fresh[0].device)
            if chosen is not None:
                kept = (~chosen).view(-1).nonzero().view(-1)
                for new, old in zip(fresh, self._state, strict=True):
                    new[kept] = old[kept]
        if chosen is None or chosen.all():
            self._time = 0
        self._state, (episodes, calm, averages) = fresh, fresh[:3]
        scores, nobody = averages.new_zeros(len(calm), len(self.signals)), torch.full_like(calm, -1)
        return _write(reset, scores, nobody >= 0, nobody, calm, episodes.clone())

    @torch.no_grad()
    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        state, flat = (one if one.ndim == 1 else one.reshape(-1) for one in (tensordict, after))
        episodes, *carried = self._state or self._start(len(state), state["action"].device)
        if (moving := state.get("_step", None)) is None:
            score = self._score_compiled if self._compiled else self._score
            entries, carried = self._advance(score, state, flat, carried)
        else:
            # TorchRL's partial step: the other environments stay as they are.
            rows = moving.view(-1).nonzero().view(-1)
            own = [part[rows] for part in carried]
            entries, own = self._advance(self._score, state[rows], flat[rows], own)
            entries = with_rows([state[key] for key in _WRITTEN[:-1]], rows, entries)
            carried = with_rows(carried, rows, own)
        self._state = [episodes, *carried]
        return _write(after, *entries, episodes.clone())

    def _advance(
        self,
        score: Callable[..., Sequence[Tensor]],
        state: TensorDictBase,
        after: TensorDictBase,
        carried: list[Tensor],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """A step's entries, and what is carried to the next."""
        refresh(self.signals, carried[2:], self._time)
        self._time += 1
        *entries, averages = score(state, after, self.threshold, *carried)
        return entries, [entries[-1], averages, *carried[2:]]

    def _score(
        self, state: TensorDictBase, after: TensorDictBase, threshold: Any, *carried: Tensor
    ) -> Sequence[Tensor]:
        step, (calm, averages, *memories) = self._read(state, after), carried
        parts = [
            signal(step, memory) for signal, memory in zip(self.signals, memories, strict=True)
        ]
        averages = averaged(averages, parts, self._fitted)
        scores = scored(averages, self._fitted)
        highest, culprit = scores.max(1, keepdim=True)
        normal = highest <= threshold
        return scores, ~normal, culprit.masked_fill(normal, -1), (calm + 1) * normal, averages

    def _score_compiled(
        self, state: TensorDictBase, after: TensorDictBase, threshold: float, *carried: Tensor
    ) -> Sequence[Tensor]:
        self._program = self._program or Compiled(self._score_entries)
        before, later = (
            {key: entry for key in self._keys if (entry := one.get(key, None)) is not None}
            for one in (state, after)
        )
        before |= {"quantiles": self._quantiles(state), "action": state.get("action")}
        return self._program(before, later, carried[1].new_full((), threshold), *carried)

    def _score_entries(self, before: Any, later: Any, *rest: Tensor) -> Sequence[Tensor]:
        batch = before["action"].shape[:1]
        return self._score(TensorDict(before, batch), TensorDict(later, batch), *rest)

    def transform_observation_spec(self, spec: Composite) -> Composite:
        column, device = (*spec.shape, 1), spec.device
        spec["shift_scores"] = Unbounded((*spec.shape, len(self.signals)), device, torch.float32)
        spec["shift_alarm"] = Categorical(2, column, device, torch.bool)
        spec["shift_signal"] = Unbounded(column, device, torch.int64)
        spec["shift_calm"] = Unbounded(column, device, torch.int64)
        spec["shift_calm_episodes"] = Unbounded(column, device, torch.int64)
        return spec

    def log(self, logger: Logger, batch: TensorDictBase, step: int) -> None:
        """Logs a batch's share of alarmed steps, in all and by signal, and its highest scores."""
        culprit, scores = batch["next", "shift_signal"], batch["next", "shift_scores"]
        logger.log_scalar("shift/alarm", float((culprit >= 0).float().mean()), step)
        logger.log_scalar("shift/threshold", self.threshold, step)
        for index, name in enumerate(self.names):
            logger.log_scalar(f"shift/alarm_{name}", float((culprit == index).float().mean()), step)
            logger.log_scalar(f"shift/score_{name}", float(scores[..., index].max()), step)

    def get_extra_state(self) -> dict[str, Any]:
        """What ``state_dict`` holds: the calibration and the signals' attributes."""
        signals = {signal.name: dict(vars(signal)) for signal in self.signals}
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return {"signals": signals, "fitted": dict(self._fitted), **settings}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if list(state["signals"]) != self.names:
            raise ValueError(
                f"the state is of the signals {list(state['signals'])}, not {self.names}"
            )
        for signal in self.signals:
            vars(signal).update(state["signals"][signal.name])
        for name in _SETTINGS:
            setattr(self, name, state[name])
        self._fitted, self._state, self._program = dict(state["fitted"]), [], None

    def save(self, path: str | PathLike[str]) -> None:
        """Saves the calibration and the signals' attributes, but not the open episodes."""
        if not self._fitted:
            raise RuntimeError("calibrate the monitor before saving it")
        state = self.get_extra_state()
        for name, attributes in state["signals"].items():
            if not _is_plain(attributes):
                raise ValueError(
                    f"signal {name!r} has attributes that are not tensors or plain values"
                )
        save_tensors(state, Path(path), FORMAT_VERSION)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        custom: Sequence[Signal] = (),
        actor: QuantileActor | None = None,
    ) -> ShiftMonitor:
        """Loads a monitor. A file holds no code, so pass an instance of each ``custom`` signal."""
        saved = load_tensors(Path(path), FORMAT_VERSION)
        if "fitted" not in saved:
            raise ValueError(f"{path} is not a saved monitor")
        known = {kind.name: kind() for kind in _BUILT_IN} | {one.name: one for one in custom}
        for name in saved["signals"]:
            if name not in known:
                raise ValueError(f"{path} uses the signal {name!r}: pass one in custom=[...]")
        monitor = cls([known[name] for name in saved["signals"]], actor)
        monitor.set_extra_state(saved)
        return monitor


def _write(output: TensorDictBase, *entries: Tensor) -> TensorDictBase:
    for key, value in zip(_WRITTEN, entries, strict=True):
        output.set(key, value if output.ndim == 1 else value.view(*output.batch_size, -1))
    return output


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (Tensor, bool, int, float, str)
