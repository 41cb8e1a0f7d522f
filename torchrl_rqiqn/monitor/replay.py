"""Scores recorded steps many at a time, with the results that single steps would give."""

import itertools
from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from .chart import WINDOW, Chart, Verdict
from .recordings import as_step
from .signals import Signal

_LANE = 16
"""Steps in each of the parallel lanes, for a signal whose memory is short."""


class SignalReplay:
    """Gives the signals' numbers for one piece of a recording after another."""

    def __init__(self, signals: Sequence[Signal]) -> None:
        self.signals = signals
        self._memories: dict[str, Tensor] = {}

    def __call__(self, steps: TensorDictBase) -> list[Tensor]:
        """``[N, C]`` for each signal."""
        return [self._values(signal, steps) for signal in self.signals]

    def _values(self, signal: Signal, steps: TensorDictBase) -> Tensor:
        """Runs lanes of steps as a batch. A lane begins with an episode, or early enough to fill
        the memory; what it gives while it does so, the lane before it writes over."""
        age = steps["age"][:, 0]
        index = torch.arange(len(age), device=age.device)
        begins = (age == 0) | (index == 0)
        lookback = signal.lookback if signal.memory_size else 0
        early = torch.zeros_like(index)
        if lookback is not None:
            inside = (age % (_LANE if lookback else 1) == 0) & (age.minimum(index) > lookback)
            begins, early = begins | inside, inside * lookback
        first = (index - early)[begins]
        lengths = torch.cat([index[begins][1:], index[-1:] + 1]) - first
        memories = steps["value"].new_zeros(len(first), signal.memory_size)
        if age[0] and signal.name in self._memories:
            memories[0] = self._memories[signal.name]
        values = None
        for time in range(int(lengths.max())):
            lanes = (lengths > time).nonzero().view(-1)
            rows, memory = first[lanes] + time, memories[lanes]
            if signal.period and (due := age[rows] % signal.period == 0).any():
                signal.refresh(own := memory[due])
                memory[due] = own
            found = signal(as_step(steps[rows]), memory).float()
            values = found.new_empty(len(age), found.shape[1]) if values is None else values
            values[rows], memories[lanes] = found, memory
        self._memories[signal.name] = memories[-1]
        assert values is not None
        return values


class ChartReplay:
    """Gives a chart's verdicts for one piece of a recording after another.

    Args:
        always_restart: start afresh after an alarm within an episode's horizon too.
    """

    def __init__(self, chart: Chart, always_restart: bool = False) -> None:
        self.chart, self.always_restart = chart, always_restart
        self._averages, self._resting, self._gap = chart.zeros(1), 0, WINDOW

    def __call__(self, values: Tensor, age: Tensor) -> Verdict:
        """From ``values`` ``[N, C]`` and ``age`` ``[N, 1]``."""
        chart, centred, age = self.chart, self.chart.centred(values), age[:, 0]
        renews, scores = chart.renews(age), torch.empty_like(centred)
        restarts = chart.in_stream(age) | self.always_restart
        limits = chart.limit(age).where(restarts, torch.inf)
        edges = sorted({0, *renews.nonzero().view(-1).tolist(), len(age)})
        armed = torch.ones_like(renews)
        for start, end in itertools.pairwise(edges):
            if renews[start]:
                self._averages, self._resting = chart.zeros(1), 0
            limit = limits[start]
            while start < end:
                armed[start : min(start + self._resting, end)] = False
                found = self._next_scores(centred[start:end], limit)
                scores[start : start + len(found)] = found
                start += len(found)
        return chart.verdict(scores, age, armed)

    def _next_scores(self, centred: Tensor, limit: Tensor) -> Tensor:
        """The scores of some first steps, up to an alarm at most."""
        resting = self._resting
        window = centred[None, : min(resting + 2 * self._gap, WINDOW)]
        averages = self.chart.averaged_over(self._averages, window)[0]
        scores = self.chart.scores(averages)
        if alarms := (scores[resting:].amax(1) > limit).nonzero()[:1, 0].tolist():
            self._averages, self._resting = self.chart.zeros(1), self.chart.rest
            self._gap = (self._gap + alarms[0]) // 2 + 1
            return scores[: resting + alarms[0] + 1]
        self._averages, self._resting = averages[-1:], max(resting - len(scores), 0)
        self._gap = min(2 * self._gap, WINDOW)
        return scores
