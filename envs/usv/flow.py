"""The current of Rankine vortices, and of gridded fields."""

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


def gridded_current(
    x: Tensor, y: Tensor, grid: Tensor, nodes: Tensor, physics: Physics
) -> tuple[Tensor, Tensor]:
    """The same from fields, bilinearly. Beyond a field's edge, the edge's current goes on.

    Args:
        grid: ``[5, B or 1]``, each point's field, as in :class:`Scenes`.
        nodes: ``[2, N]``, the currents of all fields.
    """
    first, columns, rows, across, up = grid.unbind()
    column, row = (
        (x / across).clamp_min(0).minimum(columns - 1),
        (y / up).clamp_min(0).minimum(rows - 1),
    )
    left, below = column.floor(), row.floor()
    right, above = (left + 1).minimum(columns - 1), (below + 1).minimum(rows - 1)

    def along(line: Tensor) -> Tensor:
        start = first + line * columns
        return nodes[:, (start + left).long()].lerp(nodes[:, (start + right).long()], column - left)

    east, north = (physics.current * along(below).lerp(along(above), row - below)).unbind()
    return east, north
