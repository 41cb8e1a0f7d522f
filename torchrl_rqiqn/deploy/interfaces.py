"""What an exported file takes and gives, around the entries that its actor reads and writes."""

from collections.abc import Callable

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from torchrl_rqiqn.data.episodes import name_of
from torchrl_rqiqn.envs.gym_batch import GymBatch


class Interface:
    """The entries of ``example`` ``[2]`` as they are. Subclasses add preprocessing and state.

    Attributes:
        inputs, state: example tensors ``[2, ...]`` by name. State comes last in the file.
        for_env: from the actor's actions ``[B, ...]`` to those that the environment takes.
    """

    def __init__(self, example: TensorDictBase | None = None) -> None:
        entries = {} if example is None else dict(example.items(True, True))
        self.keys = {name_of(key): key for key in entries}
        self.inputs: dict[str, Tensor] = {name_of(key): one for key, one in entries.items()}
        self.state: dict[str, Tensor] = {}
        self.for_env: Callable[[Tensor], Tensor] = lambda action: action

    def read(self, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        """The entries for the actor, from the file's inputs."""
        return {key: given[name] for name, key in self.keys.items()}

    def next_state(self, acted: TensorDictBase) -> dict[str, Tensor]:
        """The outputs that are fed back in at the next step."""
        return {}


class WithState(Interface):
    """``inner``, with ``size`` more numbers at the end of ``state``. Zeros begin an episode."""

    def __init__(self, inner: Interface, size: int) -> None:
        super().__init__()
        self.inner, self.size, self.for_env = inner, size, inner.for_env
        self.inputs = dict(inner.inputs)
        self.state = {"state": torch.cat([*inner.state.values(), torch.zeros(2, size)], 1)}

    def read_own(self, own: Tensor, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        raise NotImplementedError

    def next_own(self, acted: TensorDictBase) -> Tensor:
        raise NotImplementedError

    def read(self, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        inner, own = given["state"][:, : -self.size], given["state"][:, -self.size :]
        return self.inner.read(given | {"state": inner}) | self.read_own(own, given)

    def next_state(self, acted: TensorDictBase) -> dict[str, Tensor]:
        parts = [*self.inner.next_state(acted).values(), self.next_own(acted)]
        return {"next_state": torch.cat(parts, 1)}


class MemoryInterface(WithState):
    """For a recurrent agent."""

    def read_own(self, own: Tensor, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        return {"memory": own}

    def next_own(self, acted: TensorDictBase) -> Tensor:
        return acted.pop(("next", "memory"))  # so that the file does not give it twice


class GymInterface(Interface):
    """Observations, masks and actions exactly as the Gymnasium environment has them."""

    def __init__(self, env: GymBatch) -> None:
        super().__init__()
        self.leaves, self.numbering = env.leaves, env.actions
        self.for_env = env.actions.batch
        arrays = {leaf.name: np.zeros(leaf.shape, leaf.space.dtype) for leaf in env.leaves}
        self.mask_names = [leaf.name for leaf in env.leaves if leaf.path[:1] == ("action_mask",)]
        if "action_mask" in env.observation_spec and not self.mask_names:
            if env.mask_example is None:  # it comes later than a reset
                env.rollout(1000, break_when_any_done=False)
            parts = env.mask_example or [np.ones(env.actions.count, bool)]
            suffixes = [f".{index}" for index in range(len(parts))] if parts[1:] else [""]
            self.mask_names = [f"action_mask{suffix}" for suffix in suffixes]
            arrays |= dict(zip(self.mask_names, parts, strict=True))
        self.inputs = {name: torch.from_numpy(np.stack([one] * 2)) for name, one in arrays.items()}

    def read(self, given: dict[str, Tensor]) -> dict[NestedKey, Tensor]:
        entries = {leaf.key: leaf.entry(given[leaf.name]) for leaf in self.leaves}
        if self.mask_names:
            entries["action_mask"] = self.numbering.allowed([given[n] for n in self.mask_names])
        return entries
