"""Storages that stay where they were asked to be when a saved state is loaded."""

from copy import copy
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import LazyMemmapStorage, LazyTensorStorage


class MemoryStorage(LazyTensorStorage):
    """A ``LazyTensorStorage`` of TensorDicts that is quicker to sample, and keeps its place.

    TorchRL's slices every entry for each sample until it is full. In loading a state, it takes over
    the saved tensors' device and size, and leaves its directory.
    """

    def get(self, index: Any) -> TensorDictBase:
        is_rows = isinstance(index, Tensor) and index.dtype == torch.int64 and index.numel()
        if is_rows and self.ndim == 1 and self._are_stored(index):
            return self._storage[index]
        return super().get(index)

    def _are_stored(self, rows: Tensor) -> bool:
        lowest, highest = map(int, rows.aminmax())
        return lowest >= 0 and highest < len(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        if count := state_dict["_len"]:
            saved = TensorDict().load_state_dict(copy(state_dict["_storage"]), strict=False)
            LazyTensorStorage.set(self, torch.arange(count), saved[:count])


class DiskStorage(LazyMemmapStorage):
    """The same for a storage in files."""

    load_state_dict = MemoryStorage.load_state_dict

    def set(self, cursor: Any, data: TensorDictBase, **options: Any) -> None:
        rows = cursor.cpu() if isinstance(cursor, Tensor) else cursor
        super().set(rows, data.to("cpu"), **options)
