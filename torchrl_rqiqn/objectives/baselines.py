"""The losses of DQN and C51."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.objectives import DQNLoss

from torchrl_rqiqn._checks import within
from torchrl_rqiqn.functional import categorical_projection, pick_action
from torchrl_rqiqn.modules import CategoricalActor

from .base import DistributionalLoss, TiedLoss, using
from .bellman import backup, check_discount, next_state


class ExpectedValueLoss(DQNLoss, TiedLoss):
    """TorchRL's ``DQNLoss``, whose noisy layers learn and whose target's statistics follow."""

    def __init__(self, value_network: Any, **options: Any) -> None:
        super().__init__(value_network, **options)
        self._tie()


class CategoricalLoss(DistributionalLoss):
    """C51's cross-entropy loss, with the keys and outputs of :class:`RQIQNLoss` (but no radius).

    TorchRL's ``DistributionalDQNLoss`` takes only flat batches and always picks the next action
    with the online network; C51 and Dopamine's Rainbow use the target network.

    Args:
        double_dqn: the online network picks the next action.
    """

    out_keys = ["loss"]  # noqa: RUF012
    gamma: Tensor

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
        self.double_dqn, self._discount_checked = double_dqn, False
        self.register_coeff_buffer("gamma", float(gamma), device=self._default_device)

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The loss of a batch of transitions, of any batch shape."""
        if not torch.compiler.is_compiling() and not self._discount_checked:
            check_discount(tensordict, self.tensor_keys, self.gamma)
            self._discount_checked = True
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
        atoms = backup(tensordict, self.tensor_keys, self.gamma, actor.support)
        # A terminal state's logits may be NaN; all its atoms coincide, so any weights will do.
        return categorical_projection(atoms, chosen.nan_to_num().softmax(-1), actor.support)
