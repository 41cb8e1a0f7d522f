"""The control chart: moving averages of the signals' numbers, against their normal ranges."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

RATES = (0.3, 0.08, 0.02)
"""Of the moving averages: the fast one catches large shifts soon, the slow one small shifts."""
WINDOW = 128
"""The most steps that are averaged at once. Many more would overflow the fast average's growth."""
NEVER = 2**40
_SHORTEST_REST, _LONGEST_REST = 8, 100


def sliced(whole: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """As ``whole.split(widths, 1)``, whose ONNX form is several times slower."""
    ends = itertools.accumulate(widths, initial=0)
    return [whole[:, start:end] for start, end in itertools.pairwise(ends)]


def rest_for(run_length: float) -> int:
    """The steps without an alarm that follow one in a stream.

    Without them, one rare but normal excursion gives so many alarms that only a threshold too high
    for small shifts keeps the run length.
    """
    return int(min(max(run_length / 50, _SHORTEST_REST), _LONGEST_REST))


class Verdict(NamedTuple):
    """Of B steps."""

    scores: Tensor  # [B, signals]
    alarm: Tensor  # [B]
    signal: Tensor  # [B]: the index of the signal that raised it, or -1
    column: Tensor  # [B]: the index of the column behind it, or -1


@dataclass
class Chart:
    """For C numbers and R rates. Averages are ``[B, R, C]``, from the mean; zeros start afresh.

    Attributes:
        gain, offset: ``[2, R, C]``; they turn an average into a score, upwards and downwards.
        widths: how many of the numbers are each signal's.
        columns: ``[C]``, the index of the column that each number is about, or -1.
        threshold: for an episode's steps before ``stream_from``.
        stream_threshold: for those from then on, where an alarm also starts the averages afresh.
        renew_every: the averages also start afresh every so many steps.
        rest: after an alarm has started them afresh, there is no other for so many steps.
    """

    mean: Tensor
    gain: Tensor
    offset: Tensor
    widths: list[int]
    columns: Tensor
    threshold: float = math.inf
    stream_threshold: float = math.inf
    stream_from: int = NEVER
    renew_every: int = NEVER
    rest: int = _SHORTEST_REST

    def __post_init__(self) -> None:
        device = self.mean.device
        self._rates = torch.tensor(RATES, device=device).view(-1, 1)
        steps = torch.arange(1, WINDOW + 1, device=device).view(-1, 1, 1)
        self._decay = (1 - self._rates) ** steps
        # Each number's signal and column, and then those of no alarm.
        owners = [signal for signal, width in enumerate(self.widths) for _ in range(width)]
        self._causes = [
            torch.tensor([*one, -1], device=device) for one in (owners, self.columns.tolist())
        ]

    def zeros(self, count: int) -> Tensor:
        return self.mean.new_zeros(count, len(RATES), len(self.mean))

    def centred(self, values: Tensor) -> Tensor:
        """``[..., C]`` from the mean. NaN becomes infinity, which no maximum overlooks."""
        return (values - self.mean).where(values > -math.inf, math.inf)

    def averaged(self, averages: Tensor, centred: Tensor) -> Tensor:
        """The averages after one more step ``[B, C]``."""
        return averages * (1 - self._rates) + centred.unsqueeze(1) * self._rates

    def averaged_over(self, averages: Tensor, centred: Tensor) -> Tensor:
        """The averages ``[B, T, R, C]`` after each of ``[B, T, C]``, for T up to ``WINDOW``."""
        decay = self._decay[: centred.shape[1]]
        terms = centred.unsqueeze(2) * (self._rates / decay)
        terms[:, 0] += averages
        return terms.cumsum_(1).mul_(decay)

    def scores(self, averages: Tensor) -> Tensor:
        """``[..., C]``: how unusual each number's most unusual average is."""
        return (averages.unsqueeze(-3) * self.gain).add_(self.offset).amax((-3, -2))

    def renews(self, age: Tensor) -> Tensor:
        return age % self.renew_every == 0

    def in_stream(self, age: Tensor) -> Tensor:
        return age >= self.stream_from

    def limit(self, age: Tensor) -> Tensor:
        if self.stream_from == 0:
            return torch.tensor(self.stream_threshold, device=age.device)
        return torch.where(self.in_stream(age), self.stream_threshold, self.threshold)

    def verdict(self, scores: Tensor, age: Tensor, armed: Tensor) -> Verdict:
        """From ``scores`` ``[B, C]``, and ``[B]`` ages and flags that the chart is not resting."""
        highest, culprit = scores.max(1)
        alarm = (highest > self.limit(age)) & armed
        culprit = culprit.where(alarm, len(self.columns))
        by_signal = [highest[:, None]]
        if len(self.widths) > 1:
            by_signal = [part.amax(1, keepdim=True) for part in sliced(scores, self.widths)]
        causes = (names.index_select(0, culprit) for names in self._causes)
        return Verdict(torch.cat(by_signal, 1), alarm, *causes)

    def advance(
        self, averages: Tensor, resting: Tensor, values: Tensor, age: Tensor
    ) -> tuple[Verdict, Tensor, Tensor]:
        """One step's verdict on ``values`` ``[B, C]``, and the next averages and steps of rest."""
        averages = self.averaged(averages, self.centred(values))
        verdict = self.verdict(self.scores(averages), age, resting <= 0)
        afresh = verdict.alarm & self.in_stream(age) if self.stream_from else verdict.alarm
        resting = (resting - 1).where(~afresh, self.rest)
        if self.stream_from:
            renews = self.renews(age + 1)
            afresh, resting = afresh | renews, resting.masked_fill(renews, 0)
        return verdict, averages.masked_fill(afresh.view(-1, 1, 1), 0), resting
