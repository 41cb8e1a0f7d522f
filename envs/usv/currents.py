"""Gridded currents, as scene files give them, and their land as obstacles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_CELLS = 2**22
"""Of all the different fields in one file."""
MAX_SPEED = 100.0


@dataclass(frozen=True, eq=False)
class Field:
    """Currents at the nodes of a grid, whose first node is the map's origin.

    Attributes:
        flow: ``[rows, columns, 2]``, east and north in m/s, with the southern row first. NaN is
            land. A single node is a uniform current.
        spacing: the metres between columns, and between rows.
    """

    flow: np.ndarray
    spacing: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        if (np.abs(self.flow) > MAX_SPEED).any():
            raise ValueError(f"a current is above {MAX_SPEED:g} m/s: check its units and gaps")
        if not all(1e-3 <= metres <= 1e6 for metres in self.spacing):
            raise ValueError(f"nodes must be 0.001 to 1,000,000 m apart, not {self.spacing}")
        if self.land.all():
            raise ValueError("the current has no water")

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Field:
        if record.keys() != {"east", "north", "spacing"}:
            raise ValueError("a grid of currents has the keys east, north and spacing")
        spacing = _numbers(record["spacing"], "spacing")
        if spacing.shape not in ((), (2,)):
            raise ValueError("spacing must be one or two numbers")
        east, north = (_numbers(record[name], name) for name in ("east", "north"))
        if east.ndim != 2 or east.shape != north.shape or not east.size:
            raise ValueError("east and north must be lists of as many rows, all of one length")
        return cls(np.stack([east, north], -1), tuple(np.broadcast_to(spacing, 2).tolist()))

    def to_record(self) -> Any:
        if self.flow.size == 2:
            return self.flow.ravel().tolist()
        east, north = np.moveaxis(self.flow, -1, 0).tolist()
        return {"east": east, "north": north, "spacing": list(self.spacing)}

    @property
    def land(self) -> np.ndarray:
        return np.isnan(self.flow).any(-1)

    def without_land(self) -> Field:
        """With still water in its place."""
        return Field(np.where(self.land[..., None], 0, self.flow), self.spacing)

    def land_discs(self, most: int) -> list[list[float]]:
        """Rows of x, y and radius that cover every node of land, and none of water."""
        left = self.land
        if not left.any():
            return []
        from scipy.ndimage import distance_transform_edt

        (across, up), discs = self.spacing, list[list[float]]()
        # A disc stops short of the nearest water by less than half a cell, so that discs overlap.
        reach = distance_transform_edt(left, (up, across)) - 0.25 * min(self.spacing)
        y, x = np.indices(left.shape) * np.array([up, across]).reshape(2, 1, 1)
        while left.any():
            if len(discs) == most:
                raise ValueError(f"its land needs over {most} obstacles: take a smaller part of it")
            node = np.unravel_index(np.where(left, reach, 0).argmax(), left.shape)
            discs.append([float(x[node]), float(y[node]), float(reach[node])])
            left &= np.hypot(x - x[node], y - y[node]) > reach[node]
        return discs


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.array(values, float)  # null becomes NaN
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"{name} must hold numbers, in rows of one length") from None
