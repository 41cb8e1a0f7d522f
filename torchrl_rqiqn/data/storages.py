"""Storages that stay where they were asked to be when a saved state is loaded."""

from copy import copy
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import LazyMemmapStorage, LazyTensorStorage


class MemoryStorage(LazyTensorStorage):
    """Loads a state of any capacity into its own.

    TorchRL's storages take over the saved tensors' device and size, and leave their directory.
    """

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        if count := state_dict["_len"]:
            saved = TensorDict().load_state_dict(copy(state_dict["_storage"]), strict=False)
            LazyTensorStorage.set(self, torch.arange(count), saved[:count])


class DiskStorage(LazyMemmapStorage):
    """The same for a storage in files."""

    load_state_dict = MemoryStorage.load_state_dict

    def set(self, cursor: Any, data: TensorDictBase, **options: Any) -> None:
        rows = cursor.cpu() if isinstance(cursor, torch.Tensor) else cursor
        super().set(rows, data.to("cpu"), **options)
