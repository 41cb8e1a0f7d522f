"""The scenes' fields of currents in one table, so that a batch reads them with one lookup."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.currents import MAX_CELLS, Field
from torchrl_rqiqn.envs.usv.netcdf import read_currents
from torchrl_rqiqn.envs.usv.settings import MAX_OBJECTS

Entry = tuple[list[float], list[list[float]]]
"""A field's row of ``Scenes.grid``, and its land."""
_STILL: Entry = ([0, 1, 1, 1, 1], [])


class FieldTable:
    """Takes each scene's ``"current"`` in turn. A field that comes again is kept once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.nodes, self.count = folder, [np.zeros((1, 2))], 1
        self.scenes: list[Entry] = []
        self._known: dict[Any, Entry] = {}

    def add(self, current: Any) -> list[list[float]]:
        """Returns the field's land, as obstacles."""
        self.scenes.append(_STILL if current is None else self._entry(current))
        return self.scenes[-1][1]

    def _entry(self, current: Any) -> Entry:
        if isinstance(current, dict) and current.keys() == {"same_as"}:
            if current["same_as"] not in range(1, len(self.scenes) + 1):
                raise ValueError("same_as must be the number of an earlier scene, counted from 1")
            return self.scenes[int(current["same_as"]) - 1]
        key = current if isinstance(current, Field) else json.dumps(current, sort_keys=True)
        if key not in self._known:
            field = self._field(current)
            rows, columns, _ = field.flow.shape
            grid = [self.count, columns, rows, *field.spacing]
            self.count += rows * columns
            if self.count > MAX_CELLS:
                raise ValueError(f"the fields of currents have over {MAX_CELLS:,} nodes in all")
            self.nodes.append(field.without_land().flow.reshape(-1, 2))
            self._known[key] = grid, field.land_discs(MAX_OBJECTS)
        return self._known[key]

    def _field(self, current: Any) -> Field:
        if isinstance(current, Field):
            return current
        if isinstance(current, list | tuple) and len(current) == 2:
            return Field.from_record({"east": [current[:1]], "north": [current[1:]], "spacing": 1})
        if not isinstance(current, dict):
            raise ValueError(
                f"current must be [east, north], a grid or a file, not {current!r:.60}"
            )
        if "file" not in current:
            return Field.from_record(current)
        try:
            options = dict(current)
            return read_currents(self.folder / Path(options.pop("file")).expanduser(), **options)
        except TypeError as error:
            raise ValueError(f"current: {error}") from None

    def tensors(self) -> list[Tensor]:
        """``Scenes.grid`` and ``Scenes.nodes``, or nothing if no scene has a current."""
        if self.count == 1:
            return []
        grid = torch.tensor([row for row, _ in self.scenes], dtype=torch.float64)
        return [grid, torch.from_numpy(np.concatenate(self.nodes))]


def fields_of(grid: Tensor, nodes: Tensor) -> list[Field | None]:
    """Each scene's field, from the table's tensors."""
    fields: dict[float, Field | None] = {0: None}
    for first, columns, rows, across, up in grid.unique(dim=0).tolist():
        flow = nodes[int(first) : int(first + rows * columns)].cpu().double().numpy()
        fields.setdefault(first, Field(flow.reshape(int(rows), int(columns), 2), (across, up)))
    return [fields[first] for first in grid[:, 0].tolist()]
