import numpy as np
import pytest
import torch

from torchrl_rqiqn.functional import (
    CPW,
    AdaptiveCVaR,
    CVaR,
    Mean,
    Wang,
    categorical_projection,
    categorical_quantiles,
    conservative_penalty,
    quantile_regression_loss,
    quantile_spread,
)

t = torch.tensor


def test_known_answers():
    # 0.25 * |1 - 0| + (1 - 0.75) * |1 - 2|
    assert quantile_regression_loss(t([0.0, 2.0]), t([1.0, 1.0]), t([0.25, 0.75])) == 0.5
    assert quantile_regression_loss(t([0.0]), t([1.0]), t([0.5])) == 0.5
    # 0.5 * (1 / 2) / 2
    assert quantile_regression_loss(t([0.0]), t([1.0]), t([0.5]), kappa=2) == 0.125


@pytest.mark.parametrize("kappa", [0, 0.3, 1, 5])
def test_value_and_gradient_equal_a_double_loop(kappa):
    prediction = torch.randn(7, 9, dtype=torch.float64, requires_grad=True)
    target, tau = torch.randn(7, 11, dtype=torch.float64), torch.rand(7, 9, dtype=torch.float64)
    correction = torch.randn(7, 9, dtype=torch.float64)
    expected = 0
    for i in range(9):
        for j in range(11):
            error = target[:, j] + correction[:, i] - prediction[:, i]
            size = error.abs()
            if kappa:
                size = torch.where(size <= kappa, size**2 / 2 / kappa, size - kappa / 2)
            expected = expected + (tau[:, i] - (error < 0).double()).abs() * size / 11
    actual = quantile_regression_loss(prediction, target, tau, kappa, correction)
    torch.testing.assert_close(actual, expected)
    weights = torch.rand(7, dtype=torch.float64)
    gradients = [torch.autograd.grad(loss @ weights, prediction)[0] for loss in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "shapes", [((3, 4), (2, 4), (3, 4)), ((3, 4), (3, 5), (3, 5)), ((3, 4), (4,), (3, 4))]
)
def test_mismatched_shapes_are_refused(shapes):
    with pytest.raises(ValueError, match=r"\[\.\.\., N"):
        quantile_regression_loss(*map(torch.rand, shapes))


@pytest.mark.parametrize("count", [1, 2, 3, 8, 31, 200])
def test_spread_sorts_and_interpolates(count):
    quantiles = torch.randn(5, count)
    low, high = np.quantile(quantiles.numpy(), [0.25, 0.75], axis=-1, method="hazen")
    np.testing.assert_allclose(quantile_spread(quantiles), high - low, atol=1e-6)


def test_conservative_penalty():
    values = t([[1.0, 3.0]]).log()
    torch.testing.assert_close(conservative_penalty(values, t([0])), t([4.0]).log())


def test_projection():
    support = t([0.0, 1.0, 2.0])
    projected = categorical_projection(t([0.25, 1.0, 9.0]), t([0.4, 0.5, 0.1]), support)
    torch.testing.assert_close(projected, t([0.3, 0.1 + 0.5, 0.1]))
    values, mass = 2 * torch.rand(7, 9), torch.rand(7, 9).softmax(-1)
    mean = categorical_projection(values, mass, support) @ support
    torch.testing.assert_close(mean, (values * mass).sum(-1))


def test_categorical_quantiles():
    mass = t([[0.5, 0.0, 0.5], [0.0, 1.0, 0.0]])
    quantiles = categorical_quantiles(mass, t([0.0, 2.0, 4.0]), t([0.25, 0.75]))
    torch.testing.assert_close(quantiles, t([[0.0, 1.5], [4.0, 2.5]]))


def test_risk_measures_on_a_normal_return():
    tau = (torch.arange(20_000, dtype=torch.float64) + 0.5) / 20_000

    def value(risk, *entries):
        return torch.special.ndtri(risk(tau, *entries)).mean(-1).numpy()

    assert value(Mean()) == pytest.approx(0, abs=1e-9)
    assert value(CVaR(0.5)) == pytest.approx(-((2 / np.pi) ** 0.5), abs=1e-4)
    assert value(Wang(-0.75)) == pytest.approx(-0.75, abs=1e-6)
    each = value(AdaptiveCVaR(), t([[1.0], [0.5]]))
    assert each.tolist() == pytest.approx([0, float(value(CVaR(0.5)))], abs=1e-9)
    assert CPW(0.5)(t(0.36)) == pytest.approx(0.6 / (0.6 + 0.8) ** 2)


@pytest.mark.parametrize("level", [0, -1, 1.5, float("nan")])
def test_impossible_cvar_levels(level):
    with pytest.raises(ValueError, match="level"):
        CVaR(level)
