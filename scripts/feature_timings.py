"""Times each feature on a small and a large input: python scripts/feature_timings.py

Once as a whole command, and once in a Python that has imported the library. It rewrites that table
of docs/results/speed.md.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import RQIQN, publish, timed

import torchrl_rqiqn as rq
from torchrl_rqiqn.configs.commands import ShiftConfig
from torchrl_rqiqn.evaluation.shift import run_study
from torchrl_rqiqn.monitor import CsvLog, LogColumns, calibrate_on_log, write_alarms
from torchrl_rqiqn.reports.report import write_report
from torchrl_rqiqn.reports.tables import table

COLUMNS = LogColumns(observation=["a", "b", "c"], action=["u"])


def write_log(rows: int) -> CsvLog:
    """Three tanks in a row, filled at random."""
    random, values = np.random.default_rng(0), np.zeros((rows, 4))
    values[:, 3], noise = random.normal(size=rows), random.normal(0, 0.05, (rows, 3))
    for row in range(1, rows):
        last = values[row - 1]
        values[row, :3] = 0.8 * last[:3] + 0.2 * np.tanh(last[[3, 0, 1]]) + noise[row]
    np.savetxt(f"{rows}.csv", values, "%.5f", ",", header="a,b,c,u", comments="")
    return CsvLog(f"{rows}.csv", COLUMNS)


def watch(log: CsvLog) -> None:
    write_alarms(rq.ShiftMonitor.load("monitor.pt"), log, "python.csv")


def record(episodes: int) -> None:
    rq.record(*rq.load_run("cart"), f"python{episodes}-v0", episodes)


def export(run: Any) -> None:
    task, actor = rq.load_run(run)
    rq.export(actor, "python.onnx", task)


def shift(episodes: int) -> None:
    config = ShiftConfig(run_dir="cart", parameter="length", values=[1], episodes=episodes)
    run_study(*rq.load_run("cart", episodes=episodes), config)


def copies(count: int) -> str:
    """A folder with that many seeds' runs."""
    for seed in range(count):
        config = shutil.copytree("cart", Path(f"{count}-runs", str(seed))) / "config.yaml"
        config.write_text(config.read_text().replace("\nseed: 0\n", f"\nseed: {seed}\n"))
    return f"{count}-runs"


def cases() -> Iterator[tuple[str, str, Callable[[], Any]]]:
    """A label, the command's words, and the same work from Python."""
    for name, run in (("the boat", rq.pretrained_boat()), ("CartPole", "cart")):
        for count in (20, 500):
            words = f"evaluate run_dir={run} episodes={count}"
            yield (
                f"Evaluate {name}, {count} episodes",
                words,
                partial(rq.evaluate, run, episodes=count),
            )
        yield f"Export {name}", f"export run_dir={run} output=policy.onnx", partial(export, run)
    for count in (10, 300):
        words = f"record run_dir=cart dataset=cart{count}-v0 episodes={count}"
        yield f"Record CartPole, {count} episodes", words, partial(record, count)
    for count in (20, 200):
        words = f"shift run_dir=cart parameter=length values=[1] episodes={count}"
        yield f"Shift CartPole, {count} episodes", words, partial(shift, count)
    for count in (2, 100):
        runs = copies(count)
        work = partial(write_report, [runs], Path(f"python-{runs}"), None)
        yield f"Report on {count} runs", f"report runs=[{runs}] output=report-{runs}", work
    for rows in (5000, 500_000):
        log = write_log(rows)
        words = f"calibrate log={rows}.csv observation=[a,b,c] action=[u] run_length=1000"
        work = partial(calibrate_on_log, log, 1000)
        yield f"Calibrate on {rows:,} rows", f"{words} output=monitor.pt", work
        words = f"watch monitor=monitor.pt log={rows}.csv output={rows}-alarms.csv"
        yield f"Watch {rows:,} rows", words, partial(watch, log)


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["MINARI_DATASETS_PATH"] = folder
        rq.train(["experiment=cartpole", "run_dir=cart", "progress=false"])
        for label, words, work in cases():
            command, started = timed([RQIQN, *words.split()], folder)[0], time.perf_counter()
            work()
            rows.append([label, f"{command:.1f} s", f"{time.perf_counter() - started:.1f} s"])
            print(*rows[-1], sep=" | ", flush=True)
    publish("speed", {"features": table(["work", "command", "from Python"], rows)})
