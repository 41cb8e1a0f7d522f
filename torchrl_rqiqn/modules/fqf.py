"""FQF's head (Yang et al., "Fully Parameterized Quantile Function", 2019)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from .heads import ImplicitQuantileHead

_PROPOSAL_RATE = 0.1
"""Scales the proposal's logits, so that one optimiser moves them more slowly than the values."""


class ProposedQuantileHead(ImplicitQuantileHead):
    """A staircase of ``quantiles`` steps, whose edges the head proposes for each state.

    Shapes and ``options`` are those of :class:`ImplicitQuantileHead`, so any ``QuantileActor`` and
    risk measure can read it.
    """

    def __init__(
        self,
        features: int,
        actions: int,
        hidden: Sequence[int] = (64,),
        *,
        quantiles: int = 16,
        **options: Any,
    ) -> None:
        super().__init__(features, actions, hidden, **options)
        self.proposal = nn.Linear(features, quantiles)
        nn.init.zeros_(self.proposal.weight)

    def edges(self, features: Tensor) -> Tensor:
        """``[..., quantiles + 1]``, rising from 0 to 1. No gradient reaches the encoder."""
        widths = (_PROPOSAL_RATE * self.proposal(features.detach()).float()).softmax(-1)
        return F.pad(widths.cumsum(-1), (1, 0))

    def smooth(self, features: Tensor, tau: Tensor) -> Tensor:
        """The implicit network's own quantiles ``[..., T, actions]``."""
        return super().forward(features, tau)

    def forward(self, features: Tensor, *fractions: Tensor) -> Tensor:
        edges = self.edges(features).detach()
        steps = self.smooth(features, (edges[..., :-1] + edges[..., 1:]) / 2)
        index = (fractions[0].unsqueeze(-1) >= edges[..., None, 1:-1]).sum(-1, keepdim=True)
        return steps.gather(-2, index.expand(*index.shape[:-1], steps.shape[-1]))
