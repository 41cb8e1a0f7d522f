"""The shift studies, from nothing: python scripts/shift_study.py cartpole|noisy|boat|responses

Each agent's results are kept in docs/results/, and those that are there are not measured again.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from common import DOCS, publish, recorded, trained

import torchrl_rqiqn as rq
from torchrl_rqiqn.evaluation.shift import ShiftStudy, Trial, summarise_trials
from torchrl_rqiqn.reports.figures import plot_spread
from torchrl_rqiqn.reports.tables import table
from torchrl_rqiqn.tasks import Split

POSTER = {0.1: 0.5991, 0.45: 0.1855, 0.5: 0.1853, 0.55: 0.1853, 1: 2.1801, 2: 2.6374, 3: 2.1947}
POSTER |= {10: 1.4493, 20: 1.0339}
POSTER_SAME = (0.45, 0.5, 0.55)
FALSE_ALARMS = 0.05
PHYSICS = ("gravity", "masscart", "masspole", "length", "force_mag", "tau")
WEAK_RUDDER = np.pi / 12
BOAT_NOISES = (0, 0.01, 0.05)
BOAT_SHIFTS = {
    "current": (1.5, 500),
    "turn_rate": (0.9 * np.pi / 6, 100),
    "drag": (0.22, 100),
    "sonar_dropout": (0.5, 100),
    "actuator_noise": (0.1, 100),
}
"""Each parameter's value, and the episodes that are played with it."""


def settled_cartpole(seed: int) -> dict[str, Any]:
    """An agent that has only just solved the task still has a spread that varies more than a shift
    changes it. So this one trains on, with little exploration and a short memory."""
    longer = ["total_frames=240_000", "replay.capacity=50_000", "evaluation.validate_from=0.85"]
    calmer = ["exploration.share=0.1", "exploration.end=0.01", "evaluation.validations=3"]
    unused = "evaluation.calibration_episodes=0"
    return trained("cartpole", "qrdqn", seed, *longer, *calmer, unused, tag="-settled")


def calibrated(run_dir: Any, episodes: int, **settings: float) -> ShiftStudy:
    task, actor = rq.load_run(run_dir, risk="mean", episodes=500)
    vars(task.settings).update(settings)
    study = ShiftStudy(task, actor, batch=500)
    study.calibrate(episodes, FALSE_ALARMS)
    return study


def detections(study: ShiftStudy, trial: Trial) -> dict[str, Any]:
    names = ["all", *study.monitor.names]
    return {name: list(trial.detection(0, column).values()) for column, name in enumerate(names)}


def false_alarms(study: ShiftStudy, episodes: int) -> dict[str, Any]:
    unchanged = study.check("actuator_noise", [])
    return {"no shift": detections(study, study.trial("actuator_noise", unchanged, episodes))}


def changed_physics(study: ShiftStudy, episodes: int) -> dict[str, Any]:
    return {
        f"{name} x {factor}": detections(
            study, study.trial(name, factor * study.check(name, []), episodes)
        )
        for name in PHYSICS
        for factor in (0.7, 1.3)
    }


def cartpole(seed: int) -> dict[str, Any]:
    study = calibrated(settled_cartpole(seed)["run_dir"], 300)
    lengths = [value for value in POSTER if value != 0.5]
    trials = {value: study.trial("length", value, 100) for value in (0.5, *lengths)}
    findings = summarise_trials("length", trials, list(POSTER))
    if seed == 0:
        plot_spread(findings.curves).savefig(DOCS / "images/spread.png")
    found = false_alarms(study, 300) | changed_physics(study, 40)
    found |= {f"length {value:g}": detections(study, trials[value]) for value in lengths}
    rows = [
        [row[key] for key in ("mean_spread", "delta_spread", "verdict")] for row in findings.rows
    ]
    return {"poster": rows, "threshold": findings.threshold, "detection": found}


def noisy(seed: int) -> dict[str, Any]:
    run_dir = settled_cartpole(seed)["run_dir"]
    study = calibrated(run_dir, 200, sensor_noise=0.01, actuator_noise=0.05)
    return {"detection": false_alarms(study, 200) | changed_physics(study, 20)}


def boat(noise: float) -> dict[str, Any]:
    study = calibrated(rq.pretrained_boat(), 1000, sensor_noise=noise, evaluation_max_steps=300)
    found = false_alarms(study, 500)
    for name, (value, episodes) in BOAT_SHIFTS.items():
        found[f"{name} {value:.3g}"] = detections(study, study.trial(name, value, episodes))
    return {"detection": {f"noise {noise:g}, {shift}": one for shift, one in found.items()}}


def responses() -> dict[str, list[float]]:
    """The boat's collisions and successes with half its rudder, under each response."""
    weak = f"+env.training_physics.turn_rate={WEAK_RUDDER}"
    unused = [f"evaluation.{one}" for one in ("validations=0", "calibration_episodes=0")]
    summary = trained(
        "usv_best", "rqiqn", 100, weak, "total_frames=2_000_000", *unused, tag="-weak"
    )
    study = calibrated(rq.pretrained_boat(), 500, evaluation_max_steps=300)
    respond = partial(rq.ShiftResponse, study.actor, calm_steps=None)
    policies = {
        "none": study.actor,
        "CVaR 0.25": respond(risk=rq.CVaR(0.25)),
        "the fallback": respond(fallback=rq.load_policy(summary["run_dir"], risk="mean")),
    }
    found, task = {}, study.task
    for name, policy in policies.items():
        with task.opened(Split.TEST, range(500), shiftable=True) as env:
            task.parameters(env)["turn_rate"][1](WEAK_RUDDER)
            watched = env.append_transform(study.monitor.clone())
            steps = rq.play(watched, policy, [("next", name) for name in task.outcomes])
        metrics = task.episode_metrics(steps, Split.TEST)
        found[name] = [float(metrics[key].double().mean()) for key in ("collision", "success")]
    return found


def poster_table(seeds: list[dict[str, Any]]) -> str:
    rows = []
    for index, (length, spread) in enumerate(POSTER.items()):
        theirs = "SAME" if length in POSTER_SAME else "DIFFERENT"
        cells = [f"{spread:.4f} ({spread - POSTER[0.5]:+.4f}) {theirs}"]
        for mean, delta, verdict in (seed["poster"][index] for seed in seeds):
            cells.append(f"{mean:.3f} ({delta:+.3f})" + (f" **{verdict}**" * (verdict != theirs)))
        rows.append([f"{length:g}", *cells])
    rows.append(["threshold", "not given", *(f"{seed['threshold']:.3f}" for seed in seeds)])
    return table(["length", "poster", *(f"seed {index}" for index in range(len(seeds)))], rows)


def detection_table(seeds: list[dict[str, Any]]) -> str:
    def cell(shift: str, signal: str) -> str:
        rates, delays = zip(*(seed["detection"][shift][signal] for seed in seeds), strict=True)
        known = [delay for delay in delays if delay is not None]
        rate = np.mean([rate for rate in rates if rate is not None])
        return f"{100 * rate:.1f}%" + (f" ({np.median(known):g})" if known else "")

    first = seeds[0]["detection"]
    signals = list(next(iter(first.values())))
    return table(["shift", *signals], [[s, *(cell(s, one) for one in signals)] for s in first])


def main(name: str = "cartpole") -> None:
    torch.set_num_threads(1)
    if name == "responses":
        shares = recorded("shift_responses", "weak rudder", responses)
        rows = [[one, *(f"{share:.1%}" for share in own)] for one, own in shares.items()]
        return publish("shift", {name: table(["response", "collisions", "success"], rows)})
    study = {"cartpole": cartpole, "noisy": noisy, "boat": boat}[name]
    cases = BOAT_NOISES if name == "boat" else range(5)
    found = [recorded(f"shift_{name}", str(case), partial(study, case)) for case in cases]
    if name == "boat":
        found = [{"detection": {k: v for one in found for k, v in one["detection"].items()}}]
    makers = {"poster": poster_table, "detection": detection_table}
    tables = {f"{name}_{key}": make(found) for key, make in makers.items() if key in found[0]}
    print(*tables.values(), sep="\n\n")
    publish("shift", tables)


if __name__ == "__main__":
    main(*sys.argv[1:])
