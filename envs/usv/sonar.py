"""The boat's forward-looking sonar."""

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.pairs import stored, unit
from torchrl_rqiqn.envs.usv.settings import Physics


def sonar_hits(x: Tensor, y: Tensor, radius: Tensor, physics: Physics) -> Tensor:
    """Where each beam first meets an obstacle.

    Args:
        x, y, radius: ``[O, B]``, the obstacles in the boat's frame.

    Returns:
        ``[beams, 2, B]``: points in the boat's frame, starboard first; (0, 0) for a miss.
    """
    beam = torch.arange(physics.beams, dtype=x.dtype, device=x.device) - (physics.beams - 1) / 2
    angle = beam.view(-1, 1, 1) * (physics.sonar_angle / max(physics.beams - 1, 1))
    cos, sin = stored(unit(angle))
    along = torch.addcmul(x * cos, y, sin)
    across = torch.addcmul(x * sin, y, -cos)
    squared_half_chord = torch.addcmul(radius * radius, across, across, value=-1)
    nearer = along - squared_half_chord.abs().sqrt().copysign(along)
    # A beam whose line misses, or whose nearer intersection is astern, is pushed out of range.
    # On a CPU this arithmetic is several times faster than a comparison and a selection.
    miss = torch.minimum(squared_half_chord, nearer).sign().clamp_max(0)
    distance = nearer.abs().sub(miss, alpha=2 * physics.sonar_range).amin(1, keepdim=True)
    return torch.where(distance <= physics.sonar_range, distance, 0.0) * torch.cat([cos, sin], 1)


def hit_ranges(observation: Tensor) -> Tensor:
    """Each beam's range ``[..., beams]`` in an observation; 0 for a miss."""
    x, y = observation[..., 4::2], observation[..., 5::2]
    squared = torch.addcmul(x * x, y, y)
    # Zeros, which most beams are, send a CPU's square root down its slow path.
    return squared * squared.clamp_min(1e-30).rsqrt()
