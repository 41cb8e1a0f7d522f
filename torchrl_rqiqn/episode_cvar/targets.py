"""The remaining target's arithmetic. ``scale`` is the usual size of a return."""

import torch
from torch import Tensor
from torch.nn import functional as F

NEUTRAL = 64.0
"""In scales, the highest target. It never falls, so its agent maximises the mean."""
FINE = 1 / 32
"""In scales: targets are resolved evenly up to about this size, and by their ratio beyond it."""
SOFTNESS = 1 / 16


def expected_shortfall(worth: Tensor, target: Tensor, scale: float) -> Tensor:
    softness = SOFTNESS * scale
    return -softness * F.softplus((target - worth) / softness)


def next_target(target: Tensor, reward: Tensor, discount: float, scale: float) -> Tensor:
    limit = NEUTRAL * scale
    return torch.where(target < limit, ((target - reward) / discount).clamp(-limit, limit), limit)


def targets_around(centre: Tensor, scale: float, neutral_share: float = 0.1) -> Tensor:
    """Random targets, from 1 / 128 of a scale to eight away, mostly near; and some neutral."""
    size, side, neutral = torch.rand(3, *centre.shape, device=centre.device)
    near = centre + scale * 2 ** (10 * size**1.5 - 7) * (side - 0.5).sign()
    limit = NEUTRAL * scale
    return near.clamp(-limit, limit).masked_fill(neutral < neutral_share, limit)
