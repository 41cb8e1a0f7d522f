"""Recorded transitions: from arrays or rollouts to steps that lie end to end, in order of time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from .reading import Reader, key_parts
from .signals import Signal, Step

PIECE = 2**14
"""The most steps that are scored at once."""


def recording(
    observations: Any,
    actions: Any,
    rewards: Any = None,
    quantiles: Any = None,
    starts: Any = None,
) -> TensorDictBase:
    """Arrays with a row for each step, as the rollout ``[T - 1]`` that a monitor takes.

    A row has an observation, the action that was taken on seeing it, and that action's reward. The
    last row only ends a transition, so all but the observations may be a row shorter.

    Args:
        observations: ``[T, ...]``, or a dict of such arrays.
        quantiles: ``[T, K]``, of the chosen action's return.
        starts: ``[T]``, true where an episode begins. No transition leads to such a row.

    Example:
        >>> recording(np.zeros((5, 3)), np.zeros((5, 2)))["next", "observation"].shape
        torch.Size([4, 3])
    """
    seen = TensorDict({"observation": as_tensors(observations)}).auto_batch_size_(1)
    if not seen.batch_size or len(seen) < 2:
        raise ValueError("the observations must all have the same number of rows, at least 2")
    count = len(seen) - 1

    def column(name: str, given: Any) -> Tensor:
        values = as_tensors(given)
        if not values.ndim or len(values) not in (count, count + 1):
            raise ValueError(f"{name} must have {count} or {count + 1} rows, not {values.shape}")
        return values[:count]

    rollout = seen[:-1].set("action", column("actions", actions)).set("next", seen[1:])
    for flag in ("done", "terminated"):
        rollout["next", flag] = torch.zeros(count, 1, dtype=torch.bool)
    if rewards is not None:
        rollout["next", "reward"] = column("rewards", rewards).reshape(count, -1)
    if quantiles is not None:
        rollout["quantiles"] = column("quantiles", quantiles)
    if starts is None:
        return rollout
    begins = as_tensors(starts).bool().view(-1)
    if len(begins) != count + 1:
        raise ValueError(f"starts must have {count + 1} rows, not {len(begins)}")
    return rollout.set("is_init", begins[:-1, None])[~begins[1:]]


def one_transition(
    reader: Reader,
    observation: Any,
    action: Any,
    next_observation: Any,
    reward: float | None,
    terminated: bool,
    quantiles: Any,
) -> tuple[TensorDictBase, TensorDictBase]:
    """The entries ``[1]`` before and after a step."""
    state, after = (_observed(reader, one) for one in (observation, next_observation))
    state["action"], after["terminated"] = as_tensors(action), torch.tensor([bool(terminated)])
    if quantiles is not None:
        state["quantiles"] = as_tensors(quantiles)
    if reward is not None:
        after["reward"] = as_tensors(reward).reshape(-1)
    sides = state.unsqueeze(0), after.unsqueeze(0)
    reader.check(*sides)
    return sides


def _observed(reader: Reader, given: Any) -> TensorDictBase:
    """Under ``"observation"``, unless calibration found the entries elsewhere."""
    entries, keys = as_tensors(given), [key for key in reader.state if key != "action"]
    if not keys or any(key_parts(key)[0] == "observation" for key in keys):
        return TensorDict({"observation": entries})
    return TensorDict(entries if isinstance(entries, dict) else {keys[0]: entries})


def as_tensors(given: Any) -> Any:
    """An array or a number as a tensor, or a dict or tuple of them as a dict of tensors."""
    if isinstance(given, Mapping | tuple):
        parts = given.items() if isinstance(given, Mapping) else enumerate(given)
        return {str(name): as_tensors(part) for name, part in parts}
    return given.detach() if isinstance(given, Tensor) else torch.from_numpy(np.array(given))


def first_episodes(rollout: TensorDictBase) -> TensorDictBase:
    """The first episode in each row of ``[..., T]``, end to end, with each step's ``"age"``.

    Later ones are left out, because those that fit in a fixed length are the short ones.
    """
    rows = rollout.reshape(-1, rollout.shape[-1])
    starts = _starts(rows)
    starts[:, 0] = True
    first = starts.cumsum(1) == 1
    return rows[first].set("age", first.nonzero()[:, 1:])


def in_order(rollouts: Iterable[TensorDictBase]) -> Iterator[TensorDictBase]:
    """Pieces ``[N]`` with each step's ``"age"``.

    A rollout ``[T]`` continues the one before it. Each row of ``[..., T]`` is a stream of its own.
    """
    age = 0
    for rollout in rollouts:
        if not rollout.numel():
            continue
        rows = rollout.reshape(-1, rollout.shape[-1])
        starts = _starts(rows)
        starts[:, 0] |= rollout.ndim > 1
        index = torch.arange(starts.numel(), device=starts.device)
        ages = index - index.where(starts.view(-1), -age).cummax(0).values
        steps = rows.reshape(-1).copy().set("age", ages[:, None])
        age = 0 if steps["next", "done"][-1].any() else int(ages[-1]) + 1
        yield from steps.split(PIECE)


def _starts(rows: TensorDictBase) -> Tensor:
    """``[B, T]``: the steps that are known to begin an episode."""
    starts = rows["next", "done"].reshape(*rows.shape, -1).any(2).roll(1, 1)
    starts[:, 0] = False
    flagged = rows.get("is_init", None)
    return starts if flagged is None else starts | flagged.view(rows.shape)


def read_steps(reader: Reader, signals: Sequence[Signal], piece: TensorDictBase) -> TensorDictBase:
    """The fields of :class:`Step` for a piece ``[N]``, and nothing that the signals ignore."""
    reader.check(piece, piece["next"])
    step = reader(piece, piece["next"], piece["age"])
    keys = [key for signal in signals for key in signal.keys()]  # noqa: SIM118
    state, after = (side.select(*keys, strict=False) for side in (step.state, step.after))
    return TensorDict(step._replace(state=state, after=after)._asdict(), piece.batch_size)


def as_step(steps: TensorDictBase) -> Step:
    return Step(**dict(steps.items()))


def checked_rollout(rollout: Any) -> TensorDictBase:
    needed = ("action", ("next", "done"))
    if not isinstance(rollout, TensorDictBase) or any(rollout.get(k, None) is None for k in needed):
        raise ValueError(
            "a monitor takes rollouts with 'action' and ('next', 'done'); "
            "torchrl_rqiqn.monitor.recording makes one of arrays"
        )
    if not rollout.ndim:
        raise ValueError("a rollout needs a time axis; for one transition there is monitor.step")
    return rollout
