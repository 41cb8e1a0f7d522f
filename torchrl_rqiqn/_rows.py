"""What a transform needs for TorchRL's partial step, in which only some environments move."""

from collections.abc import Sequence

from torch import Tensor


def with_rows(wholes: Sequence[Tensor], rows: Tensor, parts: Sequence[Tensor]) -> list[Tensor]:
    """Copies of ``wholes`` ``[B, ...]``, with ``rows`` ``[R]`` from ``parts`` ``[R, ...]``."""
    return [whole.index_copy(0, rows, part) for whole, part in zip(wholes, parts, strict=True)]
