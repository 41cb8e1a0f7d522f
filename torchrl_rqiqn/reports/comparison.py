"""Runs grouped by their settings, as Markdown tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .atari import human_normalised
from .statistics import interquartile_mean, mean_interval
from .tables import as_text, number, table

_COUNTS = ("episodes", "calibration_steps", "held_out_episodes")


@dataclass
class Result:
    """One finished run."""

    path: str
    seed: int
    settings: dict[str, Any]  # flat, and only those that bear on the result
    evaluation: dict[str, Any]
    curve: np.ndarray  # [T, 2]: frames, and the training episodes' score
    score: str  # that score's name
    task: str

    @property
    def game(self) -> str | None:
        return self.settings.get("env.game")


@dataclass
class Group:
    """Runs that differ only in their seeds."""

    label: str
    runs: list[Result]

    def values(self, metric: str) -> list[float]:
        found = (run.evaluation.get(metric) for run in self.runs)
        return [value for value in found if isinstance(value, int | float)]

    @property
    def mean_score(self) -> float:
        return float(np.mean(self.values(self.runs[0].score) or -np.inf))


def group_runs(results: Sequence[Result]) -> tuple[list[Group], list[Result]]:
    """The groups, each task's best first, and the runs that repeat a seed of their group."""
    by_settings: dict[str, dict[int, Result]] = defaultdict(dict)
    repeats = []
    for result in results:
        seeds = by_settings[repr(sorted(result.settings.items()))]
        if seeds.setdefault(result.seed, result) is not result:
            repeats.append(result)
    members = [sorted(seeds.values(), key=lambda run: run.seed) for seeds in by_settings.values()]
    firsts = [runs[0] for runs in members]
    groups = [Group(_label(runs[0], firsts), runs) for runs in members]
    return sorted(groups, key=lambda group: (group.runs[0].task, -group.mean_score)), repeats


def _label(run: Result, others: Sequence[Result]) -> str:
    """Experiment and agent, then what tells the run from others with those and its task."""

    def identity(one: Result) -> tuple[str, ...]:
        return one.settings["name"], one.settings["agent.name"], one.task

    rivals = [other for other in others if identity(other) == identity(run)]
    distinct = [
        f"{key}={value}"
        for key, value in run.settings.items()
        if any(rival.settings.get(key) != value for rival in rivals)
    ]
    return " ".join([*identity(run)[:2], *distinct])


def statistics_tables(groups: Sequence[Group]) -> tuple[str, str | None]:
    """The table of each task's score, a row for each group; and that of the other metrics."""
    scores, others = list[list[str]](), defaultdict[tuple[str, str], list[list[str]]](list)
    for group in groups:
        first = group.runs[0]
        for metric in dict.fromkeys(name for run in group.runs for name in run.evaluation):
            if metric in _COUNTS or not (values := group.values(metric)):
                continue
            spread = interval = "n/a"
            if len(values) > 1:
                spread = number(metric, float(np.std(values, ddof=1)))
                interval = " to ".join(number(metric, end) for end in mean_interval(values))
            mean, middle = (number(metric, float(f(values))) for f in (np.mean, interquartile_mean))
            names = map(as_text, (first.task, group.label, metric))
            rows = scores if metric == first.score else others[first.task, metric]
            rows.append([*names, str(len(values)), mean, spread, middle, interval])
    header = ["task", "config", "metric", "seeds", "mean", "deviation", "IQM", "95% interval"]
    rest = [row for rows in others.values() for row in rows]
    return table(header, scores), table(header, rest) if rest else None


def atari_table(groups: Sequence[Group]) -> str | None:
    """Human-normalised scores by config and game."""
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for group in groups:
        if (game := group.runs[0].game) is not None:
            scores[group.label][game] = float(np.mean(group.values("return")))
    if not scores:
        return None

    def percent(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.1f}%"

    games = sorted({game for per_game in scores.values() for game in per_game})
    rows = [
        [
            as_text(label),
            *(percent(human_normalised(g, own[g]) if g in own else None) for g in games),
        ]
        for label, own in scores.items()
    ]
    return table(["config", *map(as_text, games)], rows)
