"""Draws scenes by rejection, many at once. One at a time, the draws are the benchmark's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.scenes import ABSENT, Scenes
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules

BENCHMARK_SEED = 348
BENCHMARK_RULES = SceneRules(start=[5.0, 5.0], goal=[45.0, 45.0], heading=math.pi / 4, speed=0.0)


class RandomSource(Protocol):
    """Where the draws come from. Both methods return float64."""

    def uniform(self, low: float, high: float, *shape: int) -> Tensor: ...
    def coin(self, *shape: int) -> Tensor: ...


class NumpySource:
    """The stream of a ``numpy.random.RandomState``, which the published benchmark draws from."""

    def __init__(self, seed: int) -> None:
        self.state = np.random.RandomState(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.from_numpy(self.state.uniform(low, high, shape))

    def coin(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.state.binomial(1, 0.5, shape).astype(np.float64))


class TorchSource:
    """The stream of a ``torch.Generator``, on its device."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        draws = torch.empty(shape, dtype=torch.float64, device=self.generator.device)
        return draws.uniform_(low, high, generator=self.generator)

    def coin(self, *shape: int) -> Tensor:
        return self.uniform(0, 2, *shape).floor()


def benchmark_scenes(count: int = 500, seed: int = BENCHMARK_SEED) -> Scenes:
    """The published evaluation scenes; with the defaults, those of the RQIQN paper's Table 1."""
    source = NumpySource(seed)
    return Scenes.cat([draw_scenes(1, source, BENCHMARK_RULES, Physics()) for _ in range(count)])


def random_scenes(
    count: int, seed: int, rules: SceneRules | None = None, physics: Physics | None = None
) -> Scenes:
    """``count`` scenes, drawn in one batch."""
    source = TorchSource(torch.Generator().manual_seed(seed))
    return draw_scenes(count, source, rules or SceneRules(), physics or Physics())


def draw_scenes(count: int, source: RandomSource, rules: SceneRules, physics: Physics) -> Scenes:
    """Draws endpoints, vortices, obstacles and the boat's state, in the benchmark's order."""
    ends = _endpoints(count, source, rules, physics)
    vortices = _place(rules.vortices, rules, partial(_try_vortex, source, rules, physics), ends)
    attempt = partial(_try_obstacle, source, rules, physics)
    obstacles = _place(rules.obstacles, rules, attempt, ends, vortices)

    def given_or_drawn(value: float | None, high: float) -> Tensor:
        return source.uniform(0, high, count) if value is None else ends.new_full((count,), value)

    heading = given_or_drawn(rules.heading, 2 * math.pi)
    speed = given_or_drawn(rules.speed, physics.max_speed)
    if rules.speed is None and rules.at_rest:
        speed = (speed - rules.at_rest * physics.max_speed).clamp_min(0) / (1 - rules.at_rest)
    return Scenes(ends[:, 0], ends[:, 1], heading, speed, vortices, obstacles)


def _endpoints(count: int, source: RandomSource, rules: SceneRules, physics: Physics) -> Tensor:
    """Start and goal, ``[count, 2, 2]``: the first pair far enough apart, or the farthest."""
    ends = source.uniform(0, 1, 0).new_zeros(count, 2, 2)
    if rules.start is not None:
        return ends + ends.new_tensor([rules.start, rules.goal])
    farthest = ends.new_full((count,), -1.0)
    waiting = torch.arange(count, device=ends.device)
    low, high = rules.endpoint_margin, physics.map_size - rules.endpoint_margin
    for _ in range(rules.tries):
        pair = source.uniform(low, high, len(waiting), 2, 2)
        distance = (pair[:, 0] - pair[:, 1]).norm(dim=-1)
        better = distance > farthest[waiting]
        ends[waiting[better]], farthest[waiting[better]] = pair[better], distance[better]
        waiting = waiting[distance <= rules.min_distance]
        if not len(waiting):
            break
    return ends


def _place(
    wanted: int, rules: SceneRules, attempt: Callable[..., tuple[Tensor, Tensor]], *context: Tensor
) -> Tensor:
    """Fills ``[scenes, wanted, 3]`` with the candidates that ``attempt`` draws and accepts."""
    scenes = len(context[0])
    placed = context[0].new_tensor(ABSENT).repeat(scenes, max(wanted, 1), 1)
    waiting = torch.arange(scenes, device=placed.device)
    filled = torch.zeros_like(waiting)
    for _ in range(rules.tries if wanted else 0):
        candidate, accepted = attempt(placed[waiting], *(part[waiting] for part in context))
        if not accepted.any():
            continue
        rows = waiting[accepted]
        placed[rows, filled[rows]] = candidate[accepted]
        filled[rows] += 1
        waiting = waiting[filled[waiting] < wanted]
        if not len(waiting):
            break
    return placed


def _try_vortex(
    source: RandomSource, rules: SceneRules, physics: Physics, earlier: Tensor, ends: Tensor
) -> tuple[Tensor, Tensor]:
    core, count = physics.core_radius, len(ends)
    centre = source.uniform(0, physics.map_size, count, 2)
    spin = 1 - 2 * source.coin(count, 1)
    strength = 2 * math.pi * core * source.uniform(*_pair(rules.edge_speed), count, 1)

    distance, other = _distance(centre, earlier), earlier[..., 2].abs()
    same_spin_clash = distance < (strength + other) / (2 * math.pi)
    # Centres closer than two cores make the left side negative and pass, as in the benchmark.
    stronger, weaker = torch.maximum(strength, other), torch.minimum(strength, other)
    opposite_clash = stronger / (distance - 2 * core) > 0.8 * weaker / core
    clash = torch.where(earlier[..., 2] * spin > 0, same_spin_clash, opposite_clash) & (other > 0)
    accepted = _has_room(centre, core, ends, rules, physics) & ~clash.any(-1)
    return torch.cat([centre, spin * strength], -1), accepted


def _try_obstacle(
    source: RandomSource,
    rules: SceneRules,
    physics: Physics,
    earlier: Tensor,
    ends: Tensor,
    vortices: Tensor,
) -> tuple[Tensor, Tensor]:
    margin, count = rules.obstacle_margin, len(ends)
    centre = source.uniform(margin, physics.map_size - margin, count, 2)
    radius = source.uniform(*_pair(rules.obstacle_radius), count, 1)
    accepted = (
        _has_room(centre, radius, ends, rules, physics)
        & (_distance(centre, vortices) > physics.core_radius + radius).all(-1)
        & (_distance(centre, earlier) > earlier[..., 2] + radius).all(-1)
    )
    return torch.cat([centre, radius], -1), accepted


def _has_room(
    centre: Tensor, radius: Tensor | float, ends: Tensor, rules: SceneRules, physics: Physics
) -> Tensor:
    """Whether each disc lies inside the map and clear of start and goal."""
    inside = torch.minimum(centre, physics.map_size - centre) >= radius
    return (inside & (_distance(centre, ends) >= rules.clearance + radius)).all(-1)


def _distance(point: Tensor, others: Tensor) -> Tensor:
    """From ``[S, 2]`` to the first two columns of ``[S, M, 2 or 3]``, as ``[S, M]``."""
    return torch.hypot(others[..., 0] - point[:, :1], others[..., 1] - point[:, 1:])


def _pair(bounds: list[float]) -> tuple[float, float]:
    return bounds[0], bounds[1]
