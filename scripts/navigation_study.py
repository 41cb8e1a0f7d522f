"""The boat studies: python scripts/navigation_study.py [table1|ablation|best|tradeoff] [SEED ...]

It trains and measures what docs/results/ lacks, then rewrites the tables of navigation.md from
those files. With no study named, it only rewrites the tables.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import DOCS, RUNS, publish, recorded, ship, trained
from navigation_tables import (
    ABLATION,
    COLUMNS,
    NOISES,
    OTHER_SCENES,
    RISKS,
    TABLE_1,
    plot_tradeoff,
    tables,
)

import torchrl_rqiqn as rq
from torchrl_rqiqn.envs.usv import plot_paths, random_scenes
from torchrl_rqiqn.evaluation.metrics import measure
from torchrl_rqiqn.tasks import Split

OTHER_SCENES_SEED = 7
SEEDS = {"rqiqn_released": 3}
"""For Table 1, where it is not 5."""


def kept(results: dict[str, Any], *more: str) -> dict[str, Any]:
    return {name: results[name] for name in (*COLUMNS, *more)}


def evaluated(folder: str, risk: str, level: float | None = None) -> dict[str, Any]:
    return kept(rq.evaluate(folder, risk=risk, risk_level=level, calibration_episodes=0))


def table_1_row(agent: str, seed: int) -> dict[str, Any]:
    summary = trained("usv_paper", agent, seed)
    adaptive = {} if agent == "dqn" else {"adaptive": evaluated(summary["run_dir"], "adaptive")}
    return {"mean": kept(summary["evaluation"]), **adaptive}


def table1(seeds: list[int]) -> None:
    for seed in seeds or range(5):
        for agent in TABLE_1:
            if seed < SEEDS.get(agent, 5):
                recorded("table1", f"{agent} {seed}", partial(table_1_row, agent, seed))
    folders = {agent: RUNS / f"usv_paper-{agent}-seed0" for agent in ("dqn", "iqn", "rqiqn")}
    if all(folder.exists() for folder in folders.values()):
        draw_figure_2(folders)


def draw_figure_2(folders: dict[str, Path]) -> None:
    """The first three test scenes, with the quantile agents adaptive, as in the paper."""
    paths = {}
    for agent, folder in folders.items():
        task, actor = rq.load_run(folder, risk=None if agent == "dqn" else "adaptive", episodes=3)
        paths[TABLE_1[agent]] = task.paths(actor, 3)[0]
    titles = [f"Scene {number}" for number in (1, 2, 3)]
    plot_paths(task.test_scenes, paths, titles).savefig(DOCS / "images/figure2.png")


def ablation_row(variant: str, seed: int) -> dict[str, Any]:
    scaled = variant == "rqiqn-scaled"
    summary = (
        trained("usv", "rqiqn", seed, "agent.value_scaled=true", tag="-scaled")
        if scaled
        else trained("usv", variant, seed)
    )
    # Quantiles describe the policy that they were trained with, which acts by the mean.
    by_the_mean = rq.evaluate(summary["run_dir"], risk="mean")
    return {"mean": kept(by_the_mean, "calibration_error"), "cvar": kept(summary["evaluation"])}


def ablation(seeds: list[int]) -> None:
    for seed in seeds or range(5):
        for variant in ABLATION:
            recorded("ablation", f"{variant} {seed}", partial(ablation_row, variant, seed))


def best_row(seed: int) -> dict[str, Any]:
    summary = trained("usv_best", "rqiqn", seed)
    if seed == 0:
        ship(summary)
    return {**kept(summary["evaluation"]), "seconds": summary["seconds"]}


def best(seeds: list[int]) -> None:
    for seed in seeds or range(3):
        recorded("usv_best", f"rqiqn {seed}", partial(best_row, seed))


def tradeoff_row(experiment: str, seed: int) -> dict[str, Any]:
    folder = trained(experiment, "rqiqn", seed)["run_dir"]
    row = {label: evaluated(folder, *risk) for label, risk in RISKS.items()}
    for label, noise in NOISES.items():
        task, actor = rq.load_run(folder)
        vars(task.settings).update(noise)
        row[label] = kept(measure(task, actor, Split.TEST, task.test_episodes()))
    for label, rules in OTHER_SCENES.items():
        task, actor = rq.load_run(folder)
        task.given_scenes = random_scenes(500, OTHER_SCENES_SEED, rules)
        row[label] = kept(measure(task, actor, Split.TEST, task.test_episodes()))
    return row


def tradeoff(seeds: list[int]) -> None:
    for seed in seeds or range(3):
        for name in ("usv", "usv_best"):
            recorded("tradeoff", f"{name} {seed}", partial(tradeoff_row, name, seed))
    plot_tradeoff().savefig(DOCS / "images/tradeoff.png")


def main(name: str | None = None, *seeds: str) -> None:
    torch.set_num_threads(1)
    studies = {study.__name__: study for study in (table1, ablation, best, tradeoff)}
    if name is not None:
        if name not in studies:
            sys.exit(f"there is no study {name!r}; the studies are {', '.join(studies)}")
        studies[name]([int(seed) for seed in seeds])
    publish("navigation", tables())


if __name__ == "__main__":
    main(*sys.argv[1:])
