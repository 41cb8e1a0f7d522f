"""Distributional lambda-returns, off-policy returns, and advantages under a risk measure."""

import torch
from torch import Tensor


def lambda_returns(one_step: Tensor, reward: Tensor, discount: Tensor, follows: Tensor) -> Tensor:
    """Samples ``[T, ..., M]`` of the lambda-return, by sample replacement (Nam et al., 2021).

    That return is a mixture of the n-step ones. Averaging them, as for a mean, would narrow it.

    Args:
        one_step: ``[T, ..., M]``, samples of the one-step targets.
        reward, discount: ``[T, ..., 1]``.
        follows: ``[T, ..., M]``, true with chance lambda where the next row goes on from this one.

    Example:
        >>> ones, follows = torch.ones(2, 1), torch.tensor([[True, False], [False, False]])
        >>> lambda_returns(torch.tensor([[0.0, 2], [4, 6]]), ones, ones / 2, follows)
        tensor([[3., 2.],
                [4., 6.]])
    """
    returns = [one_step[-1]]
    for step in reversed(range(len(one_step) - 1)):
        longer = reward[step] + discount[step] * returns[-1]
        returns.append(torch.where(follows[step], longer, one_step[step]))
    return torch.stack(returns[::-1])


def off_policy_returns(
    values: Tensor, targets: Tensor, ends: Tensor, gamma: Tensor | float
) -> Tensor:
    """Samples ``[..., T, M]`` of a policy's whole returns, from steps that another policy took.

    They are the logged returns, less the estimated advantage of each later logged action
    (Harutyunyan et al., 2016, with lambda 1). Where a log is cut off, its last targets go on.

    Args:
        values: ``[..., T, 1]``, the policy's mean return after each logged action.
        targets: ``[..., T, M]``, samples of the one-step targets.
        ends: ``[..., T, 1]``, where an episode ends. The last step counts as an end.

    Example:
        >>> values, targets = torch.tensor([[1.0], [4.0]]), torch.tensor([[2.0, 4], [0, 2]])
        >>> off_policy_returns(values, targets, torch.tensor([[False], [False]]), 0.5)
        tensor([[1., 2.],
                [0., 2.]])
    """
    ends = ends.clone()
    ends[..., -1, :] = True
    errors = torch.where(ends, targets, targets.mean(-1, keepdim=True)) - values
    discounts, reach = ~ends * gamma, 1
    while reach < ends.shape[-2]:  # each pass doubles the steps that a sum takes in
        errors = errors + discounts * errors.roll(-reach, -2)
        discounts, reach = discounts * discounts.roll(-reach, -2), 2 * reach
    return values + errors


def risk_utility(returns: Tensor, edges: Tensor, quantiles: Tensor) -> Tensor:
    """``[...]``: up to a constant, the mean worth of ``returns`` ``[..., M]`` to a risk measure.

    A risk measure changes with the chances of outcomes as this mean does, so it belongs where the
    return stands in a policy gradient. For CVaR it is ``min(return - VaR, 0) / level``.

    Args:
        edges: ``[..., K + 1]``, what the measure makes of 0, 1 / K, ..., 1.
        quantiles: ``[..., K + 1]``, of the present distribution, at ``edges``.
    """
    slopes = 1 / (edges.diff() * (edges.shape[-1] - 1)).clamp_min(1e-6)
    # Past an edge that leaves out the best outcomes, or the worst, a return counts for nothing.
    slopes = torch.cat(
        [
            slopes[..., :1] * (edges[..., :1] < 1e-6),
            slopes,
            slopes[..., -1:] * (edges[..., -1:] > 1 - 1e-6),
        ],
        -1,
    )
    past = (returns.unsqueeze(-1) - quantiles.sort(-1).values.unsqueeze(-2)).relu().mean(-2)
    return slopes[..., 0] * returns.mean(-1) + (slopes.diff() * past).sum(-1)
