"""A map of vortices from noisy currents, by damped least squares that goes on from step to step.

Points and conjugate currents are complex. A vortex of strength ``a``, its circulation over 2 pi,
adds ``-i a / (z - centre)``. A map is ``[B, 3, V]``: each vortex's ``a``, x and y. An unused place
has an ``a`` of 0.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_ITERATIONS = 4
_BIRTH_COST = 8.0
"""How much a further vortex must lower the chi-square."""
_RADII, _BEARINGS = (1.5, 3.0, 5.0, 8.0, 12.0), 14
"""Where a further vortex is looked for: rings around the boat, in metres."""
_FAR_FIELD = (0.3, 0.02, 0.0007)
"""The usual coefficients of a polynomial in metres, which stands for the vortices far away."""
_CENTRE_PRECISION = 0.003


class Fit(NamedTuple):
    vortices: Tensor  # [B, 3, V]
    cost: Tensor  # [B]: the chi-square, with the prior's
    errors: Tensor  # [B, 2 S]: weighted, after the far field's part
    kernels: Tensor  # [B, V, S]: 1 / (z - centre)

    def or_better(self, other: Fit, margin: Tensor | float = 0.0) -> Fit:
        wins = other.cost + margin < self.cost
        pairs = zip(self, other, strict=True)
        return Fit(*(new.where(wins.view(-1, *[1] * (new.ndim - 1)), old) for old, new in pairs))


class Track:
    """The currents ``w`` at points ``z``, all ``[B, S]``, of which the ``known`` ones count.

    Args:
        noise: the deviation of a reading.
        strengths: the weakest and the strongest normal vortex's ``a``.
    """

    def __init__(
        self, z: Tensor, w: Tensor, known: Tensor, noise: float, strengths: list[float], core: float
    ) -> None:
        self.z, self.w, self.core, self.samples = z, w, core, known.sum(1)
        self.weakest, self.strongest = strengths
        # A wide prior, and a barrier against tiny vortices, which could explain any one error.
        self.usual, self.precision = 0.9 * self.strongest, (0.4 * self.strongest) ** -2
        self.least, self.barrier = 0.96 * self.weakest, (0.08 * self.weakest) ** -2
        # Near a centre the current changes fast, so the error of the position counts too.
        slope = w.abs().square() / self.usual
        self.weights = known * (w.abs() < 0.6 * self.strongest / core) / noise
        self.weights = self.weights * (1 + slope.square()).rsqrt()
        offset = z - (z * known).sum(1, keepdim=True) / self.samples[:, None]
        powers = [
            size * offset**order if order else size + 0 * z for order, size in enumerate(_FAR_FIELD)
        ]
        far = torch.stack(powers, 1) * self.weights[:, None]
        self._far = _real(torch.cat([far, 1j * far], 1))
        identity = torch.eye(self._far.shape[1], device=z.device)
        self._far_solver = torch.linalg.solve(self._far @ self._far.mT + identity, self._far).mT

    def improved(self, vortices: Tensor) -> Fit:
        """Refines the map, and tries one more vortex, or another in place of the least useful."""
        fit = self._refined(vortices, _ITERATIONS)
        other = self._refined(self._with_birth(fit), _ITERATIONS + 2)
        more = other.vortices[:, 0].count_nonzero(1) - fit.vortices[:, 0].count_nonzero(1)
        return fit.or_better(other, _BIRTH_COST * more)

    def evidence(self, fit: Fit) -> Tensor:
        """``[B]``: the log likelihood ratio of stronger vortices against normal ones."""
        size, count = fit.vortices[:, 0].abs(), fit.vortices.shape[2]
        hessian = self._normal_equations(fit, barrier=0)[1]
        variance = torch.linalg.inv_ex(hessian)[0].diagonal(dim1=1, dim2=2)[:, :count]
        # What the readings alone say of each strength, without the prior.
        precision = (1 / variance - self.precision).clamp_min(1e-6)
        measured = self.usual + (size - self.usual) / (variance * precision)
        misfit = fit.cost / (2 * self.samples)  # about 1 if the map explains the currents
        doubt = misfit.clamp_min(1)[:, None].square() / precision
        deviation = (doubt + (0.02 * size).square() + 1e-6).sqrt()

        def density(low: float, high: float) -> Tensor:
            below_low, below_high = (
                torch.special.ndtr((end - measured) / deviation) for end in (low, high)
            )
            return (below_high - below_low) / (high - low)

        wrong = 0.02 * density(0, 2.4 * self.strongest) + 1e-12  # a fit may be a false one
        stronger = density(1.4 * self.weakest, 1.7 * self.strongest) + wrong
        ratios = (stronger / (density(self.weakest, self.strongest) + wrong)).log()
        return ratios.clamp_min(-1).where(size > 0, 0).sum(1)

    def _kernels(self, centres: Tensor) -> Tensor:
        gaps = self.z[:, None] - centres[..., None]
        return gaps.conj() / (gaps.real.square() + gaps.imag.square()).clamp_min(self.core**2)

    def _without_far_field(self, rows: Tensor) -> Tensor:
        return rows - rows @ self._far_solver @ self._far

    def _fit(self, vortices: Tensor) -> Fit:
        strength, x, y = vortices.unbind(1)
        kernels, size = self._kernels(torch.complex(x, y)), strength.abs()
        whole = _real((self.w + 1j * (strength[..., None] * kernels).sum(1)) * self.weights)
        errors = self._without_far_field(whole[:, None])[:, 0]
        prior = self.precision * (size - self.usual).square()
        prior += self.barrier * (self.least - size).relu().square()
        return Fit(vortices, (whole * errors).sum(1) + (prior * (size > 0)).sum(1), errors, kernels)

    def _normal_equations(self, fit: Fit, barrier: float) -> tuple[Tensor, Tensor, Tensor]:
        """The Jacobian ``[B, 3 V, 2 S]`` less the far field's part, the Hessian and descent."""
        strength = fit.vortices[:, 0]
        size, used = strength.abs(), strength != 0
        by_strength = -1j * fit.kernels * (self.weights[:, None] * used[..., None])
        by_centre = by_strength * fit.kernels * strength[..., None]
        whole = _real(torch.cat([by_strength, by_centre, 1j * by_centre], 1))
        jacobian, short = self._without_far_field(whole), (self.least - size).relu() * used
        centres = torch.full_like(size, _CENTRE_PRECISION)
        prior = torch.cat([self.precision + barrier * short.sign(), centres, centres], 1)
        descent = (whole @ fit.errors[..., None])[..., 0]
        pull = self.precision * (self.usual - size) + barrier * short
        descent[:, : size.shape[1]] += strength.sign() * pull
        return jacobian, jacobian @ whole.mT + prior.diag_embed(), descent

    def _refined(self, vortices: Tensor, iterations: int) -> Fit:
        """Levenberg-Marquardt."""
        fit, damping = self._fit(vortices), torch.full_like(vortices[:, 0, :1], 0.3)
        for _ in range(iterations):
            _, hessian, descent = self._normal_equations(fit, self.barrier)
            hessian.diagonal(dim1=1, dim2=2).add_(damping)
            move = torch.linalg.solve_ex(hessian, descent)[0]
            tried = self._fit(fit.vortices + move.view_as(vortices))
            damping = damping * torch.where(tried.cost < fit.cost, 0.2, 8.0)[:, None]
            fit = fit.or_better(tried)
        return fit

    def _with_birth(self, fit: Fit) -> Tensor:
        """The map with the candidate that best explains what moving the others cannot."""
        jacobian, hessian, descent = self._normal_equations(fit, self.barrier)
        radii = self.weights.new_tensor(_RADII)[:, None]
        bearings = torch.arange(_BEARINGS, device=radii.device) * (2 * math.pi / _BEARINGS)
        rings = (radii * (1j * (bearings + radii)).exp()).flatten()
        # The rings turn with the boat's place, so that each search tries other points.
        centres = self.z[:, -3, None] + rings * (1j * self.z[:, -1:].real).exp()
        columns = _real(-1j * self._kernels(centres) * self.weights[:, None])
        overlap = columns @ jacobian.mT
        absorbed = overlap @ torch.linalg.inv_ex(hessian)[0]
        energy = (self._without_far_field(columns) * columns).sum(2) - (absorbed * overlap).sum(2)
        match = (columns @ fit.errors[..., None] - absorbed @ descent[..., None])[..., 0]
        size = (match.abs() + self.usual * self.precision) / (energy + self.precision)
        size = size.clamp_min(self.least)
        gain = size * (2 * match.abs() - size * energy) - self.precision * (size - self.usual) ** 2
        born = torch.stack([size * match.sign(), centres.real, centres.imag], 1)
        born = born.take_along_dim(gain.argmax(1).view(-1, 1, 1), 2)
        influence = (fit.kernels.abs() * self.weights[:, None]).square().sum(2)
        place = (influence * (fit.vortices[:, 0] != 0)).argmin(1)
        return fit.vortices.scatter(2, place.view(-1, 1, 1).expand_as(born), born)


def reading_noise(z: Tensor, w: Tensor) -> float:
    """The deviation of a reading, from runs ``[N, S]`` of samples along tracks.

    A high divided difference removes the smooth current and leaves the noise. The lower quartile
    leaves out the runs that pass a vortex.
    """
    gaps = z[:, :, None] - z[:, None] + torch.eye(z.shape[1], device=z.device)
    coefficients = 1 / gaps.prod(2)
    sizes = (coefficients * w).sum(1).abs() / coefficients.norm(dim=1)
    return float(sizes.nanquantile(0.25)) / math.sqrt(-2 * math.log(0.75))


def _real(values: Tensor) -> Tensor:
    return torch.view_as_real(values).flatten(-2)
