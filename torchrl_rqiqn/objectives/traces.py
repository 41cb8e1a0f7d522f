"""Value estimators that follow a trajectory: distributional TD(lambda) and GAE."""

from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import dispatch
from torch import Tensor

from torchrl_rqiqn._checks import within
from torchrl_rqiqn._rows import for_each_agent
from torchrl_rqiqn.functional.returns import lambda_returns, risk_utility

from .bellman import per_state, reward_and_discount
from .estimator import QuantileTDEstimator


class QuantileLambdaEstimator(QuantileTDEstimator):
    """N' samples of the lambda-return, for a batch whose last axis is time.

    A trace stops at an episode's end, and wherever a row does not start from the state in which the
    one before it ended. So a shuffled batch gets one-step targets, not wrong ones.

    Args:
        lmbda: 0 gives one-step targets, and 1 the returns up to the batch's end.
        options: those of :class:`QuantileTDEstimator`.
    """

    def __init__(self, *, lmbda: float = 0.95, **options: Any) -> None:
        within(0, 1, lmbda=lmbda)
        super().__init__(**options)
        self.lmbda = lmbda

    @torch.no_grad()
    def value_estimate(self, tensordict: TensorDictBase, *args: Any, **options: Any) -> Tensor:
        one_step, keys = super().value_estimate(tensordict, *args, **options), self.tensor_keys
        if not tensordict.ndim:
            return one_step
        ended = tensordict["next", keys.done].bool()
        goes_on = per_state(self._joined(tensordict), tensordict, one_step)
        goes_on = goes_on & ~per_state(ended, tensordict, one_step)
        follows = goes_on & (torch.rand_like(one_step) < self.lmbda)
        parts = one_step, *reward_and_discount(tensordict, keys, self.gamma, one_step), follows
        time = tensordict.ndim - 1
        in_order = (part.expand_as(one_step).movedim(time, 0) for part in parts)
        return lambda_returns(*in_order).movedim(0, time)

    def _joined(self, steps: TensorDictBase) -> Tensor:
        """``[..., T]``: whether the next row starts where this one ends."""
        joined = torch.ones(steps.shape, dtype=torch.bool, device=self.gamma.device)
        for key in self.value_network.in_keys:
            if key != self.value_network.action_key and ("next", key) in steps:
                same = steps["next", key] == steps[key].roll(-1, steps.ndim - 1)
                joined = joined & same.reshape(*steps.shape, -1).all(-1)
        return joined


class QuantileGAE(QuantileLambdaEstimator):
    """For PPO: writes ``"advantage"`` ``[..., 1]`` under a state-value critic's risk measure.

    Under the mean that is GAE. TorchRL's ``GAE`` is linear in the rewards, so it would stay neutral
    whatever the critic's measure. This also writes the lambda-returns, as ``"value_target"``, which
    :class:`RQIQNLoss` then learns from shuffled minibatches.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if getattr(self.value_network, "reads_action", True):
            raise ValueError("GAE needs a QuantileCritic whose network does not read the action")

    @property
    def out_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.value_target, self.tensor_keys.advantage]

    def targets(self, tensordict: TensorDictBase, target_params: TensorDictBase | None) -> Tensor:
        stored = tensordict.get(self.tensor_keys.value_target, None)
        return super().targets(tensordict, target_params) if stored is None else stored

    @dispatch
    @torch.no_grad()
    def forward(
        self, tensordict: TensorDictBase, *, target_params: TensorDictBase | None = None
    ) -> TensorDictBase:
        critic, returns = self.value_network, self.value_estimate(tensordict, target_params)
        grid = critic.fractions.grid(returns)
        edges = critic.distorted(tensordict, torch.linspace(0, 1, len(grid) + 1).to(grid))
        at_edges, usual = (critic.quantiles(tensordict, tau).mean(-1) for tau in (edges, grid))
        edges = for_each_agent(edges, at_edges)
        advantage = risk_utility(returns, edges, at_edges) - risk_utility(usual, edges, at_edges)
        tensordict.set(self.tensor_keys.advantage, advantage.unsqueeze(-1))
        return tensordict.set(self.tensor_keys.value_target, returns)
