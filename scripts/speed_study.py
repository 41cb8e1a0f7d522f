"""What a user waits for: python scripts/speed_study.py [equal|scores|zoo|cores]

It times the whole commands that docs/results/speed.json lacks, and rewrites the tables of speed.md.
All but "cores" run on one core. Run it on a quiet Linux machine.
"""

import itertools
import json
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import (
    AS_THE_PEERS,
    NO_EVALUATION,
    RQIQN,
    peers_python,
    publish,
    recorded,
    results,
    timed,
)

from torchrl_rqiqn.reports.tables import table

PEER = Path(__file__).resolve().with_name("benchmarks") / "whole_peer.py"
EQUAL = {"qrdqn": ("sb3_contrib", "QRDQN"), "dqn": ("sbx", "DQN")}
ROUNDS, CORE_ROUNDS, SEEDS, UNSEEN_SEEDS = 2, 3, 5, 3
TUNED = {
    "MountainCar-v0": (120_000, "sb3_contrib", "QRDQN"),
    "Acrobot-v1": (100_000, "sb3_contrib", "QRDQN"),
    "LunarLander-v3": (100_000, "stable_baselines3", "DQN"),
}
UNSEEN = {"Taxi-v4": (100_000,), "CliffWalking-v1": (100_000,)}
CORES, RECIPES, SLOW_STEPS = sorted(os.sched_getaffinity(0)), ("cartpole", "gym"), 32_000


def equal(agent: str) -> dict[str, float]:
    words = f"{AS_THE_PEERS} {NO_EVALUATION} agent={agent} agent.n_step=1 progress=false".split()
    # Inductor keeps its headers under TMPDIR, wherever its other files are.
    with tempfile.TemporaryDirectory() as folder:
        empty = {"TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder}
        ours = partial(timed, [RQIQN, "train", *words], folder, **empty)
        first, peer = ours()[0], timed([peers_python(), PEER, *EQUAL[agent], "equal"], folder)[0]
        return {"first": first, "peer": peer, "later": ours()[0]}


def score(task: str, seed: int) -> dict[str, float]:
    words = [f"env.id={task}", f"total_frames={(TUNED | UNSEEN)[task][0]}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        command = [RQIQN, "train", "experiment=gym", *words, "run_dir=run", "progress=false"]
        seconds = timed(command, folder)[0]
        summary = json.loads(Path(folder, "run", "summary.json").read_text())
    return {"return": summary["evaluation"]["return"], "seconds": seconds}


def zoo(task: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, printed = timed([peers_python(), PEER, *TUNED[task][1:], task], folder)
    return {"return": float(printed), "seconds": seconds}


def on_two_cores(experiment: str) -> dict[str, float]:
    """The seconds for a CartPole whose step takes 1 ms, in one process and by default."""
    slow = "env.id=CartPole-v1 env.wrappers=[{_target_:slow_steps.SlowSteps}]"
    words = f"experiment={experiment} {slow} total_frames={SLOW_STEPS} {NO_EVALUATION}".split()
    with tempfile.TemporaryDirectory() as folder:
        run = partial(timed, folder=folder, PYTHONPATH=str(PEER.parent))
        command = [RQIQN, "train", *words, "progress=false"]
        return {"one": run([*command, "env.processes=1"])[0], "two": run(command)[0]}


def run(study: str) -> None:
    record = partial(recorded, "speed")
    os.sched_setaffinity(0, CORES[-2 if study == "cores" else -1 :])
    if study == "equal":
        for number in range(ROUNDS):
            for agent in EQUAL:
                record(f"equal {agent} {number}", partial(equal, agent))
    elif study == "scores":
        for seed in range(SEEDS):
            for task in TUNED | UNSEEN if seed < UNSEEN_SEEDS else TUNED:
                record(f"{task} {seed}", partial(score, task, seed))
    elif study == "zoo":
        for task in TUNED:
            record(f"zoo {task}", partial(zoo, task))
    elif study == "cores":
        for number, experiment in itertools.product(range(CORE_ROUNDS), RECIPES):
            record(f"cores {experiment} {number}", partial(on_two_cores, experiment))
    else:
        sys.exit(__doc__)


def tables() -> dict[str, str]:
    def column(prefix: str, name: str) -> list[float]:
        return [row[name] for key, row in results("speed").items() if key.startswith(f"{prefix} ")]

    def median(prefix: str, name: str) -> float:
        return statistics.median(column(prefix, name))

    equal_rows, score_rows = [], []
    for agent, (peer, _) in EQUAL.items():
        if column(key := f"equal {agent}", "peer"):
            theirs, *ours = (median(key, name) for name in ("peer", "first", "later"))
            cells = [f"{seconds:.1f} s ({theirs / seconds:.2f}x)" for seconds in ours]
            equal_rows.append([f"`{agent}`", f"{theirs:.1f} s ({peer})", *cells])
    for task, (frames, *_) in (TUNED | UNSEEN).items():
        if scores := column(task, "return"):
            peer = results("speed").get(f"zoo {task}")
            score_rows.append(
                [
                    f"{task}, {frames:,}",
                    f"{statistics.median(scores):.4g}",
                    ", ".join(f"{one:.4g}" for one in scores),
                    f"{median(task, 'seconds'):.0f} s",
                    f"{peer['return']:.4g} in {peer['seconds']:.0f} s" if peer else "",
                ]
            )
    core_rows = []
    for experiment in RECIPES:
        one, two = (column(f"cores {experiment}", name) for name in ("one", "two"))
        times = [", ".join(f"{seconds:.0f} s" for seconds in each) for each in (one, two)]
        gains = ", ".join(f"{a / b:.2f}x" for a, b in zip(one, two, strict=True))
        core_rows.append([f"`{experiment}`", *times, gains])
    return {
        "cores": table(["recipe", "one process", "two", "gain"], core_rows),
        "equal": table(["agent", "peer", "ours, first run", "ours, later"], equal_rows),
        "scores": table(["task, frames", "median", "each seed", "time", "the zoo"], score_rows),
    }


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(name)
    publish("speed", tables())
