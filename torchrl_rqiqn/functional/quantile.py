"""Losses and statistics of quantiles."""

from torch import Tensor
from torch.nn import functional as F


def quantile_regression_loss(
    prediction: Tensor,
    target: Tensor,
    tau: Tensor,
    kappa: float = 0.0,
    correction: Tensor | None = None,
) -> Tensor:
    """Each sample's loss, summed over its N fractions and averaged over its N' targets.

    This is Equation 9 of the RQIQN paper, and Equation 3 when there is no correction.

    Args:
        prediction: ``[..., N]``, the quantiles at ``tau``.
        target: ``[..., N']``, samples of the Bellman target. No gradient flows into them.
        tau: ``[..., N]``; its leading axes may be broadcast.
        kappa: 0 for the check loss; above 0, the quantile Huber loss divided by ``kappa``.
        correction: like ``tau``, added to every target of its fraction.

    Returns:
        ``[...]``.

    Example:
        >>> import torch
        >>> tau = torch.tensor([0.25, 0.75])
        >>> quantile_regression_loss(torch.tensor([0.0, 2.0]), torch.ones(2), tau)
        tensor(0.5000)
    """
    if not kappa >= 0:
        raise ValueError(f"kappa must be at least 0, not {kappa}")
    if prediction.shape[:-1] != target.shape[:-1] or not prediction.ndim == target.ndim >= 1:
        shapes = f"{list(prediction.shape)} and {list(target.shape)}"
        raise ValueError(f"prediction [..., N] and target [..., N'] do not match: {shapes}")
    for name, part in (("tau", tau), ("correction", correction)):
        if part is not None and (
            part.shape[-1:] != prediction.shape[-1:] or part.ndim > prediction.ndim
        ):
            shapes = f"{list(part.shape)} and {list(prediction.shape)}"
            raise ValueError(f"{name} and prediction must both be [..., N], not {shapes}")
    if correction is not None:
        prediction = prediction - correction
    # The loss is piecewise polynomial in the prediction, so its value and slope are worked out
    # here and joined below. Autograd then never holds or revisits the [..., N, N'] errors.
    fixed = prediction.detach()
    error = target.detach().unsqueeze(-2) - fixed.unsqueeze(-1)
    sign = error.sign()
    signed_weight = sign.mul(0.5) + (tau.detach().unsqueeze(-1) - 0.5)
    if kappa == 0:
        slope, value = signed_weight, signed_weight * error
    else:
        clipped = error.clamp(-kappa, kappa)
        slope = signed_weight * clipped.abs()
        value = slope * error.sub(clipped, alpha=0.5)
    scale = 1 / (target.shape[-1] * (kappa or 1))
    return (value.sum(-1) - slope.sum(-1) * (prediction - fixed)).sum(-1) * scale


def pick_action(per_action: Tensor, action: Tensor) -> Tensor:
    """``[..., T]`` from ``[..., T, actions]`` and action indices ``[...]``."""
    index = action[..., None, None].expand(*per_action.shape[:-1], 1)
    return per_action.gather(-1, index).squeeze(-1)


def quantile_spread(quantiles: Tensor) -> Tensor:
    """Q(0.75) - Q(0.25), as ``[...]``, from quantiles ``[..., T]`` at T evenly spaced midpoints.

    They are sorted first, because a network's quantiles can cross.
    """
    ordered, count = quantiles.sort(-1).values, quantiles.shape[-1]
    position = max(0.25 * count - 0.5, 0.0)
    below = int(position)
    above = min(below + 1, count - 1)
    outer = ordered[..., -1 - below] - ordered[..., below]
    return outer.lerp(ordered[..., -1 - above] - ordered[..., above], position - below)


def conservative_penalty(action_value: Tensor, action: Tensor) -> Tensor:
    """CQL's penalty ``[...]`` (Kumar et al., 2020) for values ``[..., actions]`` and indices."""
    return -F.log_softmax(action_value, -1).gather(-1, action.unsqueeze(-1)).squeeze(-1)
