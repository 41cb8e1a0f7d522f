"""The task's numbers. Defaults are the published simulator's; units are metres and seconds."""

import math
from dataclasses import dataclass, field

from torchrl_rqiqn._checks import at_least, positive, within

MAX_BOATS = 262_144
MAX_OBJECTS = 256
"""Vortices, or obstacles, in one scene."""
MAX_BEAM_TESTS = 2**26
"""Boats times beams times objects: the size of a step's largest tensor."""


@dataclass
class Physics:
    """How the boat moves, senses and is rewarded."""

    dt: float = 0.1
    acceleration: float = 0.4
    turn_rate: float = math.pi / 6
    drag: float = 0.2
    max_speed: float = 2.0
    current: float = 1.0  # multiplies every vortex's circulation, and any other current
    core_radius: float = 0.5
    boat_radius: float = 0.8
    goal_radius: float = 2.0
    beams: int = 11
    sonar_angle: float = 2 * math.pi / 3  # from the first beam to the last
    sonar_range: float = 10.0
    step_reward: float = -1.0
    collision_reward: float = -50.0
    goal_reward: float = 100.0
    off_map_reward: float = 0.0  # for each action that is outside the map at any substep
    map_size: float = 50.0
    boundary: bool = False  # leaving the map ends the episode
    strict_collisions: bool = False  # touching any obstacle at any substep is a collision

    def __post_init__(self) -> None:
        positive(dt=self.dt, max_speed=self.max_speed, core_radius=self.core_radius)
        positive(goal_radius=self.goal_radius, sonar_range=self.sonar_range, map_size=self.map_size)
        at_least(0, acceleration=self.acceleration, turn_rate=self.turn_rate, drag=self.drag)
        at_least(0, current=self.current, boat_radius=self.boat_radius)
        within(1, 360, beams=self.beams)
        within(0, 2 * math.pi, sonar_angle=self.sonar_angle)
        within(-1e6, 1e6, step_reward=self.step_reward, goal_reward=self.goal_reward)
        within(
            -1e6, 1e6, collision_reward=self.collision_reward, off_map_reward=self.off_map_reward
        )


@dataclass
class SceneRules:
    """How scenes are drawn. A start, goal, heading or speed left at ``None`` is random."""

    vortices: int = 8
    obstacles: int = 10
    min_distance: float = 40.0  # between a random start and goal
    start: list[float] | None = None
    goal: list[float] | None = None
    heading: float | None = None
    speed: float | None = None
    at_rest: float = 0.0  # the chance that a random speed is 0
    edge_speed: list[float] = field(default_factory=lambda: [5.0, 10.0])
    obstacle_radius: list[float] = field(default_factory=lambda: [1.0, 3.0])
    clearance: float = 10.0  # kept free around start and goal
    endpoint_margin: float = 2.0
    obstacle_margin: float = 5.0
    tries: int = 500  # for each of endpoints, vortices and obstacles
    fewest: float = 1.0  # a scene keeps from this share to all of its vortices and obstacles
    drifting: float = 0.0  # the chance of a uniform current, with at most a quarter of the vortices
    drift_speed: float = 1.6  # its highest

    def __post_init__(self) -> None:
        within(0, 1, fewest=self.fewest, drifting=self.drifting)
        within(0, 3, drift_speed=self.drift_speed)
        within(0, MAX_OBJECTS, vortices=self.vortices, obstacles=self.obstacles)
        within(0, 0.99, at_rest=self.at_rest)
        within(1, 10_000, tries=self.tries)
        at_least(0, min_distance=self.min_distance, clearance=self.clearance, speed=self.speed)
        at_least(0, endpoint_margin=self.endpoint_margin, obstacle_margin=self.obstacle_margin)
        if (self.start is None) != (self.goal is None):
            raise ValueError("give both start and goal, or neither")
        for name in ("start", "goal", "edge_speed", "obstacle_radius"):
            pair = getattr(self, name)
            if pair is not None and (len(pair) != 2 or not all(map(math.isfinite, pair))):
                raise ValueError(f"{name} must be two finite numbers, not {pair}")
        for name in ("edge_speed", "obstacle_radius"):
            low, high = getattr(self, name)
            if not 0 < low <= high:
                raise ValueError(f"{name} must be [low, high] above 0, not {[low, high]}")


@dataclass
class Stage:
    """One step of a curriculum: these values replace the scene rules' from ``frames`` on."""

    frames: int
    vortices: int
    obstacles: int
    min_distance: float

    def __post_init__(self) -> None:
        at_least(0, frames=self.frames, min_distance=self.min_distance)
        within(0, MAX_OBJECTS, vortices=self.vortices, obstacles=self.obstacles)
