"""A flat replay whose rows come in sequences of consecutive steps.

TorchRL's ``SliceSampler`` crosses the write head after a load, so a run could not resume.
"""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import RandomSampler, Storage

from .n_step import HeldBack


class Sequences(HeldBack):
    """Turns successive batches ``[envs, T]`` into whole sequences ``[envs, k * length]``."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        if self.length == 1:
            return batch
        batch = self._after_pending(batch)
        ready = batch.shape[-1] - batch.shape[-1] % self.length
        self._pending = batch[..., ready:].clone()
        return batch[..., :ready]


class SequenceSampler(RandomSampler):
    """Draws those sequences whole. The capacity and batch size must be multiples of ``length``."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        first = torch.randint(len(storage) // self.length, (batch_size // self.length, 1))
        return (first * self.length + torch.arange(self.length)).view(-1), {}
