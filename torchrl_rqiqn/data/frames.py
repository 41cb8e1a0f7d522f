"""A replay storage that keeps each image frame once."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from .storages import MemoryStorage

_SPARE_FRAMES = 4096
_BYTES_BESIDE_A_FRAME = 300
"""A transition's other entries, its priority, and its frame's entry in the index."""


class FrameStorage(MemoryStorage):
    """Stores transitions whose observations are overlapping stacks of uint8 frames.

    A frame is known by a digest of its bytes and kept while any transition refers to it. A sample
    is therefore exactly what was written, whatever the episode borders, n-step windows or write
    head, and every slot is valid for any sampler.

    Args:
        max_size: transitions.
        key: the stack ``[stack, H, W]``, both at the root and under ``"next"``.
        directory: keep the frames in a temporary file there, not in memory.
    """

    def __init__(
        self, max_size: int, key: NestedKey = "pixels", directory: str | PathLike[str] | None = None
    ) -> None:
        super().__init__(max_size)
        self.stack_keys, self.directory = (key, ("next", key)), directory
        self._frames = np.empty((0, 0, 0), np.uint8)
        self._forget_frames()

    @staticmethod
    def bytes_needed(transitions: int, frame_shape: Sequence[int]) -> int:
        """About what a full storage takes, where episodes are long."""
        return transitions * (math.prod(frame_shape) + _BYTES_BESIDE_A_FRAME)

    @property
    def frame_count(self) -> int:
        """How many distinct frames are held."""
        return len(self._slots)

    def _forget_frames(self) -> None:
        self._slots: dict[bytes, int] = {}
        self._free: list[int] = []
        # Even one-step episodes need only two frames a transition. Unwritten pages cost nothing.
        self._references = np.zeros(2 * self.max_size + _SPARE_FRAMES, np.int64)

    def _allocate(self, frame_shape: Sequence[int]) -> None:
        shape = (len(self._references), *frame_shape)
        if self.directory is None:
            self._frames = np.empty(shape, np.uint8)
        else:
            with tempfile.TemporaryFile(dir=self.directory) as file:
                self._frames = np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))

    def set(self, cursor: Tensor | int, data: TensorDictBase, *, set_cursor: bool = True) -> None:
        rows = torch.as_tensor(cursor).reshape(-1).cpu()
        if len(rows) > self.max_size:
            raise ValueError(f"cannot write {len(rows)} transitions into {self.max_size} slots")
        overwritten = rows[rows < len(self)]
        stale = [self._storage[key][overwritten] for key in self.stack_keys if len(overwritten)]
        data = data.to("cpu").copy()
        for key in self.stack_keys:
            data.set(key, self._remember(data[key]))
        super().set(cursor, data, set_cursor=set_cursor)
        for slots in stale:
            self._release(slots.numpy())

    def _remember(self, stacks: Tensor) -> Tensor:
        """The slots ``[..., stack]`` of the frames ``[..., stack, H, W]``."""
        if stacks.dtype != torch.uint8:
            raise ValueError(f"FrameStorage keeps uint8 frames, not {stacks.dtype}")
        if not len(self._frames):
            self._allocate(stacks.shape[-2:])
        slots = []
        for frame in stacks.reshape(-1, *stacks.shape[-2:]).contiguous().numpy():
            digest = _digest(frame)
            slot = self._slots.get(digest)
            if slot is None:
                slot = self._free.pop() if self._free else len(self._slots)
                if slot == len(self._frames):
                    raise ValueError("FrameStorage is full: these stacks do not share their frames")
                self._slots[digest], self._frames[slot] = slot, frame
            slots.append(slot)
        np.add.at(self._references, slots, 1)
        return torch.tensor(slots, dtype=torch.int32).view(stacks.shape[:-2])

    def _release(self, slots: np.ndarray) -> None:
        np.subtract.at(self._references, slots, 1)
        for slot in np.unique(slots[self._references[slots] == 0]).tolist():
            del self._slots[_digest(self._frames[slot])]
            self._free.append(slot)

    def get(self, index: Tensor | int | slice) -> TensorDictBase:
        data = super().get(index).copy()
        for key in self.stack_keys:
            data.set(key, torch.from_numpy(self._frames.take(data[key].numpy(), 0)))
        return data

    def _empty(self) -> None:
        super()._empty()
        self._forget_frames()

    def state_dict(self) -> dict[str, Any]:
        frames = torch.from_numpy(self._frames[: len(self._slots) + len(self._free)])
        return {**super().state_dict(), "frames": frames}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        frames = state_dict["frames"].numpy()
        if not len(frames):
            return
        self._allocate(frames.shape[1:])
        self._frames[: len(frames)] = frames
        for key in self.stack_keys:
            np.add.at(self._references, self._storage[key][: len(self)].numpy(), 1)
        used = self._references[: len(frames)] > 0
        self._slots = {_digest(self._frames[slot]): slot for slot in np.flatnonzero(used).tolist()}
        self._free = np.flatnonzero(~used).tolist()

    def dumps(self, path: str | PathLike[str]) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict(), Path(path) / "frames.pt")

    def loads(self, path: str | PathLike[str]) -> None:
        self.load_state_dict(torch.load(Path(path) / "frames.pt", weights_only=True, mmap=True))


def _digest(frame: np.ndarray) -> bytes:
    return hashlib.sha256(frame.data).digest()[:15]
