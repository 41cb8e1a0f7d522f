"""Times us and the peers in turn, on one thread each: python scripts/benchmark.py [WORD ...]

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
from importlib.metadata import version
from pathlib import Path
from typing import Any

from common import publish, results, store

from torchrl_rqiqn.reports.tables import table

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".venv-peers"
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
    found = []
    for label, function, peer in (("QR-DQN", "train_qrdqn", SB3), ("IQN", "train_iqn", TIANSHOU)):
        for envs, batch, frames in ((1, 64, 6400), (16, 64, 12_800), (16, 640, 3200)):
            name = f"Train CartPole {label}, {envs} env, batch {batch}"
            sizes = {"envs": envs, "batch": batch, "frames": frames}
            repeats = 3 if batch == 64 else 1
            found.append(Case(name, "steps/s", function, sizes, peer, repeats=repeats))
        for batch, compiled in itertools.product((1, 1024), (False, True)):
            name = f"Act {label}, batch {batch:,}{', compiled' * compiled}"
            sizes = {"batch": batch, "compile": compiled}
            found.append(Case(name, "actions/s", function.replace("train", "act"), sizes, peer))
    found.append(
        Case("Atari IQN update, N = N' = 8", "updates/s", "atari_update", {}, TIANSHOU, repeats=2)
    )
    for batch, count in ((64, 32), (640, 100)):
        sizes = {"batch": batch, "quantiles": count}
        found.append(
            Case(f"Loss and gradient, {batch} x {count} x {count}", "calls/s", "loss", sizes, SB3)
        )
    for batch in (64, 640):
        found.append(Case(f"Replay sample of {batch}", "calls/s", "sample", {"batch": batch}, SB3))
    found.append(
        Case("Frame replay of 1M steps, sample of 32", "calls/s", "frame_storage", {"steps": 10**6})
    )
    for variant, overrides in (
        ("", ""),
        (", fractions for each sample", "agent.shared_fractions=false"),
        (", K more for the next action", "agent.reuse_targets=false"),
    ):
        paper = {
            "overrides": f"experiment=usv_paper schedule.warmup=2000 {overrides}",
            "frames": 25_600,
        }
        found.append(Case(f"Train usv_paper{variant}", "steps/s", "training", paper, stated=277))
    found.append(Case("Train usv", "steps/s", "training", {"overrides": "", "frames": 204_800}))
    protocol = "experiment=atari device=cpu schedule.warmup=16 env.max_steps=20"
    found.append(
        Case(
            "Train atari",
            "steps/s",
            "training",
            {"overrides": protocol, "frames": 48, "compile": False},
        )
    )
    for count, compiled in [*itertools.product((1, 64, 1024), (False, True)), (16_384, True)]:
        name = f"USVEnv, {count:,} boat{'s' * (count > 1)}{', compiled' * compiled}"
        found.append(
            Case(name, "steps/s", "boats", {"count": count, "compile": compiled}, stated=304)
        )
    for compiled in (False, True):
        name = f"Gymnasium's USV-v0, 1 boat{', compiled' * compiled}"
        found.append(Case(name, "steps/s", "gymnasium_boat", {"compile": compiled}, stated=304))
    for experiment, batch, part in itertools.product(
        ("usv", "cartpole"), (1, 64, 1024), ("eager", "compiled")
    ):
        sizes = {"experiment": experiment, "batch": batch, "part": part}
        name = f"Monitor, {experiment}, batch {batch:,}, {part}"
        found.append(Case(name, "steps/s", "monitor", sizes, against={**sizes, "part": "policy"}))
    for name, arguments in (
        ("rqiqn --help", {"arguments": "--help", "repeats": 5}),
        ("rqiqn train, a mistyped key", {"arguments": "train sed=1", "repeats": 5}),
        ("rqiqn train experiment=usv_quick", {"arguments": "train experiment=usv_quick"}),
        ("rqiqn evaluate, 500 scenes", {"arguments": "evaluate"}),
    ):
        found.append(Case(name, "s", "command", arguments))
    return found


def work(side: str, function: str, arguments: dict[str, Any], cache: str) -> dict[str, float]:
    python = PEERS / "bin/python" if side == "peers" else sys.executable
    command = [python, ROOT / "scripts/benchmarks/worker.py", side, function, json.dumps(arguments)]
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": cache}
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

    ours = shown(1 / result["rate"] if case.unit == "s" else result["rate"])
    source = case.peer or ("published code" if case.stated else "the policy")
    other = f"{shown(result['other'])} ({source})" if result["other"] else ""
    ratio = f"{shown(result['rate'] / result['other'])}x" if result["other"] else ""
    warm_up = f"{result['warm_up']:.0f} s" if result.get("warm_up", 0) > 2 else ""
    return [
        case.name,
        f"{ours} {case.unit}",
        other,
        ratio,
        warm_up,
        f"{result['peak_mb']:,.0f} MiB" if result["peak_mb"] else "",
    ]


def install_peers() -> None:
    subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
    torch = f"torch=={version('torch').split('+')[0]}"
    for packages in ([torch], [torch, "sb3-contrib==2.9.2", "tianshou==2.1.0"]):
        subprocess.run([PEERS / "bin/pip", "install", "--quiet", *packages], check=True)


def main(words: list[str]) -> None:
    if not list(PEERS.glob("lib/*/site-packages/tianshou")):
        install_peers()
    stored = results("benchmark")
    known = {case.name: stored[case.name] for case in cases() if case.name in stored}
    # An empty cache, so that compile times are a new user's.
    with tempfile.TemporaryDirectory() as cache:
        for case in cases():
            if not words or any(word in case.name for word in words):
                known[case.name] = measure(case, cache)
                print(*row(case, known[case.name]), sep=" | ", flush=True)
                store("benchmark", known)
    header = ["work", "ours", "compared with", "ratio", "compiling", "our peak memory"]
    rows = [row(case, known[case.name]) for case in cases() if case.name in known]
    publish("speed", {"benchmark": table(header, rows)})


if __name__ == "__main__":
    main(sys.argv[1:])
