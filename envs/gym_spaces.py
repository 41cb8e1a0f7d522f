"""Gymnasium's observations, actions and masks as tensors, for training and for export alike."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import NestedKey
from torch import Tensor
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec

MAX_ACTIONS = 4096


class Leaf:
    """One array of an observation space, which may be nested in dicts and tuples."""

    def __init__(self, space: spaces.Space, path: tuple[Any, ...]) -> None:
        self.space, self.path, self.shape = space, path, space.shape or ()
        names = ("observation", *map(str, path))
        self.key: NestedKey = names if path else names[0]
        self.name, self.start = ".".join(names), None
        self.spec: TensorSpec
        if isinstance(space, spaces.Discrete):
            self.spec, self.start = Categorical(int(space.n)), torch.tensor(int(space.start))
        elif isinstance(space, spaces.MultiDiscrete):
            self.spec = MultiCategorical(torch.tensor(space.nvec.astype(np.int64)), space.shape)
            self.start = torch.tensor(space.start.astype(np.int64))
        elif isinstance(space, spaces.MultiBinary):
            self.spec = Bounded(0, 1, space.shape, dtype=torch.float32)
        elif not isinstance(space, spaces.Box):
            raise ValueError(f"observations from {space} are not supported; wrap them into arrays")
        elif space.dtype == np.uint8 and len(self.shape) in (2, 3, 4):  # an image, or a stack
            shape = (*self.shape, 1) if len(self.shape) == 2 else self.shape
            self.spec = Bounded(0, int(space.high.max()), shape, dtype=torch.uint8)
        else:
            low, high = (torch.tensor(end.astype(float)).float() for end in (space.low, space.high))
            self.spec = Bounded(low, high, space.shape, dtype=torch.float32)
        self._dtype = torch.empty(0, dtype=self.spec.dtype).numpy().dtype
        self._lacks_channel = self.spec.ndim > len(self.shape)

    def stack(self, observations: Sequence[Any]) -> Tensor:
        """The entry ``[B, ...]`` from whole observations."""
        for name in self.path:
            observations = [one[name] for one in observations]
        array = np.array(observations, self._dtype)
        if array.shape[1:] != self.shape:
            if [n for n in array.shape[1:] if n != 1] != [n for n in self.shape if n != 1]:
                raise ValueError(f"{self.name} has shape {array.shape[1:]}, not {self.shape}")
            array = array.reshape(len(array), *self.shape)
        return self._finished(torch.from_numpy(array))

    def entry(self, given: Tensor) -> Tensor:
        """What a policy reads, from a batch of the space's own values."""
        return self._finished(given.to(self.spec.dtype))

    def _finished(self, entry: Tensor) -> Tensor:
        if self.start is not None:
            return entry - self.start
        return entry.unsqueeze(-1) if self._lacks_channel else entry


def leaves(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        named = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for name, child in named:
            yield from leaves(child, (*path, name))
    else:
        yield Leaf(space, path)


class Actions:
    """Numbers a discrete space's actions; those of a multi-discrete space are its combinations.

    Attributes:
        table: ``[count, *space.shape]``: each number's action, as ``step`` takes it.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            self.sizes = [int(space.n)]
        elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            self.sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).flatten().tolist()
            if math.prod(self.sizes) > MAX_ACTIONS:
                raise ValueError(f"{space} has more than {MAX_ACTIONS:,} combinations of actions")
        else:
            raise ValueError(
                f"these agents need discrete actions, and this task has {space}; for continuous "
                "control use QuantileCritic with a TorchRL actor, as in docs/examples/pendulum.py"
            )
        self.count = math.prod(self.sizes)
        choices = np.stack(np.unravel_index(np.arange(self.count), self.sizes), -1)
        shaped = choices.reshape(self.count, *(space.shape or ()))
        self.table = (shaped + getattr(space, "start", 0)).astype(space.dtype)
        self._choices = torch.from_numpy(choices)
        self._columns = self._choices + torch.tensor([0, *self.sizes[:-1]]).cumsum(0)

    def __getitem__(self, number: int) -> Any:
        return int(self.table[number]) if self.table.ndim == 1 else self.table[number].copy()

    def allowed(self, parts: Sequence[Tensor]) -> Tensor:
        """``[B, count]`` from a mask's arrays, each ``[B, ...]``."""
        mask = torch.cat([part.unsqueeze(-1).flatten(1) for part in parts], 1)
        length, choices = mask.shape[1], sum(self.sizes)
        if length == self.count and len(parts) == 1:
            if length == choices and len(self.sizes) > 1:
                raise ValueError(
                    f"an action_mask of {length} values is ambiguous for {self.space}: "
                    "give a tuple with one mask for each part"
                )
            return mask != 0
        if length == choices:
            return (mask != 0)[:, self._columns].all(-1)
        is_binary = isinstance(self.space, spaces.MultiBinary)
        if is_binary and length == len(self.sizes) and mask.dtype != torch.bool:
            # Gymnasium's form: 0 and 1 fix a bit, and 2 leaves it free.
            return ((mask[:, None] == 2) | (mask[:, None] == self._choices)).all(-1)
        raise ValueError(
            f"an action_mask of {length} {str(mask.dtype).removeprefix('torch.')} values does not "
            f"fit {self.space}: give the mask that the space's own sample() takes"
        )


def mask_parts(mask: Any) -> list[np.ndarray]:
    """A mask's arrays: one, or those of a tuple with one for each part of the action."""
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return [array for part in mask for array in mask_parts(part)]
    return [np.array(mask)]
