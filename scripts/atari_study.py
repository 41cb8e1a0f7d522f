"""The Atari runs: python scripts/atari_study.py [GAME,AGENT,SEED ...] [key=value ...]

It trains the named runs, or all that docs/results/atari.json lacks, and rewrites atari.md's table.
Settings such as cuda_graphs=true go to each run. Copies that name different runs may run at once.
"""

import statistics
import sys
from functools import partial
from typing import Any

import torch
from common import publish, recorded, results, trained

from torchrl_rqiqn.reports.tables import table

SEEDS = range(3)
STEPS = {"Pong": 500_000, "Breakout": 250_000, "Qbert": 250_000}
AGENTS = {"Pong": ["rqiqn"], "Breakout": ["rqiqn", "iqn"], "Qbert": ["rqiqn", "iqn"]}


def played(game: str, agent: str, seed: str, settings: list[str]) -> dict[str, Any]:
    words = [f"env.game={game}", f"total_frames={STEPS[game]}", "evaluation.calibration_episodes=0"]
    summary = trained("atari_fast", agent, int(seed), *settings, *words, tag=f"-{game}")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    scores = summary["evaluation"]
    return {"return": scores["return"], "seconds": summary["seconds"], "device": device}


def scores_table() -> str:
    rows, found = [], results("atari")
    for game, agents in AGENTS.items():
        for agent in agents:
            keys = (f"{game},{agent},{seed}" for seed in SEEDS)
            if scores := [found[key]["return"] for key in keys if key in found]:
                each = ", ".join(f"{score:.4g}" for score in scores)
                mean = f"{statistics.mean(scores):.4g}"
                rows.append([f"{game}, {STEPS[game]:,}", f"`{agent}`", mean, each])
    return table(["game, steps", "agent", "mean", "each seed"], rows)


if __name__ == "__main__":
    settings = [word for word in sys.argv[1:] if "=" in word]
    every = [f"{game},{agent},{seed}" for seed in SEEDS for game in STEPS for agent in AGENTS[game]]
    for name in [word for word in sys.argv[1:] if "=" not in word] or every:
        print(name, recorded("atari", name, partial(played, *name.split(","), settings)))
    publish("atari", {"scores": scores_table()})
