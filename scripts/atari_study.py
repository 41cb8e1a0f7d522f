"""The Atari runs: python scripts/atari_study.py [GAME,AGENT,SEED ...] [key=value ...]

It trains the named runs, or all that docs/results/atari.json lacks, and rewrites atari.md's table.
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


def scores_table() -> str:
    rows, found = [], results("atari")
    for game, agents in AGENTS.items():
        for agent in agents:
            if seeds := [seed for seed in SEEDS if f"{game},{agent},{seed}" in found]:
                runs = [found[f"{game},{agent},{seed}"] for seed in seeds]
                cells = [mean_and_each([np.mean(run[name]) for run in runs]) for name in COLUMNS]
                rows.append([game, f"`{agent}`", ", ".join(map(str, seeds)), *cells])
    return table(["game", "agent", "seeds", *COLUMNS.values()], rows)


def mean_and_each(scores: list[float]) -> str:
    digits = 0 if max(scores) > 100 else 1
    mean, *each = (f"{score:.{digits}f}" for score in (np.mean(scores), *scores))
    return f"{mean} ({', '.join(each)})"


if __name__ == "__main__":
    settings = [word for word in sys.argv[1:] if "=" in word]
    every = [f"{game},{agent},{seed}" for seed in SEEDS for game in STEPS for agent in AGENTS[game]]
    for name in [word for word in sys.argv[1:] if "=" not in word] or every:
        print(name, recorded("atari", name, partial(played, *name.split(","), settings)))
    publish("atari", {"scores": scores_table()})
