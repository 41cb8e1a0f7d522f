"""What keeps a policy near the actions of stored data."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_rqiqn._checks import positive

from .modes import evaluation_mode, mode_dependent


class BehaviourPrior(nn.Module):
    """Makes a :class:`QuantileActor` wary of actions that its data seldom show.

    The actor ranks by value plus ``weight`` times the action's log-probability in the data, which
    :class:`RQIQNLoss` learns by CQL's penalty. CQL itself puts that penalty on the values, and so
    bends them. Here the quantiles stay those of the return.

    Args:
        network: its one output is logits ``[..., actions]``, as a ``ValueHead`` gives.
        weight: the return that an action must promise to be worth being e times rarer.

    Attributes:
        trust: from 0 to 1, multiplies the logits. ``RQIQNLoss.temper_prior`` lowers it where they
            have only memorised the data.
    """

    weight: Tensor
    trust: Tensor

    def __init__(self, network: TensorDictModuleBase, weight: float) -> None:
        positive(weight=weight)
        super().__init__()
        self.network, self._paused = network, mode_dependent(network)
        self.register_buffer("weight", torch.tensor(float(weight)), persistent=False)
        self.register_buffer("trust", torch.ones(()))

    def logits(self, tensordict: TensorDictBase) -> Tensor:
        """``[..., actions]``, to learn from."""
        return self.network(tensordict.copy()).get(self.network.out_keys[0])

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        """What to add to the values ``[..., actions]``."""
        with evaluation_mode(self._paused):
            return self.weight * self.trust * self.logits(tensordict)
