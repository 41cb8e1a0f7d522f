"""Storages that stay where they were asked to be when a saved state is loaded."""

from copy import copy
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import LazyMemmapStorage, LazyTensorStorage


class MemoryStorage(LazyTensorStorage):
    """Loads a state of any capacity into its own.

    TorchRL's storages take over the saved tensors' device and size, and leave their directory.
    It also reads a sample faster than ``LazyTensorStorage``, which slices every entry first.
    """

    def get(self, index: Any) -> TensorDictBase:
        if not (self.ndim == 1 and isinstance(index, Tensor) and self._are_stored_rows(index)):
            return super().get(index)
        rows = index.to(self._storage.device)
        return self._storage.apply(lambda entry: entry.index_select(0, rows), batch_size=rows.shape)

    def _are_stored_rows(self, index: Tensor) -> bool:
        if index.ndim != 1 or index.dtype != torch.int64 or not len(index):
            return False
        lowest, highest = map(int, index.aminmax())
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
