"""Exploration that acts only under ``ExplorationType.RANDOM``."""

import math

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn import functional as F
from torchrl.data import TensorSpec
from torchrl.envs import ExplorationType, exploration_type, set_exploration_type

from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn.envs.actions import action_codec
from torchrl_rqiqn.functional import linear_decay


class EpsilonGreedy(TensorDictModuleBase):
    """Replaces the action by a random allowed one, with a chance that falls linearly.

    It also writes ``"explored"`` ``[...]``: whether the action now differs from the greedy one.
    Unlike TorchRL's ``EGreedyModule``, it does not explore when no exploration type is set, and
    its schedule is in closed form, so that it decays over any number of steps.

    Args:
        spec: the action spec: discrete, of several parts, or bounded. Each agent of a
            multi-agent batch explores by itself.
        frames: environment steps over which the chance falls from ``start`` to ``end``.
        longest_hold: repeat a random action for k steps or more with chance 1 / k, up to this many
            (Dabney et al., "Temporally-Extended Epsilon-Greedy Exploration", 2021). That finds
            goals that dithering does not. Epsilon stays the share of steps that are random.
    """

    epsilon: Tensor

    def __init__(
        self,
        spec: TensorSpec,
        frames: float,
        start: float = 1.0,
        end: float = 0.05,
        *,
        longest_hold: int = 1,
        action_key: NestedKey = "action",
        action_mask_key: NestedKey = "action_mask",
    ) -> None:
        within(0, 1, start=start, end=end)
        at_least(0, frames=frames)
        within(1, 10_000, longest_hold=longest_hold)
        super().__init__()
        self.in_keys, self.out_keys = [action_key], [action_key, "explored"]
        self.action_key, self.action_mask_key = action_key, action_mask_key
        self.codec = action_codec(spec, action_key)
        self.frames, self.start, self.end = frames, start, end
        self.longest_hold = longest_hold
        self._mean_hold = sum(1 / steps for steps in range(1, longest_hold + 1))
        # Each environment's held action, part by part, and then its steps left.
        kind = torch.float32 if self.codec.continuous else torch.int64
        self.held = torch.zeros(math.prod(self.codec.shape) + 1, dtype=kind)
        self.register_buffer("epsilon", torch.tensor(float(start), device=spec.device))

    def set_frames(self, frames: float) -> None:
        """Sets the chance to its value after ``frames`` environment steps."""
        self.epsilon.fill_(linear_decay(frames, self.start, self.end, self.frames))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        codec, mask = self.codec, tensordict.get(self.action_mask_key, None)
        greedy = codec.decode(
            tensordict.get(self.action_key), None if mask is None else mask.shape[:-1]
        )
        batch = greedy.shape[: greedy.ndim - len(codec.shape)]
        if exploration_type() != ExplorationType.RANDOM:
            return tensordict.set("explored", greedy.new_zeros(batch, dtype=torch.bool))
        draws = torch.rand(*batch, 2 + codec.count, device=greedy.device)
        random = codec.random(draws[..., 2:], mask)
        if self.longest_hold == 1:
            explores = draws[..., 0] < self.epsilon
        else:
            random, explores = self._hold(random, draws, mask)
        action = torch.where(explores.unsqueeze(-1) if codec.shape else explores, random, greedy)
        tensordict.set("explored", (action != greedy).any(-1) if codec.shape else action != greedy)
        return tensordict.set(self.action_key, codec.encode(action))

    def holding(self, batch: torch.Size, device: torch.device) -> Tensor:
        """``held``, as ``[parts + 1, *batch, ...]``. A new batch holds nothing."""
        if self.held.shape[1 : 1 + len(batch)] != batch:
            self.held = self.held.new_zeros(len(self.held), *batch)
        if self.held.device != device:
            self.held = self.held.to(device)
        return self.held

    def _hold(self, random: Tensor, draws: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        batch = draws.shape[:-1]
        held = self.holding(batch, random.device)
        action, left = held[:-1].movedim(0, -1), held[-1].long()
        if mask is not None:
            left = left * mask.bool().gather(-1, self.codec.columns(action.view_as(random))).all(-1)
        chance = self.epsilon / (self.epsilon + (1 - self.epsilon) * self._mean_hold)
        length = draws[..., 1].clamp_min(1 / (self.longest_hold + 0.5)).reciprocal().long()
        action = torch.where(left.unsqueeze(-1) > 0, action, random.view(*batch, -1))
        left = torch.where(left > 0, left, length * (draws[..., 0] < chance))
        held.copy_(torch.cat([action.movedim(-1, 0), (left - 1).clamp_min(0).unsqueeze(0)]))
        return action.view_as(random), left > 0


class RandomPolicy(TensorDictModuleBase):
    """Random allowed actions under any exploration type, held as in :class:`EpsilonGreedy`."""

    def __init__(self, spec: TensorSpec, longest_hold: int = 1) -> None:
        super().__init__()
        self.in_keys: list[NestedKey] = []
        self.out_keys = ["action"]
        self.explorer = EpsilonGreedy(spec, 0, 1.0, 1.0, longest_hold=longest_hold)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        shape = (*tensordict.batch_size, *self.explorer.codec.shape)
        first = torch.zeros(shape, dtype=torch.int64, device=tensordict.device)
        with set_exploration_type(ExplorationType.RANDOM):
            return self.explorer(tensordict.set("action", self.explorer.codec.encode(first)))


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
