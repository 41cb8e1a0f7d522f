"""A policy that runs as one compiled program."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import exploration_type

from torchrl_rqiqn._compiled import Compiled

from .actor import QuantileModule
from .exploration import EpsilonGreedy


class CompiledPolicy(TensorDictModuleBase):
    """Acts as ``policy`` does, without gradients, and faster where there is a compiler.

    The first call with each batch shape, exploration type or risk measure takes some seconds.
    Weights are followed as long as they change in place, as optimisers and ``load_state_dict`` do.

    Args:
        policy: an actor, alone or in sequence with :class:`EpsilonGreedy`. Its Python runs only
            once; one that branches on a tensor's value is run eagerly, with a message.
    """

    def __init__(self, policy: TensorDictModuleBase) -> None:
        super().__init__()
        self.policy, self.in_keys, self.out_keys = policy, policy.in_keys, policy.out_keys
        self._actors = [part for part in policy.modules() if isinstance(part, QuantileModule)]
        self._explorers = [part for part in policy.modules() if isinstance(part, EpsilonGreedy)]
        masks = (getattr(part, "action_mask_key", None) for part in policy.modules())
        self._mask_keys = list(dict.fromkeys(filter(None, masks)))
        self._programs: dict[tuple[Any, ...], Compiled] = {}

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        masks = (key for key in self._mask_keys if tensordict.get(key, None) is not None)
        levels = (key for actor in self._actors for key in actor.risk.in_keys)
        keys = [*self.in_keys, *masks, *levels]
        entries = {key: tensordict[key] for key in keys}
        device = entries[keys[0]].device
        held = [one.holding(tensordict.batch_size, device) for one in self._explorers]
        modes = exploration_type(), self.training, torch.is_autocast_enabled(device.type)
        choices = ((actor.risk, actor.fractions) for actor in self._actors)
        setting = (tensordict.batch_size, *modes, *choices, *map(id, held))
        if setting not in self._programs:
            self._programs[setting] = Compiled(partial(self._act, tensordict.batch_size), held)
        for key, output in self._programs[setting](entries).items():
            tensordict.set(key, output)
        return tensordict

    def _act(self, batch: torch.Size, entries: dict[NestedKey, Tensor]) -> dict[NestedKey, Tensor]:
        acted = self.policy(TensorDict(entries, batch))
        return {key: acted[key].detach() for key in self.out_keys}

    def _apply(self, fn: Callable[[Tensor], Tensor]) -> Self:
        self._programs.clear()  # they hold the tensors from before a move
        return super()._apply(fn)
