"""Batches of scenes, and the JSON files that hold them."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.currents import Field
from torchrl_rqiqn.envs.usv.field_table import FieldTable, fields_of
from torchrl_rqiqn.envs.usv.settings import MAX_BEAM_TESTS, MAX_BOATS, MAX_OBJECTS

MAX_MAGNITUDE = 1e5
MAX_FILE_BYTES = 2**28
ABSENT = (1e7, 1e7, 0.0)
"""Pads a scene's vortices or obstacles: no strength or size, and out of every boat's reach."""


@dataclass(frozen=True)
class Scenes:
    """A batch of S scenes.

    Attributes:
        start, goal: ``[S, 2]``.
        heading, speed: ``[S]``, the boat's at the start.
        vortices: ``[S, V, 3]``: x, y and circulation, positive counter-clockwise.
        obstacles: ``[S, O, 3]``: x, y and radius. Rows of either whose third number is 0 are
            padding, so counts may differ between scenes.
        grid: ``[S, 5]``, if any scene has a current: the index of its field's first node, its
            columns and rows, and the metres between those. Node 0 is still water.
        nodes: ``[N, 2]``: east and north in m/s, for all the different fields, row by row.
    """

    start: Tensor
    goal: Tensor
    heading: Tensor
    speed: Tensor
    vortices: Tensor
    obstacles: Tensor
    grid: Tensor | None = None
    nodes: Tensor | None = None

    @property
    def sizes(self) -> tuple[int, int]:
        """The rows of vortices, and of obstacles."""
        return self.vortices.shape[1], self.obstacles.shape[1]

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, index: int | slice | Tensor | list[int]) -> Scenes:
        rows = [index] if isinstance(index, int) else index
        grid = None if self.grid is None else self.grid[rows]
        return Scenes(*(getattr(self, name)[rows] for name in _NAMES), grid=grid, nodes=self.nodes)  # type: ignore[misc]

    @classmethod
    def cat(cls, parts: Sequence[Scenes]) -> Scenes:
        """Joins batches of the same padded sizes."""
        if any(part.grid is not None for part in parts):
            return cls.from_list([record for part in parts for record in part._records()])
        return cls(*(torch.cat([getattr(part, name) for part in parts]) for name in _NAMES))

    @classmethod
    def from_list(cls, records: Any, folder: str | PathLike[str] = ".") -> Scenes:
        """Checks and packs scenes as a scene file has them. Its NetCDF files lie in ``folder``."""
        if not isinstance(records, list) or not 0 < len(records) <= MAX_BOATS:
            raise ValueError(f"expected a list of 1 to {MAX_BOATS:,} scenes")
        scenes, fields = [], FieldTable(Path(folder))
        for number, record in enumerate(records, start=1):
            try:
                scenes.append(_with_land(_checked(record), fields.add(record.get("current"))))
            except ValueError as error:
                raise ValueError(f"scene {number}: {error}") from None
        columns = {name: [scene[name] for scene in scenes] for name in _NAMES}
        for name in ("vortices", "obstacles"):
            width = max(1, *map(len, columns[name]))
            if 8 * width * len(scenes) > MAX_BEAM_TESTS:
                raise ValueError(f"{len(scenes):,} scenes of up to {width} {name} are too many")
            columns[name] = [rows + [ABSENT] * (width - len(rows)) for rows in columns[name]]
        parts = (torch.tensor(columns[name], dtype=torch.float64) for name in _NAMES)
        return cls(*parts, *fields.tensors())

    def to_list(self) -> list[dict[str, Any]]:
        """The scenes as a scene file has them, without padding."""
        records, firsts = self._records(), dict[Field, int]()
        for number, record in enumerate(records, start=1):
            if (field := record.get("current")) is not None:
                first = firsts.setdefault(field, number)
                record["current"] = field.to_record() if first == number else {"same_as": first}
        return records

    def _records(self) -> list[dict[str, Any]]:
        columns = [getattr(self, name).tolist() for name in _NAMES]
        records = [dict(zip(_NAMES, values, strict=True)) for values in zip(*columns, strict=True)]
        for record in records:
            for name in ("vortices", "obstacles"):
                record[name] = [row for row in record[name] if row[2] != 0]
        if self.grid is not None and self.nodes is not None:
            for record, field in zip(records, fields_of(self.grid, self.nodes), strict=True):
                record |= {} if field is None else {"current": field}
        return records

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Scenes:
        """Reads a scene file: a JSON list of scenes. Keys may have any letter case."""
        file = Path(path)
        if not file.is_file():
            raise FileNotFoundError(f"no scene file at {file}")
        try:
            if file.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
            records = json.loads(file.read_bytes(), object_pairs_hook=_fold_keys)
            return cls.from_list(records, file.parent)
        except (ValueError, RecursionError) as error:
            kind = "not valid JSON: " if isinstance(error, json.JSONDecodeError) else ""
            raise ValueError(f"scene file {file}: {kind}{error}") from None

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a scene file, one scene a line."""
        lines = ",\n".join(json.dumps(record) for record in self.to_list())
        Path(path).write_text(f"[\n{lines}\n]\n", encoding="utf-8")


_NAMES = ("start", "goal", "heading", "speed", "vortices", "obstacles")


def _fold_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in folded:
            raise ValueError(f"a scene gives {name!r} twice")
        folded[name] = value
    return folded


def _checked(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with the keys {', '.join(_NAMES)}")
    if unknown := sorted(record.keys() - {*_NAMES, "current"}):
        raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(_NAMES)}, current")
    if missing := [name for name in _NAMES if name not in record]:
        raise ValueError(f"{missing[0]!r} is missing")
    for name in ("start", "goal"):
        _check_row(record[name], 2, name)
    for name in ("heading", "speed"):
        _check_number(record[name], name)
    for name in ("vortices", "obstacles"):
        if not isinstance(record[name], list) or len(record[name]) > MAX_OBJECTS:
            raise ValueError(f"{name} must be a list of at most {MAX_OBJECTS} rows")
        for row in record[name]:
            _check_row(row, 3, f"each row of {name}")
    if record["speed"] < 0:
        raise ValueError(f"speed must be at least 0, not {record['speed']}")
    if any(radius <= 0 for *_, radius in record["obstacles"]):
        raise ValueError("an obstacle's radius must be above 0")
    return record


def _with_land(scene: dict[str, Any], land: list[list[float]]) -> dict[str, Any]:
    for row in land:
        _check_row(row, 3, "its land")
    for name in ("start", "goal"):
        if any(math.dist(scene[name], centre) <= radius for *centre, radius in land):
            raise ValueError(f"its {name} lies on land")
    if len(obstacles := scene["obstacles"] + land) > MAX_OBJECTS:
        raise ValueError(f"with its land, it has over {MAX_OBJECTS} obstacles")
    return scene | {"obstacles": obstacles}


def _check_row(row: Any, length: int, name: str) -> None:
    if not isinstance(row, list | tuple) or len(row) != length:
        raise ValueError(f"{name} must be a list of {length} numbers, not {row!r:.60}")
    for value in row:
        _check_number(value, name)


def _check_number(value: Any, name: str) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and abs(value) <= MAX_MAGNITUDE):
        raise ValueError(f"{name} takes numbers within ±{MAX_MAGNITUDE:,.0f}, not {value!r:.60}")
