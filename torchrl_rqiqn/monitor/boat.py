"""Signals for the boat, for shifts that a learned model cannot tell from an ordinary scene."""

from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor

from torchrl_rqiqn.envs.usv.settings import Physics
from torchrl_rqiqn.envs.usv.sonar import hit_ranges

from .signals import Signal, Step
from .survey import sample_current

_ORDER = 5
_SAMPLES = _ORDER + 3
_TOLERANCE = 0.1


@dataclass
class VortexStrength(Signal):
    """The circulation, over 2 pi, of the strongest vortex that this episode has passed close by.

    A fast current may be a strong vortex or a near one, so its speed says little. But its conjugate
    is ``a / (z - centre)`` plus the far vortices' smooth part. Fifth differences along the track
    remove that part, and their ratios give the centre and ``a``. A measurement counts if two in a
    row agree and ``a`` is imaginary, as a vortex's is. Noise, or a start that is not from rest,
    fails that test, and the signal is then silent.
    """

    substeps: int = 5
    physics: dict[str, Any] = field(default_factory=lambda: asdict(Physics()))
    name = "vortex"
    reads_quantiles = False
    resolution = 1e-4
    memory_size = 4 * _SAMPLES + 4  # one spare: a complex view needs rows of even length

    def keys(self) -> list[NestedKey]:
        return ["observation"]

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        physics = SimpleNamespace(**self.physics)
        speed, heading, strongest = memory[:, -3:].split(1, 1)
        speed, heading, latest = sample_current(step, speed, heading, self.substeps, physics)
        samples = torch.view_as_complex(memory[:, :-4].view(-1, 2, _SAMPLES, 2))
        samples.copy_(torch.cat([samples[..., 1:], torch.view_as_complex(latest)[..., None]], 2))

        earlier, strength = _residues(*samples.unbind(1)).split(1, 1)
        size = strength.imag.abs()
        trusted = (strength - earlier).abs() + strength.real.abs() < _TOLERANCE * size
        strongest = torch.maximum(strongest, size.where(trusted, 0))
        memory[:, -3:] = torch.cat([speed, heading, strongest], 1)
        return strongest


@dataclass
class SonarGaps(Signal):
    """How many beams miss between two neighbours that hit: obstacles have no holes."""

    name = "sonar"
    reads_quantiles = False
    resolution = 1e-4
    compilable = True

    def keys(self) -> list[NestedKey]:
        return ["observation"]

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        ranges = hit_ranges(step.after["observation"])
        hit = ranges.sign()
        # Hits at unlike ranges, or far off, may well be two obstacles with water between them.
        alike = (ranges[:, 2:] - ranges[:, :-2]).abs() + ranges[:, 2:] / 5 < 2
        return (hit[:, :-2] * hit[:, 2:] * (1 - hit[:, 1:-1]) * alike).sum(1, keepdim=True)


def _residues(z: Tensor, w: Tensor) -> Tensor:
    """Two estimates ``[B, 2]`` of ``a``, from points and conjugate currents ``[B, _SAMPLES]``."""
    for order in range(1, _ORDER + 1):
        w = w.diff() / (z[:, order:] - z[:, :-order])
    # Each difference is now -a over the product of (centre - z) at its points.
    centre = (w[:, :-1] * z[:, :2] - w[:, 1:] * z[:, -2:]) / -w.diff()
    points = z[:, 1:].unfold(1, _ORDER + 1, 1)
    return -w[:, 1:] * (centre.unsqueeze(-1) - points).prod(-1)
