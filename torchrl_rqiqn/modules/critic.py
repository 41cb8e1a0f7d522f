"""Critics: quantiles of the return of a given action, or of a state."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor, nn

from torchrl_rqiqn.functional import RiskMeasure

from .actor import QuantileModule
from .fractions import FractionSampler

_COLLAPSE = (
    "a QuantileCritic cannot be trained as one number, as by SACLoss, TQCLoss or ClipPPOLoss: its "
    "quantiles would collapse and its risk measure do nothing. In place of the first two use "
    "QuantileSACLoss. Give PPO critic_network=None, and train the critic with "
    "RQIQNLoss(critic).make_value_estimator(ValueEstimators.GAE)"
)


class Ensemble(TensorDictModuleBase):
    """Several critics' networks as one, which writes ``"quantiles"`` ``[..., T, members]``."""

    def __init__(self, members: Sequence[TensorDictModuleBase]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.in_keys, self.out_keys = members[0].in_keys, members[0].out_keys

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        outputs = [member(tensordict.copy()) for member in self.members]
        for key in self.out_keys:
            tensordict.set(key, torch.cat([one.get(key) for one in outputs], -1))
        return tensordict


class QuantileCritic(QuantileModule):
    """Writes the risk-adjusted ``"state_action_value"`` ``[..., 1]``, the mean over its members.

    Where its network does not read the action, that is ``"state_value"``. Train it with
    :class:`QuantileSACLoss` or :class:`RQIQNLoss`. A loss that fits the value as one number would
    erase the distribution, and the caution with it, so that is an error.

    Args:
        network: writes ``"quantiles"`` ``[..., T, 1]``; or a list of such, as an ensemble.
    """

    def __init__(
        self,
        network: TensorDictModuleBase | Sequence[TensorDictModuleBase],
        risk: RiskMeasure | None = None,
        fractions: FractionSampler | int = 32,
        *,
        action_key: NestedKey = "action",
    ) -> None:
        network = Ensemble(network) if isinstance(network, list | tuple) else network
        super().__init__(network, risk, fractions, action_key)
        self.reads_action = action_key in self.network.in_keys
        self.out_keys = ["state_action_value" if self.reads_action else "state_value"]

    def taken(self, quantiles: Tensor, action: Tensor) -> Tensor:
        return quantiles.mean(-1)

    def learned(self, quantiles: Tensor, action: Tensor) -> Tensor:
        return quantiles.movedim(-1, 0)

    def values(self, outputs: TensorDictBase) -> Tensor:
        """``[..., 1]``, from the network's outputs at risk fractions."""
        return outputs.get("quantiles").mean((-2, -1)).unsqueeze(-1)

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        guard = 0 if self.has_quantile_loss else _refusal_to_learn(self.network)
        value = self.values(self.run(tensordict, self.risk_fractions(tensordict)))
        return tensordict.set(self.out_keys[0], value + guard)


def _refusal_to_learn(network: nn.Module) -> Tensor | int:
    """Zero, with an error in place of a gradient to the network's weights."""
    # Not parameters() alone, which misses the plain tensors that a TorchRL loss swaps in.
    found = [*network.parameters(), *(getattr(part, "weight", None) for part in network.modules())]
    weight = next((one for one in reversed(found) if isinstance(one, Tensor)), None)
    if weight is None:
        return 0
    if torch.func.debug_unwrap(weight) is not weight:  # a stock loss's ensemble, under vmap
        raise TypeError(_COLLAPSE)
    return _RefusesGradient.apply(weight)


class _RefusesGradient(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(weight: Tensor) -> Tensor:
        return weight.new_zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise TypeError(_COLLAPSE)
