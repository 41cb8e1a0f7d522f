"""What a monitor watches: numbers computed from each transition."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

_TINY = 1e-6
_MOST_FITTED_STEPS = 100_000
MAX_MODELLED_NUMBERS = 512


class Step(NamedTuple):
    """B transitions."""

    state: TensorDictBase
    after: TensorDictBase  # the "next" entries
    action: Tensor  # [B], indices
    value: Tensor  # [B, 1]: the mean of the action's predicted quantiles
    spread: Tensor  # [B, 1]: their Q(0.75) - Q(0.25)


class Signal:
    """Subclass this for a signal of your own.

    A signal gives one or more numbers for each transition. The monitor learns their normal ranges,
    so they need no scaling, and a move in either direction counts. Attributes that are tensors or
    plain values are saved with the monitor.
    """

    name: ClassVar[str]
    memory_size: ClassVar[int] = 0
    """Numbers that each environment keeps from one step to the next; zeros after a reset."""
    period: ClassVar[int] = 0
    """Steps between calls of :meth:`refresh`; 0 for none."""
    compilable: ClassVar[bool] = False
    """Whether a call is only torch operations, with no branch on a tensor's value."""

    def keys(self) -> list[NestedKey]:
        """The entries of ``step.state`` and ``step.after`` that the signal reads."""
        return []

    def fit(self, steps: Step) -> None:
        """Learns what the signal needs from normal transitions."""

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
    memory_size = 2

    def keys(self) -> list[NestedKey]:
        return ["reward", "terminated"]

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        # The miss is offset + gain * next value; with no next value, the offset alone.
        offset = (step.after["reward"] - step.value) / step.spread
        earlier = torch.addcmul(memory[:, :1], memory[:, 1:], step.value, value=self.gamma)
        miss = torch.where(step.after["terminated"], offset, earlier).asinh()
        memory.copy_(torch.cat([offset, step.spread.reciprocal()], 1))
        return torch.cat([miss, miss.abs()], 1)


@dataclass
class Residual(Signal):
    """The error of a linear next-observation model, one for each action: the world has changed.

    Each observed number gives two signals: the error's size, and its sign relative to the predicted
    change, which shows a gain that is slightly off even under noise.
    """

    observation_keys: list[NestedKey] = field(default_factory=lambda: ["observation"])
    weights: Tensor = field(default_factory=lambda: torch.empty(0), repr=False)  # [D, actions * D]
    bias: Tensor = field(default_factory=lambda: torch.empty(0), repr=False)  # [actions * D]
    precision: Tensor = field(default_factory=lambda: torch.empty(0), repr=False)  # [D]
    name = "residual"
    compilable = True

    def keys(self) -> list[NestedKey]:
        return self.observation_keys

    def _read(self, tensordict: TensorDictBase) -> Tensor:
        parts = [tensordict[key].reshape(len(tensordict), -1) for key in self.observation_keys]
        return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).float()

    def fit(self, steps: Step) -> None:
        stride = 1 + len(steps.action) // _MOST_FITTED_STEPS
        now, action = self._read(steps.state[::stride]).double(), steps.action[::stride]
        if now.shape[1] > MAX_MODELLED_NUMBERS:
            raise ValueError(
                f"Residual models at most {MAX_MODELLED_NUMBERS} numbers, not {now.shape[1]:,}: "
                "give it an embedding, or leave it out"
            )
        change = self._read(steps.after[::stride]).double() - now
        inputs = torch.cat([now, torch.ones_like(now[:, :1])], 1)
        # One model more than the actions seen: it stands in for those that never were.
        models = [_robust_fit(inputs, change)] * (int(steps.action.max()) + 2)
        error = torch.empty_like(change)
        for index in range(len(models) - 1):
            rows = action == index
            if rows.sum() > 4 * inputs.shape[1]:
                models[index] = _robust_fit(inputs[rows], change[rows])
            error[rows] = change[rows] - inputs[rows] @ models[index]
        self.weights, self.bias = (
            torch.cat(models, 1)[:-1].float(),
            torch.cat(models, 1)[-1].float(),
        )
        self.precision = (1 / _typical_size(error)).float()

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        now = self._read(step.state)
        # An exact model amplifies rounding, which in float32 would depend on the batch size.
        each = torch.addmm(self.bias.double(), now.double(), self.weights.double()).float()
        each = each.view(len(now), -1, now.shape[1])
        index = step.action.clamp_max(each.shape[1] - 1).view(-1, 1, 1)
        change = each.take_along_dim(index, 1)[:, 0]
        error = ((self._read(step.after) - now - change) * self.precision).asinh()
        return torch.cat([error.abs(), error * change.sign()], 1)


def _typical_size(error: Tensor) -> Tensor:
    """The median size of each column; a little of the mean keeps it above 0 where most are 0."""
    size = error.abs()
    return size.median(0).values + 0.01 * size.mean(0) + _TINY


def _robust_fit(inputs: Tensor, outputs: Tensor, rounds: int = 4) -> Tensor:
    """Least squares, reweighted so that rare large errors (a vortex's) do not set the fit."""
    weight = torch.ones_like(outputs[:, :1])
    ridge = 1e-9 * torch.eye(inputs.shape[1], dtype=inputs.dtype, device=inputs.device)
    for _ in range(rounds):
        weighted = (inputs * weight).T / len(inputs)
        model = torch.linalg.solve(weighted @ inputs + ridge, weighted @ outputs)
        error = outputs - inputs @ model
        weight = 1 / (error / _typical_size(error)).abs().mean(1, keepdim=True).clamp_min(1)
    return model
