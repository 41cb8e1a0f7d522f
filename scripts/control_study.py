"""Continuous control beside peers: python scripts/control_study.py [TASK WHO [SEED ...]]

TASK is a key of TASKS; "equal ours 0" times the peers' work.
WHO is ours, sbx or sb3_contrib. It measures what docs/results/control.json lacks, one whole
command at a time, then rewrites the tables of control.md.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from common import RQIQN, peers_python, publish, recorded, results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchrl_rqiqn.reports.tables import table

TASKS = {
    "Pendulum-v1": (-160, ["experiment=pendulum"]),
    "LunarLanderContinuous-v3": (250, ["experiment=gym", "env.id=LunarLanderContinuous-v3"]),
    "Hopper-v5": (2000, ["experiment=gym", "env.id=Hopper-v5"]),
    "boat": (0.98, ["experiment=usv_best", "actions=continuous"]),
}
EQUAL_WORK = (
    *("agent=tqc", "agent.n_step=1", "network.encoder=[256,256]", "network.layer_norm=false"),
    *("env.num_envs=1", "replay.batch_size=256", "optimizer.lr=1e-3", "compile=true"),
    *("schedule.collect=1", "schedule.update_every=1", "schedule.target_every=1"),
    *("schedule.warmup=100", "schedule.target_share=0.005", "total_frames=5000"),
    *("evaluation.validations=2", "evaluation.validation_episodes=2"),
)
PEERS = ("sbx", "sb3_contrib")
SEEDS = (0, 1, 2)
LATER_SEEDS = (6, 7, 8)
"""Ours, for the recipe that was changed after it had run on the others."""


def ours(task: str, seed: int, *more: str) -> dict[str, Any]:
    """The seconds to the first score at the goal, in validation or in the final test."""
    (goal, words), metric = TASKS[task], "success" if task == "boat" else "return"
    with tempfile.TemporaryDirectory() as folder:
        command = [RQIQN, "train", *words, *more, f"seed={seed}"]
        started = time.time()
        subprocess.run([*command, f"run_dir={folder}", "progress=false"], check=True, stdout=2)
        whole = time.time() - started
        summary = json.loads(Path(folder, "summary.json").read_text())
        events = EventAccumulator(str(next(Path(folder).rglob("events.*")).parent)).Reload()
    # The boat's goal is on its test scenes, so its validations do not count.
    validated = task != "boat" and "validation/return" in events.Tags()["scalars"]
    points = events.Scalars("validation/return") if validated else []
    curve = [[round(one.wall_time - started, 1), one.step, round(one.value, 3)] for one in points]
    curve.append([round(whole, 1), summary["frames"], summary["evaluation"][metric]])
    return {
        "seconds": next((seconds for seconds, _, score in curve if score >= goal), None),
        "curve": curve,
        "calibration_error": summary["evaluation"].get("calibration_error"),
    }


def equal_work(seed: int) -> dict[str, Any]:
    return ours("Pendulum-v1", seed, *EQUAL_WORK)


def peer(who: str, task: str, seed: int) -> dict[str, Any]:
    """It stops at the score, or after twice our slowest time to it, or 300 s if that is more."""
    times = [row["seconds"] or row["curve"][-1][0] for row in rows_of(task, "ours")]
    limit = max([300, *(2 * seconds for seconds in times)])
    script = Path(__file__).with_name("benchmarks") / "control_peers.py"
    command = [peers_python(), script, who, task, str(seed), str(limit)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def rows_of(task: str, who: str) -> list[dict[str, Any]]:
    return [row for key, row in results("control").items() if key.startswith(f"{task} {who} ")]


def tables() -> dict[str, str]:
    def seconds(row: dict[str, Any]) -> str:
        return f"{row['seconds']:.0f}" if row["seconds"] else "not reached"

    lines = []
    for task, (goal, _) in TASKS.items():
        form = ".1%" if task == "boat" else ",.0f"
        for who in ("ours", *PEERS):
            if rows := rows_of(task, who):
                ends = [row["curve"][-1] for row in rows]
                lines.append(
                    [
                        f"{task}, {goal:{form}}",
                        who,
                        ", ".join(map(seconds, rows)),
                        f"{statistics.median(end[0] for end in ends):.0f}",
                        "; ".join(format(end[2], form) for end in ends),
                    ]
                )
    equal = {"ours": [row["curve"][:-1] for row in rows_of("equal", "ours")]}
    equal |= {who: [row["curve"] for row in rows_of("Pendulum-v1", who)] for who in PEERS}
    rates = [
        [who, ", ".join(f"{(c[-1][1] - c[0][1]) / (c[-1][0] - c[0][0]):.0f}" for c in curves)]
        for who, curves in equal.items()
    ]
    return {
        "times": table(["task, score", "", "seconds to it", "whole run", "last score"], lines),
        "rates": table(["", "steps a second"], rates),
    }


if __name__ == "__main__":
    if sys.argv[1:]:
        name, whose, *seeds = sys.argv[1:]
        measure = partial(ours, name) if whose == "ours" else partial(peer, whose, name)
        measure = equal_work if name == "equal" else measure
        later = whose == "ours" and name in ("Hopper-v5", "LunarLanderContinuous-v3")
        with tempfile.TemporaryDirectory() as cache:  # so that the first seed compiles everything
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            for number in map(int, seeds or (LATER_SEEDS if later else SEEDS)):
                recorded("control", f"{name} {whose} {number}", partial(measure, number))
    publish("control", tables())
