"""Heads that turn a state's features into values, and the network that joins one to an encoder."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_rqiqn._rows import for_each_agent

from .encoders import mlp
from .exploration import NoisyLinear


class ValueHead(nn.Module):
    """DQN's head, ``[..., features]`` to ``[..., actions]``, and the base of the others.

    Args:
        hidden: widths of the ReLU layers before the output.
        dueling: split the output into a state's value and centred advantages.
        noisy: use :class:`NoisyLinear` layers.
        scale: multiplies the output; about the size of the returns is best.
        outputs: numbers for each action.
        layer_norm: normalise the hidden layers.
    """

    in_keys: tuple[str, ...] = ()
    out_key = "action_value"
    mixing: Tensor

    def __init__(
        self,
        features: int,
        actions: int,
        hidden: Sequence[int] = (64,),
        *,
        dueling: bool = False,
        noisy: bool = False,
        scale: float = 1.0,
        outputs: int = 1,
        layer_norm: bool = False,
    ) -> None:
        if hasattr(actions, "n"):
            raise TypeError("actions is their number: write env.action_spec.n")
        super().__init__()
        self.in_features = features
        linear = NoisyLinear if noisy else nn.Linear
        self.layers = mlp(features, hidden, layer_norm, linear)
        self.layers.append(linear([features, *hidden][-1], outputs * (actions + dueling)))
        self.dueling, self.noisy, self.scale, self.outputs = dueling, noisy, scale, outputs
        # Value plus centred advantages is a fixed linear map, and one product is its cheapest form.
        mixing = None
        if dueling:
            mixing = torch.cat([torch.eye(actions) - 1 / actions, torch.ones(1, actions)]) * scale
        self.register_buffer("mixing", mixing, persistent=False)

    def values(self, features: Tensor, state_axes: int = 1) -> Tensor:
        """``[..., actions]``, or ``[..., outputs, actions]`` where there are several outputs.

        Args:
            state_axes: how many of the last axes belong to one state, and so share its noise.
        """
        # Flat where possible: on more axes a layer's output is a view, and an in-place ReLU on a
        # view copies gradients.
        values = features.reshape(-1, *features.shape[-state_axes if self.noisy else -1 :])
        *hidden, last = self.layers
        for layer in hidden:
            values = layer(values)
        if not torch.is_autocast_enabled(device := values.device.type):
            return self._output(last(values), features.shape[:-1])
        # In bfloat16, the values of close actions would round to the same number.
        with torch.autocast(device, enabled=False):
            return self._output(
                last(values.to(cast(Tensor, last.weight).dtype)), features.shape[:-1]
            )

    def _output(self, values: Tensor, leading: torch.Size) -> Tensor:
        values = values.view(*leading, values.shape[-1])
        if self.outputs > 1:
            values = values.unflatten(-1, (self.outputs, -1))
        if self.dueling:
            return values @ self.mixing
        return values if self.scale == 1 else values * self.scale

    def forward(self, features: Tensor, *_: Tensor) -> Tensor:
        return self.values(features)


class ImplicitQuantileHead(ValueHead):
    """IQN's head: features ``[..., F]`` and fractions ``[..., T]`` to ``[..., T, actions]``.

    Args:
        cosines: how many of ``cos(pi i tau)`` embed a fraction.
        first_cosine: the lowest ``i``: 0 in the IQN paper, 1 in Dopamine.
        options: those of :class:`ValueHead`.
    """

    in_keys = ("tau",)
    out_key = "quantiles"
    frequencies: Tensor

    def __init__(
        self,
        features: int,
        actions: int,
        hidden: Sequence[int] = (64,),
        *,
        cosines: int = 32,
        first_cosine: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(features, actions, hidden, **options)
        self.embedding = nn.Linear(cosines, features)
        frequencies = math.pi * torch.arange(first_cosine, first_cosine + cosines)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, features: Tensor, *fractions: Tensor) -> Tensor:
        angles = _unbroadcast(fractions[0]).unsqueeze(-1) * self.frequencies
        products = features.unsqueeze(-2) * self.embedding(angles.cos()).relu()
        return self.values(products, state_axes=2)


class FixedQuantileHead(ValueHead):
    """QR-DQN's head: a step function of the fraction with ``quantiles`` steps.

    Use it with ``GridFractions(quantiles)``. Shapes are those of :class:`ImplicitQuantileHead`.
    """

    in_keys = ("tau",)
    out_key = "quantiles"

    def __init__(
        self,
        features: int,
        actions: int,
        hidden: Sequence[int] = (64,),
        *,
        quantiles: int = 32,
        **options: Any,
    ) -> None:
        super().__init__(features, actions, hidden, outputs=quantiles, **options)

    def forward(self, features: Tensor, *fractions: Tensor) -> Tensor:
        steps = self.values(features).reshape(*features.shape[:-1], self.outputs, -1)
        index = (_unbroadcast(fractions[0]) * self.outputs).long().clamp(0, self.outputs - 1)
        # Along the last axis, gathering is several times faster.
        actions = steps.shape[-1]
        flat = torch.arange(actions, device=index.device).add(index.unsqueeze(-1), alpha=actions)
        picked = steps.flatten(-2).gather(-1, flat.flatten(-2).expand(*features.shape[:-1], -1))
        return picked.unflatten(-1, (-1, actions))


class CategoricalHead(ValueHead):
    """C51's head: features ``[..., F]`` to logits ``[..., actions, atoms]``."""

    out_key = "logits"

    def __init__(
        self,
        features: int,
        actions: int,
        hidden: Sequence[int] = (64,),
        *,
        atoms: int = 51,
        **options: Any,
    ) -> None:
        super().__init__(features, actions, hidden, outputs=atoms, **options)

    def forward(self, features: Tensor, *_: Tensor) -> Tensor:
        return self.values(features).transpose(-1, -2)

    @torch.no_grad()
    def move_atoms(self, old: Tensor, new: Tensor) -> None:
        """Keeps about the same distributions when the support ``[atoms]`` becomes ``new``."""
        nearest = (new.unsqueeze(-1) - old).abs().argmin(-1)
        beyond = ((new < old[0]) | (new > old[-1])).unsqueeze(-1)
        for parameter in self.layers[-1].parameters():
            by_atom = parameter.view(self.outputs, -1)
            # An atom beyond the old ends gets the mean logit, far below a learned peak.
            by_atom.copy_(torch.where(beyond, by_atom.mean(0), by_atom[nearest]))


class ValueNetwork(TensorDictModuleBase):
    """``head(encoder(*entries))`` as a TensorDict module; with a quantile head, a quantile network.

    Args:
        encoder: any module from the entries that ``in_keys`` names to features ``[..., F]``.
            Floating-point entries reach it in the head's dtype.
    """

    def __init__(
        self, encoder: nn.Module, head: ValueHead, in_keys: Sequence[NestedKey] = ("observation",)
    ) -> None:
        super().__init__()
        self.encoder, self.head, self.observation_keys = encoder, head, list(in_keys)
        self.in_keys, self.out_keys = [*in_keys, *head.in_keys], [head.out_key]

    def features(self, tensordict: TensorDictBase) -> Tensor:
        """The encoder's output ``[..., F]``."""
        dtype = cast(Tensor, self.head.layers[-1].weight).dtype
        entries = [tensordict[key] for key in self.observation_keys]
        return self.encoder(*(x.to(dtype) if x.is_floating_point() else x for x in entries))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        features, head = self.features(tensordict), self.head
        if features.shape[-1] != head.in_features:
            raise ValueError(
                f"the encoder gives {features.shape[-1]} features, and the head takes "
                f"{head.in_features}: leave out your network's output layer, and give the "
                "head the width of the layer before it"
            )
        values = head(features, *(for_each_agent(tensordict[k], features) for k in head.in_keys))
        return tensordict.set(head.out_key, values)


def _unbroadcast(tau: Tensor) -> Tensor:
    """Fractions that a whole batch shares arrive as a broadcast view: keep one copy of them."""
    for axis in range(tau.ndim - 1):
        if tau.stride(axis) == 0:
            tau = tau.narrow(axis, 0, 1)
    return tau
