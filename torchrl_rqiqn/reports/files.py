"""Writes pictures and reports under names that we chose, and so never over a file of the user's."""

import itertools
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from torchrl_rqiqn._files import write_atomically

_AUTHOR = "torchrl-rqiqn"


def save_figure(figure: Figure, path: Path, named_by_user: bool = False) -> Path:
    """Returns where it went: ``NAME-2.png`` if ``path`` is someone else's."""
    path = path if named_by_user else _free(path, _is_our_picture)
    with write_atomically(path) as file:
        figure.savefig(file, format="png", metadata={"Software": _AUTHOR})
    return path


def save_markdown(text: str, path: Path) -> Path:
    """The same for a page. One of ours that has been edited since is the user's."""
    path, body = _free(path, _is_our_page), text.encode()
    with write_atomically(path) as file:
        file.write(body + _signature(body))
    return path


def _free(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    names = (one for one in itertools.chain([path], numbered) if not one.is_symlink())
    return next(one for one in names if not one.exists() or (one.is_file() and is_ours(one)))


def _is_our_picture(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == _AUTHOR
    except OSError:
        return False


def _signature(body: bytes) -> bytes:
    return f"<!-- {_AUTHOR} {sha256(body).hexdigest()[:16]} -->\n".encode()


def _is_our_page(path: Path) -> bool:
    contents, size = path.read_bytes(), len(_signature(b""))
    return contents[-size:] == _signature(contents[:-size])
