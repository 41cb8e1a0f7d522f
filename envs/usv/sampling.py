"""Draws scenes by rejection, many at once."""

import math

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.discs import Discs, Obstacles, Uniform, Vortices
from torchrl_rqiqn.envs.usv.scenes import ABSENT, Scenes
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules

_FAR = 5000.0
"""Metres to a vortex whose current is uniform over the map, to 1.5%. It costs less than a field."""


def random_scenes(
    count: int, seed: int, rules: SceneRules | None = None, physics: Physics | None = None
) -> Scenes:
    """``count`` scenes, drawn in one batch."""
    generator = torch.Generator().manual_seed(seed)
    return draw_scenes(count, generator, rules or SceneRules(), physics or Physics())


def draw_scenes(
    count: int, generator: torch.Generator, rules: SceneRules, physics: Physics
) -> Scenes:
    """Draws endpoints, vortices, obstacles and the boat's state, on the generator's device."""

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        draws = torch.empty(shape, dtype=torch.float64, device=generator.device)
        return draws.uniform_(low, high, generator=generator)

    ends = _endpoints(count, uniform, rules, physics)
    vortices = _place(Vortices(rules, physics), uniform, ends)
    obstacles = _place(Obstacles(rules, physics), uniform, ends, vortices)
    if rules.fewest < 1:
        vortices, obstacles = (
            _thinned(discs, uniform(rules.fewest, 1, count)) for discs in (vortices, obstacles)
        )
    if rules.drifting:
        vortices = _with_drift(vortices, uniform, rules)

    def given_or_drawn(value: float | None, high: float) -> Tensor:
        return uniform(0, high, count) if value is None else ends.new_full((count,), value)

    heading = given_or_drawn(rules.heading, 2 * math.pi)
    speed = given_or_drawn(rules.speed, physics.max_speed)
    if rules.speed is None and rules.at_rest:
        speed = (speed - rules.at_rest * physics.max_speed).clamp_min(0) / (1 - rules.at_rest)
    return Scenes(ends[:, 0], ends[:, 1], heading, speed, vortices, obstacles)


def _thinned(discs: Tensor, share: Tensor) -> Tensor:
    """``[S, N, 3]`` with only the first ``share`` ``[S]`` of each scene's N."""
    places = torch.arange(discs.shape[1], device=discs.device) + 0.5
    kept = places < discs.shape[1] * share[:, None]
    return discs.where(kept[..., None], discs.new_tensor(ABSENT))


def _with_drift(vortices: Tensor, uniform: Uniform, rules: SceneRules) -> Tensor:
    """In some scenes, the last vortex is one far away."""
    count = len(vortices)
    angle, speed = uniform(0, 2 * math.pi, count), uniform(0, rules.drift_speed, count)
    drifting = _thinned(vortices, uniform(-0.25, 0.25, count))
    drifting[:, -1] = _FAR * torch.stack([angle.cos(), angle.sin(), 2 * math.pi * speed], 1)
    return drifting.where(uniform(0, 1, count, 1, 1) < rules.drifting, vortices)


def _endpoints(count: int, uniform: Uniform, rules: SceneRules, physics: Physics) -> Tensor:
    """Start and goal, ``[count, 2, 2]``: the first pair far enough apart, or the farthest."""
    ends = uniform(0, 1, 0).new_zeros(count, 2, 2)
    if rules.start is not None:
        return ends + ends.new_tensor([rules.start, rules.goal])
    farthest = ends.new_full((count,), -1.0)
    waiting = torch.arange(count, device=ends.device)
    low, high = rules.endpoint_margin, physics.map_size - rules.endpoint_margin
    for _ in range(rules.tries):
        pair = uniform(low, high, len(waiting), 2, 2)
        distance = (pair[:, 0] - pair[:, 1]).norm(dim=-1)
        better = distance > farthest[waiting]
        ends[waiting[better]], farthest[waiting[better]] = pair[better], distance[better]
        waiting = waiting[distance <= rules.min_distance]
        if not len(waiting):
            break
    return ends


def _place(kind: Discs, uniform: Uniform, *context: Tensor) -> Tensor:
    """Fills ``[scenes, wanted, 3]`` with the first candidates that fit in each scene."""
    scenes = len(context[0])
    placed = context[0].new_tensor(ABSENT).repeat(scenes, max(kind.wanted, 1), 1)
    waiting = torch.arange(scenes, device=placed.device)
    filled = torch.zeros_like(waiting)
    for _ in range(kind.rules.tries if kind.wanted else 0):
        candidate = kind.draw(uniform, len(waiting))
        accepted = kind.has_room(candidate, *(part[waiting] for part in context))
        accepted &= ~kind.clashes(candidate, placed[waiting]).any(-1)
        rows = waiting[accepted]
        placed[rows, filled[rows]] = candidate[accepted]
        filled[rows] += 1
        waiting = waiting[filled[waiting] < kind.wanted]
        if not len(waiting):
            break
    return placed
