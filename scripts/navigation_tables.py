"""The boat studies' tables and chart, from the results files alone."""

from dataclasses import replace
from typing import Any

import numpy as np
from common import results
from matplotlib.figure import Figure
from scipy import stats

from torchrl_rqiqn.envs.usv import SceneRules
from torchrl_rqiqn.envs.usv.benchmark import BENCHMARK_RULES
from torchrl_rqiqn.reports.tables import FRACTIONS, table

TABLE_1 = {"dqn": "DQN", "iqn": "IQN", "rqiqn": "RQIQN", "rqiqn_released": "RQIQN as released"}
PAPER = {
    "DQN": ["67.2 ± 4.8", "", "32.7", "0.0", "13.0", "33.5", "99.0"],
    "IQN": ["64.8 ± 22.7", "", "21.9", "13.3", "-13.2", "39.1", "122.6"],
    "IQN, adaptive": ["71.0 ± 23.4", "", "15.4", "13.5", "-12.2", "42.2", "133.3"],
    "RQIQN": ["83.2 ± 1.2", "", "16.5", "0.3", "19.2", "37.6", "111.2"],
    "RQIQN, adaptive": ["85.6 ± 2.3", "", "14.2", "0.2", "18.6", "39.2", "115.8"],
}
COLUMNS = {
    "success": "success %",
    "success_strict": "strict %",
    "collision": "collision %",
    "timeout": "timeout %",
    "return": "return",
    "time": "time (s)",
    "energy": "energy",
}
ABLATION = {
    "rqiqn": "RQIQN",
    "iqn": "IQN, Huber loss",
    "iqn_check": "IQN, check loss",
    "rqiqn_huber": "RQIQN, Huber loss",
    "rqiqn_inf": "RQIQN, p = inf",
    "rqiqn-scaled": "RQIQN, value-scaled",
    "rqiqn_released": "RQIQN as released",
}
RISKS = {f"CVaR {level:g}": ("cvar", level) for level in (0.1, 0.25, 0.5, 0.75, 1)}
RISKS["adaptive CVaR"] = ("adaptive", None)
NOISES = {f"sensor noise {std:g}": {"sensor_noise": std} for std in (0.01, 0.1)}
NOISES["sonar dropout 0.3"] = {"sonar_dropout": 0.3}
OTHER_SCENES = {
    "Table 1's rules, other scenes": BENCHMARK_RULES,
    "random ends, heading and speed": SceneRules(),
    "10 vortices, 15 obstacles": replace(BENCHMARK_RULES, vortices=10, obstacles=15),
    "12 vortices, 20 obstacles": replace(BENCHMARK_RULES, vortices=12, obstacles=20),
}
SIGNIFICANCE = 0.05


def seeds_of(name: str, variant: str) -> list[dict[str, Any]]:
    return [row for key, row in results(name).items() if key.split()[0] == variant]


def values(rows: list[dict[str, Any]], metric: str) -> np.ndarray:
    """In the units shown. A seed with no success has no time or energy."""
    known = np.array([row[metric] for row in rows if row[metric] is not None])
    return known * (100 if metric in FRACTIONS else 1)


def cells(rows: list[dict[str, Any]]) -> list[str]:
    means = [f"{values(rows, metric).mean():.1f}" for metric in COLUMNS]
    deviation = f" ± {values(rows, 'success').std(ddof=1):.1f}" if len(rows) > 1 else ""
    return [str(len(rows)), means[0] + deviation, *means[1:]]


def table_1() -> str:
    rows = []
    for agent, name in TABLE_1.items():
        for risk, label in (("mean", name), ("adaptive", f"{name}, adaptive")):
            if seeds := [seed[risk] for seed in seeds_of("table1", agent) if risk in seed]:
                rows.append([f"**{label}**", *cells(seeds)])
            if label in PAPER:
                rows.append([f"{label} (paper)", "5", *PAPER[label]])
    return table(["agent", "seeds", *COLUMNS.values()], rows)


def ablation_table() -> str:
    """Means with 95% t intervals. Bold differs from RQIQN by Welch's test, with Holm's correction
    over the column."""
    seeds = {name: found for name in ABLATION if len(found := seeds_of("ablation", name)) > 1}
    columns = {
        "success %": ("mean", "success", 1),
        "with CVaR 0.5": ("cvar", "success", 1),
        "return": ("mean", "return", 1),
        "calibration error": ("mean", "calibration_error", 3),
    }
    rows = {name: [ABLATION[name], str(len(found))] for name, found in seeds.items()}
    for risk, metric, digits in columns.values():
        samples = {name: values([s[risk] for s in found], metric) for name, found in seeds.items()}
        real = differing(samples, "rqiqn")
        for name, sample in samples.items():
            half = stats.t.ppf(1 - SIGNIFICANCE / 2, len(sample) - 1) * stats.sem(sample)
            text = f"{sample.mean():.{digits}f} ± {half:.{digits}f}"
            rows[name].append(f"**{text}**" if name in real else text)
    return table(["agent", "seeds", *columns], list(rows.values()))


def differing(samples: dict[str, np.ndarray], reference: str) -> list[str]:
    chances = sorted(
        (stats.ttest_ind(sample, samples[reference], equal_var=False).pvalue, name)
        for name, sample in samples.items()
        if name != reference
    )
    found = []
    for chance, name in chances:
        if not chance * (len(chances) - len(found)) < SIGNIFICANCE:
            break
        found.append(name)
    return found


def best_table() -> str:
    rows = [
        [f"seed {key.split()[1]}", *cells([row])[1:], f"{row['seconds'] / 60:.0f}"]
        for key, row in results("usv_best").items()
    ]
    if seeds := seeds_of("usv_best", "rqiqn"):
        rows.append(["mean", *cells(seeds)[1:], ""])
    return table(["`usv_best`", *COLUMNS.values(), "minutes"], rows)


def tradeoff_table(labels: list[str], metrics: list[str]) -> str:
    seeds = {name: found for name in ("usv", "usv_best") if (found := seeds_of("tradeoff", name))}
    header = [f"`{name}` {COLUMNS[metric]}" for name in seeds for metric in metrics]

    def means(label: str) -> list[str]:
        each = ([seed[label] for seed in found] for found in seeds.values())
        return [f"{values(rows, metric).mean():.1f}" for rows in each for metric in metrics]

    return table(["setting", *header], [[label, *means(label)] for label in labels])


def plot_tradeoff() -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name in ("usv", "usv_best"):
        seeds = seeds_of("tradeoff", name)
        time, collision = (
            [values([seed[label] for seed in seeds], metric).mean() for label in RISKS]
            for metric in ("time", "collision")
        )
        (line,) = axes.plot(time[:-1], collision[:-1], marker="o", label=name)
        axes.plot(time[-1], collision[-1], marker="s", color=line.get_color())
        for label, *point in zip(RISKS, time, collision, strict=True):
            text = label.replace("CVaR", "").strip()
            axes.annotate(
                text,
                tuple(point),
                (0, -13 if label == "adaptive CVaR" else 6),
                textcoords="offset points",
                fontsize=8,
                ha="center",
            )
    axes.set(xlabel="time to the goal (s)", ylabel="collisions (%)", xlim=(33, 45), ylim=(0, 4))
    axes.legend(title="labels are CVaR levels", loc="lower right")
    return figure


def tables() -> dict[str, str]:
    return {
        "best": best_table(),
        "table1": table_1(),
        "ablation": ablation_table(),
        "risk": tradeoff_table(list(RISKS), ["success", "collision", "time"]),
        "robustness": tradeoff_table([*NOISES, *OTHER_SCENES], ["success", "collision"]),
    }
