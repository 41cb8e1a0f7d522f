"""Figures of results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchrl_rqiqn._text import printable

from .atari import game_key
from .comparison import Group
from .statistics import mean_interval

_EMULATOR_FRAMES = 4
_GROUPS_IN_A_PANEL, _GROUPS_WITH_BANDS = 8, 4
_HIGHEST_MARGIN = 20


def plot_coverage(coverage: Mapping[str, float], error: float) -> Figure:
    """The share of returns below each predicted quantile; the diagonal is perfect."""
    figure = Figure(figsize=(4.2, 4.2), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), ylim=(-0.02, 1.02), aspect="equal")
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", label="calibrated")
    axes.plot([float(tau) for tau in coverage], list(coverage.values()), marker=".", label="agent")
    axes.set(xlabel="fraction of the predicted quantile", ylabel="share of returns below it")
    axes.set_title(f"Mean calibration error {error:.3f}", fontsize=10)
    axes.legend()
    return figure


def plot_returns(returns: Mapping[str, Sequence[float]]) -> Figure:
    """Each policy's distribution of returns, on a log scale that opens up the worst episodes."""
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="return", ylabel="share of episodes at or below it")
    for (label, values), style in zip(returns.items(), ("-", "--"), strict=False):
        axes.ecdf(values, label=label, linestyle=style)
    axes.set(yscale="log", ylim=(0.5 / len(values), 1.1))
    axes.grid(alpha=0.3)
    _plain_legend(axes)
    return figure


def plot_tradeoff(points: Mapping[str, tuple[float, float]], level: str) -> Figure:
    """The mean and the CVaR at ``level`` of one agent's weights, acting at several levels."""
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="mean return", ylabel=f"CVaR {level} of the return")
    axes.plot(*zip(*points.values(), strict=True), color="lightgrey")
    for (label, point), marker in zip(points.items(), "osD^vP", strict=False):
        axes.scatter(*point, label=label, marker=marker, zorder=3)
    axes.legend(title="level", fontsize=8)
    axes.margins(0.15)
    axes.set_title("Acting at each level", fontsize=10)
    return figure


def plot_curves(
    groups: Sequence[Group], baseline: Mapping[str, Mapping[str, np.ndarray]]
) -> Figure:
    """Each group's mean training score, a few to a panel, with its 95% interval where it fits."""
    by_task: dict[str, list[Group]] = {}
    for group in groups:
        by_task.setdefault(group.runs[0].task, []).append(group)
    panels = [(t, i) for t, own in by_task.items() for i in range(0, len(own), _GROUPS_IN_A_PANEL)]
    columns = min(len(panels), 3)
    rows, firsts = -(-len(panels) // columns), dict[str, Axes]()
    figure = Figure(figsize=(5.5 * columns, 5 * rows), layout="constrained")
    for index, (task, start) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1, sharey=firsts.get(task))
        firsts.setdefault(task, axes)
        # By name, so that tasks with the same groups give them the same colours.
        own = sorted(by_task[task][start : start + _GROUPS_IN_A_PANEL], key=lambda one: one.label)
        first = own[0].runs[0]
        unit = _EMULATOR_FRAMES / 1e6 if first.game else 1
        end = max(_draw_group(axes, group, unit, len(own) <= _GROUPS_WITH_BANDS) for group in own)
        for agent, points in baseline.get(game_key(first.game or ""), {}).items():
            shown = points[: max(np.searchsorted(points[:, 0], end) + 1, 10)]
            frames, mean, deviation = shown.T
            (line,) = axes.plot(
                frames, mean, linestyle="--", linewidth=1, label=f"baseline {agent}"
            )
            axes.fill_between(
                frames, mean - deviation, mean + deviation, fc=line.get_color(), alpha=0.1
            )
        axes.set_xlabel("millions of emulator frames" if first.game else "frames")
        axes.set_ylabel(f"{first.score} of training episodes")
        ranks = f", ranks {start + 1} to {start + len(own)}" * (len(by_task[task]) > len(own))
        axes.set_title(printable(task) + ranks, parse_math=False)
        _plain_legend(axes, loc="upper center", bbox_to_anchor=(0.5, -0.15))
    return figure


def _draw_group(axes: Axes, group: Group, unit: float, band: bool) -> float:
    curves = [run.curve for run in group.runs if len(run.curve)]
    if not curves:
        return 0.0
    frames = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    values = np.array([np.interp(frames, *curve.T) for curve in curves])
    label = f"{printable(group.label)} (n={len(curves)})"
    (line,) = axes.plot(frames * unit, values.mean(0), label=label, zorder=3)
    if band and len(curves) > 1:
        # With two or three seeds the interval can dwarf the curves, so it does not set the axis.
        axes.update_datalim([(frames[0] * unit, values.min()), (frames[0] * unit, values.max())])
        limits = axes.dataLim.frozen()
        axes.fill_between(frames * unit, *mean_interval(values), fc=line.get_color(), alpha=0.12)
        axes.dataLim.set(limits)
    return float(frames[-1] * unit)


def plot_spread(curves: Mapping[str, tuple[np.ndarray, bool]]) -> Figure:
    """The poster's plots: spread over time, apart for values whose episodes mostly terminate."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    titles = {False: "Most episodes reach the time limit", True: "Most episodes end earlier"}
    kinds = sorted({early for _, early in curves.values()})
    for index, kind in enumerate(kinds):
        axes = figure.add_subplot(1, len(kinds), index + 1, title=titles[kind])
        axes.set(xlabel="step", ylabel="mean spread, Q(0.75) - Q(0.25)")
        for number, (label, (curve, early)) in enumerate(curves.items()):
            if early == kind:
                axes.plot(curve, label=label, color=f"C{number}")
        _plain_legend(axes)
    return figure


def plot_scores(
    rows: np.ndarray, margins: np.ndarray, alarms: np.ndarray, signals: Sequence[str]
) -> Figure:
    """A monitor's scores ``[N, signals]`` from its threshold, and its alarms ``[N]``, by row."""
    figure = Figure(figsize=(10, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    for name, margin in zip(signals, margins.clip(max=_HIGHEST_MARGIN).T, strict=True):
        above.plot(rows, margin, label=printable(name), linewidth=0.8)
    above.axhline(0, color="black", linestyle="--", linewidth=1, label="threshold")
    above.set(ylabel=f"highest score less the threshold, up to {_HIGHEST_MARGIN}")
    _plain_legend(above, loc="upper left")
    below.plot(rows, alarms.cumsum(), color="C3", drawstyle="steps-post")
    below.set(xlabel="row of the log", ylabel="alarms so far")
    return figure


def _plain_legend(axes: Axes, **place: Any) -> None:
    """Users' text must not be read as maths, or hidden by a leading underscore."""
    if lines := axes.get_lines():
        legend = axes.legend(lines, [f" {line.get_label()}" for line in lines], fontsize=8, **place)
        for text in legend.get_texts():
            text.set_parse_math(False)
