"""A radius that sets itself from data that the network has not learned from."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_rqiqn._checks import positive, within
from torchrl_rqiqn.functional.returns import off_policy_returns
from torchrl_rqiqn.modules import StratifiedFractions

from .bellman import per_state

_TARGETS = StratifiedFractions(8)


class MeasuredRadius:
    """Moves a loss's radius until ``fraction`` of held-out returns lie below that quantile.

    A network that has memorised its data gives tails that are too thin for any other. Call
    :meth:`step` about a hundred times or more in a run. The only state is ``loss.radius``, which
    is saved with the loss.

    Give it runs of consecutive steps ``[B, T]`` where you can. Transitions ``[B]`` show only a
    step's error, and on a long task that says little about the whole return.

    Args:
        loss: an :class:`RQIQNLoss` or :class:`QuantileSACLoss` whose radius is a number.
        gain: of the feedback. A step is in proportion to the held-out error of the mean, so no
            unit is needed.

    Example:
        >>> import torchrl_rqiqn as rq
        >>> from torchrl_rqiqn.envs.usv import USVEnv
        >>> env = USVEnv(num_envs=64)
        >>> network = rq.ValueNetwork(torch.nn.Linear(26, 8), rq.ImplicitQuantileHead(8, 9))
        >>> loss = rq.RQIQNLoss(rq.QuantileActor(network, env.action_spec), radius=0)
        >>> MeasuredRadius(loss).step(env.rollout(3)) > 0.05, bool(loss.radius > 0)
        (True, True)
    """

    def __init__(self, loss: Any, fraction: float = 0.05, gain: float = 1.0) -> None:
        within(0.001, 0.4, fraction=fraction)
        positive(gain=gain)
        self.loss, self.fraction, self.gain = getattr(loss, "critic_loss", loss), fraction, gain
        if self.loss.schedule is not None or self.loss.narrow or self.loss.value_scaled:
            raise ValueError(
                "a measured radius widens, in units of return, and follows no schedule: give the "
                "loss radius=0, without narrow or value_scaled"
            )

    def step(self, held_out: TensorDictBase) -> float:
        """Moves the radius, and returns the share of returns that it found below the quantile."""
        like = self.loss.value_network.like(held_out)
        tau = torch.cat([like.new_full((1,), self.fraction), _TARGETS.grid(like)])
        quantiles, returns = self.loss.quantiles_and_targets(held_out, tau, _TARGETS)
        values, steps = quantiles[..., 1:].mean(-1, keepdim=True), 1.0
        if held_out.ndim > 1:
            returns, steps = self._followed(held_out, values, returns)
        share = (returns < quantiles[..., :1]).float().mean()
        error = (values - returns.mean(-1, keepdim=True)).abs().mean()
        # The correction is added again at each bootstrap, so each step takes its part of it.
        self.loss.radius.add_(self.gain * error / steps * (share - self.fraction)).clamp_min_(0)
        return float(share)

    def _followed(
        self, batch: TensorDictBase, values: Tensor, targets: Tensor
    ) -> tuple[Tensor, float]:
        """Whole returns in place of the targets, and their mean discounted length."""
        keys, gamma = self.loss.tensor_keys, self.loss.value_estimator.gamma
        if keys.steps_to_next_obs in batch or values.ndim != batch.ndim + 1:
            raise ValueError("give n-step transitions, or those of several agents, as a flat batch")
        ends, ones = per_state(batch["next", keys.done], batch, values), torch.ones_like(values)
        lengths = off_policy_returns(0 * ones, ones, ends, gamma)
        return off_policy_returns(values, targets, ends, gamma), float(lengths.mean())
