"""Encoders: observations to features."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from tensordict import NestedKey
from torch import Tensor, nn
from torchrl.data import Bounded, Categorical, Composite, TensorSpec

from torchrl_rqiqn.envs.actions import BoxCodec

from .modes import evaluation_mode

_WIDEST_BOUND = 1e4
"""Bounds further apart than this stand for "unbounded" in practice, and say nothing of scale."""

NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_LAYERS = ((16, 3, 1), (32, 3, 2))


def mlp(
    inputs: int,
    hidden: Sequence[int],
    layer_norm: bool = False,
    linear: Callable[[int, int], nn.Module] = nn.Linear,
) -> nn.Sequential:
    """ReLU layers of the given widths; ``[..., inputs]`` to ``[..., hidden[-1]]``."""
    layers = nn.Sequential()
    for before, after in zip([inputs, *hidden], hidden, strict=False):
        layers.append(linear(before, after))
        if layer_norm:
            layers.append(nn.LayerNorm(after))
        layers.append(nn.ReLU(inplace=True))
    return layers


def initialise(network: nn.Module, scheme: str) -> None:
    """Redraws the weights as Dopamine does, or by Xavier's rule; ``"torch"`` leaves them."""
    for layer in network.modules():
        if scheme == "torch" or not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        if scheme == "xavier":
            nn.init.xavier_uniform_(layer.weight)
        else:
            bound = 3**0.25 / math.sqrt(layer.weight[0].numel())
            nn.init.uniform_(layer.weight, -bound, bound)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


class WithLayers(nn.Module):
    """A user's encoder and an MLP after it. A run on ``example`` ``[B, ...]`` shows its width."""

    def __init__(
        self, module: nn.Module, example: Sequence[Tensor], hidden: Sequence[int], layer_norm: bool
    ) -> None:
        super().__init__()
        shapes = ", ".join(f"{one.dtype} {list(one.shape)}" for one in example)
        try:
            with torch.no_grad(), evaluation_mode(module.modules()):
                features = module(*(x.float() if x.is_floating_point() else x for x in example))
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"the encoder fails on observations of {shapes}: {error}") from error
        if not isinstance(features, Tensor) or features.shape[:-1] != example[0].shape[:1]:
            raise ValueError(f"the encoder must turn {shapes} into one row of features for each")
        self.module, self.layers = module, mlp(features.shape[1], hidden, layer_norm)
        self.features = [features.shape[1], *hidden][-1]

    def forward(self, *entries: Tensor) -> Tensor:
        return self.layers(self.module(*entries))


class JoinedEncoder(nn.Module):
    """An MLP over an encoder's ``features`` and more vectors, such as a critic's action.

    Args:
        specs: the bounded specs of those vectors, which come last among the entries. Each is
            scaled to lie between -1 and 1.
    """

    centre: Tensor
    half_width: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        features: int,
        specs: Sequence[TensorSpec],
        hidden: Sequence[int],
        layer_norm: bool = True,
    ) -> None:
        super().__init__()
        codecs = [BoxCodec(spec) for spec in specs]
        low, high = (
            torch.cat([getattr(c, end) for c in codecs]).float() for end in ("low", "high")
        )
        self.register_buffer("centre", low / 2 + high / 2)
        self.register_buffer("half_width", torch.where(high > low, (high - low) / 2, 1))
        self.encoder, self.count, width = encoder, len(specs), features + len(low)
        self.layers, self.features = mlp(width, hidden, layer_norm), [width, *hidden][-1]

    def forward(self, *entries: Tensor) -> Tensor:
        joined = (torch.cat(entries[-self.count :], -1) - self.centre) / self.half_width
        return self.layers(torch.cat([self.encoder(*entries[: -self.count]), joined], -1))


class ImageEncoder(nn.Module):
    """Convolutions over uint8 images ``[..., C, H, W]``, flattened to ``[..., features]``.

    Args:
        shape: one image's.
        layers: each convolution's channels, kernel and stride.
        same_padding: pad as TensorFlow's "SAME" does, which Dopamine's networks use.
        channels_last: the images are ``[..., H, W, C]``.
        subtract_background: take off what :meth:`fit` finds, and amplify what remains. Small
            moving things then stand out from the first update on.
    """

    offset: Tensor | None
    gain: Tensor | float

    def __init__(
        self,
        shape: Sequence[int],
        layers: Sequence[Sequence[int]] = NATURE_LAYERS,
        same_padding: bool = False,
        channels_last: bool = False,
        subtract_background: bool = False,
    ) -> None:
        super().__init__()
        self.channels_last = channels_last
        channels, *sides = (shape[2], *shape[:2]) if channels_last else shape
        self.gain = 1 / 64 if subtract_background else 1 / 255
        offset = torch.zeros(*sides, channels) if subtract_background else None
        self.register_buffer("offset", offset)
        self.layers = nn.Sequential()
        for width, kernel, stride in layers:
            pads = [(kernel - (side % stride or stride)) * same_padding for side in sides]
            if any(pads):
                halves = [half for pad in pads[::-1] for half in (pad // 2, pad - pad // 2)]
                self.layers.append(nn.ZeroPad2d(tuple(halves)))  # type: ignore[arg-type]
            self.layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.ReLU(inplace=True)])
            sides = [
                (side + pad - kernel) // stride + 1 for side, pad in zip(sides, pads, strict=True)
            ]
            channels = width
        if min(sides) < 1:
            raise ValueError(f"images of shape {list(shape)} are too small for layers {layers}")
        self.features = channels * sides[0] * sides[1]

    def fit(self, frames: Tensor) -> None:
        """Takes each pixel's median over grey frames ``[N, H, W]`` as the background."""
        if self.offset is not None:
            self.offset.copy_(frames.median(0).values.unsqueeze(-1))

    def forward(self, images: Tensor) -> Tensor:
        flat = images.reshape(-1, *images.shape[-3:])
        # Convolutions are fastest channels-last, and bytes are cheaper to reorder than floats.
        flat = flat if self.channels_last else torch.stack(flat.unbind(1), -1)
        scaled = flat.to(cast(Tensor, self.layers[-2].weight).dtype, copy=True)
        scaled = (scaled if self.offset is None else scaled.sub_(self.offset)).mul_(self.gain)
        maps = self.layers(scaled.permute(0, 3, 1, 2))
        return maps.permute(0, 2, 3, 1).reshape(*images.shape[:-3], self.features)


class ObservationEncoder(nn.Module):
    """Encodes any mix of vectors, integers and images, chosen by their specs, then applies an MLP.

    Integers become one-hot. uint8 images, and stacks of them, go through convolutions, divided by
    their largest value. Other numbers are scaled and then compressed by ``asinh``, which is the
    identity near 0. The scales come from the spec's bounds, or better from :meth:`fit`.

    Args:
        spec: an unbatched composite spec. ``in_keys`` lists its leaves in the order of ``forward``.
        convolve_stacks: false treats a stack of colour images as plain numbers.

    Example:
        >>> spec = Composite(cell=Categorical(5), speed=Bounded(0, 9, (2,)))
        >>> encoder = ObservationEncoder(spec, hidden=[16])
        >>> encoder(*(spec.rand([3])[key] for key in encoder.in_keys)).shape
        torch.Size([3, 16])
    """

    def __init__(
        self,
        spec: Composite,
        hidden: Sequence[int] = (128, 128),
        layer_norm: bool = True,
        convolve_stacks: bool = True,
    ) -> None:
        super().__init__()
        self.in_keys: list[NestedKey] = list(spec.keys(include_nested=True, leaves_only=True))
        parts = [_part_for(spec[key], convolve_stacks) for key in self.in_keys]
        width = sum(part.features for part in parts)
        self.parts, self.layers = nn.ModuleList(parts), mlp(width, hidden, layer_norm)
        self.features = [width, *hidden][-1]

    def fit(self, *entries: Tensor) -> None:
        """Sets the scales from samples ``[N, ...]`` of each entry, so that units do not matter."""
        for part, entry in zip(self.parts, entries, strict=True):
            if isinstance(part, _Scaled | _ScaledImages):
                part.fit(entry)

    def forward(self, *entries: Tensor) -> Tensor:
        encoded = [part(entry) for part, entry in zip(self.parts, entries, strict=True)]
        return self.layers(encoded[0] if len(encoded) == 1 else torch.cat(encoded, -1))


class _OneHot(nn.Module):
    classes: Tensor

    def __init__(self, spec: Categorical) -> None:
        super().__init__()
        count = int(spec.nvec.max()) if hasattr(spec, "nvec") else int(spec.n)
        self.axes, self.features = spec.ndim, count * spec.shape.numel()
        self.register_buffer("classes", torch.arange(float(count)), persistent=False)

    def forward(self, integers: Tensor) -> Tensor:
        hot = integers.unsqueeze(-1) == self.classes
        return hot.flatten(-1 - self.axes).to(self.classes.dtype)


class _Scaled(nn.Module):
    centre: Tensor
    half_width: Tensor

    def __init__(self, spec: TensorSpec) -> None:
        super().__init__()
        self.axes, self.features = spec.ndim, spec.shape.numel()
        low = high = torch.zeros(self.features)
        if isinstance(spec, Bounded):
            low, high = spec.low.float().flatten(), spec.high.float().flatten()
        self._bounded = bounded = (high > low) & (high - low <= _WIDEST_BOUND)
        self.register_buffer("centre", torch.where(bounded, (low + high) / 2, 0))
        self.register_buffer("half_width", torch.where(bounded, (high - low) / 2, 1))

    def fit(self, numbers: Tensor) -> None:
        """The mean and deviation of each number that varies."""
        samples = numbers.reshape(len(numbers), -1).cpu().double()
        deviation, mean = torch.std_mean(samples, 0)
        varies = deviation > torch.finfo(torch.float32).eps * mean.abs()
        # A constant may vary later. Its own size, its bounds or its neighbours hint at its unit.
        neighbours = deviation[varies].median() if varies.any() else 1.0
        guess = mean.abs().where(mean != 0, self.half_width.cpu().where(self._bounded, neighbours))
        self.centre.copy_(mean)
        self.half_width.copy_(deviation.where(varies, guess))

    def forward(self, numbers: Tensor) -> Tensor:
        flat = numbers.unsqueeze(-1).flatten(-1 - self.axes).to(self.centre.dtype)
        return ((flat - self.centre) / self.half_width).asinh()


class _ScaledImages(ImageEncoder):
    """An image ``[H, W, C]`` or ``[C, H, W]``, or a stack of them, whose gain is saved."""

    def __init__(self, spec: TensorSpec) -> None:
        *stack, first, middle, last = spec.shape
        channels_last = last <= first
        channels, sides = (last, (first, middle)) if channels_last else (first, (middle, last))
        channels *= stack[0] if stack else 1
        large = min(sides) >= 36
        super().__init__(
            (*sides, channels) if channels_last else (channels, *sides),
            NATURE_LAYERS if large else _SMALL_LAYERS,
            same_padding=not large,
            channels_last=channels_last,
        )
        self.stacked = bool(stack)
        del self.gain
        top = float(spec.high.max()) if isinstance(spec, Bounded) else 255
        self.register_buffer("gain", torch.tensor(1 / (top or 255)))

    def fit(self, frames: Tensor) -> None:
        if top := float(frames.max()):
            cast(Tensor, self.gain).fill_(1 / top)

    def forward(self, images: Tensor) -> Tensor:
        if self.stacked and self.channels_last:
            images = images.movedim(-4, -2).flatten(-2)
        elif self.stacked:
            images = images.flatten(-4, -3)
        return super().forward(images)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        state.setdefault(f"{prefix}gain", torch.tensor(1 / 255))  # format 1 saved none
        super()._load_from_state_dict(state, prefix, *rest)


def _part_for(spec: TensorSpec, convolve_stacks: bool) -> _ScaledImages | _OneHot | _Scaled:
    if spec.dtype == torch.uint8 and (spec.ndim == 3 or (spec.ndim == 4 and convolve_stacks)):
        return _ScaledImages(spec)
    if isinstance(spec, Categorical) and spec.dtype != torch.bool:
        return _OneHot(spec)
    return _Scaled(spec)
