"""A radius that sets itself from data that the network has not learned from."""

from typing import Any

import torch
from tensordict import TensorDictBase

from torchrl_rqiqn._checks import positive, within
from torchrl_rqiqn.modules import StratifiedFractions

_TARGETS = StratifiedFractions(16)


class MeasuredRadius:
    """Moves a loss's radius until ``fraction`` of held-out targets lie below that quantile.

    A network that has memorised its data gives tails that are too thin for any other. Call
    :meth:`step` about a hundred times or more in a run. The only state is ``loss.radius``, which
    is saved with the loss.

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

    def __init__(self, loss: Any, fraction: float = 0.05, gain: float = 2.0) -> None:
        within(0.001, 0.4, fraction=fraction)
        positive(gain=gain)
        self.loss, self.fraction, self.gain = getattr(loss, "critic_loss", loss), fraction, gain
        if self.loss.schedule is not None or self.loss.narrow or self.loss.value_scaled:
            raise ValueError(
                "a measured radius widens, in units of return, and follows no schedule: give the "
                "loss radius=0, without narrow or value_scaled"
            )

    def measure(self, held_out: TensorDictBase) -> tuple[float, float]:
        """The share of targets below the quantile, and the mean's absolute error."""
        like = self.loss.value_network.like(held_out)
        tau = torch.cat([like.new_full((1,), self.fraction), _TARGETS.grid(like)])
        quantiles, targets = self.loss.quantiles_and_targets(held_out, tau, _TARGETS)
        error = quantiles[..., 1:].mean(-1) - targets.mean(-1)
        return float((targets < quantiles[..., :1]).float().mean()), float(error.abs().mean())

    def step(self, held_out: TensorDictBase) -> float:
        """Moves the radius by a batch of transitions, and returns the share that it found."""
        share, error = self.measure(held_out)
        self.loss.radius.add_(self.gain * error * (share - self.fraction)).clamp_min_(0)
        return share
