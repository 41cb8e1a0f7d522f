"""Discrete actions as specs encode them, and masks over them."""

import torch
from tensordict import NestedKey
from torch import Tensor
from torchrl.data import Categorical, Composite, OneHot, TensorSpec


class ActionCodec:
    """Converts between action indices and a spec's encoding, whether or not the spec is batched."""

    def __init__(self, spec: TensorSpec, key: NestedKey) -> None:
        spec = spec[key] if isinstance(spec, Composite) else spec
        if type(spec) not in (Categorical, OneHot):
            raise ValueError(
                f"the action spec must be Categorical or OneHot, not {type(spec).__name__}; "
                "for continuous actions use QuantileCritic with an actor of your own"
            )
        self.count, self.dtype, self.one_hot = int(spec.n), spec.dtype, isinstance(spec, OneHot)

    def encode(self, index: Tensor) -> Tensor:
        """Indices ``[...]`` as the environment takes them."""
        if self.one_hot:
            index = index.unsqueeze(-1) == torch.arange(self.count, device=index.device)
        return index.to(self.dtype)

    def decode(self, action: Tensor, batch: torch.Size) -> Tensor:
        """Indices ``[*batch]`` from actions as they were stored."""
        return (action.long().argmax(-1) if self.one_hot else action.long()).reshape(batch)


def mask_values(values: Tensor, mask: Tensor | None) -> Tensor:
    """Gives forbidden actions the lowest finite value: infinity would make NaN where all are."""
    if mask is None:
        return values
    lowest = torch.finfo(values.dtype).min
    # An allowed action stays above the forbidden ones even if its value is minus infinity.
    return torch.where(mask.bool(), values.clamp_min(lowest / 2), lowest)
