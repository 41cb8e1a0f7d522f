"""What a boat can work out for itself from its observations and its own actions.

Its speed and turning follow from its actions, and the goal is a fixed landmark. So the velocity
over ground gives the current, currents along its track locate the nearest vortex, and earlier sonar
hits can be carried into the present frame. Points and vectors are pairs ``(x, y)`` of ``[B, ...]``
tensors in the boat's frame, multiplied as complex numbers.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv import forecast
from torchrl_rqiqn.envs.usv.boat import controls
from torchrl_rqiqn.envs.usv.pairs import TINY, Pair, over, times, unit
from torchrl_rqiqn.envs.usv.settings import Physics

SECTORS = 16

_WATER_SIGNS = (1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1)
"""How each feature of the water changes when the scene is mirrored."""


@dataclass(frozen=True)
class Navigator:
    """Turns a memory ``[B, memory_size]`` and a step into features ``[B, size]`` and a new memory.

    The memory is the boat's speed, the currents at its last sampled points, and then the x and y of
    the goal, of those points and of the nearest known obstacle point in each sector.

    Args:
        forecasts: add the current at ten points ahead. That needs the exact speed, so the boat is
            taken to start from rest; otherwise its first speed is a guess. Drag removes any error.
    """

    physics: Physics
    substeps: int
    forecasts: bool = False

    @property
    def kept(self) -> int:
        """Earlier samples of the current. Two, with the new one, determine a vortex."""
        return forecast.SAMPLES - 1 if self.forecasts else 2

    @property
    def size(self) -> int:
        return len(_WATER_SIGNS) + SECTORS + forecast.SIZE * self.forecasts

    @property
    def memory_size(self) -> int:
        return 1 + 2 * self.kept + 2 * (1 + self.kept + SECTORS)

    def mirror(self) -> tuple[Tensor, Tensor]:
        """The order and signs that turn features into those of the mirrored scene."""
        water = torch.arange(len(_WATER_SIGNS))
        order = torch.cat([water, len(water) + (-torch.arange(SECTORS)) % SECTORS])
        signs = torch.tensor([*_WATER_SIGNS, *[1.0] * SECTORS])
        if not self.forecasts:
            return order, signs
        more = forecast.mirror()
        return torch.cat([order, len(order) + more[0]]), torch.cat([signs, more[1]])

    def begin(self, observation: Tensor) -> Tensor:
        """Features and memory, side by side."""
        vx, vy = observation[:, :2].split(1, 1)
        speed = vx.clamp(0.0, 0.0 if self.forecasts else self.physics.max_speed)
        flow = torch.cat([vx - speed] * (self.kept + 1), 1), torch.cat([vy] * (self.kept + 1), 1)
        here = torch.zeros_like(flow[0])
        unknown = torch.cat([here[:, :1]] * SECTORS, 1)
        return self._conclude(observation, speed, (here, here), flow, (unknown, unknown), 1)

    def extend(self, memory: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        """Features and memory, side by side, after ``action`` has led to ``observation``."""
        physics, points = self.physics, 1 + self.kept + SECTORS
        throttle, rudder = (part.to(memory.dtype)[:, None] for part in controls(action))
        speed, flow_x, flow_y, x, y = memory.split([1, self.kept, self.kept, points, points], 1)
        vx, vy, goal_x, goal_y = observation[:, :4].split(1, 1)

        substep_turn = rudder * (physics.turn_rate * physics.dt)
        turned = unit(-self.substeps * substep_turn)
        x, y = times((x[:, 1:] - x[:, :1], y[:, 1:] - y[:, :1]), turned)
        x, y = x + goal_x, y + goal_y
        flow_x, flow_y = times((flow_x, flow_y), turned)

        # The velocity is the last substep's, from before that substep moved and turned the boat.
        own = unit(-substep_turn)
        measured_speed = speed_after(speed, throttle, self.substeps - 1, physics)
        flow_x = torch.cat([flow_x, vx - measured_speed * own[0]], 1)
        flow_y = torch.cat([flow_y, vy - measured_speed * own[1]], 1)
        track_x = torch.cat([x[:, : self.kept], -physics.dt * vx], 1)
        track_y = torch.cat([y[:, : self.kept], -physics.dt * vy], 1)

        known = memory[:, -SECTORS:].abs() + memory[:, -points - SECTORS : -points].abs()
        obstacles = x[:, self.kept :] * known.sign(), y[:, self.kept :] * known.sign()
        speed = speed_after(speed, throttle, self.substeps, physics)
        return self._conclude(observation, speed, (track_x, track_y), (flow_x, flow_y), obstacles)

    def _conclude(
        self,
        observation: Tensor,
        speed: Tensor,
        track: Pair,
        flow: Pair,
        obstacles: Pair,
        distinct: int = forecast.SAMPLES,
    ) -> Tensor:
        x = torch.cat([obstacles[0], observation[:, 4::2]], 1)
        y = torch.cat([obstacles[1], observation[:, 5::2]], 1)
        nearness, (x, y) = _nearest_by_sector(x, y, self.physics.sonar_range)
        water = _water_features(_latest(track, 3), _latest(flow, 3))
        features = [speed / self.physics.max_speed, *water, nearness]
        if self.forecasts:
            features += forecast.forecast_features(
                _latest(track, distinct), _latest(flow, distinct)
            )
        memory = [speed, flow[0][:, 1:], flow[1][:, 1:]]
        memory += [observation[:, 2:3], track[0][:, 1:], x, observation[:, 3:4], track[1][:, 1:], y]
        return torch.cat(features + memory, 1)


def speed_after(speed: Tensor, throttle: Tensor, substeps: int, physics: Physics) -> Tensor:
    """The boat's speed through the water after ``substeps`` at one throttle."""
    kept = 1 - physics.drag * physics.dt
    gain = physics.acceleration * physics.dt * sum(kept**step for step in range(substeps))
    return (speed * kept**substeps + throttle * gain).clamp(0.0, physics.max_speed)


def locate_vortex(track: Pair, flow: Pair) -> tuple[Pair, Pair, Pair]:
    """Fits one vortex in a uniform stream to the currents ``[B, 3]`` at three points ``[B, 3]``.

    The conjugate of the current is ``w = a / (z - centre) + b``, and divided differences of ``w``
    give the centre and ``a``. For a true vortex ``a`` is imaginary: circulation over ``2 pi i``.

    Returns:
        The centre, ``a``, and the latest slope of ``w``, each a pair of ``[B, 1]``.
    """
    (x, y), (u, v) = track, flow
    slope = over(
        (u[:, 1:] - u[:, :2], v[:, :2] - v[:, 1:]), (x[:, 1:] - x[:, :2], y[:, 1:] - y[:, :2])
    )
    moment = times(slope, (x[:, ::2], y[:, ::2]))
    centre = over(_change(moment), _change(slope))
    latest = slope[0][:, 1:], slope[1][:, 1:]
    to_middle = centre[0] - x[:, 1:2], centre[1] - y[:, 1:2]
    from_centre = x[:, 2:] - centre[0], y[:, 2:] - centre[1]
    return centre, times(latest, times(to_middle, from_centre)), latest


def _water_features(track: Pair, flow: Pair) -> list[Tensor]:
    (x, y), (misfit, spin), slope = locate_vortex(track, flow)
    distance = (x * x + y * y + TINY).sqrt()
    # Where several vortices matter, the fit is a source or a sink, or too weak: trust it less.
    trust = (spin.abs() / 2).clamp_max(1) / (1 + (misfit / 2).square())
    close, within_sight = 2 * trust / (1 + distance), trust * (1 - distance / 10).clamp_min(0)
    return [
        (flow[0][:, 2:] / 2).asinh(),
        (flow[1][:, 2:] / 2).asinh(),
        *((2 * part).tanh() for part in slope),
        close * x / distance,
        close * y / distance,
        within_sight,
        within_sight * (spin / 4).clamp(-2.0, 2.0),
        within_sight * x / distance,
        within_sight * y / distance,
    ]


def _nearest_by_sector(x: Tensor, y: Tensor, reach: float) -> tuple[Tensor, Pair]:
    """Of points ``[B, P]``, each sector's nearest ``[B, SECTORS]``; (0, 0) stands for none."""
    squared = x * x + y * y
    nearness = (1 - (squared + TINY).sqrt() / reach).clamp_min(0) * squared.sign()
    # Sector 0 is centred on the bow: a beam along a sector's edge would leave it to rounding.
    turns = torch.atan2(y, x + TINY) * (SECTORS / (2 * math.pi))
    sector = (turns + (SECTORS + 0.5)).long() % SECTORS
    empty = torch.zeros_like(x[:, :SECTORS])
    best = empty.scatter_reduce(1, sector, nearness, "amax")
    wins = (nearness >= best.gather(1, sector)) * nearness.sign()
    ties = empty.scatter_add(1, sector, wins).clamp_min(1)
    return best, (
        empty.scatter_add(1, sector, x * wins) / ties,
        empty.scatter_add(1, sector, y * wins) / ties,
    )


def _latest(pair: Pair, count: int) -> Pair:
    return pair[0][:, -count:], pair[1][:, -count:]


def _change(pair: Pair) -> Pair:
    return pair[0][:, 1:] - pair[0][:, :1], pair[1][:, 1:] - pair[1][:, :1]
