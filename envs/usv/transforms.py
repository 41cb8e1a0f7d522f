"""TorchRL transforms for the boat: features with history, mirroring, noise, a risk level."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, Unbounded
from torchrl.envs import Transform

from torchrl_rqiqn._checks import at_least, within

from .boat import controls
from .settings import Physics
from .sonar import hit_ranges

COAST = 4
"""The action with neither throttle nor rudder; it stands for the last action at a reset."""
_MOTION = 7
"""Features of a frame that come before the sonar's."""


class _Derived(Transform):
    """Adds one entry of ``size`` numbers, computed from ``"observation"``."""

    def __init__(self, out_key: str, size: int) -> None:
        super().__init__(in_keys=["observation"], out_keys=[out_key])
        self.size = size

    def transform_observation_spec(self, spec: Composite) -> Composite:
        like = spec["observation"]
        shape = (*like.shape[:-1], self.size)
        spec[self.out_keys[0]] = Unbounded(shape, dtype=like.dtype, device=like.device)
        return spec

    def _reset(self, tensordict: TensorDictBase, reset: TensorDictBase) -> TensorDictBase:
        return self._call(reset)


class BoatFeatures(_Derived):
    """Writes ``"features"`` ``[B, frames * (7 + 2 beams)]``: the last frames, oldest first.

    A frame is the velocity, the goal's direction and distance, the last action, and two measures
    of each sonar hit's nearness, all of about unit size. The history travels in the TensorDict, so
    the transform has no state of its own.
    """

    def __init__(self, frames: int = 3, physics: Physics | None = None) -> None:
        within(1, 64, frames=frames)
        physics = physics or Physics()
        self.frames, self.frame_size = frames, _MOTION + 2 * physics.beams
        super().__init__("features", frames * self.frame_size)
        self.max_speed, self.sonar_range = physics.max_speed, physics.sonar_range

    def frame(self, observation: Tensor, last_action: Tensor) -> Tensor:
        """``[..., 7 + 2 beams]`` from ``[..., 4 + 2 beams]`` and ``[...]``."""
        goal = observation[..., 2:4]
        distance = goal.square().sum(-1, keepdim=True).sqrt()
        ranges = hit_ranges(observation)
        hit = ranges.sign()
        parts = [
            observation[..., :2] / self.max_speed,
            goal / distance.clamp_min(1e-6),
            distance / 30,
            torch.stack(controls(last_action), -1).to(observation.dtype),
            hit - ranges / self.sonar_range,
            2 * hit / (1 + ranges),
        ]
        return torch.cat(parts, -1)

    def begin(self, observation: Tensor) -> Tensor:
        """The features of an episode's first observation."""
        coast = torch.full_like(observation[..., 0], COAST, dtype=torch.int64)
        return torch.cat([self.frame(observation, coast)] * self.frames, -1)

    def extend(self, features: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        """The features after ``action`` has led to ``observation``."""
        return torch.cat([features[..., self.frame_size :], self.frame(observation, action)], -1)

    def mirror(self) -> tuple[Tensor, Tensor]:
        """The order and signs that turn features into those of the mirrored scene."""
        sonar = torch.arange(_MOTION, self.frame_size).view(2, -1).flip(1).flatten()
        order = torch.cat([torch.arange(_MOTION), sonar])
        sign = torch.ones(self.frame_size)
        sign[[1, 3, 6]] = -1  # sideways velocity, the goal's side, the rudder
        starts = self.frame_size * torch.arange(self.frames)[:, None]
        return (starts + order).flatten(), sign.repeat(self.frames)

    def _apply_transform(self, observation: Tensor) -> Tensor:
        return self.begin(observation)

    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        features, action = tensordict.get("features"), tensordict.get("action")
        return after.set("features", self.extend(features, action, after.get("observation")))


class MirrorBoat(Transform):
    """A replay transform: mirrors every second sampled transition left to right.

    The physics is symmetric, so a mirrored transition is as true as the one that was seen.
    """

    def __init__(self, features: BoatFeatures) -> None:
        super().__init__(in_keys=["features", ("next", "features")])
        self.order, self.sign = features.mirror()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        # A sample is a copy of the stored rows, so it may be changed in place.
        for key in self.in_keys:
            half = tensordict.get(key)[::2]
            order = self.order.to(half.device).expand_as(half)
            half.copy_(half.gather(-1, order) * self.sign.to(half.device))
        action = tensordict.get("action")[::2]
        action -= 2 * controls(action)[1]
        return tensordict


class SonarRiskLevel(_Derived):
    """Writes ``"risk_level"`` ``[B, 1]`` for adaptive CVaR: the nearest hit over the sonar's range."""

    def __init__(self, physics: Physics | None = None) -> None:
        super().__init__("risk_level", 1)
        self.sonar_range = (physics or Physics()).sonar_range

    def _apply_transform(self, observation: Tensor) -> Tensor:
        level = hit_ranges(observation) / self.sonar_range
        return torch.where(level > 0, level, 1.0).amin(-1, keepdim=True).clamp_max(1)


class BoatSensorNoise(Transform):
    """Gaussian noise on ``"observation"``, and sonar beams that drop out. A miss stays a miss.

    Args:
        std: in m/s for the velocity, and in metres for the goal and the sonar's hit points.
        dropout: the chance that a beam reports a miss whatever is there.
    """

    def __init__(self, std: float = 0.0, dropout: float = 0.0) -> None:
        at_least(0, std=std)
        within(0, 1, dropout=dropout)
        super().__init__(in_keys=["observation"], out_keys=["observation"])
        self.std, self.dropout = std, dropout

    def _apply_transform(self, observation: Tensor) -> Tensor:
        if not (self.std or self.dropout):
            return observation
        ranges = hit_ranges(observation)
        heard = (ranges > 0) & (torch.rand_like(ranges) >= self.dropout)
        noisy = observation + self.std * torch.randn_like(observation)
        return torch.cat([noisy[..., :4], noisy[..., 4:] * heard.repeat_interleave(2, -1)], -1)

    def _reset(self, tensordict: TensorDictBase, reset: TensorDictBase) -> TensorDictBase:
        return self._call(reset)
