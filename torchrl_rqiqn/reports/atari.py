"""Atari scores: human-normalised, and baseline curves from a CSV file."""

import csv
import re
from collections import defaultdict
from pathlib import Path
from unicodedata import normalize

import numpy as np

from torchrl_rqiqn.tasks.atari import game_key

RANDOM_AND_HUMAN = {
    "alien": (227.75, 7127.7),
    "battlezone": (2360.0, 37187.5),
    "breakout": (1.72, 30.5),
    "doubledunk": (-18.55, -16.4),
    "frostbite": (65.2, 4334.7),
    "namethisgame": (2292.35, 8049.0),
    "phoenix": (761.4, 7242.6),
    "pong": (-20.71, 14.6),
    "qbert": (163.88, 13455.0),
}
_COLUMNS = ("game", "agent", "iteration", "mean", "std")
_MAX_BYTES = 2**26


def human_normalised(game: str, score: float) -> float | None:
    """In percent: 0 is random play and 100 a person's. ``None`` for a game without those scores."""
    if game_key(game) not in RANDOM_AND_HUMAN:
        return None
    random, human = RANDOM_AND_HUMAN[game_key(game)]
    return 100 * (score - random) / (human - random)


def read_baseline(path: Path) -> dict[str, dict[str, np.ndarray]]:
    """For each game and agent, rows ``[T, 3]``: millions of emulator frames, mean and deviation.

    The file counts iterations from 0, and each is a million emulator frames.
    """
    if not path.is_file():
        raise FileNotFoundError(f"no baseline file at {path}")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"larger than the limit of {_MAX_BYTES >> 20} MiB")
        return _parse(normalize("NFKC", path.read_text(encoding="utf-8-sig")).splitlines())
    except UnicodeDecodeError:
        raise ValueError(f"baseline {path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"baseline {path}: {error}") from None


def _parse(lines: list[str]) -> dict[str, dict[str, np.ndarray]]:
    start = next((n for n, line in enumerate(lines) if "iteration" in line.lower()), 0)
    separator = csv.Sniffer().sniff("".join(lines[start : start + 1]), ",;\t|").delimiter
    header, *rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    columns = [name.strip().lower() for name in header]
    if any(columns.count(name) != 1 for name in _COLUMNS):
        raise ValueError(f"the header must have the columns {', '.join(_COLUMNS)}, once each")
    curves: dict[str, dict[str, dict[float, list[float]]]] = defaultdict(lambda: defaultdict(dict))
    for line, row in enumerate(rows, start + 2):
        if not "".join(row).strip():
            continue
        if len(row) <= max(map(columns.index, _COLUMNS)) or "".join(row[len(columns) :]).strip():
            raise ValueError(f"line {line} has {len(row)} cells, and the header {len(columns)}")
        game, agent, *cells = (row[columns.index(name)].strip() for name in _COLUMNS)
        if not (game and agent):
            raise ValueError(f"line {line} has no game or no agent")
        point = [_number(cell, line) for cell in cells]
        if curves[game_key(game)][agent.lower()].setdefault(point[0], point) != point:
            raise ValueError(
                f"line {line} gives {game}, {agent} a second score for iteration {cells[0]}"
            )
    if not curves:
        raise ValueError("there are no rows under the header")
    return {
        game: {
            agent: np.add(sorted(points.values()), [1, 0, 0]) for agent, points in agents.items()
        }
        for game, agents in curves.items()
    }


def _number(cell: str, line: int) -> float:
    """A comma is a decimal mark, or separates thousands before a point. 1,234 could be either."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    elif not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        text = text.replace(",", ".")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
        raise ValueError(f"line {line}: {cell!r} is not a plain number such as 1234.5")
    return float(text)
