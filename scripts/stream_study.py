"""The monitor on endless streams: python scripts/stream_study.py [alarms|delays|pendulum|speed ...]

The comparison needs river (pip install river). Results are kept in docs/results/streams.json, and
those that are there are not measured again.
"""

import itertools
import math
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
import torch
from common import RQIQN, publish, recorded
from plants import PLANTS, Plant
from shift_study import settled_cartpole

import torchrl_rqiqn as rq
from torchrl_rqiqn.evaluation.shift import calibrated_monitor
from torchrl_rqiqn.monitor import recording
from torchrl_rqiqn.reports.tables import table

SEEDS = (31, 32, 33)
TEST_STEPS, TEST_SEED = 1_000_000, 1900
CALIBRATIONS = ((30_000, 1000), (300_000, 1000), (300_000, 10_000))  # rows, and run length
COMPARED, RUNS, ONSET, PATIENCE = (300_000, 1000), 50, 300, 1500
SHIFTS = {
    "arm": {"motor": 0.88, "gravity": 11.0, "correlation": 0.45},
    "tanks": {"pump": 0.88, "valve": 1.12, "correlation": 0.45},
    "cart": {"force": 8.8, "length": 0.56, "correlation": 0.45},
}
PENDULUM = {"g": 10.0, "m": 1.0, "l": 1.0, "dt": 0.05, "max_speed": 8.0, "max_torque": 2.0}
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""


def as_rollout(plant: Plant, log: np.ndarray) -> Any:
    return recording(*np.split(log, [len(plant.observation)], 1))


def alarms_of(monitor: rq.ShiftMonitor, rollout: Any) -> np.ndarray:
    return torch.cat([verdict.alarm for _, verdict in monitor.watch([rollout])]).numpy()


@cache
def calibrated(name: str, rows: int, run_length: int, seed: int) -> rq.ShiftMonitor:
    normal = as_rollout(PLANTS[name], PLANTS[name].log(rows, seed))
    return rq.ShiftMonitor().calibrate(normal, run_length=run_length)


def false_alarms(name: str) -> list[list[float]]:
    """For each calibration and seed, the measured rate over the named one."""
    stream = as_rollout(PLANTS[name], PLANTS[name].log(TEST_STEPS + 1, TEST_SEED))
    return [
        [length * alarms_of(calibrated(name, rows, length, seed), stream).mean() for seed in SEEDS]
        for rows, length in CALIBRATIONS
    ]


def alarms() -> str:
    rows = [
        [name, *(", ".join(f"{ratio:.2f}" for ratio in ratios) for ratios in found)]
        for name in PLANTS
        for found in [recorded("streams", f"alarms {name}", partial(false_alarms, name))]
    ]
    return table(["plant", *(f"{rows:,} rows, run length {n:,}" for rows, n in CALIBRATIONS)], rows)


def river_alarms(make: Callable[[], Any], column: np.ndarray) -> np.ndarray:
    detector, found = make(), []
    for value in column.tolist():
        detector.update(value)
        found.append(detector.drift_detected)
    return np.array(found)


def tuned_river(normal: np.ndarray, rate: float) -> dict[str, list[Callable[[], Any]]]:
    """For each kind, a detector on each column. Together they have at least ``rate`` of alarms."""
    from river.drift import ADWIN, PageHinkley

    def tuned(make: Callable[[float], Any], column: np.ndarray, eager: float, shy: float) -> Any:
        for _ in range(9):
            middle = (eager + shy) / 2
            enough = river_alarms(partial(make, middle), column).mean() >= rate / normal.shape[1]
            eager, shy = (middle, shy) if enough else (eager, middle)
        return partial(make, eager)

    def page_hinkley(size: float, delta: float, level: float) -> Any:
        return PageHinkley(delta=delta * size, threshold=size * math.exp(level))

    found = {
        f"Page-Hinkley, delta {delta:g}": [
            tuned(partial(page_hinkley, column.std(), delta), column, -4, 8) for column in normal.T
        ]
        for delta in (0.005, 0.25, 1)
    }
    adwin = [tuned(lambda x: ADWIN(math.exp(-math.exp(x))), one, -5, 6.5) for one in normal.T]
    return found | {"ADWIN": adwin}


def median_delays(name: str) -> dict[str, Any]:
    plant, monitor = PLANTS[name], calibrated(name, *COMPARED, SEEDS[0])
    normal = plant.log(100_000, TEST_SEED + 1)
    centre, size = normal.mean(0), normal.std(0)  # ADWIN's bound assumes numbers of about 1
    rate = float(alarms_of(monitor, as_rollout(plant, normal)).mean())

    def with_river(makers: list[Callable[[], Any]], log: np.ndarray) -> np.ndarray:
        columns = ((log - centre) / size).T
        return np.any(list(map(river_alarms, makers, columns, strict=True)), 0)[1:]

    peers = tuned_river((normal - centre) / size, rate)
    detectors = {"ours": lambda log: alarms_of(monitor, as_rollout(plant, log))}
    detectors |= {kind: partial(with_river, makers) for kind, makers in peers.items()}
    found = {"rates": {kind: 1000 * detect(normal).mean() for kind, detect in detectors.items()}}
    for key, value in SHIFTS[name].items():
        logs = [
            plant.log(ONSET + PATIENCE + 1, 2900 + n, ONSET, **{key: value}) for n in range(RUNS)
        ]
        found[f"{key} {value:g}"] = {
            kind: np.median([np.append(detect(log)[ONSET:], True).argmax() + 1 for log in logs])
            for kind, detect in detectors.items()
        }
    return found


def delays() -> str:
    rows = []
    for name in PLANTS:
        found = recorded("streams", f"delays {name}", partial(median_delays, name))
        rates = found.pop("rates")
        for shift, medians in found.items():
            ours = medians.pop("ours")
            best = min(medians, key=medians.get)
            counts = f"{rates['ours']:.2f}, {rates[best]:.2f}"
            both = (f"{one:g}" if one <= PATIENCE else "none" for one in (ours, medians[best]))
            rows.append([name, shift, *both, best, counts])
    header = ["plant", "shift", "monitor", "river's best", "which", "false alarms in 1,000 steps"]
    return table(header, rows)


def swing_up(seed: int, **changes: float) -> Any:
    """An episode of Gymnasium's Pendulum under a hand-written controller."""
    env = gymnasium.make("Pendulum-v1").unwrapped
    vars(env).update(changes)
    seen, torques = [env.reset(seed=seed)[0]], []
    for _ in range(200):
        cos, sin, speed = seen[-1].tolist()
        energy = speed**2 / 2 + 15 * (cos - 1)
        wanted = -10 * math.atan2(sin, cos) - 2 * speed if cos > 0.85 else -energy * speed
        torques.append(np.float32([max(-2, min(2, wanted))]))
        seen.append(env.step(torques[-1])[0])
    return recording(np.array(seen), np.array(torques))


def pendulum_rates(seed: int) -> dict[str, list[int]]:
    """For each shift: the episodes, the alarmed ones, the changed ones, and those that are both."""
    first = 10_000 * seed
    monitor = rq.ShiftMonitor().calibrate(map(swing_up, range(first, first + 500)), 0.05)

    def played(episodes: int, **changes: float) -> Any:
        return torch.stack([swing_up(first + 5000 + n, **changes) for n in range(episodes)])

    def counts(steps: Any) -> list[int]:
        differs = steps["next", "observation"] != usual["next", "observation"][: len(steps)]
        changed = differs.flatten(1).any(1)
        alarmed = monitor(steps)["next", "shift_alarm"].flatten(1).any(1)
        return [len(steps), *(int(one.sum()) for one in (alarmed, changed, alarmed & changed))]

    usual = played(500)
    return {"no shift": counts(usual)} | {
        f"{name} x {factor}": counts(played(100, **{name: PENDULUM[name] * factor}))
        for name, factor in itertools.product(PENDULUM, (0.7, 1.3))
    }


def pendulum() -> str:
    seeds = [recorded("streams", f"pendulum {n}", partial(pendulum_rates, n)) for n in SEEDS]
    rows = []
    for shift in seeds[0]:
        episodes, alarmed, changed, caught = np.sum([seed[shift] for seed in seeds], 0)
        shares = alarmed / episodes, changed / episodes, *([caught / changed] if changed else [])
        rows.append([shift, *(f"{share:.1%}" for share in shares), *[""] * (not changed)])
    return table(["shift", "alarmed", "changed at all", "alarmed, of those"], rows)


def onnx_microseconds(monitor: rq.ShiftMonitor, folder: str) -> float:
    import onnxruntime

    examples = rq.export_monitor(monitor, f"{folder}/monitor.onnx").inputs
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/monitor.onnx", options)
    given = {name: example[:1].numpy() for name, example in examples.items()}
    return min(timeit.repeat(lambda: session.run(None, given), number=200, repeat=50)) / 200 * 1e6


def command(words: str, folder: str) -> str:
    """Its processor time, and its peak memory."""
    program = [RQIQN, *words.split()]
    # Through a small process, since a child's peak memory starts at its parent's.
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *program], cwd=folder)
    seconds, kibibytes = map(float, printed.split()[-2:])
    return f"{seconds:.0f} s, {kibibytes / 1024:.0f} MiB"


def speeds() -> dict[str, str]:
    found, cart = {}, PLANTS["cart"]
    calibrate = "calibrate observation=[x,speed,angle,turning] action=[right] run_length=10000"
    with tempfile.TemporaryDirectory() as folder:
        for rows, force in ((250_000, 10), (1_000_000, 10), (1_000_000, 5)):
            header = ",".join(cart.observation + cart.action)
            log = cart.log(rows, 0, force=force)
            np.savetxt(f"{folder}/log.csv", log, "%.7g", ",", header=header, comments="")
            label = f"{rows:,} rows" + ", half of them alarms" * (force != 10)
            if force == 10:
                found[f"`calibrate`, {label}"] = command(
                    f"{calibrate} log=log.csv output=m.pt", folder
                )
            found[f"`watch`, {label}"] = command(
                "watch monitor=m.pt log=log.csv output=a.csv", folder
            )
        monitor = rq.ShiftMonitor.load(f"{folder}/m.pt")
        step = partial(monitor.step, log[0, :4], log[0, 4:], log[1, :4])
        found["`monitor.step`"] = f"{min(timeit.repeat(step, number=100, repeat=20)) * 1e4:.0f} µs"
        found["a step through ONNX"] = f"{onnx_microseconds(monitor, folder):.0f} µs"
        agents = calibrated_monitor(*rq.load_run(settled_cartpole(0)["run_dir"]), 100, 0.05)
        label = "the same for a CartPole agent's three signals"
        found[label] = f"{onnx_microseconds(agents, folder):.0f} µs"
    return found


def speed() -> str:
    return table(["work", "cost"], list(map(list, recorded("streams", "speed", speeds).items())))


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (alarms, delays, pendulum, speed)}
    tables = {name: parts[name]() for name in sys.argv[1:] or parts}
    print(*tables.values(), sep="\n\n")
    publish("streams", tables)
