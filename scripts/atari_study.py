"""The Atari runs: python scripts/atari_study.py [GAME,AGENT,SEED ...] [key=value ...]

It trains the named runs, or all that docs/results/atari.json lacks, and rewrites its tables.
Settings such as cuda_graphs=true go to each run. Copies that name different runs may run at once.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from common import publish, recorded, results, trained

import torchrl_rqiqn as rq
from torchrl_rqiqn.reports.report import read_curve
from torchrl_rqiqn.reports.statistics import mean_interval
from torchrl_rqiqn.reports.tables import table
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks.atari.task import AtariTask

SEEDS = range(3)
ITERATION = AtariTask.log_every
EPSILON = 0.001  # Dopamine's, in evaluation
STEPS = {"Pong": 500_000, "Breakout": 250_000, "Qbert": 250_000}
AGENTS = {"Pong": ["rqiqn"], "Breakout": ["rqiqn", "iqn"], "Qbert": ["rqiqn", "iqn"]}
COLUMNS = {"training": "training", "greedy": "test, greedy", "epsilon": f"test, epsilon {EPSILON}"}


def played(game: str, agent: str, seed: str, settings: list[str]) -> dict[str, Any]:
    words = [f"env.game={game}", f"total_frames={STEPS[game]}", "evaluation.calibration_episodes=0"]
    summary = trained("atari_fast", agent, int(seed), *settings, *words, tag=f"-{game}")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    return {
        "greedy": summary["evaluation"]["returns"],
        "greedy length": summary["evaluation"]["length"],
        "epsilon": rq.evaluate(summary["run_dir"], env={"actuator_noise": EPSILON})["returns"],
        "training": training_score(RunFolder(summary["run_dir"])),
        "seconds": summary["seconds"],
        "device": device,
    }


def training_score(folder: RunFolder) -> float:
    """Dopamine's score: the mean return of the training episodes that ended in the last iteration.

    The log has means over spans of steps. Each counts for the episodes that fit into its span.
    """
    steps, returns = read_curve(folder, "episodes/return").T
    episodes = np.diff(steps, prepend=0) / read_curve(folder, "episodes/length")[:, 1]
    return float(np.average(returns, weights=episodes * (steps > steps[-1] - ITERATION)))


def scores(game: str, agent: str, column: str) -> dict[int, float]:
    """The mean score of each seed that has been run."""
    found, names = results("atari"), {seed: f"{game},{agent},{seed}" for seed in SEEDS}
    return {seed: np.mean(found[name][column]) for seed, name in names.items() if name in found}


def scores_table() -> str:
    rows = []
    for game, agents in AGENTS.items():
        for agent in agents:
            if seeds := scores(game, agent, "greedy"):
                cells = [mean_and_each([*scores(game, agent, name).values()]) for name in COLUMNS]
                steps = f"{STEPS[game]:,}"
                rows.append([game, steps, f"`{agent}`", ", ".join(map(str, seeds)), *cells])
    return table(["game", "steps", "agent", "seeds", *COLUMNS.values()], rows)


def gains_table() -> str:
    """RQIQN's score less IQN's, paired by seed."""
    rows = []
    for game in (game for game, agents in AGENTS.items() if "iqn" in agents):
        pairs = [(scores(game, "rqiqn", name), scores(game, "iqn", name)) for name in COLUMNS]
        gains = [
            [robust[seed] - iqn[seed] for seed in robust.keys() & iqn] for robust, iqn in pairs
        ]
        if len(gains[0]) > 1:
            rows.append([game, *map(mean_and_interval, gains)])
    return table(["game", *COLUMNS.values()], rows)


def written(values: list[float]) -> list[str]:
    digits = 0 if max(map(abs, values)) > 100 else 1
    return [f"{value:z.{digits}f}" for value in values]


def mean_and_each(values: list[float]) -> str:
    mean, *each = written([np.mean(values), *values])
    return f"{mean} ({', '.join(each)})"


def mean_and_interval(values: list[float]) -> str:
    return "{} ({} to {})".format(*written([np.mean(values), *mean_interval(values)]))


def tables() -> dict[str, str]:
    return {"scores": scores_table(), "gains": gains_table()}


if __name__ == "__main__":
    settings = [word for word in sys.argv[1:] if "=" in word]
    every = [f"{game},{agent},{seed}" for seed in SEEDS for game in STEPS for agent in AGENTS[game]]
    for name in [word for word in sys.argv[1:] if "=" not in word] or every:
        print(name, recorded("atari", name, partial(played, *name.split(","), settings)))
    publish("atari", tables())
