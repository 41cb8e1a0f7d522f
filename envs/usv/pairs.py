"""Complex arithmetic on pairs ``(x, y)`` of real tensors, since ONNX has no complex numbers."""

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]
TINY = 1e-9


def unit(angle: Tensor) -> Pair:
    return angle.cos(), angle.sin()


def stored(pair: Pair) -> Pair:
    """The same pair, which the compiler then works out once, and not again wherever it is read."""
    x, y = torch.stack(pair).unbind()
    return x, y


def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def over(a: Pair, b: Pair) -> Pair:
    """``a / b``, which stays finite where ``b`` is 0."""
    size = b[0] * b[0] + b[1] * b[1] + TINY
    return times(a, (b[0] / size, -b[1] / size))
