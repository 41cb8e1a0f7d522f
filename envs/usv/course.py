"""Where the boat is, beside the straight line from its start to the goal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.boat import controls
from torchrl_rqiqn.envs.usv.pairs import TINY, Pair, times, unit
from torchrl_rqiqn.envs.usv.settings import Physics


@dataclass(frozen=True)
class Course:
    """The boat cannot see the map's edges, but both ends of that line are inside them.

    The features ``[B, size]`` are their own memory: the line in the boat's frame, its direction,
    the distances across and along it, and its length.
    """

    physics: Physics
    substeps: int

    size = 7

    def mirror(self) -> tuple[Tensor, Tensor]:
        return torch.arange(self.size), torch.tensor([1.0, -1, 1, -1, -1, 1, 1])

    def begin(self, observation: Tensor) -> Tensor:
        goal = observation[:, 2:4] / self.physics.map_size
        return self._features((goal[:, :1], goal[:, 1:]), observation)

    def extend(self, features: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        rudder = controls(action)[1].to(features.dtype)[:, None]
        turned = unit(rudder * (-self.substeps * self.physics.turn_rate * self.physics.dt))
        return self._features(times((features[:, :1], features[:, 1:2]), turned), observation)

    def _features(self, line: Pair, observation: Tensor) -> Tensor:
        length = (line[0] * line[0] + line[1] * line[1] + TINY).sqrt()
        x, y = line[0] / length, line[1] / length
        goal = observation[:, 2:4] / self.physics.map_size
        left, across = times((goal[:, :1], goal[:, 1:]), (x, -y))
        return torch.cat([*line, x, y, 4 * across, 2 * (length - left), 4 * (length - 1)], 1)
