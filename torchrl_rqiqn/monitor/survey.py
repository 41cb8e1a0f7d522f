"""A boat signal that maps the scene's vortices from the currents along the track."""

import math
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import NestedKey, TensorDict
from torch import Tensor

from torchrl_rqiqn.envs.usv.boat import controls
from torchrl_rqiqn.envs.usv.navigation import speed_after
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules

from .replay import SignalReplay
from .signals import Signal, Step
from .vortex_map import Track, reading_noise

_SAMPLES, _FEWEST_SAMPLES, _VORTICES = 40, 20, 8
_REACH = 12.0
"""Metres from the track within which a fitted vortex is believed."""
_TOLERANCE = 0.01
_EXPLAINED = 1e-3
"""The misfit, in m/s, below which vortices explain the currents."""
_RUN, _EXACT = 7, 5e-5
"""Noise is measured on runs of this many samples, and readings with less than that are exact."""
_MAPS = {24: 4, 52: 8}
"""Samples and vortices in each noisy map. Their false fits differ, so their mean is steadier."""
_MODEL_ERROR = 0.012
"""In m/s. Trusting readings more than that leaves the search in false fits."""
_AT_ONCE = 256


def sample_current(
    step: Step, speed: Tensor, heading: Tensor, substeps: int, physics: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Dead reckoning, on a map whose origin is the goal, from ``speed`` and ``heading`` ``[B, 1]``.

    Returns:
        The new speed and heading, and ``[B, 2, 2]``: a point and its conjugate current, as x and y.
    """
    seen = step.after["observation"][:, :4].float()
    throttle, rudder = controls(step.action.unsqueeze(1))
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
class _Samples(Signal):
    """Each step's point and conjugate current."""

    substeps: int
    physics: dict[str, Any]
    name = "samples"
    memory_size = 2

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        physics = SimpleNamespace(**self.physics)
        *reckoned, sample = sample_current(
            step, memory[:, :1], memory[:, 1:], self.substeps, physics
        )
        memory.copy_(torch.cat(reckoned, 1))
        return sample.flatten(1)


@dataclass
class VortexSurvey(Signal):
    """How strong the vortices along the track are, and whether vortices fail to explain it.

    The conjugate current is a sum of ``a / (z - centre)``, which is fitted to the latest samples.
    Calibration measures the readings' noise. Exact ones give a rational function in closed form,
    its strongest pole, and a misfit if the boat moves otherwise than ``physics`` says. Noisy ones
    get slower least-squares maps, and only the odds that their vortices are stronger than normal.
    The boat must start from rest and carry out its actions.

    Args:
        edge_speed: the range of a normal vortex's speed at its core's edge.
    """

    substeps: int = 5
    physics: dict[str, Any] = field(default_factory=lambda: asdict(Physics()))
    edge_speed: list[float] = field(default_factory=lambda: SceneRules().edge_speed)
    noise: float = field(default=0.0, init=False)
    name = "survey"
    reads_quantiles = False
    resolution = 1e-4
    compilable = True
    priority = 4.0

    @property
    def period(self) -> int:  # type: ignore[override]
        return 3 if self.noise else 12

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        """The samples and any maps; then the count, speed, heading, exact fits, and two results."""
        return 4 * self._samples + 3 * sum(_MAPS.values()) * bool(self.noise) + 6

    @property
    def _samples(self) -> int:
        return max(_MAPS) if self.noise else _SAMPLES

    def keys(self) -> list[NestedKey]:
        return ["observation"]

    def fit(self, steps: Step) -> None:
        recorded = TensorDict(steps._asdict(), [len(steps.age)])
        (samples,) = SignalReplay([_Samples(self.substeps, self.physics)])(recorded)
        last = (steps.age[:, 0] >= _RUN).nonzero()[:: 1 + len(samples) // 20_000]
        runs = samples[last - torch.arange(_RUN, device=last.device)].double()
        points = torch.view_as_complex(runs.view(-1, _RUN, 2, 2)).unbind(2)
        noise = reading_noise(*points) if len(runs) else 0.0
        self.noise = noise if noise > _EXACT else 0.0

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        end, (count, speed, heading) = 4 * self._samples, memory[:, -6:-3].split(1, 1)
        physics = SimpleNamespace(**self.physics)
        speed, heading, sample = sample_current(step, speed, heading, self.substeps, physics)
        parts = [memory[:, 4:end], sample.flatten(1), memory[:, end:-6], count + 1, speed, heading]
        memory[:, :-3] = torch.cat(parts, 1)
        return memory[:, -2:].clone()

    def refresh(self, memory: Tensor) -> None:
        fewest = 2 * self.period if self.noise else _FEWEST_SAMPLES
        for rows in (memory[:, -6] >= fewest).nonzero().view(-1).split(_AT_ONCE):
            if len(rows):
                own, count = memory[rows].double(), self._samples
                samples = own[:, : 4 * count].reshape(-1, count, 2, 2).clone()
                z, w = torch.view_as_complex(samples).unbind(2)
                known = torch.arange(count, 0, -1, device=own.device) <= own[:, -6:-5]
                survey = self._survey_noisy if self.noise else self._survey_exact
                survey(own, z.where(known, z[:, -1:]), w, known)
                memory[rows] = own.to(memory.dtype)

    def _survey_noisy(self, own: Tensor, z: Tensor, w: Tensor, known: Tensor) -> None:
        core = self.physics["core_radius"]
        strengths = [core * speed * (self.physics["current"] or 1) for speed in self.edge_speed]
        noise, results = math.hypot(self.noise, _MODEL_ERROR), []
        maps = own[:, 4 * self._samples : -6].split([3 * count for count in _MAPS.values()], 1)
        for samples, stored in zip(_MAPS, maps, strict=True):
            latest = slice(-samples, None)
            track = Track(z[:, latest], w[:, latest], known[:, latest], noise, strengths, core)
            fit = track.improved(stored.unflatten(1, (3, -1)))
            results.append(track.evidence(fit))
            stored.copy_(fit.vortices.flatten(1))
        own[:, -2] = torch.stack(results).mean(0).relu()

    def _survey_exact(self, own: Tensor, z: Tensor, w: Tensor, known: Tensor) -> None:
        strength, distance, misfit = fit_vortices(z, w, known)
        size = strength.imag.abs()
        trusted = (strength.real.abs() < _TOLERANCE * size) & (distance < _REACH)
        # From a boat that hardly moves, the fit can be worse than none, with any poles at all.
        trusted &= (misfit < w.abs().amax(1)).unsqueeze(1)
        explained = own[:, -3] + (misfit < _EXPLAINED)
        # Squared twice, so that a little beyond the normal range is far in units of that range.
        strongest = torch.maximum(own[:, -2], size.where(trusted, 0).amax(1) ** 4)
        own[:, -3:] = torch.stack([explained, strongest, explained == 0], 1)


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
