"""Atari scores: human-normalised, the Atari-5 estimate, and baseline curves from a CSV file."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from unicodedata import normalize

import numpy as np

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
ATARI_5_WEIGHTS = {
    "battlezone": 0.3820,
    "doubledunk": 0.0679,
    "namethisgame": 0.3108,
    "phoenix": 0.1241,
    "qbert": 0.0805,
}
"""For the estimate of Aitchison et al. (2023); refitted, not read from their table."""
_COLUMNS = ("game", "agent", "iteration", "mean", "std")
_MAX_BYTES = 2**26


def game_key(game: str) -> str:
    """One spelling for ``BattleZone``, ``battle_zone`` and ``Battle Zone``."""
    return re.sub(r"[\W_]", "", game.lower())


def human_normalised(game: str, score: float) -> float | None:
    """In percent: 0 is random play and 100 a person's. ``None`` for a game without those scores."""
    if game_key(game) not in RANDOM_AND_HUMAN:
        return None
    random, human = RANDOM_AND_HUMAN[game_key(game)]
    return 100 * (score - random) / (human - random)


def atari_5(scores: Mapping[str, float]) -> float | None:
    """The estimated median over 57 games, in percent; ``None`` unless all five games are there."""
    normalised = {game_key(game): human_normalised(game, score) for game, score in scores.items()}
    if not normalised.keys() >= ATARI_5_WEIGHTS.keys():
        return None
    logs = (
        w * math.log10(1 + max(normalised[game] or 0, 0)) for game, w in ATARI_5_WEIGHTS.items()
    )
    return 10 ** sum(logs) - 1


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
    start, separator, columns = _find_header(lines)
    records = {}
    rows = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(rows, start + 2):
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        if len(cells) <= max(map(columns.index, _COLUMNS)) or any(cells[len(columns) :]):
            raise ValueError(f"line {number} has {len(cells)} cells, and the header {len(columns)}")
        records[number] = [cells[columns.index(name)] for name in _COLUMNS]
    if not records:
        raise ValueError("there are no rows under the header")
    numbers = [cell for record in records.values() for cell in record[2:]]
    # 1,234 alone could be either; a cell such as 1,5 shows that commas are decimal marks.
    decimal_commas = any(re.fullmatch(r"-?\d+,(\d{1,2}|\d{4,})", cell) for cell in numbers)
    decimal_commas &= not any("." in cell for cell in numbers)
    curves: dict[str, dict[str, dict[float, list[float]]]] = defaultdict(lambda: defaultdict(dict))
    for number, (game, agent, *cells) in records.items():
        point = [_number(cell, number, decimal_commas) for cell in cells]
        if not (game and agent):
            raise ValueError(f"line {number} has no game or no agent")
        if curves[game_key(game)][agent.lower()].setdefault(point[0], point) != point:
            raise ValueError(
                f"line {number} gives {game}, {agent} a second score for iteration {cells[0]}"
            )
    return {
        game: {
            agent: np.add(sorted(points.values()), [1, 0, 0]) for agent, points in agents.items()
        }
        for game, agents in curves.items()
    }


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            if all(names.count(name) == 1 for name in _COLUMNS):
                return index, separator, names
    raise ValueError(f"no header line has the columns {', '.join(_COLUMNS)}, once each")


def _number(cell: str, line: int, decimal_commas: bool) -> float:
    text = cell.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    try:
        value = float(text.replace(",", ".") if decimal_commas else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"line {line}: {cell!r} is not a plain number such as 1234.5")
    return value
