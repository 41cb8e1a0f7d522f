"""Transforms that make any task noisy. Their strengths may change mid-episode."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, TensorSpec
from torchrl.envs import Transform

from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn.envs.actions import action_codec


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
    """With the given chance, the environment gets a random allowed action instead.

    The rollout, and every other transform, sees the action that was asked for.

    Args:
        actions: the action spec, or the number of actions.
    """

    def __init__(self, chance: float, actions: TensorSpec | int) -> None:
        within(0, 1, chance=chance)
        super().__init__(in_keys_inv=["action"], out_keys_inv=["action"])
        self.chance = chance
        self.codec = action_codec(Categorical(actions) if isinstance(actions, int) else actions)

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._asked = action = tensordict["action"]
        if not self.chance:
            return tensordict
        draws = torch.rand(*tensordict.shape, 1 + self.codec.count, device=action.device)
        random = self.codec.random(draws[..., 1:], tensordict.get("action_mask", None))
        random = self.codec.encode(random).view_as(action)
        slips = (draws[..., 0] < self.chance).view(
            *tensordict.shape, *[1] * (action.ndim - tensordict.ndim)
        )
        return tensordict.set("action", torch.where(slips, random, action))

    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        # Later transforms get the environment's own input, which would give the slip away.
        tensordict.set("action", self._asked)
        return after
