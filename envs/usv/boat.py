"""One action of a batch of boats: motion, observation, reward and ending, as pure functions.

The batch is the last axis here, so that sums over a scene's few vortices and obstacles vectorise.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrl_rqiqn._compiled import Compiled
from torchrl_rqiqn.envs.usv.flow import current, gridded_current
from torchrl_rqiqn.envs.usv.pairs import Pair, stored, unit
from torchrl_rqiqn.envs.usv.scenes import ABSENT, Scenes
from torchrl_rqiqn.envs.usv.settings import Physics
from torchrl_rqiqn.envs.usv.sonar import sonar_hits

ACTIONS = 9


class World(NamedTuple):
    """B boats and their scenes."""

    pose: Tensor  # [4, B]: x, y, heading, speed
    goal: Tensor  # [2, B]
    vortices: Tensor  # [3, V, B]
    obstacles: Tensor  # [3, O, B]
    steps: Tensor  # [B]: actions taken in this episode
    strayed: Tensor  # [B]: has left the map or touched an obstacle in this episode
    grid: Tensor | None = None  # [5, B], where any scene has a field of currents
    nodes: Tensor | None = None  # [2, N], which all boats share

    @classmethod
    def at_start(
        cls, scenes: Scenes, sizes: tuple[int, int], dtype: torch.dtype, device: torch.device
    ) -> World:
        """The scenes before the first action, padded to ``sizes`` vortices and obstacles."""

        def batch_last(tensor: Tensor) -> Tensor:
            return tensor.permute(*reversed(range(tensor.ndim))).to(device, dtype).contiguous()

        def padded(rows: Tensor, size: int) -> Tensor:
            padding = rows.new_tensor(ABSENT).expand(len(rows), size - rows.shape[1], 3)
            return batch_last(torch.cat([rows, padding], 1))

        pose = torch.column_stack([scenes.start, scenes.heading, scenes.speed])
        steps = torch.zeros(len(scenes), dtype=torch.int64, device=device)
        vortices, obstacles = padded(scenes.vortices, sizes[0]), padded(scenes.obstacles, sizes[1])
        fields = [batch_last(part) for part in (scenes.grid, scenes.nodes) if part is not None]
        pose, goal = batch_last(pose), batch_last(scenes.goal)
        return cls(pose, goal, vortices, obstacles, steps, steps.bool(), *fields)

    @property
    def each_boats(self) -> list[Tensor]:
        """The parts that have an axis of boats."""
        return [part for part in self[:-1] if part is not None]

    def with_boats(self, parts: Iterable[Tensor]) -> World:
        return World(*parts, nodes=self.nodes)  # type: ignore[misc]

    def to(self, device: torch.device) -> World:
        return World(*(part.to(device) for part in self if part is not None))

    def current(self, x: Tensor, y: Tensor, physics: Physics) -> Pair:
        """East and north ``[B]`` at each boat's point; or, for one scene, at any number."""
        east, north = current(x, y, self.vortices, physics)
        if self.grid is None or self.nodes is None:
            return east, north
        more = gridded_current(x, y, self.grid, self.nodes, physics)
        return east + more[0], north + more[1]

    def as_scenes(self) -> Scenes:
        """The scenes, each starting from where its boat is now."""
        vortices, obstacles = self.vortices.permute(2, 1, 0), self.obstacles.permute(2, 1, 0)
        fields = [part.T for part in (self.grid, self.nodes) if part is not None]
        start, heading, speed = self.pose[:2].T, self.pose[2], self.pose[3]
        return Scenes(start, self.goal.T, heading, speed, vortices, obstacles, *fields)

    def take(self, index: Tensor | slice) -> World:
        return self.with_boats(part[..., index] for part in self.each_boats)

    def put(self, index: Tensor, other: World) -> World:
        pairs = zip(self.each_boats, other.each_boats, strict=True)
        return self.with_boats(mine.index_copy(-1, index, theirs) for mine, theirs in pairs)


def controls(action: Tensor) -> tuple[Tensor, Tensor]:
    """An action's throttle and rudder, from -1 to 1. Their magnitudes add up to its energy.

    An action is an index ``[...]``, which makes each -1, 0 or 1, or the two as floats ``[..., 2]``.
    """
    if action.is_floating_point():
        return action[..., 0].clamp(-1, 1), action[..., 1].clamp(-1, 1)
    return action // 3 - 1, action % 3 - 1


def first_observation(world: World, physics: Physics) -> Tensor:
    """The observation ``[B, 4 + 2 beams]`` before any action."""
    x, y, heading, speed = world.pose.unbind()
    velocity = _velocity(x, y, unit(heading), speed, world, physics)
    return _observe(world, *velocity, physics)


def advance(
    world: World, action: Tensor, physics: Physics, substeps: int, max_steps: int
) -> tuple[World, dict[str, Tensor]]:
    """Applies each boat's action. Returns the new world and the entries of a step, ``[B, ...]``."""
    throttle, rudder = (part.to(world.pose.dtype) for part in controls(action))
    gain = throttle * (physics.acceleration * physics.dt)
    turn = rudder * (physics.turn_rate * physics.dt)
    x, y, heading, speed = world.pose.unbind()
    *headings, heading = accumulate([turn] * substeps, initial=heading)
    track_x, track_y = [], []
    for cos, sin in zip(*map(torch.unbind, stored(unit(torch.stack(headings)))), strict=True):
        vx, vy = _velocity(x, y, (cos, sin), speed, world, physics)
        x, y = x.add(vx, alpha=physics.dt), y.add(vy, alpha=physics.dt)
        speed = gain.add(speed, alpha=1 - physics.drag * physics.dt).clamp(0, physics.max_speed)
        track_x.append(x)
        track_y.append(y)
    pose = torch.stack([x, y, heading % (2 * math.pi), speed])

    outside, touching, collision = _contacts(
        torch.stack(track_x), torch.stack(track_y), world.obstacles, physics
    )
    off_map = outside.any(0)
    strayed = world.strayed | off_map | touching
    left = outside[-1] & physics.boundary
    distance = _length(*(world.goal - pose[:2]).unbind())
    if world.grid is not None:  # land is discs that overlap, and a spit may be crossed in an action
        collision = collision | (touching & (world.grid[0] > 0))
    collision = (touching if physics.strict_collisions else collision) & ~left
    success = (distance <= physics.goal_radius) & ~collision & ~left
    terminated = collision | success | left
    truncated = (world.steps + 1 >= max_steps) & ~terminated

    progress = _length(*(world.goal - world.pose[:2]).unbind()) - distance
    reward = progress + physics.step_reward
    reward = reward + collision.to(reward.dtype) * physics.collision_reward
    reward = reward + success.to(reward.dtype) * physics.goal_reward
    if physics.off_map_reward:
        reward = reward + off_map.to(reward.dtype) * physics.off_map_reward
    world = world._replace(pose=pose, steps=world.steps + 1, strayed=strayed)
    return world, {
        "observation": _observe(world, vx, vy, physics),
        "pose": pose.T.contiguous(),
        "reward": reward[:, None],
        "success": success[:, None],
        "success_strict": (success & ~strayed)[:, None],
        "collision": collision[:, None],
        "terminated": terminated[:, None],
        "truncated": truncated[:, None],
        "done": (terminated | truncated)[:, None],
    }


_MOVING = ("pose", "steps", "strayed")


class CompiledAdvance:
    """:func:`advance` as one program, for the settings of the latest call."""

    def __init__(self) -> None:
        self._settings: tuple[Any, ...] = ()

    def __call__(
        self, world: World, action: Tensor, physics: Physics, substeps: int, max_steps: int
    ) -> tuple[World, dict[str, Tensor]]:
        if (physics, substeps, max_steps) != self._settings:
            self._settings = replace(physics), substeps, max_steps
            self._program = Compiled(self._advance)
        parts = {name: part for name, part in world._asdict().items() if part is not None}
        entries = self._program(parts, action)
        moved = {name: entries.pop(("world", name)) for name in _MOVING}
        return world._replace(**moved), entries

    def _advance(self, parts: dict[str, Tensor], action: Tensor) -> dict[Any, Tensor]:
        world, entries = advance(World(**parts), action, *self._settings)
        return {("world", name): getattr(world, name) for name in _MOVING} | entries


def _velocity(
    x: Tensor, y: Tensor, bow: Pair, speed: Tensor, world: World, physics: Physics
) -> Pair:
    """Velocity over ground, in the map's frame."""
    flow_x, flow_y = world.current(x, y, physics)
    return flow_x.addcmul(speed, bow[0]), flow_y.addcmul(speed, bow[1])


def _contacts(
    x: Tensor, y: Tensor, obstacles: Tensor, physics: Physics
) -> tuple[Tensor, Tensor, Tensor]:
    """Of a track ``[S, B]``: off the map ``[S, B]``; ever touching, and collided, ``[B]``."""
    outside = (torch.minimum(x, y) < 0) | (torch.maximum(x, y) > physics.map_size)
    centre_x, centre_y, radius = obstacles.unbind()
    dx, dy = x[:, None] - centre_x, y[:, None] - centre_y
    squared = torch.addcmul(dx * dx, dy, dy)
    reach = (radius + physics.boat_radius).square()
    touching = (squared.amin(0) - reach).amin(0) <= 0
    # The benchmark tests only where the action ends, and only the obstacle with the nearest centre.
    last = squared[-1]
    collision = ((last == last.amin(0)) & (last <= reach)).any(0)
    return outside, touching, collision


def _observe(world: World, vx: Tensor, vy: Tensor, physics: Physics) -> Tensor:
    x, y, heading, _ = world.pose.unbind()
    cos, sin = stored(unit(heading))

    def in_boat_frame(east: Tensor, north: Tensor) -> tuple[Tensor, Tensor]:
        return east * cos + north * sin, north * cos - east * sin

    centre_x, centre_y, radius = world.obstacles.unbind()
    hits = sonar_hits(*in_boat_frame(centre_x - x, centre_y - y), radius, physics)
    goal = in_boat_frame(world.goal[0] - x, world.goal[1] - y)
    return torch.cat([torch.stack([*in_boat_frame(vx, vy), *goal]).T, hits.flatten(0, 1).T], 1)


def _length(x: Tensor, y: Tensor) -> Tensor:
    return torch.addcmul(x * x, y, y).sqrt()
