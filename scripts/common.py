"""What the scripts share: runs that are trained once, and where results go."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

import torchrl_rqiqn as rq

DOCS = Path(__file__).resolve().parents[1] / "docs"
RUNS = Path("runs")
RQIQN = Path(sys.executable).with_name("rqiqn")
_PEERS = ("sb3-contrib==2.9.2", "sbx-rl==0.28.0", "tianshou==2.1.0", "gymnasium[box2d]")
NO_EVALUATION = "evaluation.validations=0 evaluation.episodes=1 evaluation.calibration_episodes=0"
AS_THE_PEERS = (
    "experiment=cartpole network.encoder=[128,128] network.head=[] network.layer_norm=false "
    "network.scale=1 network.cosines=64 agent.dueling=false optimizer.max_grad_norm=null "
    "optimizer.lr=1e-4 schedule.warmup=1000 schedule.update_every=4 schedule.target_every=1000 "
    "schedule.collect=256 exploration.longest_hold=1"
)


def peers_python() -> Path:
    """That of the peers' own environment, which is installed if it is not there."""
    folder = Path(os.environ.get("PEERS_VENV", DOCS.parent / ".venv-peers"))
    if not (folder / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        torch = f"torch=={version('torch').split('+')[0]}"
        for packages in ([torch], [torch, *_PEERS]):
            subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
        (folder / ".installed").touch()
    return folder / "bin/python"


def timed(command: Sequence[Any], folder: str = ".", **variables: str) -> tuple[float, str]:
    """A process's seconds, and what it printed."""
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return time.perf_counter() - started, done.stdout


def trained(
    experiment: str, agent: str, seed: int, *overrides: str, tag: str = ""
) -> dict[str, Any]:
    """The run's summary. It is trained, or finished, only if that is still needed."""
    folder = RUNS / f"{experiment}-{agent}{tag}-seed{seed}"
    if folder.exists():
        return rq.resume(folder)
    names = [f"experiment={experiment}", f"agent={agent}", f"seed={seed}", f"run_dir={folder}"]
    return rq.train([*names, *overrides])


def ship(summary: dict[str, Any]) -> None:
    """Puts a boat's config and reported weights into the package."""
    target = rq.pretrained_boat().with_name(summary["experiment"])
    (target / "checkpoints").mkdir(parents=True, exist_ok=True)
    for name in ("config.yaml", "checkpoints/best.pt"):
        shutil.copy(Path(summary["run_dir"], name), target / name)


def results(name: str) -> dict[str, Any]:
    file = DOCS / "results" / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def store(name: str, entries: dict[str, Any]) -> None:
    """Writes ``docs/results/NAME.json``, an entry to a line."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (DOCS / "results" / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def recorded(name: str, key: str, measure: Callable[[], Any]) -> Any:
    """The entry of ``docs/results/NAME.json``, measured and added if it is not there yet."""
    if key not in results(name):
        value = json.loads(json.dumps(measure()), parse_float=lambda text: round(float(text), 4))
        with FileLock(Path(tempfile.gettempdir(), f"rqiqn-results-{name}.lock")):
            store(name, dict(sorted({**results(name), key: value}.items())))
    return results(name)[key]


def with_tables(text: str, tables: dict[str, str]) -> str:
    """``text`` with each table below its line ``<!-- NAME -->``."""
    return re.sub(
        r"(?m)^<!-- (\w+) -->\n(\|.*\n)*",
        lambda found: (
            f"<!-- {found[1]} -->\n{tables[found[1]]}\n" if found[1] in tables else found[0]
        ),
        text,
    )


def publish(page: str, tables: dict[str, str]) -> None:
    """Rewrites those tables in ``docs/results/PAGE.md``."""
    file = DOCS / "results" / f"{page}.md"
    file.write_text(with_tables(file.read_text(), tables))
