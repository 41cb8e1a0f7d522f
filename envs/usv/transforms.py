"""TorchRL transforms for the boat: features with history, mirroring, noise, a risk level."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Self

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, Unbounded
from torchrl.envs import Transform

from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn._compiled import Compiled
from torchrl_rqiqn._rows import with_rows
from torchrl_rqiqn.envs.usv.boat import controls
from torchrl_rqiqn.envs.usv.course import Course
from torchrl_rqiqn.envs.usv.navigation import Navigator
from torchrl_rqiqn.envs.usv.settings import Physics
from torchrl_rqiqn.envs.usv.sonar import hit_ranges

COAST = 4
"""The action with neither throttle nor rudder; it stands for the last action at a reset."""
_MOTION = 7
"""Features of a frame that come before the sonar's."""


class _Derived(Transform):
    """Adds entries of the given sizes, computed from ``"observation"``."""

    def __init__(self, sizes: dict[str, int]) -> None:
        super().__init__(in_keys=["observation"], out_keys=list(sizes))
        self.sizes = sizes

    def transform_observation_spec(self, spec: Composite) -> Composite:
        like = spec["observation"]
        for key, size in self.sizes.items():
            spec[key] = Unbounded((*like.shape[:-1], size), dtype=like.dtype, device=like.device)
        return spec

    def _reset(self, tensordict: TensorDictBase, reset: TensorDictBase) -> TensorDictBase:
        return self._call(reset)


class BoatFeatures(_Derived):
    """Writes ``"features"`` ``[B, size]``: the last frames, oldest first, then what is worked out.

    A frame is the velocity, the goal's direction and distance, the last action, and two measures
    of each sonar hit's nearness, all of about unit size. What has to be remembered travels in the
    TensorDict, as the features and ``"boat_memory"``, so the transform has no state of its own.

    Args:
        navigate_at: the environment's ``substeps``, to add what a :class:`Navigator` works out.
        course: with the navigator, also add the boat's place beside the line from start to goal.
        forecast: with the navigator, also add the current ahead of a boat that starts from rest.
    """

    def __init__(
        self,
        frames: int = 3,
        physics: Physics | None = None,
        navigate_at: int | None = None,
        course: bool = False,
        forecast: bool = False,
    ) -> None:
        within(1, 64, frames=frames)
        # A copy: the boat knows the physics that it was built for, not what changes later.
        physics = replace(physics or Physics())
        self.frames, self.frame_size = frames, _MOTION + 2 * physics.beams
        self.navigator = None if navigate_at is None else Navigator(physics, navigate_at, forecast)
        if (course or forecast) and navigate_at is None:
            raise ValueError("course and forecast need navigate_at")
        self.course = Course(physics, navigate_at) if course and navigate_at else None
        self._workers = [part for part in (self.course, self.navigator) if part is not None]
        self.size = frames * self.frame_size + sum(part.size for part in self._workers)
        memory = {"boat_memory": self.navigator.memory_size} if self.navigator else {}
        super().__init__({"features": self.size, **memory})
        self.state_size = sum(self.sizes.values())
        self.max_speed, self.sonar_range = physics.max_speed, physics.sonar_range
        self._program: Compiled | None = None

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
        """The state ``[B, state_size]``, features first, at an episode's first observation."""
        coast = torch.full_like(observation[:, 0], COAST, dtype=torch.int64)
        worked_out = [part.begin(observation) for part in self._workers]
        return torch.cat([self.frame(observation, coast)] * self.frames + worked_out, 1)

    def extend(self, state: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        """The state after ``action`` has led to ``observation``."""
        history = self.frames * self.frame_size
        parts = [state[:, self.frame_size : history], self.frame(observation, action)]
        if self.course:
            parts.append(self.course.extend(state[:, history:], action, observation))
        if self.navigator:
            parts.append(self.navigator.extend(state[:, self.size :], action, observation))
        return torch.cat(parts, 1)

    def mirror(self) -> tuple[Tensor, Tensor]:
        """The order and signs that turn features into those of the mirrored scene."""
        sonar = torch.arange(_MOTION, self.frame_size).view(2, -1).flip(1).flatten()
        sign = torch.ones(self.frame_size)
        sign[[1, 3, 6]] = -1  # sideways velocity, the goal's side, the rudder
        parts = [(torch.cat([torch.arange(_MOTION), sonar]), sign)] * self.frames
        parts += [part.mirror() for part in self._workers]
        starts = accumulate((len(order) for order, _ in parts), initial=0)
        orders = [order + start for (order, _), start in zip(parts, starts, strict=False)]
        return torch.cat(orders), torch.cat([sign for _, sign in parts])

    def compile(self) -> Self:
        """Compiles the features, once for each number of boats."""
        self._program = Compiled(self._entries)
        return self

    def _entries(self, observation: Tensor, *earlier: Tensor) -> Sequence[Tensor]:
        """``earlier`` is the last action and the last entries, or nothing at a reset."""
        if earlier:
            state = self.extend(torch.cat(earlier[1:], 1), earlier[0], observation)
        else:
            state = self.begin(observation)
        return [part.contiguous() for part in state.split(list(self.sizes.values()), 1)]

    def _call(self, reset: TensorDictBase) -> TensorDictBase:
        return self._write(reset, (self._program or self._entries)(reset["observation"]))

    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        earlier = [tensordict[key] for key in self.sizes]
        inputs = [after["observation"], tensordict["action"], *earlier]
        if (moving := tensordict.get("_step", None)) is None:
            return self._write(after, (self._program or self._entries)(*inputs))
        # TorchRL's partial step: the other boats keep what they had.
        rows = moving.view(-1).nonzero().view(-1)
        moved = self._entries(*(part[rows] for part in inputs))
        return self._write(after, with_rows(earlier, rows, moved))

    def _write(self, tensordict: TensorDictBase, entries: Sequence[Tensor]) -> TensorDictBase:
        for key, entry in zip(self.sizes, entries, strict=True):
            tensordict.set(key, entry)
        return tensordict


class MirrorBoat(Transform):
    """A replay transform: mirrors every second sampled transition left to right.

    The physics is symmetric, so a mirrored transition is as true as the one that was seen.
    """

    def __init__(self, features: BoatFeatures) -> None:
        super().__init__(in_keys=["features", ("next", "features")])
        self.order, self.sign = features.mirror()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        # Never in place: a slice of the replay is a view of its storage.
        mirrored = tensordict.copy()
        for key in self.in_keys:
            features = tensordict.get(key).clone()
            half = features[::2]
            # Kept there, since each copy to a GPU waits for it.
            self.order, self.sign = self.order.to(half.device), self.sign.to(half.device)
            half.copy_(half.gather(-1, self.order.expand_as(half)) * self.sign)
            mirrored.set(key, features)
        action = tensordict.get("action").clone()
        if action.is_floating_point():
            action[::2, 1] *= -1
        else:
            action[::2] -= 2 * controls(action[::2])[1]
        return mirrored.set("action", action)


class SonarRiskLevel(_Derived):
    """Writes ``"risk_level"`` ``[B, 1]`` for adaptive CVaR: the nearest hit over the range."""

    def __init__(self, physics: Physics | None = None) -> None:
        super().__init__({"risk_level": 1})
        self.sonar_range = (physics or Physics()).sonar_range

    def _apply_transform(self, observation: Tensor) -> Tensor:
        return self.level(observation)

    def level(self, observation: Tensor) -> Tensor:
        level = hit_ranges(observation) / self.sonar_range
        return torch.where(level > 0, level, 1.0).amin(-1, keepdim=True).clamp_max(1)


class BoatSensorNoise(Transform):
    """Gaussian noise on ``"observation"``, and sonar beams that drop out. A miss stays a miss.

    Args:
        std: in m/s for the velocity, and in metres for the goal and the sonar's hit points.
        dropout: the chance that a beam reports a miss whatever is there.
        graded: over the second half of a batch ``[B]``, the deviation grows from 0 to ``std``.
            The first half has none.
    """

    def __init__(self, std: float = 0.0, dropout: float = 0.0, graded: bool = False) -> None:
        at_least(0, std=std)
        within(0, 1, dropout=dropout)
        super().__init__(in_keys=["observation"], out_keys=["observation"])
        self.std, self.dropout, self.graded = std, dropout, graded

    def _apply_transform(self, observation: Tensor) -> Tensor:
        if not (self.std or self.dropout):
            return observation
        ranges = hit_ranges(observation)
        heard = (ranges > 0) & (torch.rand_like(ranges) >= self.dropout)
        noise = self.std * torch.randn_like(observation)
        if self.graded:
            noise *= torch.linspace(-1, 1, len(noise), device=noise.device).clamp_min(0)[:, None]
        noisy = observation + noise
        return torch.cat([noisy[..., :4], noisy[..., 4:] * heard.repeat_interleave(2, -1)], -1)

    def _reset(self, tensordict: TensorDictBase, reset: TensorDictBase) -> TensorDictBase:
        return self._call(reset)
