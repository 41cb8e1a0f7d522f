"""What the losses share: keys, and a network that stays tied to its parameters."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import TensorDictParams
from torch import Tensor, nn
from torchrl.envs import ExplorationType
from torchrl.objectives import LossModule

from torchrl_rqiqn._checks import one_of


def using(params: TensorDictBase | None, network: nn.Module) -> AbstractContextManager[Any]:
    """A context in which ``network`` runs on ``params``, or on its own if they are ``None``."""
    if params is None:
        return nullcontext()
    return params.to_module(network, preserve_module_state=False)


def tie(params: TensorDictBase, network: nn.Module) -> None:
    """Makes ``params`` the network's own."""
    params.to_module(network, return_swap=False, preserve_module_state=True)


class RetyingLoss(LossModule):
    """A copy or a move would leave a network with other weights than the loss has. This reties."""

    def _tie(self) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor]) -> RetyingLoss:
        super()._apply(fn)
        self._tie()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._tie()


class TiedLoss(RetyingLoss):
    """A loss over one ``value_network`` that ``eval``, ``to`` and ``deepcopy`` treat as its own.

    TorchRL's target updaters skip buffers, so the target network shares the online network's:
    batch normalisation's statistics then follow.
    """

    # Noisy layers must draw noise to learn its size, and Algorithm 1 draws its K fractions.
    deterministic_sampling_mode = ExplorationType.RANDOM

    value_network: Any
    value_network_params: TensorDictParams
    target_value_network_params: TensorDictParams

    def _tie(self) -> None:
        params = self.value_network_params
        tie(params, self.value_network)
        target = self._modules.get("target_value_network_params")
        if target is not None:
            for key, value in params.items(include_nested=True, leaves_only=True):
                if not isinstance(value, nn.Parameter):
                    target.set(key, value)

    def train(self, mode: bool = True) -> TiedLoss:
        self.value_network.train(mode)
        return super().train(mode)


class DistributionalLoss(TiedLoss):
    """Keys, priorities and reduction for a loss that is computed sample by sample."""

    @dataclass
    class _AcceptedKeys:
        action: NestedKey = "action"
        reward: NestedKey = "reward"
        done: NestedKey = "done"
        terminated: NestedKey = "terminated"
        steps_to_next_obs: NestedKey = "steps_to_next_obs"
        priority: NestedKey = "td_error"
        priority_weight: NestedKey = "priority_weight"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(
        self,
        value_network: Any,
        delay_value: bool,
        reduction: str,
        use_prioritized_weights: str | bool,
    ) -> None:
        one_of(("mean", "sum", "none"), reduction=reduction)
        super().__init__()
        self.delay_value, self.reduction = delay_value, reduction
        self.use_prioritized_weights = use_prioritized_weights
        self.convert_to_functional(value_network, "value_network", create_target_params=delay_value)
        self.tensor_keys.action = value_network.action_key
        self._tie()

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = self.tensor_keys
        state = [key for key in self.value_network.in_keys if key != self.value_network.action_key]
        after = [*state, keys.reward, keys.done, keys.terminated]
        return [*state, unravel_key(keys.action), *(unravel_key(("next", key)) for key in after)]

    @property
    def _target_params(self) -> TensorDictBase | None:
        return self.target_value_network_params if self.delay_value else None

    def _reduce(self, tensordict: TensorDictBase, losses: Tensor) -> Tensor:
        weights = self._maybe_get_priority_weight(tensordict)
        return self._reduce_loss(losses, tensordict=tensordict, weights=weights)

    def _write_priority(self, tensordict: TensorDictBase, losses: Tensor) -> None:
        tensordict.set(self.tensor_keys.priority, losses.detach().unsqueeze(-1), inplace=True)
