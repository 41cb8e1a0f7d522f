"""The risk studies: python scripts/risk_study.py [exact|unseen|boat|lander] [SEED ...]

It trains and measures what docs/results/risk.json lacks, then rewrites the tables of risk.md.
"""

import statistics
import sys
from functools import partial
from typing import Any

import exact_risk
from common import publish, recorded, results, trained

import torchrl_rqiqn as rq
from torchrl_rqiqn.envs import gambles
from torchrl_rqiqn.reports.tables import table

EXACT = (("Betting", 0.2), ("Betting", 0.1), ("Betting", 0.5), ("Coins", 0.25), ("Fork", 0.2))
UNSEEN_LEVEL, REAL_LEVEL, REAL_EPISODES = 0.2, 0.1, 500
REAL = {
    "boat": ("usv", []),
    "lander": (
        "gym",
        ["env.id=LunarLander-v3", "+env.kwargs.enable_wind=true", "total_frames=480000"],
    ),
}
QUIET = ("progress=false", "evaluation.calibration_episodes=0")


def gamble(name: str, level: float, seed: int, layout: int | None = None) -> dict[str, float]:
    words = [f"env.id={gambles.__name__}:{name}-v0", "agent.gamma=1", *QUIET]
    words += ["objective=cvar", f"objective.level={level}"]
    words += [] if layout is None else [f"+env.kwargs.layout={layout}"]
    summary = trained("gym", "rqiqn", seed, *words, tag=f"-{name}{level}")
    task, actor = rq.load_run(summary["run_dir"])
    game = task.make().unwrapped
    return {
        "cvar": exact_risk.cvar(
            exact_risk.distribution(game, exact_risk.of_actor(game, actor)), level
        ),
        "optimum": exact_risk.optimal_cvar(game, level),
        "neutral": exact_risk.neutral_cvar(game, level),
        "seconds": summary["seconds"],
    }


def real(name: str, seed: int, whole: bool) -> dict[str, Any]:
    experiment, words = REAL[name]
    own = ["objective=cvar", f"objective.level={REAL_LEVEL}"] * whole
    tag = f"-{name}{'-cvar' * whole}"
    summary = trained(experiment, "rqiqn", seed, *words, *own, *QUIET, tag=tag)
    risk = {} if whole else {"risk": "cvar", "risk_level": REAL_LEVEL}
    found = rq.evaluate(summary["run_dir"], episodes=REAL_EPISODES, **risk)
    rows = {"whole episode": found} if whole else {"neutral": found["neutral"], "per step": found}
    return {
        label: {"mean": row["return"], "cvar": row["cvar"]["0.10"], "success": row.get("success")}
        for label, row in rows.items()
    }


def run(study: str, seed: int) -> None:
    record = partial(recorded, "risk")
    if study == "exact":
        for name, level in EXACT:
            record(f"{name} {level} {seed}", partial(gamble, name, level, seed))
    elif study == "unseen":
        record(f"Maze {UNSEEN_LEVEL} {seed}", partial(gamble, "Maze", UNSEEN_LEVEL, seed, seed))
    else:
        for whole in (True, False):
            record(
                f"{study} {'whole' if whole else 'plain'} {seed}", partial(real, study, seed, whole)
            )


def tables() -> dict[str, str]:
    def of(prefix: str) -> dict[str, Any]:
        return {key: row for key, row in results("risk").items() if key.startswith(f"{prefix} ")}

    def listed(values: Any, form: str = ".2f") -> str:
        return ", ".join(format(value, form) for value in values)

    exact, real_rows = [], []
    for name, level in EXACT:
        if rows := list(of(f"{name} {level}").values()):
            scores = [row["cvar"] for row in rows]
            figures = (rows[0]["optimum"], rows[0]["neutral"], statistics.median(scores))
            seconds = listed((row["seconds"] for row in rows), ".0f")
            exact.append(
                [f"{name}, {level}", *(f"{x:.2f}" for x in figures), listed(scores), seconds]
            )
    unseen = [
        [key.split()[-1], *(f"{row[name]:.2f}" for name in ("optimum", "neutral", "cvar"))]
        for key, row in of("Maze").items()
    ]
    for name in REAL:
        for label in ("neutral", "per step", "whole episode"):
            if rows := [row[label] for row in of(name).values() if label in row]:
                means, tails = (
                    listed((row[key] for row in rows), ".1f") for key in ("mean", "cvar")
                )
                shares = listed(
                    (row["success"] for row in rows if row["success"] is not None), ".1%"
                )
                real_rows.append([name, label, means, tails, shares])
    return {
        "exact": table(
            ["task, level", "optimum", "neutral", "median", "each seed", "seconds"], exact
        ),
        "unseen": table(["layout and seed", "optimum", "neutral", "learned"], unseen),
        "real": table(["task", "agent", "mean", "CVaR 0.1", "success"], real_rows),
    }


if __name__ == "__main__":
    if arguments := sys.argv[1:]:
        for number in (
            map(int, arguments[1:]) if arguments[1:] else range(5 if arguments[0] == "exact" else 3)
        ):
            run(arguments[0], number)
    publish("risk", tables())
