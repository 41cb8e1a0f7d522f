"""What keeps a policy near the actions of stored data."""

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_rqiqn._checks import positive


class BehaviourPrior(nn.Module):
    """Makes a :class:`QuantileActor` wary of actions that its data seldom show.

    The actor ranks by value plus ``weight`` times the action's log-probability in the data, which
    :class:`RQIQNLoss` learns by CQL's penalty. CQL itself puts that penalty on the values, and so
    bends them. Here the quantiles stay those of the return.

    Args:
        network: its one output is logits ``[..., actions]``, as a ``ValueHead`` gives.
        weight: the return that an action must promise to be worth being e times rarer.
    """

    def __init__(self, network: TensorDictModuleBase, weight: float) -> None:
        positive(weight=weight)
        super().__init__()
        self.network, self.weight = network, weight

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        """The logits ``[..., actions]``."""
        return self.network(tensordict.copy()).get(self.network.out_keys[0])
