"""The losses of DQN and C51."""

import math
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.objectives import DQNLoss, ValueEstimators

from torchrl_rqiqn._checks import within
from torchrl_rqiqn.functional import categorical_projection, pick_action
from torchrl_rqiqn.modules import CategoricalActor
from torchrl_rqiqn.modules.modes import is_exploration_layer, mode_dependent

from .base import DistributionalLoss, TiedLoss, using
from .bellman import NStepCheck, backup, next_state


class ExpectedValueLoss(DQNLoss, TiedLoss):
    """TorchRL's ``DQNLoss``, whose noisy layers learn and whose target's statistics follow.

    It keeps the network in evaluation mode outside its own online pass, so that batch
    normalisation and dropout rest while the actor acts.
    """

    def __init__(self, value_network: Any, **options: Any) -> None:
        super().__init__(value_network, **options)
        self._tie()
        parts = mode_dependent(self.value_network)
        own = "torchrl.modules.tensordict_module.actors"  # the actor's wrappers have no modes
        self._switched = [
            one for one in parts if type(one).__module__ != own and not is_exploration_layer(one)
        ]
        self._check_n_step = NStepCheck()
        self._set_mode(False)

    def _set_mode(self, training: bool) -> None:
        for module in self._switched:
            module.training = training

    def train(self, mode: bool = True) -> TiedLoss:
        super().train(mode)
        self._set_mode(False)
        return self

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        self._check_n_step(tensordict, "steps_to_next_obs", self.value_estimator.gamma)
        if not (self.training and self._switched):
            return super().forward(tensordict)
        # DQNLoss makes its online pass first; the passes for the target follow.
        self._set_mode(True)
        try:
            with self.value_network.register_forward_hook(lambda *_: self._set_mode(False)):
                return super().forward(tensordict)
        finally:
            self._set_mode(False)


class CategoricalLoss(DistributionalLoss):
    """C51's cross-entropy loss, with the keys and outputs of :class:`RQIQNLoss` (but no radius).

    TorchRL's ``DistributionalDQNLoss`` takes only flat batches and always picks the next action
    with the online network; C51 and Dopamine's Rainbow use the target network.

    Args:
        double_dqn: the online network picks the next action.
    """

    out_keys = ["loss"]  # noqa: RUF012
    gamma: Tensor
    largest_target: Tensor

    def __init__(
        self,
        value_network: CategoricalActor,
        *,
        gamma: float = 0.99,
        double_dqn: bool = False,
        delay_value: bool = True,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
    ) -> None:
        within(0, 1, gamma=gamma)
        super().__init__(value_network, delay_value, reduction, use_prioritized_weights)
        self.double_dqn, self._check_n_step = double_dqn, NStepCheck()
        self.register_coeff_buffer("gamma", float(gamma), device=self._default_device)
        self.register_buffer("largest_target", torch.zeros_like(self.gamma), persistent=False)

    def make_value_estimator(
        self, value_type: Any = None, *, gamma: float | None = None
    ) -> CategoricalLoss:
        """Sets the discount, as for other losses. The only estimator is TD0."""
        if value_type not in (None, ValueEstimators.TD0):
            raise NotImplementedError("CategoricalLoss has only TD0: use NStep for longer returns")
        if gamma is not None:
            within(0, 1, gamma=gamma)
            self.gamma.fill_(gamma)
            self._check_n_step = NStepCheck()
        return self

    @torch.no_grad()
    def widen_support(self) -> None:
        """Call it between updates, so that a support around 0 grows with the returns.

        Once a target's mean has come near an end, the ends move to twice that mean. The network
        must be a ``ValueNetwork`` with a ``CategoricalHead``, whose predictions are carried over.
        """
        actor, largest = self.value_network, float(self.largest_target)
        old = actor.support.clone()
        if not 0.9 * float(old[-1]) < largest < math.inf:
            return
        actor.support.mul_(2 * largest / old[-1])
        for params in [None, self._target_params][: 1 + self.delay_value]:
            with using(params, actor):
                actor.network.head.move_atoms(old, actor.support)

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The loss of a batch of transitions, of any batch shape."""
        self._check_n_step(tensordict, self.tensor_keys.steps_to_next_obs, self.gamma)
        actor = self.value_network
        logits = actor.logits(tensordict, learn=True)
        taken = actor.taken(logits.transpose(-1, -2), tensordict[self.tensor_keys.action])
        with torch.no_grad():
            target = self._target(tensordict)
        losses = -(target * taken.log_softmax(-1)).sum(-1)
        self._write_priority(tensordict, losses)
        output = TensorDict(loss=self._reduce(tensordict, losses))
        self._clear_weakrefs(tensordict, output, "value_network_params", self._target_params)
        return output

    def _target(self, tensordict: TensorDictBase) -> Tensor:
        actor, state = self.value_network, next_state(tensordict)
        with using(self._target_params, actor):
            logits = actor.logits(state)
        values = actor.values_of(state, actor.logits(state) if self.double_dqn else logits)
        chosen = pick_action(logits.transpose(-1, -2), actor.best(state, values))
        atoms = backup(tensordict, self.tensor_keys, self.gamma, actor.support.expand_as(chosen))
        # A terminal state's logits may be NaN; all its atoms coincide, so any weights will do.
        probabilities = chosen.nan_to_num().softmax(-1)
        self.largest_target.clamp_min_((probabilities * atoms).sum(-1).abs().max())
        return categorical_projection(atoms, probabilities, actor.support)
