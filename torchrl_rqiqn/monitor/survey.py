"""A boat signal that maps the scene's vortices from the currents along the track."""

from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor

from torchrl_rqiqn.envs.usv.boat import controls
from torchrl_rqiqn.envs.usv.navigation import speed_after
from torchrl_rqiqn.envs.usv.settings import Physics

from .signals import Signal, Step

_SAMPLES, _FEWEST_SAMPLES, _VORTICES = 40, 20, 8
_REACH = 12.0
"""Metres from the track within which a fitted vortex is believed."""
_TOLERANCE = 0.01
_EXPLAINED = 1e-3
"""The misfit, in m/s, below which vortices explain the currents."""


def sample_current(
    step: Step, speed: Tensor, heading: Tensor, substeps: int, physics: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Dead reckoning, on a map whose origin is the goal, from ``speed`` and ``heading`` ``[B, 1]``.

    Returns:
        The new speed and heading, and ``[B, 2, 2]``: a point and its conjugate current, as x and y.
    """
    seen = step.after["observation"][:, :4].float()
    throttle, rudder = controls(step.action[:, None])
    turn = rudder * (physics.turn_rate * physics.dt)
    heading = heading.add(turn, alpha=substeps)
    cos, sin, ahead, port = heading.cos(), heading.sin(), seen[:, ::2], seen[:, 1::2]
    vx, goal_x = torch.addcmul(ahead * cos, port, sin, value=-1).split(1, 1)
    vy, goal_y = torch.addcmul(ahead * sin, port, cos).split(1, 1)
    # The velocity is from before the last substep moved and turned the boat.
    own, bow = speed_after(speed, throttle, substeps - 1, physics), heading - turn
    point = [-goal_x.add(vx, alpha=physics.dt), -goal_y.add(vy, alpha=physics.dt)]
    flow = [vx.addcmul(own, bow.cos(), value=-1), own * bow.sin() - vy]
    sample = torch.cat(point + flow, 1).view(-1, 2, 2)
    return speed_after(speed, throttle, substeps, physics), heading, sample


@dataclass
class VortexSurvey(Signal):
    """The strongest vortex found in this episode, and whether vortices fail to explain the track.

    The conjugate current is a sum of ``a / (z - centre)``: a rational function, which is fitted to
    the latest samples. A pole counts if it is near the track and ``a`` is imaginary, as a vortex's
    is. A boat that moves otherwise than ``physics`` says leaves a misfit. So does noise, or a start
    that is not from rest; where those are normal, the signal has nothing to say.
    """

    substeps: int = 5
    physics: dict[str, Any] = field(default_factory=lambda: asdict(Physics()))
    name = "survey"
    reads_quantiles = False
    resolution = 1e-4
    compilable = True
    period = 12
    # The samples; then their count, speed, heading, fits that explained them, and the two results.
    memory_size = 4 * _SAMPLES + 6

    def keys(self) -> list[NestedKey]:
        return ["observation"]

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        older, (count, speed, heading) = memory[:, 4:-6], memory[:, -6:-3].split(1, 1)
        physics = SimpleNamespace(**self.physics)
        speed, heading, sample = sample_current(step, speed, heading, self.substeps, physics)
        memory[:, :-3] = torch.cat([older, sample.flatten(1), count + 1, speed, heading], 1)
        return memory[:, -2:].clone()

    def refresh(self, memory: Tensor) -> None:
        rows = (memory[:, -6] >= _FEWEST_SAMPLES).nonzero().view(-1)
        if not len(rows):
            return
        own = memory[rows].double()
        z, w = torch.view_as_complex(own[:, :-6].reshape(-1, _SAMPLES, 2, 2).clone()).unbind(2)
        known = torch.arange(_SAMPLES, 0, -1, device=own.device) <= own[:, -6:-5]
        strength, distance, misfit = fit_vortices(z.where(known, z[:, -1:]), w, known)
        size = strength.imag.abs()
        trusted = (strength.real.abs() < _TOLERANCE * size) & (distance < _REACH)
        explained = own[:, -3] + (misfit < _EXPLAINED)
        # Squared twice, so that a little beyond the normal range is far in units of that range.
        strongest = torch.maximum(own[:, -2], size.where(trusted, 0).amax(1) ** 4)
        memory[rows, -3:] = torch.stack([explained, strongest, explained == 0], 1).to(memory.dtype)


def fit_vortices(z: Tensor, w: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fits ``w = P(z) / Q(z)`` where ``known``; all are ``[B, samples]``.

    Returns:
        Each pole's ``a`` and its distance from the track, ``[B, 8]``, and the mean misfit ``[B]``.
    """
    offset = z - z.mean(1, keepdim=True)
    scale = offset.abs().amax(1, keepdim=True) + 1e-9
    u = offset / scale
    powers = torch.linalg.vander(u, N=_VORTICES + 1) * known.unsqueeze(-1)
    lower, highest = powers[..., :-1], powers[..., -1:]
    # With Q's leading coefficient 1, P - w Q = 0 is linear in the others. One QR solves it.
    system = torch.cat([lower, -w[..., None] * lower, w[..., None] * highest], -1)
    upper = torch.geqrf(system.nan_to_num())[0][:, : 2 * _VORTICES]
    solved = torch.linalg.solve_triangular(upper[..., :-1], upper[..., -1:], upper=True)
    p, q = solved.nan_to_num(0, 0, 0).split(_VORTICES, 1)
    errors = ((lower @ p) / (lower @ q + highest)).squeeze(-1) - w
    misfit = errors.where(known, 0).abs().sum(1) / known.sum(1)

    companion = torch.diag_embed(torch.ones_like(q[:, 1:, 0]), -1)
    companion[..., -1:] = -q
    poles = torch.linalg.eigvals(companion)
    gaps = poles.unsqueeze(2) - poles.unsqueeze(1) + torch.eye(_VORTICES, device=z.device)
    residues = (torch.linalg.vander(poles) @ p).squeeze(-1) / gaps.prod(-1)
    distance = torch.cdist(torch.view_as_real(poles), torch.view_as_real(u)).amin(-1)
    return residues * scale, distance * scale, misfit
