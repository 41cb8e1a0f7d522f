"""The rules by which vortices and obstacles are drawn, and kept apart.

A candidate is x, y and a circulation or a radius. The ``C`` candidates ``[C, 3]`` each have a scene
of their own, ``[C, ...]``, or share one, ``[1, ...]``.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules


class Uniform(Protocol):
    """Draws float64 numbers."""

    def __call__(self, low: float, high: float, *shape: int) -> Tensor: ...


@dataclass(frozen=True)
class Discs(ABC):
    rules: SceneRules
    physics: Physics

    @property
    @abstractmethod
    def wanted(self) -> int: ...

    @abstractmethod
    def draw(self, uniform: Uniform, count: int) -> Tensor:
        """``count`` candidates, with their numbers drawn in the benchmark's order."""

    @abstractmethod
    def has_room(self, candidates: Tensor, *scene: Tensor) -> Tensor:
        """Whether each fits, ``[C]``, beside start and goal and then, for obstacles, vortices."""

    @abstractmethod
    def clashes(self, candidates: Tensor, earlier: Tensor) -> Tensor:
        """Whether each is too near, ``[C, M]``, to each of the ``M`` placed before it."""

    def _clear_of_ends(self, candidates: Tensor, radius: Tensor | float, ends: Tensor) -> Tensor:
        centre = candidates[:, :2]
        inside = torch.minimum(centre, self.physics.map_size - centre) >= radius
        return (inside & (_distance(centre, ends) >= self.rules.clearance + radius)).all(-1)


class Vortices(Discs):
    @property
    def wanted(self) -> int:
        return self.rules.vortices

    def draw(self, uniform: Uniform, count: int) -> Tensor:
        slowest, fastest = self.rules.edge_speed
        centre = uniform(0, self.physics.map_size, count, 2)
        spin = 1 - 2 * uniform(0, 2, count, 1).floor()
        strength = 2 * math.pi * self.physics.core_radius * uniform(slowest, fastest, count, 1)
        return torch.cat([centre, spin * strength], -1)

    def has_room(self, candidates: Tensor, *scene: Tensor) -> Tensor:
        return self._clear_of_ends(candidates, self.physics.core_radius, *scene)

    def clashes(self, candidates: Tensor, earlier: Tensor) -> Tensor:
        core, distance = self.physics.core_radius, _distance(candidates, earlier)
        own, theirs = candidates[:, 2:], earlier[..., 2]
        strength, other = own.abs(), theirs.abs()
        same_spin = distance < (strength + other) / (2 * math.pi)
        # Centres closer than two cores make the left side negative and pass, as in the benchmark.
        stronger, weaker = torch.maximum(strength, other), torch.minimum(strength, other)
        opposite_spin = stronger / (distance - 2 * core) > 0.8 * weaker / core
        return torch.where(own * theirs > 0, same_spin, opposite_spin) & (other > 0)


class Obstacles(Discs):
    @property
    def wanted(self) -> int:
        return self.rules.obstacles

    def draw(self, uniform: Uniform, count: int) -> Tensor:
        margin, (smallest, largest) = self.rules.obstacle_margin, self.rules.obstacle_radius
        centre = uniform(margin, self.physics.map_size - margin, count, 2)
        return torch.cat([centre, uniform(smallest, largest, count, 1)], -1)

    def has_room(self, candidates: Tensor, *scene: Tensor) -> Tensor:
        (ends, vortices), radius = scene, candidates[:, 2:]
        off_the_cores = _distance(candidates, vortices) > self.physics.core_radius + radius
        return self._clear_of_ends(candidates, radius, ends) & off_the_cores.all(-1)

    def clashes(self, candidates: Tensor, earlier: Tensor) -> Tensor:
        return _distance(candidates, earlier) <= earlier[..., 2] + candidates[:, 2:]


def _distance(points: Tensor, others: Tensor) -> Tensor:
    """From ``[C, 2 or 3]`` to ``[C or 1, M, 2 or 3]``, by their first two columns: ``[C, M]``."""
    return torch.hypot(others[..., 0] - points[:, :1], others[..., 1] - points[:, 1:2])
