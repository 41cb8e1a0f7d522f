"""Gymnasium's actions and masks as tensors, for training and for export alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec

MAX_ACTIONS = 4096


class Actions:
    """An action space as flat tensors.

    Attributes:
        spec: of one environment's action.
        count: the length of a mask.
    """

    spec: TensorSpec
    count: int

    def __init__(self, space: spaces.Space) -> None:
        self.space: Any = space

    def __getitem__(self, action: Any) -> Any:
        """What ``step`` takes, for one action as plain numbers."""
        raise NotImplementedError

    def batch(self, action: Tensor) -> Tensor:
        """The same for ``[B, ...]``, for an exported file."""
        raise NotImplementedError

    def stored(self, actions: np.ndarray) -> Tensor:
        """The inverse of :meth:`batch`, for a dataset."""
        raise NotImplementedError

    def allowed(self, parts: Sequence[Tensor]) -> Tensor:
        """``[B, count]`` from a mask's arrays, each ``[B, ...]``."""
        raise ValueError(f"an action_mask does not apply to {self.space}")

    def _misfit(self, mask: Tensor) -> ValueError:
        return ValueError(
            f"an action_mask of {mask.shape[1]} {str(mask.dtype).removeprefix('torch.')} values "
            f"does not fit {self.space}: give the mask that the space's own sample() takes"
        )


def actions_of(space: spaces.Space, most_joint: int = MAX_ACTIONS) -> Actions:
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.Discrete):
        return NumberedActions(space, [int(space.n)])
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(f"actions from {space} are not supported; wrap them into one array")
    sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).flatten().tolist()
    return (NumberedActions if math.prod(sizes) <= most_joint else FactoredActions)(space, sizes)


class BoxActions(Actions):
    """A box's numbers, as one float32 vector in their own units."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self._ends = [torch.tensor(end.astype(float)) for end in (space.low, space.high)]
        self._dtype = torch.from_numpy(np.zeros((), space.dtype)).dtype
        low, high = (end.flatten().float() for end in self._ends)
        self.spec, self.count = Bounded(low, high, low.shape, dtype=torch.float32), len(low)
        self._whole = not np.issubdtype(space.dtype, np.floating)

    def __getitem__(self, action: Any) -> Any:
        # Clipped, because a bound may have been rounded outwards on its way to float32.
        numbers = np.reshape(np.rint(action) if self._whole else action, self.space.shape)
        return np.asarray(numbers.clip(self.space.low, self.space.high), self.space.dtype)

    def batch(self, action: Tensor) -> Tensor:
        numbers = (action.round() if self._whole else action).reshape(-1, *self.space.shape)
        return numbers.double().maximum(self._ends[0]).minimum(self._ends[1]).to(self._dtype)

    def stored(self, actions: np.ndarray) -> Tensor:
        return torch.tensor(actions.reshape(len(actions), self.count)).float()


class FactoredActions(Actions):
    """A multi-discrete space's parts, each counted from 0."""

    def __init__(self, space: spaces.Space, sizes: list[int]) -> None:
        super().__init__(space)
        self.sizes, self.count, self.spec = sizes, sum(sizes), MultiCategorical(sizes)
        self._start = np.zeros(self.space.shape, self.space.dtype) + getattr(space, "start", 0)

    def __getitem__(self, action: Any) -> Any:
        return np.reshape(action, self.space.shape).astype(self.space.dtype) + self._start

    def batch(self, action: Tensor) -> Tensor:
        start = torch.from_numpy(self._start)
        return action.reshape(-1, *self.space.shape).to(start.dtype) + start

    def stored(self, actions: np.ndarray) -> Tensor:
        parts = actions.reshape(len(actions), len(self.sizes)) - np.ravel(self._start)
        if not ((parts >= 0) & (parts < self.sizes) & (parts == np.floor(parts))).all():
            raise ValueError(f"an action lies outside {self.space}")
        return torch.from_numpy(parts.astype(np.int64))

    def allowed(self, parts: Sequence[Tensor]) -> Tensor:
        mask = _flat(parts)
        if mask.shape[1] == self.count:
            return mask != 0
        is_binary = isinstance(self.space, spaces.MultiBinary)
        if is_binary and mask.shape[1] == len(self.sizes) and mask.dtype != torch.bool:
            # Gymnasium's form: 0 and 1 fix a bit, and 2 leaves it free.
            return torch.stack([mask != 1, mask != 0], -1).flatten(1)
        raise self._misfit(mask)


class NumberedActions(Actions):
    """Numbers a discrete space's actions; those of a multi-discrete space are its combinations."""

    def __init__(self, space: spaces.Space, sizes: list[int]) -> None:
        super().__init__(space)
        self.sizes, self.spec = sizes, Categorical(math.prod(sizes))
        self.count, self._factored = math.prod(sizes), FactoredActions(space, sizes)
        choices = np.stack(np.unravel_index(np.arange(self.count), self.sizes), -1)
        shaped = choices.reshape(self.count, *(space.shape or ()))
        self.table = (shaped + getattr(space, "start", 0)).astype(space.dtype)
        self._table = torch.from_numpy(self.table)
        self._columns = torch.from_numpy(choices) + torch.tensor([0, *self.sizes[:-1]]).cumsum(0)

    def __getitem__(self, number: int) -> Any:
        return int(self.table[number]) if self.table.ndim == 1 else self.table[number].copy()

    def batch(self, action: Tensor) -> Tensor:
        return self._table[action]

    def stored(self, actions: np.ndarray) -> Tensor:
        parts = self._factored.stored(actions).numpy()
        return torch.from_numpy(np.ravel_multi_index(tuple(parts.T), self.sizes))

    def allowed(self, parts: Sequence[Tensor]) -> Tensor:
        mask = _flat(parts)
        length, choices = mask.shape[1], sum(self.sizes)
        if length == self.count and len(parts) == 1:
            if length == choices and len(self.sizes) > 1:
                raise ValueError(
                    f"an action_mask of {length} values is ambiguous for {self.space}: "
                    "give a tuple with one mask for each part"
                )
            return mask != 0
        return self._factored.allowed(parts)[:, self._columns].all(-1)


def _flat(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.unsqueeze(-1).flatten(1) for part in parts], 1)


def mask_parts(mask: Any) -> list[np.ndarray]:
    """A mask's arrays: one, or those of a tuple with one for each part of the action."""
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return [array for part in mask for array in mask_parts(part)]
    return [np.array(mask)]
