"""Transforms that make any task noisy. Their strengths may change mid-episode."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.envs import Transform

from torchrl_rqiqn._checks import at_least, within


class SensorNoise(Transform):
    """Adds Gaussian noise of deviation ``std`` to the given observations."""

    def __init__(self, std: float, in_keys: Sequence[NestedKey] = ("observation",)) -> None:
        at_least(0, std=std)
        super().__init__(in_keys=list(in_keys), out_keys=list(in_keys))
        self.std = std

    def _apply_transform(self, observation: Tensor) -> Tensor:
        return observation + self.std * torch.randn_like(observation) if self.std else observation

    def _reset(self, tensordict: TensorDictBase, reset: TensorDictBase) -> TensorDictBase:
        return self._call(reset)


class ActuatorNoise(Transform):
    """With the given chance, the environment gets a random allowed one of ``actions`` instead.

    The rollout, and every other transform, sees the action that was asked for.
    """

    def __init__(self, chance: float, actions: int) -> None:
        within(0, 1, chance=chance)
        super().__init__(in_keys_inv=["action"], out_keys_inv=["action"])
        self.chance, self.actions = chance, actions

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._asked = action = tensordict["action"]
        if not self.chance:
            return tensordict
        slips = torch.rand(action.shape, device=action.device) < self.chance
        if (mask := tensordict.get("action_mask", None)) is None:
            random = torch.randint_like(action, self.actions)
        else:
            random = ((1 + torch.rand(mask.shape, device=mask.device)) * mask).argmax(-1)
        return tensordict.set("action", torch.where(slips, random.view_as(action), action))

    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        # Later transforms get the environment's own input, which would give the slip away.
        tensordict.set("action", self._asked)
        return after
