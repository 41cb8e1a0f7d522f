"""CSV logs with a row for each step, read in pieces."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from .recordings import PIECE, recording

_HEAD_BYTES = 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_READING = re.compile(r"(?i)\W*(\d[^/]*$|(nan|n/?a|null|none|inf|infinity|true|false)$)|#")
"""A number, or what stands for a missing one, as no unit does."""
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass
class LogColumns:
    """A row has an observation, the action that was taken on seeing it, and that action's reward.

    Attributes:
        episode: a new episode begins wherever this column changes.
    """

    observation: list[str]
    action: list[str]
    reward: str | None = None
    episode: str | None = None

    def __post_init__(self) -> None:
        if not self.observation:
            raise ValueError("observation must list at least one column")
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"the column {twice[0]!r} is named twice")

    @property
    def numeric(self) -> list[str]:
        return [*self.observation, *self.action, *filter(None, [self.reward])]

    @property
    def names(self) -> list[str]:
        return [*self.numeric, *filter(None, [self.episode])]


class CsvLog:
    """A log as a series of rollouts, each step with the ``"row"`` at which it ends.

    Rows count from 1 below the header, which is the first line that has all the columns, with
    any row of units under it. Blank lines are skipped. Any other gap, and any cell that is not a
    finite number, is an error that names the row. It needs the ``logs`` extra.

    Args:
        decimal_comma: read 1,250 as 1.25. By default that is done if the first rows show it.

    Attributes:
        rows: how many have been read so far.
    """

    def __init__(
        self, path: str | PathLike[str], columns: LogColumns, decimal_comma: bool = False
    ) -> None:
        if not (find_spec("pandas") and find_spec("charset_normalizer")):
            raise ValueError("reading a log needs its extra: pip install 'torchrl-rqiqn[logs]'")
        self.path, self.columns, self.rows = Path(path), columns, 0
        self._encoding, lines = self._head()
        self._header_line, self._delimiter, header = self._header(lines)
        self._width, self._places = len(header), [self._place(n, header) for n in columns.names]
        self._numeric = self._places[: len(columns.numeric)]
        first = csv.reader(lines[self._header_line + 1 :][:1000], delimiter=self._delimiter)
        rows = [[row[at].strip() for at in self._numeric if at < len(row)] for row in first]
        if rows and any(rows[0]) and not any(map(_READING.match, rows[0])):  # a row of units
            self._header_line += 1
        cells = [cell for row in rows for cell in row]
        shown = any(_DECIMAL_COMMA.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells)
        self._decimal = "," if decimal_comma or shown else "."

    def _head(self) -> tuple[str, list[str]]:
        from charset_normalizer import from_bytes

        if not self.path.is_file():
            raise FileNotFoundError(f"there is no log file {self.path}")
        with self.path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES and (end := head.rfind(b"\n")) > 0:
            head = head[: end + end % 2]  # whole characters, in UTF-16 too
        readable = from_bytes(head, threshold=1, cp_isolation=_ENCODINGS)
        text = min(readable, key=lambda one: _ENCODINGS.index(one.encoding), default=None)
        if text is None or "\0" in str(text):
            raise ValueError(f"{self.path} is not text: save it as CSV in UTF-8")
        return text.encoding, re.split(r"\r\n?|\n", str(text))

    def _header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """The line that has the most of the named columns, its delimiter, and its cells."""
        wanted = set(map(_folded, self.columns.names))
        found = [
            (
                number,
                delimiter,
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)),
            )
            for number, line in enumerate(line[: 2**17] for line in lines[:200])
            for delimiter in ",;\t|"
        ]

        return max(
            found, key=lambda one: (len(wanted & set(map(_folded, one[2]))), len(one[2]) > 1)
        )

    def _place(self, name: str, header: list[str]) -> int:
        places = [at for at, cell in enumerate(header) if cell.strip() == name]
        places = places or [at for at, cell in enumerate(header) if _folded(cell) == _folded(name)]
        if len(places) > 1:
            raise ValueError(f"{self.path} has {len(places)} columns called {name!r}")
        if not places:
            known = ", ".join(repr(cell[:40]) for cell in header[:50]) or "nothing"
            raise ValueError(f"{self.path} has no column {name!r}; it has {known}")
        return places[0]

    def __iter__(self) -> Iterator[TensorDictBase]:
        columns, self.rows, last = self.columns, 0, None
        sizes = np.cumsum([len(columns.observation), len(columns.action)])
        for table in self._tables():
            numbers, episodes = self._numbers(table), self._episodes(table)
            before = episodes[:1] if last is None else last[1]
            starts = episodes != np.concatenate([before, episodes[:-1]])
            if last is not None:  # its last row begins this piece's first transition
                numbers, starts = np.concatenate([last[0], numbers]), np.append(last[2], starts)
            self.rows, last = self.rows + len(table), (numbers[-1:], episodes[-1:], starts[-1])
            if len(numbers) < 2:
                continue
            seen, actions, rewards = np.split(numbers, sizes, 1)
            actions = actions if columns.action else np.zeros((len(seen), 1))
            rollout = recording(seen, actions, rewards if columns.reward else None, starts=starts)
            rows = torch.arange(self.rows - len(numbers) + 2, self.rows + 1)
            yield rollout.set("row", rows[torch.from_numpy(~starts[1:])])
        if not self.rows:
            raise ValueError(f"{self.path} has no rows below its header")

    def _tables(self) -> Iterator[Any]:
        """Pieces of the table, without the empty rows that a spreadsheet leaves at its ends."""
        import pandas as pd

        options = {"sep": self._delimiter, "decimal": self._decimal, "skipinitialspace": True}
        options |= {"names": range(self._width + 1), "index_col": False, "low_memory": False}
        options |= {"dtype": dict.fromkeys(self._places[len(self._numeric) :], str)}
        options |= {"keep_default_na": False, "na_values": [""]}  # a row of NaNs is not empty
        options |= {"chunksize": min(PIECE, 2**22 // self._width + 1)}
        ended = False
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            for _ in range(self._header_line + 1):
                file.readline()
            try:
                for table in pd.read_csv(file, **options):
                    filled = np.flatnonzero(table.notna().any(axis=1))
                    if len(filled) and ended:
                        raise self._fault(0, "is empty")
                    if len(filled):
                        yield table.iloc[0 if self.rows else filled[0] : filled[-1] + 1]
                    ended = self.rows > 0 and (not len(filled) or int(filled[-1]) + 1 < len(table))
            except pd.errors.ParserError as error:
                raise ValueError(f"{self.path}, counting from below its header: {error}") from None

    def _numbers(self, table: Any) -> np.ndarray:
        """``[rows, columns]``, all finite."""
        import pandas as pd

        if (empty := table.isna().all(axis=1).to_numpy()).any():
            raise self._fault(int(empty.argmax()), "is empty")
        if (longer := table[self._width].notna().to_numpy()).any():
            raise self._fault(int(longer.argmax()), "has more cells than the header")
        cells = table[self._numeric]
        as_text = cells.select_dtypes(exclude=["number", "bool"]).astype(str)
        marks = str.maketrans("\N{MINUS SIGN},.", "-.," if self._decimal == "," else "-,.")
        parsed = {
            at: pd.to_numeric(as_text[at].str.translate(marks).str.strip(), errors="coerce")
            for at in as_text
        }
        numbers = np.column_stack([parsed.get(at, cells[at]).to_numpy(float) for at in cells])
        if len(faults := np.argwhere(~np.isfinite(numbers))):
            row, column = faults[0].tolist()
            raise self._fault(
                row, _not_a_number(self.columns.numeric[column], cells.iat[row, column])
            )
        return numbers

    def _episodes(self, table: Any) -> np.ndarray:
        if self.columns.episode is None:
            return np.zeros(len(table))
        labels = table[self._places[-1]]
        if (missing := labels.isna().to_numpy()).any():
            raise self._fault(int(missing.argmax()), f"has a gap in {self.columns.episode!r}")
        return labels.str.strip().to_numpy()

    def _fault(self, index: int, what: str) -> ValueError:
        return ValueError(f"{self.path}: row {self.rows + index + 1} below the header {what}")


def _not_a_number(column: str, cell: Any) -> str:
    if cell != cell:
        return f"has a gap in {column!r}"
    hint = "; if that is a decimal comma, add decimal_comma=true"
    found = f"has {str(cell)[:40]!r} in {column!r}, which is not a finite number"
    return found + hint * bool(_DECIMAL_COMMA.fullmatch(str(cell).strip()))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
