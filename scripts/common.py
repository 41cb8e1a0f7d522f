"""What the reproduction scripts share: runs that are trained once, and where results go."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torchrl_rqiqn as rq

DOCS = Path(__file__).resolve().parents[1] / "docs"
RUNS = Path("runs")


def trained(
    experiment: str, agent: str, seed: int, *overrides: str, tag: str = ""
) -> dict[str, Any]:
    """The run's summary. It is trained, or finished, only if that is still needed."""
    folder = RUNS / f"{experiment}-{agent}{tag}-seed{seed}"
    if folder.exists():
        return rq.resume(folder)
    names = [f"experiment={experiment}", f"agent={agent}", f"seed={seed}", f"run_dir={folder}"]
    return rq.train([*names, *overrides])


def recorded(name: str, key: str, measure: Callable[[], Any]) -> Any:
    """The entry of ``docs/results/NAME.json``, measured and added if it is not there yet."""
    file = DOCS / "results" / f"{name}.json"

    def read() -> dict[str, Any]:
        return json.loads(file.read_text()) if file.exists() else {}

    if key not in read():
        value = json.loads(json.dumps(measure()), parse_float=lambda text: round(float(text), 4))
        lines = [
            f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted({**read(), key: value}.items())
        ]
        file.parent.mkdir(exist_ok=True)
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return read()[key]
