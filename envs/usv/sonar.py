"""The boat's forward-looking sonar."""

import math

import torch
from torch import Tensor

from .settings import Physics


def sonar_hits(x: Tensor, y: Tensor, radius: Tensor, physics: Physics) -> Tensor:
    """Where each beam first meets an obstacle.

    Args:
        x, y, radius: ``[O, B]``, the obstacles in the boat's frame.

    Returns:
        ``[beams, 2, B]``: points in the boat's frame, starboard first; (0, 0) for a miss.
    """
    beam = torch.arange(physics.beams, dtype=x.dtype, device=x.device) - (physics.beams - 1) / 2
    angle = beam.view(-1, 1, 1) * (physics.sonar_angle / max(physics.beams - 1, 1))
    cos, sin = angle.cos(), angle.sin()
    along = torch.addcmul(x * cos, y, sin)
    across = torch.addcmul(x * sin, y, -cos)
    half_chord = torch.addcmul(radius * radius, across, across, value=-1).sqrt()
    # The intersection nearer the boat. It is NaN, and so not ahead, where the beam's line misses.
    nearer = along - half_chord.copysign(along)
    distance = torch.where(nearer >= 0, nearer, math.inf).amin(1, keepdim=True)
    return torch.where(distance <= physics.sonar_range, distance, 0.0) * torch.cat([cos, sin], 1)


def hit_ranges(observation: Tensor) -> Tensor:
    """Each beam's range ``[..., beams]`` from an observation ``[..., 4 + 2 beams]``; 0 for a miss."""
    return (observation[..., 4::2].square() + observation[..., 5::2].square()).sqrt()
