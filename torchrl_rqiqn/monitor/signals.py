"""What a monitor watches: numbers computed from each transition."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor


class Step(NamedTuple):
    """B transitions."""

    state: TensorDictBase
    after: TensorDictBase  # the "next" entries
    action: Tensor  # [B] indices for a choice of one action, or else [B, A] numbers
    value: Tensor  # [B, 1]: the mean of the action's predicted quantiles; NaN if there are none
    spread: Tensor  # [B, 1]: their Q(0.75) - Q(0.25)
    age: Tensor = torch.zeros(1, 1, dtype=torch.int64)  # [B, 1]: earlier steps in the episode


class Signal:
    """Subclass this for a signal of your own.

    A signal gives one or more numbers for each transition. The monitor learns their normal ranges,
    so they need no scaling, and a move in either direction counts. Attributes that are tensors or
    plain values are saved with the monitor.
    """

    name: ClassVar[str]
    memory_size: ClassVar[int] = 0
    """Numbers that each environment keeps from one step to the next; zeros after a reset."""
    lookback: ClassVar[int | None] = None
    """How many earlier steps the memory depends on, if that is bounded. A long recording is then
    scored in parallel pieces."""
    period: ClassVar[int] = 0
    """Steps between calls of :meth:`refresh`; 0 for none."""
    compilable: ClassVar[bool] = False
    """Whether a call is only torch operations, with no branch on a tensor's value."""
    reads_quantiles: ClassVar[bool] = True
    """Whether it may use ``step.value`` or ``step.spread``."""
    resolution: ClassVar[float] = 0.0
    """The least spread to assume in its numbers, where calibration shows none."""
    priority: ClassVar[float] = 0.0
    """Added to its score, so that it gets more of the false alarms and finds its shifts sooner."""

    def keys(self) -> list[NestedKey]:
        """The entries of ``step.state`` and ``step.after`` that the signal reads."""
        return []

    def choose_keys(self, example: TensorDictBase) -> None:
        """Called before :meth:`keys`, with a normal rollout, for a signal that picks its own."""

    def fit(self, steps: Step) -> None:
        """Learns what the signal needs from normal transitions, which are in order of time."""

    def columns(self) -> list[str]:
        """The input that each of its C numbers is about, to name in an alarm; by default none."""
        return []

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        """``[B, C]``. It may write into ``memory``, which is ``[B, memory_size]``."""
        raise NotImplementedError

    def refresh(self, memory: Tensor) -> None:
        """Work on ``memory`` that is too slow for every step. It is never compiled."""


@dataclass
class Spread(Signal):
    """The poster's signal, on a log scale: the agent's outlook has changed."""

    name = "spread"
    compilable = True
    resolution = 1e-4

    def fit(self, steps: Step) -> None:
        _check_quantiles(self.name, steps)

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        return step.spread.log()


@dataclass
class Surprise(Signal):
    """How many spreads the observed Bellman target lies from the prediction, signed and not.

    The target needs the next state's value, which the policy computes a step later. So a transition
    is scored one step late, except a terminal one, and the network never runs twice.
    """

    gamma: float = 0.99
    name = "surprise"
    compilable = True
    resolution = 1e-4
    memory_size = 2
    lookback = 1

    def keys(self) -> list[NestedKey]:
        return ["reward", "terminated"]

    def fit(self, steps: Step) -> None:
        _check_quantiles(self.name, steps)

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        # The miss is offset + gain * next value; with no next value, the offset alone.
        offset = (step.after["reward"] - step.value) / step.spread
        earlier = torch.addcmul(memory[:, :1], memory[:, 1:], step.value, value=self.gamma)
        miss = torch.where(step.after["terminated"], offset, earlier).asinh()
        memory.copy_(torch.cat([offset, step.spread.reciprocal()], 1))
        return torch.cat([miss, miss.abs()], 1)


def _check_quantiles(name: str, steps: Step) -> None:
    if steps.value.isnan().all():
        raise ValueError(
            f"the signal {name!r} needs quantiles, and the policy wrote none: give ShiftMonitor "
            "the actor, or leave the signal out"
        )
