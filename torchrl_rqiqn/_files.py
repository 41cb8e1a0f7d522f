"""Files that are whole or absent, carry a format version, and run no code when loaded."""

import os
import pickle
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


class DamagedFileError(ValueError):
    """A saved file is cut short, altered, or not one of ours."""


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Writes beside ``path``, syncs, and renames; on any failure ``path`` is as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"could not save {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)
    if hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder
        folder = os.open(path.parent, os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def check_version(contents: Any, newest: int, path: Path) -> None:
    version = contents.get("format_version") if isinstance(contents, dict) else None
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} has no format version: this library did not write it")
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {newest}: "
            "upgrade torchrl-rqiqn"
        )


def save_tensors(contents: dict[str, Any], path: Path, version: int) -> None:
    import torch

    with write_atomically(path) as file:
        try:
            torch.save({"format_version": version, **contents}, file)
        except RuntimeError as error:
            # After a failed write, torch fails again while closing its archive, and hides why.
            raise error.__context__ or error from None


def load_tensors(path: Path, newest: int, mapped: bool = False) -> dict[str, Any]:
    """Loads onto the CPU.

    Args:
        mapped: read tensors only when they are used. Copy what is kept, since Windows can neither
            replace nor delete a file while it is mapped.
    """
    import torch

    try:
        with zipfile.ZipFile(path) as archive:
            # torch.load checks no checksums, and would take altered weights.
            if (entry := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"{entry} fails its checksum")
        contents = torch.load(path, "cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError:
        raise DamagedFileError(f"{path} holds more than tensors and plain values") from None
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, NotImplementedError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from None
    check_version(contents, newest, path)
    return contents
