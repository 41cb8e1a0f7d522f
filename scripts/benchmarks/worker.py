"""Runs one case in this process and prints its figures: worker.py SIDE CASE JSON_ARGUMENTS."""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable


def rate(work: Callable[[], object], units: int = 1, seconds: float = 1.5) -> dict[str, float]:
    """Units a second, as the median of five rounds, after three calls that may compile."""
    for _ in range(3):
        work()
    rounds = []
    for _ in range(5):
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds / 5:
            work()
            calls += 1
        rounds.append(units * calls / elapsed)
    return {"rate": statistics.median(rounds)}


if __name__ == "__main__":
    side, case, arguments = sys.argv[1:]
    figures = getattr(importlib.import_module(side), case)(**json.loads(arguments))
    print(
        json.dumps(
            {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, **figures}
        )
    )
