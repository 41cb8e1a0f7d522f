"""The base of this library's batched environments."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, TransformedEnv

ENDINGS = ("terminated", "truncated", "done")


class BatchedEnv(EnvBase):
    """B environments whose steps and resets write every entry, for all B, in its spec's shape.

    TorchRL then has nothing to complete or merge, which takes longer than a small simulator's step.
    """

    batch_locked = True

    def __init__(self, num_envs: int, device: Any = "cpu", dtype: Any = torch.float32) -> None:
        super().__init__(device=device, batch_size=[num_envs])
        self.reward_spec = Unbounded((num_envs, 1), self.device, dtype)
        flags = {name: Categorical(2, (num_envs, 1), self.device, torch.bool) for name in ENDINGS}
        self.done_spec = Composite(flags, shape=[num_envs])

    def _restart(self, rows: Tensor | None) -> Mapping[NestedKey, Tensor]:
        """Begins new episodes in ``rows``, or in all, and gives the entries of the whole batch."""
        raise NotImplementedError

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        entries = self._restart(None if chosen is None else chosen.view(-1).nonzero().view(-1))
        return TensorDict(entries, self.batch_size, self.device)

    def maybe_reset(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Resets the environments that are done."""
        done = tensordict.get("done", None)
        if done is not None and len(rows := done.view(-1).nonzero().view(-1)):
            for key, entry in self._restart(rows).items():
                tensordict.set(key, entry)
        return tensordict

    def _step_proc_data(self, after: TensorDictBase) -> TensorDictBase:
        return super()._step_proc_data(after) if self.run_type_checks else after


class TransformedBatch(TransformedEnv):
    """A :class:`BatchedEnv` with transforms. TorchRL's reset would wait for a GPU nine times."""

    def maybe_reset(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.reset_keys != ["_reset"]:
            return super().maybe_reset(tensordict)
        if (done := tensordict.get("done", None)) is None or not done.any():
            return tensordict
        fresh = self._reset(tensordict.empty().set("_reset", done))
        return tensordict.update(fresh.apply(partial(_where, done), tensordict, default=None))


def _where(done: Tensor, new: Tensor, old: Tensor | None) -> Tensor:
    return new if old is None else new.where(expand_as_right(done.squeeze(-1), new), old)
