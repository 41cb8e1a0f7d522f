"""Reads a field of currents from a CF NetCDF file."""

import math
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from torchrl_rqiqn._checks import positive
from torchrl_rqiqn.envs.usv.currents import MAX_CELLS, Field

_METRES_IN_A_DEGREE = 111_195.0
_LENGTHS = {"m|met(er|re)s?": 1.0, "cm|centimet(er|re)s?": 0.01, "km|kilomet(er|re)s?": 1000.0}
_PER_SECOND = r"( ?/ ?| per )s(ec(ond)?)?|[ .*]?s(ec(ond)?)?(\^|\*\*)?-1"
_SPEEDS = {f"({length})({_PER_SECOND})": size for length, size in _LENGTHS.items()}
_SPEEDS["knots?|kts?|kn"] = 1852 / 3600
_DEGREES = {"x": "degrees?_?e(ast)?", "y": "degrees?_?n(orth)?"}
_AXES = {
    "x": "x|lon|longitude|projection_x_coordinate",
    "y": "y|lat|latitude|projection_y_coordinate",
}


def read_currents(
    file: str | PathLike[str],
    x: Sequence[float] | None = None,
    y: Sequence[float] | None = None,
    size: float | None = 50.0,
    top_speed: float | None = None,
    east: str | None = None,
    north: str | None = None,
    select: Mapping[str, int] | None = None,
) -> Field:
    """A part of the file's currents, with its south-western node at the map's origin.

    Args:
        x, y: the part's lowest and highest coordinates, in the file's own unit; by default all.
        size: the metres that its longer side becomes. ``None`` keeps its true size.
        top_speed: the m/s that its fastest current becomes. ``None`` keeps the true speeds.
        east, north: the variables, if their ``standard_name`` does not single them out.
        select: an index for each other axis with several entries, such as ``{"time": 0}``.
    """
    if find_spec("xarray") is None:
        raise ValueError("NetCDF needs its extra: pip install 'torchrl-rqiqn[currents]'")
    import xarray

    positive(size=size, top_speed=top_speed)
    if any(ends is not None and len(ends) != 2 for ends in (x, y)):
        raise ValueError("x and y must each be two numbers")
    if not Path(file).is_file():
        raise ValueError(f"there is no file of currents at {file}")
    try:
        with xarray.open_dataset(Path(file), decode_times=False) as data:
            parts = [_variable(data, east, "east", "x"), _variable(data, north, "north", "y")]
            flow, spacing = _gridded(parts, {"x": x, "y": y}, dict(select or {}))
    except (OSError, IndexError, ValueError) as error:
        raise ValueError(f"{file}: {str(error).splitlines()[0]}") from None
    if size is not None:
        spacing *= size / (spacing * (np.array(flow.shape[1::-1]) - 1)).max()
    field = Field(flow, tuple(spacing.tolist()))
    if top_speed is None or not (fastest := np.nanmax(np.linalg.norm(flow, axis=-1))):
        return field
    return Field(flow * (top_speed / fastest), field.spacing)


def _variable(data: Any, name: str | None, towards: str, axis: str) -> Any:
    if name is None:
        standard = rf"(\w+_)?({towards}ward_sea_water_velocity|sea_water_{axis}_velocity)"
        found = [
            key for key in data if re.fullmatch(standard, _attribute(data[key], "standard_name"))
        ]
        if len(found) > 1:
            raise ValueError(
                f"it has several {towards}ward currents: set {towards} to one of {found}"
            )
        name = next(iter(found), None)
    if name not in data:
        raise ValueError(f"it has no {towards}ward current: set {towards} to one of {list(data)}")
    return data[name]


def _attribute(variable: Any, name: str) -> str:
    return str(variable.attrs.get(name, "")).strip().lower()


def _unit(variable: Any, known: dict[str, float]) -> float:
    text = _attribute(variable, "units")
    for pattern, size in known.items():
        if re.fullmatch(pattern, text):
            return size
    raise ValueError(f"{variable.name} has the unknown unit {text!r}")


def _axis(variable: Any, axis: str) -> str:
    for name in set(variable.dims) & set(variable.coords):
        words = (
            name.lower(),
            *(_attribute(variable[name], key) for key in ("axis", "standard_name")),
        )
        in_degrees = re.fullmatch(_DEGREES[axis], _attribute(variable[name], "units"))
        if in_degrees or any(re.fullmatch(_AXES[axis], word) for word in words):
            return name
    raise ValueError(f"{variable.name} has no {axis} axis: regrid it to longitude and latitude")


def _gridded(
    parts: list[Any], limits: dict[str, Any], select: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The flow ``[rows, columns, 2]`` in m/s on an even grid, and that grid's spacing in metres."""
    if parts[0].dims != parts[1].dims:
        raise ValueError("its two currents lie on different grids: regrid them to one")
    names = {axis: _axis(parts[0], axis) for axis in "xy"}
    crop = {names[axis]: slice(*sorted(ends)) for axis, ends in limits.items() if ends}
    spelt = {name.lower(): name for name in parts[0].dims}  # a scene file's keys are lower case
    select = {spelt.get(name, name): index for name, index in select.items()}
    cropped = [part.isel(select).sortby(list(names.values())).sel(crop) for part in parts]
    sizes = dict(cropped[0].sizes)
    counts = {name: sizes.pop(name) for name in names.values()}
    if others := [name for name, size in sizes.items() if size > 1]:
        raise ValueError(f'it has several of {others[0]}: add "select": {{"{others[0]}": 0}}')
    if min(counts.values()) < 2 or math.prod(counts.values()) > MAX_CELLS:
        raise ValueError(f"x and y must take in 2 by 2 to {MAX_CELLS:,} nodes, not {counts}")
    given = {name: cropped[0][name].to_numpy().astype(float) for name in counts}
    even = {name: np.linspace(line[0], line[-1], len(line)) for name, line in given.items()}
    steps = np.array([line[1] - line[0] for line in even.values()])
    # Interpolating spreads the land's NaN to its neighbours, so even axes are left alone.
    uneven = {
        name: line
        for (name, line), step in zip(even.items(), steps, strict=True)
        if np.abs(line - given[name]).max() > 0.05 * step
    }
    flow = [
        _unit(part, _SPEEDS)
        * (part.interp(uneven) if uneven else part)
        .squeeze()
        .transpose(*reversed(counts))
        .to_numpy()
        for part in cropped
    ]
    degree = _METRES_IN_A_DEGREE * np.array([math.cos(math.radians(even[names["y"]].mean())), 1])
    metres = [
        _unit(parts[0][names[axis]], _LENGTHS | {f"{_DEGREES[axis]}|degrees?": size})
        for axis, size in zip("xy", degree, strict=True)
    ]
    return np.stack(flow, -1).astype(float), steps * metres
