"""A monitor from a CSV log, and a CSV file of its alarms on another."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from torchrl_rqiqn._files import write_atomically

from .chart import Verdict
from .logs import CsvLog
from .monitor import ShiftMonitor
from .reading import Reader
from .residual import Residual, Reward

_HEADER = ["row", "alarm", "signal", "column"]
_MOST_POINTS = 2000


def calibrate_on_log(log: CsvLog, run_length: float) -> ShiftMonitor:
    """A monitor that names the log's columns in its alarms, and remembers them for other logs."""
    columns = log.columns
    signals = [Residual(names=list(columns.observation)), *[Reward()] * bool(columns.reward)]
    monitor = ShiftMonitor(signals).calibrate(log, run_length=run_length)
    monitor.detector.log_columns = asdict(columns)
    return monitor


class Envelope:
    """The highest scores and the alarms in each of a bounded number of stretches of rows."""

    def __init__(self, signals: int) -> None:
        self._rows_in_one = 1
        self._highest = np.full((_MOST_POINTS, signals), -np.inf)
        self._alarms = np.zeros(_MOST_POINTS, int)

    def add(self, rows: np.ndarray, scores: np.ndarray, alarms: np.ndarray) -> None:
        while rows[-1] >= self._rows_in_one * _MOST_POINTS:
            highest = np.maximum(self._highest[::2], self._highest[1::2])
            counts = self._alarms[::2] + self._alarms[1::2]
            self._highest = np.concatenate([highest, np.full_like(highest, -np.inf)])
            self._alarms = np.concatenate([counts, np.zeros_like(counts)])
            self._rows_in_one *= 2
        np.maximum.at(self._highest, rows // self._rows_in_one, scores)
        np.add.at(self._alarms, rows // self._rows_in_one, alarms.astype(int))

    def points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each stretch's first row ``[N]``, highest scores ``[N, signals]`` and alarms ``[N]``."""
        used = np.flatnonzero(self._highest[:, 0] > -np.inf)
        return used * self._rows_in_one, self._highest[used], self._alarms[used]


@dataclass
class Alarms:
    """What a monitor found in a log."""

    signals: list[str]  # those that the log has the inputs for
    envelope: Envelope  # of the scores, from the threshold
    rows: int = 0
    causes: dict[tuple[str, str], list[int]] = field(default_factory=dict)  # count and first row

    @property
    def alarms(self) -> int:
        return sum(count for count, _ in self.causes.values())


def write_alarms(monitor: ShiftMonitor, log: CsvLog, path: str | PathLike[str]) -> Alarms:
    """Writes a CSV row for each of the log's. The monitor starts afresh after each alarm.

    Signals that read quantiles, or rewards that the log lacks, are left out. The only file that is
    ever replaced is an earlier one of these.
    """
    path, monitor = Path(path), _for_log(monitor, log)
    _check_replaceable(path, log.path)
    found = Alarms(monitor.names, Envelope(len(monitor.names)))
    columns = monitor.columns
    if len(log.columns.observation) == len(columns) - (log.columns.reward is not None):
        columns = [*log.columns.observation, *filter(None, [log.columns.reward])]
    rollouts = _as_calibrated(log, monitor.detector.reader)
    with write_atomically(path) as file:

        def write(table: Any, last_row: int) -> None:
            """A row that ends no transition, such as the first, has no alarm and no scores."""
            table = table.reindex(range(found.rows + 1, last_row + 1))
            table["alarm"] = table["alarm"].fillna(0).astype(int)
            table["column"] = table["column"].replace({one: _as_text(one) for one in columns})
            table.to_csv(file, header=not found.rows, index_label="row", lineterminator="\n")
            found.rows = last_row

        table = _table(monitor.names, columns, np.zeros(0, int), None)
        for piece, verdict in monitor.watch(rollouts, always_restart=True):
            rows, alarms = piece["row"].numpy(), verdict.alarm.numpy()
            margins = verdict.scores - monitor.detector.chart.limit(piece["age"])
            found.envelope.add(rows, margins.numpy(), alarms)
            table = _table(monitor.names, columns, rows, verdict)
            for cause, own in table[alarms].groupby(["signal", "column"], observed=True):
                found.causes.setdefault(cause, [0, int(own.index[0])])[0] += len(own)
            write(table, int(rows[-1]))
        write(table[:0], log.rows)
    return found


def _table(
    signals: list[str], columns: list[str], rows: np.ndarray, verdict: Verdict | None
) -> Any:
    import pandas as pd

    names = [*_HEADER[1:], *(f"score_{name}" for name in signals)]
    if verdict is None:
        return pd.DataFrame(columns=names)
    causes = [
        np.array([*labels, ""], object)[indices.numpy()]
        for labels, indices in ((signals, verdict.signal), (columns, verdict.column))
    ]
    parts = [
        verdict.alarm.long().numpy(),
        *causes,
        *verdict.scores.double().numpy().round(3).T,
    ]
    return pd.DataFrame(dict(zip(names, parts, strict=True)), rows)


def _as_text(name: str) -> str:
    """So that a spreadsheet does not take a column's name for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _check_replaceable(path: Path, log: Path) -> None:
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            is_ours = file.read(100).startswith(",".join([*_HEADER, "score_"]).encode())
        if not is_ours or path.samefile(log):
            raise FileExistsError(f"{path} exists, and is no list of alarms: choose another output")


def _for_log(monitor: ShiftMonitor, log: CsvLog) -> ShiftMonitor:
    usable = [
        signal.name
        for signal in monitor.signals
        if not (signal.reads_quantiles and monitor.detector.reader.fractions)
        and (log.columns.reward is not None or "reward" not in signal.keys())  # noqa: SIM118
    ]
    if not usable:
        raise ValueError(
            "every signal of this monitor needs quantiles or rewards that the log lacks"
        )
    return monitor.only(*usable)


def _as_calibrated(log: CsvLog, reader: Reader) -> Iterator[TensorDictBase]:
    """The log's observation columns, in order, as the entries that the monitor reads."""
    examples = {key: one for key, one in reader.state.items() if key != "action"}
    sizes, given = [one.numel() for one in examples.values()], len(log.columns.observation)
    if examples and sum(sizes) != given:
        raise ValueError(f"this monitor observes {sum(sizes)} numbers, not {given} columns")
    for rollout in log:
        for side in (rollout, rollout["next"]) if examples else ():
            parts = torch.split(side.pop("observation"), sizes, 1)
            for (key, example), part in zip(examples.items(), parts, strict=True):
                side[key] = part.reshape(len(part), *example.shape[1:])
        yield rollout
