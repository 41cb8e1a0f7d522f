"""Importing what a config names. A run folder is data, so nothing is ever imported from one."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

_opened_runs: set[Path] = set()


def never_import_from(run_dir: Path) -> None:
    _opened_runs.add(run_dir.resolve())


def _is_run(folder: Path) -> bool:
    config = folder / "config.yaml"
    return folder in _opened_runs or (config.is_file() and b"format_version" in config.read_bytes())


class _OutsideRuns(PathFinder):
    """Python's own finder, but for modules that lie in a run folder."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = super().find_spec(name, path, target)
        if spec is None or spec.origin is None or spec.origin.startswith(sys.prefix):
            return spec
        file = Path(spec.origin)
        for folder in {*(one.resolve() for one in file.parents), *file.resolve().parents}:
            if _is_run(folder):
                raise ModuleNotFoundError(
                    f"{name} lies in the run folder {folder}, and no code is run from there: "
                    "read it, and move it out if you trust it"
                )
        return spec


def allow_imports_from(folder: Path) -> None:
    """A console script, unlike ``python -m``, does not look for modules in the working folder."""
    if _OutsideRuns not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _OutsideRuns)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def target_class(node: Mapping[str, Any], kind: type, key: str) -> tuple[type, dict[str, Any]]:
    """The class that ``node``'s ``_target_`` names, which must be a ``kind``, and its arguments."""
    from hydra.utils import get_object

    arguments = dict(node)
    name = str(arguments.pop("_target_"))
    try:
        found = get_object(name)
    except (ImportError, ValueError) as error:
        raise ValueError(f"{key}: cannot import {name}: {error.__cause__ or error}") from error
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise ValueError(f"{key}: {name} must be a subclass of {kind.__name__}")
    return found, arguments


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    # A class's own signature may be its metaclass's, as TorchRL's environments have it.
    if isinstance(function, type):
        function = partial(function.__init__, None)  # type: ignore[misc]
    # Not evaluated: an annotation may name what is imported only for type checkers.
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def takes(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in _signature(function).parameters


def call(function: Callable[..., Any], key: str, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's constructor; arguments that it lacks are an error that names ``key``."""
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ValueError(f"{key}: {getattr(function, '__name__', function)}: {error}") from None
    return function(*args, **kwargs)
