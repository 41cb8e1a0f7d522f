"""Times single parts beside the peers, on one thread: python scripts/benchmark.py [WORD ...]

Words choose the cases whose names contain them. Results go to docs/results/benchmark.json and into
the table in docs/results/speed.md. Run it on a quiet machine.
The peers install into .venv-peers.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common import peers_python, publish, results, store

from torchrl_rqiqn.reports.tables import table

ROOT = Path(__file__).resolve().parents[1]
SB3, TIANSHOU = "sb3-contrib", "Tianshou"


@dataclass
class Case:
    name: str
    unit: str
    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    peer: str | None = None  # timed beside ours
    stated: float | None = None  # or the published code's rate, which is not timed here
    against: dict[str, Any] | None = None  # or our own function with these arguments
    repeats: int = 1  # of the pair, in turn


def cases() -> list[Case]:
    run = {"envs": 16, "frames": 12_800}
    found = [Case("Train CartPole IQN, 16 environments", "steps/s", "train_iqn", run, TIANSHOU)]
    for batch, compiled in itertools.product((1, 1024), (False, True)):
        name = f"Act QR-DQN, batch {batch:,}{', compiled' * compiled}"
        found.append(
            Case(name, "actions/s", "act_qrdqn", {"batch": batch, "compile": compiled}, SB3)
        )
    for batch in (64, 640):
        found.append(Case(f"Replay sample of {batch}", "calls/s", "sample", {"batch": batch}, SB3))
    paper = {"overrides": "experiment=usv_paper schedule.warmup=2000", "frames": 25_600}
    paper["overrides"] += " agent.shared_fractions=false"
    found += [
        Case(
            "Loss and gradient, 64 x 32 x 32",
            "calls/s",
            "loss",
            {"batch": 64, "quantiles": 32},
            SB3,
        ),
        Case("Atari IQN update, N = N' = 8", "updates/s", "atari_update", {}, TIANSHOU, repeats=2),
        Case(
            "Frame replay of 1M steps, sample of 32", "calls/s", "frame_storage", {"steps": 10**6}
        ),
        Case("Train usv_paper", "steps/s", "training", paper, stated=277),
    ]
    for count, compiled in ((1, False), (1, True), (1024, True)):
        name = f"USVEnv, {count:,} boat{'s' * (count > 1)}{', compiled' * compiled}"
        sizes = {"count": count, "compile": compiled}
        found.append(Case(name, "steps/s", "boats", sizes, stated=304))
    for part in ("eager", "compiled"):
        sizes = {"batch": 1, "part": part}
        policy = sizes | {"part": "policy"}
        found.append(
            Case(f"The boat's monitor, {part}", "steps/s", "monitor", sizes, against=policy)
        )
    return found


def work(side: str, function: str, arguments: dict[str, Any], cache: str) -> dict[str, float]:
    python = peers_python() if side == "peers" else sys.executable
    command = [python, ROOT / "scripts/benchmarks/worker.py", side, function, json.dumps(arguments)]
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": cache}
    variables["PYTHONPATH"] = str(ROOT / "scripts")
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def measure(case: Case, cache: str) -> dict[str, Any]:
    ours, theirs = [], []
    for _ in range(case.repeats):
        ours.append(work("ours", case.function, case.arguments, cache))
        if case.peer or case.against:
            side = "peers" if case.peer else "ours"
            theirs.append(work(side, case.function, case.against or case.arguments, cache))
    result = {**ours[0], "rate": statistics.mean(run["rate"] for run in ours)}
    result["other"] = statistics.mean(run["rate"] for run in theirs) if theirs else case.stated
    return {key: value and float(f"{value:.4g}") for key, value in result.items()}


def row(case: Case, result: dict[str, Any]) -> list[str]:
    def shown(value: float) -> str:
        return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{float(f'{value:.3g}'):,.0f}"

    ours = shown(result["rate"])
    source = case.peer or ("published code" if case.stated else "the policy")
    other = f"{shown(result['other'])} ({source})" if result["other"] else ""
    ratio = f"{shown(result['rate'] / result['other'])}x" if result["other"] else ""
    return [
        case.name,
        f"{ours} {case.unit}",
        other,
        ratio,
        f"{result['peak_mb']:,.0f} MiB",
    ]


def main(words: list[str]) -> None:
    stored = results("benchmark")
    known = {case.name: stored[case.name] for case in cases() if case.name in stored}
    with tempfile.TemporaryDirectory() as cache:
        for case in cases():
            if not words or any(word in case.name for word in words):
                known[case.name] = measure(case, cache)
                print(*row(case, known[case.name]), sep=" | ", flush=True)
                store("benchmark", known)
    header = ["work", "ours", "compared with", "ratio", "our peak memory"]
    rows = [row(case, known[case.name]) for case in cases() if case.name in known]
    publish("speed", {"benchmark": table(header, rows)})


if __name__ == "__main__":
    main(sys.argv[1:])
