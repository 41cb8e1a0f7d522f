"""The current that Rankine vortices make."""

import math

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.settings import Physics


def current(x: Tensor, y: Tensor, vortices: Tensor, physics: Physics) -> tuple[Tensor, Tensor]:
    """The current's x and y ``[B]`` at points ``[B]``, from vortices ``[3, V, B or 1]``."""
    centre_x, centre_y, circulation = vortices.unbind()
    dx, minus_dy = x - centre_x, centre_y - y
    squared = torch.addcmul(dx * dx, minus_dy, minus_dy)
    weight = circulation / squared.clamp_min(physics.core_radius**2)
    scale = physics.current / (2 * math.pi)
    return (weight * minus_dy).sum(0) * scale, (weight * dx).sum(0) * scale
