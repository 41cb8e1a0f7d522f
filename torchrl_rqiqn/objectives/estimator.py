"""The value estimator: Bellman targets as quantiles."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.objectives.value import ValueEstimatorBase

from torchrl_rqiqn._checks import within
from torchrl_rqiqn.modules import FractionSampler, QuantileActor, QuantileModule
from torchrl_rqiqn.modules.fractions import as_sampler

from .base import using
from .bellman import NStepCheck, backup, next_state
from .rules import Greedy, StateValue, TargetRule


class QuantileTDEstimator(ValueEstimatorBase):
    """N' samples ``[..., N']`` of ``r + gamma ** n * Z(s', a*)``, without the robust correction.

    ``n`` is the ``"steps_to_next_obs"`` entry, or 1. Only termination stops the bootstrap.

    Args:
        value_network: a :class:`QuantileActor` or :class:`QuantileCritic`.
        fractions: N', or a sampler; by default the value network's.
        rule: how the next state's quantiles become targets; :class:`Greedy` by default.

    Example:
        >>> from torchrl_rqiqn import ImplicitQuantileHead, ValueNetwork
        >>> from torchrl_rqiqn.envs.usv import USVEnv
        >>> env = USVEnv(num_envs=4)
        >>> network = ValueNetwork(torch.nn.Linear(26, 64), ImplicitQuantileHead(64, actions=9))
        >>> actor = QuantileActor(network, spec=env.action_spec)
        >>> estimator = QuantileTDEstimator(value_network=actor, gamma=0.99, fractions=8)
        >>> estimator(env.rollout(3))["value_target"].shape
        torch.Size([4, 3, 8])
    """

    @dataclass
    class _AcceptedKeys(ValueEstimatorBase._AcceptedKeys):
        action: NestedKey = "action"

    default_keys = _AcceptedKeys
    gamma: Tensor

    def __init__(
        self,
        *,
        value_network: QuantileModule,
        gamma: float = 0.99,
        fractions: FractionSampler | int | None = None,
        rule: TargetRule | None = None,
        device: torch.device | None = None,
    ) -> None:
        within(0, 1, gamma=float(gamma))
        rule = value_network.rule_for(rule or Greedy())
        if isinstance(rule, Greedy) and not isinstance(value_network, QuantileActor):
            if value_network.reads_action:
                raise ValueError("a critic has no greedy action: pass the rule ActorAction(policy)")
            rule = StateValue()
        super().__init__(value_network=value_network, device=device)
        self.fractions, self.rule = as_sampler(fractions or value_network.fractions), rule
        self.register_buffer("gamma", torch.tensor(float(gamma), device=device))
        self._check_n_step = NStepCheck()
        self.set_keys(action=value_network.action_key)

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = self.tensor_keys
        entries = [keys.reward, keys.done, keys.terminated, *self.value_network.in_keys]
        chosen_by_the_rule = self.value_network.action_key
        return [unravel_key(("next", key)) for key in entries if key != chosen_by_the_rule]

    @property
    def out_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.value_target]

    @dispatch
    def forward(
        self, tensordict: TensorDictBase, *, target_params: TensorDictBase | None = None
    ) -> TensorDictBase:
        """Writes the targets under ``"value_target"``."""
        targets = self.value_estimate(tensordict, target_params)
        return tensordict.set(self.tensor_keys.value_target, targets)

    def targets(self, tensordict: TensorDictBase, target_params: TensorDictBase | None) -> Tensor:
        """What a loss learns from."""
        return self.value_estimate(tensordict, target_params)

    def value_estimate(
        self,
        tensordict: TensorDictBase,
        target_params: TensorDictBase | None = None,
        next_value: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        """The targets, from ``next_value`` ``[..., N']`` if given, or from the (target) network."""
        online, keys = self.value_network, self.tensor_keys
        self._check_n_step(tensordict, keys.steps_to_next_obs, self.gamma)
        target = partial(self._target_quantiles, target_params)
        with torch.no_grad():
            if next_value is None:
                tau = self.fractions.sample(tensordict.batch_size, online.like(tensordict))
                next_value = self.rule.next_quantiles(online, target, next_state(tensordict), tau)
            targets = backup(tensordict, keys, self.gamma, next_value)
            bonus = self.rule.bonus(online, target, tensordict, keys.action)
            return targets if bonus is None else targets + bonus

    def _target_quantiles(
        self, params: TensorDictBase | None, state: TensorDictBase, tau: Tensor
    ) -> Tensor:
        with using(params, self.value_network):
            return self.value_network.quantiles(state, tau)
