"""Runs one case in this process and prints its figures: worker.py SIDE CASE JSON_ARGUMENTS."""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable


def rate(work: Callable[[], object], units: int = 1, seconds: float = 1.5) -> dict[str, float]:
    """Units a second, as the median of five rounds, and the time of the first calls apart."""
    start = time.perf_counter()
    for _ in range(3):
        work()
    warm_up, rounds = time.perf_counter() - start, []
    for _ in range(5):
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds / 5:
            work()
            calls += 1
        rounds.append(units * calls / elapsed)
    return {"rate": statistics.median(rounds), "warm_up": warm_up}


if __name__ == "__main__":
    side, case, arguments = sys.argv[1:]
    figures = getattr(importlib.import_module(side), case)(**json.loads(arguments))
    print(
        json.dumps(
            {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, **figures}
        )
    )
