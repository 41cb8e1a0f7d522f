"""A monitor's scores for a batch of live environments, as TensorDict entries."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_rqiqn._compiled import Compiled
from torchrl_rqiqn._rows import with_rows

from .chart import NEVER
from .detector import Detector

VERDICT = ("shift_scores", "shift_alarm", "shift_signal", "shift_column")
WRITTEN = (*VERDICT, "shift_calm", "shift_calm_episodes")


class WatchedBatch:
    """What each environment's episode carries from one step to the next.

    Attributes:
        program: the compiled scoring. Drop it when the detector changes.
    """

    def __init__(self) -> None:
        self.program: Compiled | None = None
        self._state: list[Tensor] = []  # episodes and steps since an alarm, then the detector's
        self._time = 0

    def reset(
        self, detector: Detector, chosen: Tensor | None, reset: TensorDictBase
    ) -> TensorDictBase:
        """Begins the ``chosen`` environments' episodes, or all, and writes into ``reset``."""
        fresh = _start(detector, reset.numel())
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
        self._state, (episodes, calm, _, _, averages) = fresh, fresh[:5]
        scores = averages.new_zeros(len(calm), len(detector.signals))
        nobody = torch.full_like(calm, -1)
        return _write(reset, scores, nobody >= 0, nobody, nobody.clone(), calm, episodes.clone())

    def step(
        self, detector: Detector, before: TensorDictBase, after: TensorDictBase, compiled: bool
    ) -> TensorDictBase:
        """Scores a transition, and writes into ``after``."""
        state, flat = (one if one.ndim == 1 else one.reshape(-1) for one in (before, after))
        episodes, *carried = self._state or _start(detector, len(state))
        if (moving := state.get("_step", None)) is None:
            entries, carried = self._advance(detector, state, flat, carried, compiled)
        else:
            # TorchRL's partial step: the other environments stay as they are.
            rows = moving.view(-1).nonzero().view(-1)
            own = [part[rows] for part in carried]
            entries, own = self._advance(detector, state[rows], flat[rows], own, compiled=False)
            entries = with_rows([state[key] for key in WRITTEN[:-1]], rows, entries)
            carried = with_rows(carried, rows, own)
        self._state = [episodes, *carried]
        return _write(after, *entries, episodes.clone())

    def _advance(
        self,
        detector: Detector,
        state: TensorDictBase,
        after: TensorDictBase,
        carried: list[Tensor],
        compiled: bool,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """A step's entries, and what is carried to the next."""
        detector.refresh(carried[1:], self._time)
        self._time += 1
        score = self._score_compiled if compiled else _score
        *entries, age, resting, averages = score(detector, state, after, *carried)
        return entries, [entries[-1], age, resting, averages, *carried[4:]]

    def _score_compiled(
        self, detector: Detector, state: TensorDictBase, after: TensorDictBase, *carried: Tensor
    ) -> Sequence[Tensor]:
        self.program = self.program or Compiled(partial(_score_entries, detector))
        keys = detector.reader.keys(detector.signals)
        before, later = (
            {key: entry for key in keys if (entry := one.get(key, None)) is not None}
            for one in (state, after)
        )
        return self.program(before, later, *carried)


def _start(detector: Detector, count: int) -> list[Tensor]:
    calm = torch.full((count, 1), NEVER, device=detector.chart.mean.device)  # no alarm yet
    return [calm.clone(), calm, *detector.start(count)]


def _score(
    detector: Detector, state: TensorDictBase, after: TensorDictBase, *carried: Tensor
) -> Sequence[Tensor]:
    calm, *own = carried
    verdict, (age, resting, averages, *_) = detector.advance(
        detector.reader(state, after, own[0]), own
    )
    alarm, signal, column = (part[:, None] for part in verdict[1:])
    calm = (calm + 1) * ~(alarm | (resting > 0))
    return verdict.scores, alarm, signal, column, calm, age, resting, averages


def _score_entries(detector: Detector, before: Any, later: Any, *rest: Tensor) -> Sequence[Tensor]:
    batch = before["action"].shape[:1]
    return _score(detector, TensorDict(before, batch), TensorDict(later, batch), *rest)


def _write(output: TensorDictBase, *entries: Tensor) -> TensorDictBase:
    for key, value in zip(WRITTEN, entries, strict=True):
        output.set(key, value if output.ndim == 1 else value.view(*output.batch_size, -1))
    return output
