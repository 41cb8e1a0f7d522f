"""The current ahead of the boat, from the currents along its track.

Outside the vortices' cores, the conjugate current is a rational function of position. Thiele's
continued fraction through the latest samples continues it into water that the boat has not reached.
"""

import math

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.pairs import Pair, over, stored

SAMPLES = 9
"""Enough for four vortices in a uniform stream."""
_PROBES = [
    (metres * math.cos(angle), metres * math.sin(angle))
    for metres, step in ((3, math.pi / 4), (6, math.pi / 6))
    for angle in (step * side for side in range(-2, 3))
]
SIZE = 3 * len(_PROBES)
_APART = 0.02
"""Metres below which two samples count as one."""


def mirror() -> tuple[Tensor, Tensor]:
    """The order and signs that turn the features into those of the mirrored scene."""
    signs = torch.tensor([1.0, -1.0, 1.0]).repeat_interleave(len(_PROBES))
    return torch.arange(SIZE).view(-1, 5).flip(1).flatten(), signs


def forecast_features(track: Pair, flow: Pair) -> list[Tensor]:
    """The current's x and y at each probe, and the doubt about it: ``[B, SIZE]`` in all."""
    x, y = track[0].new_tensor(_PROBES * 2).unbind(1)
    # The second set of probes goes without the two oldest samples: where that matters, doubt.
    used = x.new_tensor([SAMPLES] * len(_PROBES) + [SAMPLES - 2] * len(_PROBES))
    (u, rough_u), (v, rough_v) = (part.chunk(2, 1) for part in continued(track, flow, (x, y), used))
    doubt = ((u - rough_u).abs() + (v - rough_v).abs()).clamp_max(10.0)
    sure = 1 / (1 + doubt)
    return [
        sure * (u / 2).clamp(-5.0, 5.0).asinh(),
        sure * (v / 2).clamp(-5.0, 5.0).asinh(),
        1 - sure,
    ]


def continued(track: Pair, flow: Pair, points: Pair, used: Tensor) -> Pair:
    """The current ``[B, P]`` at ``points`` ``[P]``, from samples ``[B, S]``, oldest first.

    Args:
        used: ``[P]``, how many of the latest samples each point takes.
    """
    (x, y), differences, terms = track, (flow[0], -flow[1]), []
    for _ in range(x.shape[1] - 1):
        (a, b), here = differences, (x[:, -1:], y[:, -1:])
        x, y = x[:, :-1], y[:, :-1]
        apart = (x[:, -1:] - here[0]).abs() + (y[:, -1:] - here[1]).abs() > _APART
        terms.append((a[:, -1:], b[:, -1:], here, apart))
        differences = stored(
            over((x - here[0], y - here[1]), (a[:, :-1] - a[:, -1:], b[:, :-1] - b[:, -1:]))
        )
    value = differences[0].expand(-1, len(used)), differences[1].expand(-1, len(used))
    for depth, (a, b, here, apart) in reversed(list(enumerate(terms))):
        rest = over((points[0] - here[0], points[1] - here[1]), value)
        goes_on = (apart & (used > depth + 1)).to(a.dtype)
        value = stored((a + goes_on * rest[0], b + goes_on * rest[1]))
    return value[0], -value[1]
