import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar

from torchrl_rqiqn.functional import RadiusSchedule, linear_decay, wasserstein_correction

FORMS = [(2, True), (math.inf, True), (2, False), (1.5, False), (4, False), (1.01, False)]


def test_known_values():
    tau = torch.tensor([0.2, 0.8], dtype=torch.float64)
    sign = torch.tensor([-1.0, 1.0], dtype=torch.float64)
    # (3 / 2) * 0.6 / sqrt(0.04 + 0.64); 3 * 0.6; (3 / 2) * 0.6 / sqrt(0.2 * 0.8)
    torch.testing.assert_close(wasserstein_correction(tau, 3), sign * 0.9 / math.sqrt(0.68))
    torch.testing.assert_close(wasserstein_correction(tau, 3, math.inf), sign * 1.8)
    torch.testing.assert_close(wasserstein_correction(tau, 3, bounded=False), sign * 2.25)


@pytest.mark.parametrize(("p", "bounded"), FORMS)
def test_antisymmetric_increasing_and_mean_zero(p, bounded):
    tau = (torch.arange(200, dtype=torch.float64) + 0.5) / 200
    delta = wasserstein_correction(tau, 0.7, p, bounded)
    torch.testing.assert_close(delta, -delta.flip(0))
    assert (delta.diff() > 0).all()
    assert abs(delta.mean()) < 1e-12


@pytest.mark.parametrize(("p", "bounded"), FORMS)
def test_finite_at_the_ends(p, bounded):
    assert wasserstein_correction(torch.tensor([0.0, 1.0]), 1.0, p, bounded).isfinite().all()


@pytest.mark.parametrize("p", [1.5, 2, 3])
@pytest.mark.parametrize("tau", [0.13, 0.45, 0.8])
def test_exact_form_solves_the_worst_case_problem(p, tau):
    samples, radius, q = np.random.default_rng(0).normal(size=7), 0.4, p / (p - 1)

    def dual(location, price):
        # An atom that is moved along a slope s, at a price on distance^p, gains this much at best.
        def gain(slope):
            return slope**q / (q * (price * p) ** (q - 1))

        error = samples - location
        worst = np.maximum(tau * error + gain(tau), (tau - 1) * error + gain(1 - tau))
        return price * radius**p + worst.mean()

    def least(function, low, high):
        options = {"xatol": 1e-11}
        return minimize_scalar(function, bounds=(low, high), method="bounded", options=options)

    robust = least(lambda x: least(lambda log: dual(x, math.exp(log)), -8, 8).fun, -6, 6).x
    nominal = np.sort(samples)[math.ceil(tau * 7) - 1]
    delta = wasserstein_correction(torch.tensor(tau, dtype=torch.float64), radius, p, False)
    assert robust - nominal == pytest.approx(delta.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"p": 3}, "bounded=False"),
        ({"p": 1, "bounded": False}, "above 1"),
        ({"radius": -1}, "radius"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        wasserstein_correction(torch.rand(3), **{"radius": 1.0, **options})


def test_schedules():
    paper = RadiusSchedule(1.0, 5.9e5, 1.2e-6)
    assert paper(5.9e5) == 0.5
    assert paper(3e6) == pytest.approx(0.0526, abs=1e-4)  # 1 / (1 + e^2.892)
    assert RadiusSchedule.over(1000)(0) == pytest.approx(1 / (1 + math.exp(-4)))
    assert RadiusSchedule.over(1000)(1e12) < 1e-300
    assert [linear_decay(t, 1, 0.5, 10) for t in (-5, 0, 5, 10, 99)] == [1, 1, 0.75, 0.5, 0.5]
