"""The maths: tensors in, tensors out."""

from .categorical import categorical_projection, categorical_quantiles
from .correction import wasserstein_correction
from .quantile import conservative_penalty, pick_action, quantile_regression_loss, quantile_spread
from .risk import CPW, AdaptiveCVaR, CVaR, Mean, RiskMeasure, Wang, cpw, cvar, wang
from .schedules import RadiusSchedule, linear_decay

__all__ = [
    "CPW",
    "AdaptiveCVaR",
    "CVaR",
    "Mean",
    "RadiusSchedule",
    "RiskMeasure",
    "Wang",
    "categorical_projection",
    "categorical_quantiles",
    "conservative_penalty",
    "cpw",
    "cvar",
    "linear_decay",
    "pick_action",
    "quantile_regression_loss",
    "quantile_spread",
    "wang",
    "wasserstein_correction",
]
