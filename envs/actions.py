"""Actions as TorchRL's specs encode them, and masks over them."""

from itertools import accumulate

import torch
from tensordict import NestedKey
from torch import Tensor
from torch.nn import functional as F
from torchrl.data import (
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    TensorSpec,
)


class ActionCodec:
    """One of ``count`` actions. Its plain form is an index ``[...]``, however a spec encodes it.

    Attributes:
        count: the length of a mask, and of a network's values.
        sizes: how ``count`` is shared out among the parts of an action.
        shape: of one action in its plain form.
    """

    shape: tuple[int, ...] = ()
    continuous = False

    def __init__(self, spec: TensorSpec) -> None:
        self.dtype, self.one_hot = spec.dtype, isinstance(spec, OneHot)
        self.sizes = self._sizes(spec)
        self.count = sum(self.sizes)

    def _sizes(self, spec: TensorSpec) -> list[int]:
        return [int(spec.n)]

    def encode(self, action: Tensor) -> Tensor:
        """Plain actions as the environment takes them."""
        if self.one_hot:
            action = action.unsqueeze(-1) == torch.arange(self.count, device=action.device)
        return action.to(self.dtype)

    def decode(self, action: Tensor, batch: torch.Size | None = None) -> Tensor:
        """Plain actions ``[*batch, *shape]`` from those that were stored."""
        action = self.best(action.long()) if self.one_hot else action.long()
        return action if batch is None else action.reshape((*batch, *self.shape))

    def best(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """The allowed action with the highest of ``values`` ``[..., count]``."""
        return mask_values(values, mask).argmax(-1)

    def random(self, uniform: Tensor, mask: Tensor | None = None) -> Tensor:
        """An allowed action, from draws ``[..., count]`` between 0 and 1."""
        return self.best(uniform, mask)

    def columns(self, action: Tensor) -> Tensor:
        """``[..., parts]``: where a plain action's parts stand among the ``count``."""
        return action.unsqueeze(-1)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Of ``[..., count]``, within each part."""
        return torch.cat([part.log_softmax(-1) for part in logits.split(self.sizes, -1)], -1)


class FactoredCodec(ActionCodec):
    """An action of several discrete parts, ``[..., parts]``, which are chosen one by one."""

    def __init__(self, spec: TensorSpec) -> None:
        super().__init__(spec)
        self.shape = (len(self.sizes),)

    def _sizes(self, spec: TensorSpec) -> list[int]:
        sizes = torch.as_tensor(spec.nvec)
        rows = sizes.reshape(-1, sizes.shape[-1] if sizes.ndim else 1)
        if (rows != rows[0]).any():
            raise ValueError("the parts of an action must lie along the spec's last axis")
        return rows[0].tolist()

    def encode(self, action: Tensor) -> Tensor:
        if self.one_hot:
            action = F.one_hot(self.columns(action), self.count).sum(-2)
        return action.to(self.dtype)

    def best(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        parts = mask_values(values, mask).split(self.sizes, -1)
        return torch.stack([part.argmax(-1) for part in parts], -1)

    def columns(self, action: Tensor) -> Tensor:
        starts = accumulate(self.sizes, initial=0)
        return torch.stack([a + b for a, b in zip(action.unbind(-1), starts, strict=False)], -1)


class BoxCodec(ActionCodec):
    """``count`` numbers ``[..., count]``, each from its ``low`` to its ``high``."""

    continuous = True

    def __init__(self, spec: TensorSpec) -> None:
        super().__init__(spec)
        self.shape = (self.count,)
        self.low, self.high = (end.reshape(-1, self.count)[0] for end in (spec.low, spec.high))
        if not (self.high - self.low).isfinite().all():
            raise ValueError(
                f"continuous actions need finite bounds, not {self.low.tolist()} to "
                f"{self.high.tolist()}: give the action space the limits that make sense"
            )

    def _sizes(self, spec: TensorSpec) -> list[int]:
        return [spec.shape[-1]]

    def decode(self, action: Tensor, batch: torch.Size | None = None) -> Tensor:
        return action

    def random(self, uniform: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.low.to(uniform).lerp(self.high.to(uniform), uniform)


def action_codec(spec: TensorSpec, key: NestedKey = "action") -> ActionCodec:
    """The codec for a spec, batched or not."""
    spec = spec[key] if isinstance(spec, Composite) else spec
    if type(spec) in (Categorical, OneHot):
        return ActionCodec(spec)
    if isinstance(spec, MultiCategorical | MultiOneHot):
        return FactoredCodec(spec)
    if isinstance(spec, Bounded) and spec.dtype.is_floating_point and spec.ndim:
        return BoxCodec(spec)
    raise ValueError(
        "the action spec must be Categorical, OneHot, MultiCategorical, MultiOneHot, or a Bounded "
        f"vector of floats, not {type(spec).__name__} of shape {list(spec.shape)}"
    )


def mask_values(values: Tensor, mask: Tensor | None) -> Tensor:
    """Gives forbidden actions the lowest finite value: infinity would make NaN where all are."""
    if mask is None:
        return values
    lowest = torch.finfo(values.dtype).min
    # An allowed action stays above the forbidden ones even if its value is minus infinity.
    return torch.where(mask.bool(), values.clamp_min(lowest / 2), lowest)
