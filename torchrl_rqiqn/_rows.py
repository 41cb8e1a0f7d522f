"""What a transform needs for TorchRL's partial step, in which only some environments move."""

from collections.abc import Sequence

from torch import Tensor


def with_rows(wholes: Sequence[Tensor], rows: Tensor, parts: Sequence[Tensor]) -> list[Tensor]:
    """Copies of ``wholes`` ``[B, ...]``, with ``rows`` ``[R]`` from ``parts`` ``[R, ...]``."""
    return [whole.index_copy(0, rows, part) for whole, part in zip(wholes, parts, strict=True)]


def for_each_agent(tau: Tensor, like: Tensor) -> Tensor:
    """``tau`` ``[*batch, T]``, with an axis of 1 for each axis of agents that ``like`` has more."""
    while 1 < tau.ndim < like.ndim:
        tau = tau.unsqueeze(-2)
    return tau
