"""Prioritised sampling in plain PyTorch, for builds of TorchRL without its C++ extension."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchrl.data import PrioritizedSampler, Storage

from torchrl_rqiqn._checks import at_least

_FAN_OUT = 64


class PrioritySampler(PrioritizedSampler):
    """Samples a flat storage's items in proportion to ``(priority + eps) ** alpha``.

    It stands in for TorchRL's ``PrioritizedSampler``. A new item gets the largest priority seen
    so far. ``"priority_weight"`` is the sampling weight to the power ``-beta``, over the batch's
    largest.

    Example:
        >>> from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
        >>> replay = TensorDictReplayBuffer(
        ...     storage=LazyTensorStorage(1000), sampler=PrioritySampler(1000), batch_size=32
        ... )
    """

    def __init__(
        self,
        max_capacity: int,
        alpha: float = 0.5,
        beta: float = 0.5,
        eps: float = 1e-10,
        device: torch.device | str = "cpu",
    ) -> None:
        # The parent's constructor is skipped: it builds the C++ trees.
        at_least(1, max_capacity=max_capacity)
        at_least(0, alpha=alpha, beta=beta, eps=eps)
        self._max_capacity, self._alpha, self._beta, self._eps = max_capacity, alpha, beta, eps
        self._device, self.reduction = torch.device(device), "max"
        self._empty()

    def _empty(self) -> None:
        # A sum tree with wide nodes, leaves first: few levels mean few tensor operations.
        self._levels: list[Tensor] = []
        size = self._max_capacity
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(
                torch.zeros(size, _FAN_OUT, dtype=torch.float64, device=self._device)
            )
        self._largest = torch.ones((), dtype=torch.float64, device=self._device)

    @property
    def weights(self) -> Tensor:
        """Every slot's sampling weight, ``[max_capacity]``."""
        return self._levels[0].view(-1)[: self._max_capacity]

    @property
    def default_priority(self) -> float:
        return float(self._largest)

    @property
    def alpha(self) -> float:
        """Read-only: the stored weights have it built in."""
        return self._alpha

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        if not len(storage):
            raise RuntimeError("cannot sample from an empty storage")
        if storage.ndim > 1:
            raise ValueError("PrioritySampler needs a storage with ndim=1")
        index = torch.zeros(batch_size, dtype=torch.int64, device=self._device)
        shape = (len(self._levels), batch_size, 1)
        draws = torch.rand(shape, dtype=torch.float64, device=self._device, generator=self._rng)
        for level, draw in zip(reversed(self._levels), draws, strict=True):
            sums = level.index_select(0, index).cumsum_(1)
            # 1 - draw is above 0, so an empty slot is never the first to reach it.
            index = index * _FAN_OUT + torch.searchsorted(sums, (1 - draw) * sums[:, -1:]).view(-1)
        weight = self.weights[index]
        return index, {"priority_weight": ((weight.min() / weight) ** self._beta).float()}

    def update_priority(
        self, index: Tensor | int, priority: Tensor | float, *, storage: Storage | None = None
    ) -> None:
        values = torch.as_tensor(priority, device=self._device).detach().double().reshape(-1)
        if values.is_cpu and not (values.isfinite() & (values >= 0)).all():
            raise FloatingPointError(
                "a priority, which is a sample's loss, is negative or not finite"
            )
        self._largest = torch.maximum(self._largest, values.max())
        index = torch.as_tensor(index, device=self._device).reshape(-1)
        values = (values + self._eps) ** self._alpha
        for level in self._levels:
            level.view(-1)[index] = values
            index = index // _FAN_OUT
            values = level.index_select(0, index).sum(1)

    def mark_update(self, index: Tensor | int, *, storage: Storage | None = None) -> None:
        self.update_priority(index, self._largest)

    def add(self, index: Tensor | int) -> None:
        """Nothing to do: the writer has called :meth:`mark_update`."""

    extend = add

    def state_dict(self) -> dict[str, Any]:
        return {"levels": [level.clone() for level in self._levels], "largest": self._largest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        weights = state_dict["levels"][0].view(-1)[: self._max_capacity]  # of any capacity
        for level in self._levels:
            level.view(-1)[: len(weights)] = weights.to(level.device)
            weights = level.sum(1)
        self._largest = state_dict["largest"].to(self._device, copy=True)

    def dumps(self, path: str | PathLike[str]) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict(), Path(path) / "priorities.pt")

    def loads(self, path: str | PathLike[str]) -> None:
        self.load_state_dict(torch.load(Path(path) / "priorities.pt", "cpu", weights_only=True))
