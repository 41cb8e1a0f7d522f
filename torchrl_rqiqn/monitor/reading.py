"""How a monitor reads a transition: its entries, its kind of action, and its quantiles."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor

from torchrl_rqiqn.envs.actions import ActionCodec, FactoredCodec
from torchrl_rqiqn.functional import pick_action, quantile_spread

from .signals import Signal, Step

_BOOKKEEPING = ("done", "terminated", "truncated", "reward", "is_init", "step_count", "action_mask")
_LEAST_SPREAD = 1e-6
"""Of the quantiles' usual size. A spread below that is rounding."""


def key_parts(key: NestedKey) -> tuple[str, ...]:
    key = unravel_key(key)
    return (key,) if isinstance(key, str) else key


def as_rows(entry: Tensor) -> Tensor:
    """``[B, numbers]`` from ``[B, ...]``."""
    return entry if entry.ndim == 2 else entry.reshape(-1, math.prod(entry.shape[1:]))


def observation_keys(rollout: TensorDictBase) -> list[NestedKey]:
    """All of ``"observation"``, or else whatever the environment wrote, except images."""
    found = [
        key
        for key, entry in rollout["next"].items(include_nested=True, leaves_only=True)
        if isinstance(entry, Tensor)
        and not (entry.dtype == torch.uint8 and entry.ndim > rollout.ndim + 1)
        and rollout.get(key, None) is not None
        and not key_parts(key)[0].startswith(("_", "shift_", "episode_"))
        and key_parts(key)[-1] not in _BOOKKEEPING
    ]
    return sorted([key for key in found if key_parts(key)[0] == "observation"] or found, key=str)


def entry_names(entries: TensorDictBase, keys: Sequence[NestedKey]) -> list[str]:
    """A name for each number of these entries of a batch ``[B]``, as ``observation.arm[2]``."""
    names = []
    for key in keys:
        name, shape = ".".join(key_parts(key)), entries[key].shape[1:]
        places = itertools.product(*map(range, shape))
        names += [name] if shape.numel() == 1 else [f"{name}{list(one)}" for one in places]
    return names


@dataclass
class Reader:
    """What calibration showed of the data.

    Attributes:
        discrete: an action is a choice of one, as an index or one-hot. Otherwise it is numbers.
        fractions: how many quantiles the policy gives; 0 if the signals use none.
        state, after: zeros ``[1, ...]`` like each entry that is read, with ``"action"``.
        part_starts: for a factored actor, the column of the quantiles at which each part begins.
    """

    discrete: bool
    fractions: int
    least_spread: float = 0.0
    state: dict[NestedKey, Tensor] = field(default_factory=dict)
    after: dict[NestedKey, Tensor] = field(default_factory=dict)
    part_starts: list[int] = field(default_factory=list)

    @classmethod
    def of(
        cls, signals: Sequence[Signal], steps: TensorDictBase, codec: ActionCodec | None = None
    ) -> Reader:
        """From normal ``steps`` ``[B]``, with their ``"quantiles"`` if there are any."""
        action, quantiles = steps["action"], steps.get("quantiles", None)
        choices = 1 if quantiles is None or quantiles.ndim < 3 else quantiles.shape[2]
        whole = not action.is_floating_point() and action[0].numel() == 1
        reads_quantiles = any(signal.reads_quantiles for signal in signals)
        reader = cls(whole, 0)
        if isinstance(codec, FactoredCodec):
            reader.part_starts = list(itertools.accumulate(codec.sizes[:-1], initial=0))
        elif choices > 1 and _is_choice(as_rows(action), choices):
            reader.discrete = True
        elif choices > 1 and reads_quantiles:
            raise ValueError(
                f"the quantiles are for {choices} actions, but the actions are neither their "
                "indices nor one-hot: give only the chosen action's quantiles, or for actions of "
                "several parts give ShiftMonitor the actor"
            )
        if quantiles is not None and reads_quantiles:
            reader.fractions = quantiles.shape[1]
            size = float(quantiles.abs().nanmean())
            reader.least_spread = _LEAST_SPREAD * size if size else _LEAST_SPREAD
        reader.state["action"] = torch.zeros_like(action[:1], device="cpu")
        for signal in signals:
            for key in map(unravel_key, signal.keys()):
                sides = [(steps["next"], reader.after), (steps, reader.state)]
                for entries, examples in sides[: 1 if key in ("reward", "terminated") else 2]:
                    if (entry := entries.get(key, None)) is not None:
                        examples[key] = torch.zeros_like(entry[:1], device="cpu")
                if key not in reader.state | reader.after:
                    raise ValueError(f"the signal {signal.name!r} reads {key!r}, which is missing")
        return reader

    def keys(self, signals: Sequence[Signal]) -> list[NestedKey]:
        """Every entry that is read, before the step or after it."""
        own = (unravel_key(key) for signal in signals for key in signal.keys())  # noqa: SIM118
        return list(dict.fromkeys(["action", *["quantiles"] * bool(self.fractions), *own]))

    def only(self, signals: Sequence[Signal]) -> Reader:
        """For some of the signals that it was made for."""
        keys = self.keys(signals)
        return replace(
            self,
            fractions=self.fractions * any(signal.reads_quantiles for signal in signals),
            state={key: one for key, one in self.state.items() if key in keys},
            after={key: one for key, one in self.after.items() if key in keys},
        )

    def check(self, state: TensorDictBase, after: TensorDictBase) -> None:
        """Refuses a batch ``[B]`` whose entries are missing, or not of the calibrated sizes."""
        for entries, examples in ((state, self.state), (after, self.after)):
            for key, example in examples.items():
                name, entry = ".".join(key_parts(key)), entries.get(key, None)
                if not isinstance(entry, Tensor):
                    raise ValueError(f"this monitor was calibrated with {name!r}, which is missing")
                if (size := entry.shape[1:].numel()) != example.numel():
                    raise ValueError(
                        f"{name!r} has {size} numbers, and had {example.numel()} in calibration"
                    )

    def action(self, state: TensorDictBase) -> Tensor:
        """``[B]`` indices, or ``[B, A]`` numbers."""
        action = as_rows(state.get("action"))
        if not self.discrete:
            return action
        return action.long().argmax(1) if action.shape[1] > 1 else action[:, 0].long()

    def taken(self, state: TensorDictBase) -> Tensor:
        """``[B, K]`` from ``"quantiles"``, which are that already or ``[B, K, actions]``."""
        quantiles = state.get("quantiles", None)
        if quantiles is None:
            raise ValueError(
                "this monitor was calibrated with 'quantiles', and there are none: pass them, or "
                "give ShiftMonitor the actor"
            )
        if quantiles.ndim == 3 and quantiles.shape[2] > 1:
            quantiles = self._picked(quantiles, self.action(state))
        return as_rows(quantiles.detach()).float()

    def _picked(self, quantiles: Tensor, action: Tensor) -> Tensor:
        if self.discrete:
            return pick_action(quantiles, action)
        if action.shape[1] != len(self.part_starts):  # each part is one-hot
            return (quantiles * action.unsqueeze(1)).sum(2) / len(self.part_starts)
        parts = zip(action.long().unbind(1), self.part_starts, strict=True)
        return torch.stack([pick_action(quantiles, part + start) for part, start in parts]).mean(0)

    def __call__(self, state: TensorDictBase, after: TensorDictBase, age: Tensor) -> Step:
        """B transitions."""
        if self.fractions:
            taken = self.taken(state)
            value, spread = taken.mean(1, keepdim=True), quantile_spread(taken).unsqueeze(1)
            spread = spread.clamp_min(self.least_spread)
        else:
            value = spread = torch.full_like(age, torch.nan, dtype=torch.float32)
        return Step(state, after, self.action(state), value, spread, age)


def _is_choice(action: Tensor, choices: int) -> bool:
    """Whether each of ``action`` ``[B, A]`` picks one of the choices."""
    if action.shape[1] == 1:
        picks = (action == action.long()) & (action >= 0) & (action < choices)
    else:
        picks = (action.count_nonzero(1) == 1) & (action.sum(1) == 1) & (action.shape[1] == choices)
    return bool(picks.all())
