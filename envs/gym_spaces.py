"""Gymnasium's observations as tensors, for training and for export alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import NestedKey
from torch import Tensor
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec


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
        return self._from_array(np.array(observations, self._dtype))

    def stored(self, observations: Any) -> Tensor:
        """The entry ``[T, ...]`` from an array for each leaf, as a dataset has them."""
        for name in self.path:
            observations = observations[name]
        entry = self._from_array(np.array(observations, self._dtype))
        if self.start is not None and not self.spec.expand(entry.shape).is_in(entry):
            raise ValueError(f"{self.name} has a value outside {self.space}")
        return entry

    def given(self, entry: Tensor) -> np.ndarray:
        """The space's own values, from an entry ``[T, ...]``."""
        entry = entry if self.start is None else entry + self.start
        return entry.reshape(len(entry), *self.shape).numpy().astype(self.space.dtype)

    def _from_array(self, array: np.ndarray) -> Tensor:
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


def nested(space: spaces.Space, values: dict[tuple[Any, ...], Any], *path: Any) -> Any:
    """``values``, by their leaves' paths, in the dicts and tuples of ``space``."""
    if isinstance(space, spaces.Dict):
        return {name: nested(child, values, *path, name) for name, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(child, values, *path, name) for name, child in enumerate(space))
    return values[path]
