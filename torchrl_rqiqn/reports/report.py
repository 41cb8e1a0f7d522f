"""Reads run folders and writes their comparison."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchrl_rqiqn._text import printable
from torchrl_rqiqn.configs.parsing import flatten
from torchrl_rqiqn.runs.folder import RunFolder

from .atari import game_key, read_baseline
from .comparison import Result, atari_table, group_runs, statistics_tables
from .figures import plot_curves
from .files import save_figure, save_markdown
from .tables import as_text, numbers_of

_MOST_GROUPS_IN_FULL = 6
_NO_BEARING = (
    *("seed", "run_dir", "device", "threads", "compile", "cuda_graphs", "ray_workers", "progress"),
    *("checkpoint.seconds", "checkpoint.keep", "replay.directory", "env.threads", "measured"),
    *("env.late_masks", "env.processes", "env.download"),
)


def write_report(runs: Sequence[str], output: Path, baseline: Path | None = None) -> str:
    """Writes ``report.md`` and ``curves.png`` into ``output``, and returns what to print."""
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
    ranking, details = statistics_tables(groups)
    sections = [ranking]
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
    picture = save_figure(plot_curves(groups, curves), output / "curves.png")
    rest = ["Other metrics:", details] if details else []
    page = [*sections, f"![Learning curves]({picture.name})", *rest]
    file = save_markdown("\n\n".join(page) + "\n\n", output / "report.md")
    saved = f"Saved {file.name}, which has every metric, and {picture.name} in {printable(output)}"
    return "\n\n".join([*sections, *rest * (len(groups) <= _MOST_GROUPS_IN_FULL), saved])


def find_runs(patterns: Sequence[str]) -> list[RunFolder]:
    """The runs at or under each path or pattern, once each. Links are followed."""
    found: dict[Path, RunFolder] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        roots = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        if not (folders := [folder for root in roots for folder in _runs_under(root)]):
            raise FileNotFoundError(f"no run folder at or under {pattern}")
        for folder in folders:
            found.setdefault(folder.resolve(), RunFolder(folder))
    return list(found.values())


def _runs_under(root: Path) -> Iterator[Path]:
    visited = set()
    for name, children, files in os.walk(root, followlinks=True):
        folder, is_run = Path(name), "config.yaml" in files
        if broken := [file for file in files if not (folder / file).exists() and not is_run]:
            raise FileNotFoundError(f"{folder / broken[0]} is a link that leads nowhere")
        if is_run:
            yield folder
        visited.add(folder.resolve())
        # Hydra keeps files of the same name in hidden folders.
        unseen = (one for one in children if (folder / one).resolve() not in visited)
        skipped = [RunFolder(folder).earlier.name] * is_run
        children[:] = sorted(one for one in unseen if one not in skipped and one[0] != ".")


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
    settings |= dict.fromkeys(config.measured, "measured")
    for key, file in folder.inputs(config).items():
        settings[key] = sha256(file.read_bytes()).hexdigest()[:8]
    if "env.game" in settings:
        settings["env.game"] = game_key(settings["env.game"])
    score, task = config.env.score, config.env.label
    curve = read_curve(folder, f"episodes/{score}")
    return Result(
        str(folder.path),
        config.seed,
        settings,
        numbers_of(summary["evaluation"]),
        curve,
        score,
        task,
    )
