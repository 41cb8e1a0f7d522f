"""FQF's loss."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_rqiqn.modules import QuantileActor
from torchrl_rqiqn.modules.fqf import ProposedQuantileHead

from .rqiqn import RQIQNLoss


class FQFLoss(RQIQNLoss):
    """:class:`RQIQNLoss` at the proposed fractions, plus ``"loss_fractions"``, which trains those.

    Args:
        value_network: an actor over a ``ValueNetwork`` with a :class:`ProposedQuantileHead`.
        entropy: the weight of a bonus for even steps, relative to the spread of the values.
        options: those of :class:`RQIQNLoss`.
    """

    out_keys = ["loss", "loss_fractions", "radius"]  # noqa: RUF012

    def __init__(
        self, value_network: QuantileActor, *, entropy: float = 0.01, **options: Any
    ) -> None:
        if not isinstance(getattr(value_network.network, "head", None), ProposedQuantileHead):
            raise TypeError("FQFLoss needs a ValueNetwork with a ProposedQuantileHead")
        super().__init__(value_network, **options)
        self.entropy = entropy

    def predict(self, state: TensorDictBase) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        actor, head = self.value_network, self.value_network.network.head
        features, action = actor.network.features(state), state[actor.action_key]
        edges = head.edges(features)
        middles = (edges[..., :-1] + edges[..., 1:]).detach() / 2
        quantiles = head.smooth(features, middles)
        with torch.no_grad():
            steps = actor.taken(quantiles, action)
            at_edges = actor.taken(head.smooth(features, edges[..., 1:-1]), action)
        # The gradient of the staircase's Wasserstein-1 error by its inner edges (Proposition 1).
        slopes = 2 * at_edges - steps[..., :-1] - steps[..., 1:]
        widths = edges[..., 1:] - edges[..., :-1]
        evenness = -(widths * widths.clamp_min(1e-8).log()).sum(-1)
        spread = steps.amax(-1) - steps.amin(-1)
        losses = (slopes * edges[..., 1:-1]).sum(-1) - self.entropy * spread * evenness
        return middles, quantiles, {"loss_fractions": losses}
