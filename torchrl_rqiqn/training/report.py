"""Reads run folders and writes their comparison."""

import glob
from collections.abc import Sequence
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn.configs.parsing import flatten
from torchrl_rqiqn.reports.atari import game_key, read_baseline
from torchrl_rqiqn.reports.comparison import Result, atari_table, group_runs, statistics_table
from torchrl_rqiqn.reports.figures import plot_curves
from torchrl_rqiqn.reports.tables import as_text

from .folder import RunFolder

_NO_BEARING = (
    *("seed", "run_dir", "device", "threads", "compile", "cuda_graphs", "ray_workers", "progress"),
    *("checkpoint.seconds", "checkpoint.keep", "replay.directory", "env.threads"),
)


def write_report(runs: Sequence[str], output: Path, baseline: Path | None = None) -> str:
    """Writes ``report.md`` and ``curves.png`` into ``output``, and returns the Markdown."""
    curves = {} if baseline is None else read_baseline(baseline)
    results, unfinished = [], []
    for folder in find_runs(runs):
        if (summary := folder.read_summary()) is None:
            unfinished.append(str(folder.path))
        else:
            results.append(_result(folder, summary))
    if not results:
        raise ValueError(f"none of these runs has finished: {', '.join(unfinished)}")
    groups, repeats = group_runs(results)
    sections = [statistics_table(groups)]
    if (scores := atari_table(groups)) is not None:
        sections += ["Human-normalised scores:", scores]
    uncovered = {run.game for run in results if curves and run.game and run.game not in curves}
    for heading, names in (
        ("Unfinished, and left out", unfinished),
        ("Left out for repeating a seed of the same config", [run.path for run in repeats]),
        ("Not in the baseline file", sorted(uncovered)),
    ):
        if names:
            sections.append(f"{heading}: {', '.join(map(as_text, names))}")
    text = "\n\n".join(sections)
    with write_atomically(output / "curves.png") as file:
        plot_curves(groups, curves).savefig(file, format="png")
    with write_atomically(output / "report.md") as file:
        file.write(f"{text}\n\n![Learning curves](curves.png)\n".encode())
    return text


def find_runs(patterns: Sequence[str]) -> list[RunFolder]:
    """The runs at or under each path or pattern, once each."""
    found: dict[Path, RunFolder] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        roots = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        # Hydra keeps files of the same name in hidden folders.
        files = [file for root in roots for file in sorted(root.rglob("config.yaml"))]
        folders = [RunFolder(file.parent) for file in files if not file.parent.name.startswith(".")]
        if not folders:
            raise FileNotFoundError(f"no run folder at or under {pattern}")
        for folder in folders:
            found.setdefault(folder.path.resolve(), folder)
    return list(found.values())


def read_curve(folder: RunFolder, tag: str) -> np.ndarray:
    """``[T, 2]``: frames and values, as TensorBoard shows them."""
    if not folder.events.is_dir():
        return np.empty((0, 2))
    events = EventAccumulator(str(folder.events), {"scalars": 0}).Reload()
    points = events.Scalars(tag) if tag in events.Tags()["scalars"] else []
    return np.array([(point.step, point.value) for point in points]).reshape(-1, 2)


def _result(folder: RunFolder, summary: dict[str, Any]) -> Result:
    config = folder.read_config()
    settings = {k: v for k, v in flatten(asdict(config)).items() if k not in _NO_BEARING}
    if config.evaluation.scenes is not None:
        settings["evaluation.scenes"] = sha256(folder.scenes_file.read_bytes()).hexdigest()[:8]
    if "env.game" in settings:
        settings["env.game"] = game_key(settings["env.game"])
    score = "success" if config.env.family == "usv" else "return"
    curve = read_curve(folder, f"episodes/{score}")
    return Result(str(folder.path), config.seed, settings, summary["evaluation"], curve, score)
