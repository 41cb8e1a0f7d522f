"""Exploration that acts only under ``ExplorationType.RANDOM``."""

import math

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn import functional as F
from torchrl.data import TensorSpec
from torchrl.envs import ExplorationType, exploration_type

from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn.functional import linear_decay

from .actions import ActionCodec, mask_values


class EpsilonGreedy(TensorDictModuleBase):
    """Replaces the action by a random allowed one, with a chance that falls linearly.

    Unlike TorchRL's ``EGreedyModule``, it does not explore when no exploration type is set, and
    its schedule is in closed form, so that it decays over any number of steps.

    Args:
        spec: the action spec.
        frames: environment steps over which the chance falls from ``start`` to ``end``.
    """

    epsilon: Tensor

    def __init__(
        self,
        spec: TensorSpec,
        frames: float,
        start: float = 1.0,
        end: float = 0.05,
        *,
        action_key: NestedKey = "action",
        action_mask_key: NestedKey = "action_mask",
    ) -> None:
        within(0, 1, start=start, end=end)
        at_least(0, frames=frames)
        super().__init__()
        self.in_keys, self.out_keys = [action_key], [action_key]
        self.action_key, self.action_mask_key = action_key, action_mask_key
        self.codec = ActionCodec(spec, action_key)
        self.frames, self.start, self.end = frames, start, end
        self.register_buffer("epsilon", torch.tensor(float(start), device=spec.device))

    def set_frames(self, frames: float) -> None:
        """Sets the chance to its value after ``frames`` environment steps."""
        self.epsilon.fill_(linear_decay(frames, self.start, self.end, self.frames))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if exploration_type() != ExplorationType.RANDOM:
            return tensordict
        greedy = self.codec.decode(tensordict.get(self.action_key), tensordict.batch_size)
        draws = torch.rand(*greedy.shape, 1 + self.codec.count, device=greedy.device)
        random = mask_values(draws[..., 1:], tensordict.get(self.action_mask_key, None)).argmax(-1)
        action = torch.where(draws[..., 0] < self.epsilon, random, greedy)
        return tensordict.set(self.action_key, self.codec.encode(action))


class NoisyLinear(nn.Linear):
    """A linear layer with learned, factorised noise (Fortunato et al., 2018).

    Every row of every call gets fresh noise. TorchRL's layer keeps one draw for all environments
    until someone resets it.
    """

    def __init__(self, inputs: int, outputs: int, sigma: float = 0.5) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma / math.sqrt(inputs)))

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        if exploration_type() != ExplorationType.RANDOM:
            return mean
        # One draw for each row of the first axis: a state's fractions must see the same network.
        rows = (*input.shape[:-1][:1], *(1,) * (input.ndim - 2))
        noise = torch.randn(*rows, self.in_features + self.out_features, device=input.device)
        noise = (noise.sign() * noise.abs().sqrt()).to(input.dtype)
        before, after = noise.split([self.in_features, self.out_features], -1)
        return mean + F.linear(input * before, self.weight_sigma, self.bias_sigma) * after
