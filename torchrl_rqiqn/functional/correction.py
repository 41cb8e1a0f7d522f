"""The Wasserstein-robust correction of a quantile (RQIQN, Theorem 1 and Section 3)."""

import math

import torch
from torch import Tensor


def wasserstein_correction(
    tau: Tensor, radius: Tensor | float, p: float = 2.0, bounded: bool = True
) -> Tensor:
    """How far the worst distribution within ``radius`` moves the ``tau``-quantile.

    The result is antisymmetric about ``tau = 0.5`` and increasing, so adding it to the targets
    widens the learned distribution and keeps its mean.

    Args:
        tau: fractions in [0, 1], of any shape.
        radius: of the Wasserstein ball, in units of return; broadcasts against ``tau``.
        p: the order of the Wasserstein distance, above 1; ``math.inf`` is allowed.
        bounded: use the paper's bounded form for ``p = 2`` in place of its Equation 7. That
            diverges at 0 and 1, so it is taken one machine epsilon inside them.

    Example:
        >>> wasserstein_correction(torch.tensor([0.0, 0.5, 1.0]), radius=1.0)
        tensor([-0.5000,  0.0000,  0.5000])
    """
    check_order(p, bounded)
    if not isinstance(radius, Tensor) and not radius >= 0:
        raise ValueError(f"radius must be at least 0, not {radius}")
    if p == math.inf:
        return radius * (2 * tau - 1)
    if bounded:
        centred = tau - 0.5
        return radius * centred * (2 * centred * centred + 0.5).rsqrt()
    q = p / (p - 1)
    eps = torch.finfo(tau.dtype).eps
    tau = tau.clamp(eps, 1 - eps)
    # Powers of the larger side are factored out: near p = 1 they would underflow.
    larger = torch.maximum(tau, 1 - tau)
    upper, lower = (tau / larger) ** q, ((1 - tau) / larger) ** q
    return radius / q * larger * (upper - lower) * (upper * (1 - tau) + lower * tau) ** (-1 / p)


def check_order(p: float, bounded: bool) -> None:
    """Refuses the orders for which the paper has no correction."""
    if not p > 1:
        raise ValueError(f"the Wasserstein order p must be above 1, not {p}")
    if bounded and p not in (2, math.inf):
        raise ValueError(f"only p = 2 and p = inf have a bounded form: use bounded=False for p={p}")
