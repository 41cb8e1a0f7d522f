"""Return distributions on a fixed, evenly spaced support (C51; Bellemare et al., 2017)."""

import torch
from torch import Tensor


def categorical_projection(values: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Shares each value's probability between its two nearest atoms (their Algorithm 1).

    Args:
        values, probabilities: ``[..., M]``. Values beyond the support go to its ends.
        support: ``[atoms]``.

    Returns:
        ``[..., atoms]``.
    """
    last = len(support) - 1
    position = ((values - support[0]) / (support[1] - support[0])).clamp(0, last)
    below = position.floor().clamp_max(last - 1)
    upper_share = probabilities * (position - below)
    projected = probabilities.new_zeros(*probabilities.shape[:-1], last + 1)
    projected = projected.scatter_add(-1, below.long(), probabilities - upper_share)
    return projected.scatter_add(-1, below.long() + 1, upper_share)


def categorical_quantiles(probabilities: Tensor, support: Tensor, tau: Tensor) -> Tensor:
    """Quantiles ``[..., T, actions]`` of ``[..., actions, atoms]`` at ``tau`` ``[..., T]``.

    Each atom's mass is spread evenly over its bin, which keeps the mean.
    """
    mass = probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).unsqueeze(-3)
    before = mass.cumsum(-1) - mass
    bins_passed = ((tau[..., None, None] - before) / mass).clamp(0, 1).sum(-1)
    return support[0] + (bins_passed - 0.5) * (support[1] - support[0])
