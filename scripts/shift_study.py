"""The shift studies, from nothing: python scripts/shift_study.py cartpole|noisy|boat [SEED ...]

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
NORMAL_EPISODES, FALSE_ALARMS, ONSET = 1000, 0.05, 100
NOISY_SHIFTS = {
    "length": (0.45, 0.55, 0.7, 1),
    "force_mag": (8,),
    "sensor_noise": (0.015,),
    "actuator_noise": (0.15,),
}
BOAT_SHIFTS = {
    "current": (1.5, 2),
    "turn_rate": (0.9 * np.pi / 6, 0.5 * np.pi / 6),
    "drag": (0.22, 0.4),
    "sonar_dropout": (0.1, 0.5),
    "sensor_noise": (0.05,),
    "actuator_noise": (0.1,),
}
RESPONDED_TO = (("current", 1.5), ("turn_rate", 0.5 * np.pi / 6))
"""There is a fallback for each of these."""
FALLBACK_TRAINING = {
    "current": (
        "+env.training_physics.collision_reward=-200",
        "total_frames=5_000_000",
        "network.encoder=[192,96]",
        "optimizer.lr=1e-3",
    ),
    "turn_rate": ("+env.training_physics.collision_reward=-400",),
}
FALLBACK_RISK = {"current": "cvar", "turn_rate": "mean"}


def settled_cartpole(seed: int) -> dict[str, Any]:
    """An agent that has only just solved the task still has a spread that varies more than a shift
    changes it. So this one trains on, with little exploration and a short memory."""
    longer = ["total_frames=240_000", "replay.capacity=50_000", "evaluation.validate_from=0.85"]
    calmer = ["exploration.share=0.1", "exploration.end=0.01", "evaluation.validations=3"]
    unused = "evaluation.calibration_episodes=0"
    return trained("cartpole", "qrdqn", seed, *longer, *calmer, unused, tag="-settled")


def calibrated(summary: dict[str, Any], **noise: float) -> ShiftStudy:
    task, actor = rq.load_run(summary["run_dir"], risk="mean", episodes=NORMAL_EPISODES)
    vars(task.settings).update(noise)
    study = ShiftStudy(task, actor)
    study.calibrate(NORMAL_EPISODES, FALSE_ALARMS)
    return study


def detections(study: ShiftStudy, trial: Trial, onset: int = 0) -> dict[str, Any]:
    names = ["all", *study.monitor.names]
    return {
        name: list(trial.detection(onset, column).values()) for column, name in enumerate(names)
    }


def false_alarms(study: ShiftStudy) -> dict[str, Any]:
    unchanged = study.check("actuator_noise", [])
    return {
        "no shift": detections(study, study.trial("actuator_noise", unchanged, NORMAL_EPISODES))
    }


def cartpole(seed: int) -> dict[str, Any]:
    study, lengths = (
        calibrated(settled_cartpole(seed)),
        [value for value in POSTER if value != 0.5],
    )
    trials = {value: study.trial("length", value, 100) for value in (0.5, *lengths)}
    findings = summarise_trials("length", trials, list(POSTER))
    if seed == 0:
        plot_spread(findings.curves).savefig(DOCS / "images/spread.png")
    found = false_alarms(study)
    for value in lengths:
        found[f"length {value:g}"] = detections(study, trials[value])
    for value in lengths:
        late = study.trial("length", value, 100, ONSET)
        found[f"length {value:g}, from step {ONSET}"] = detections(study, late, ONSET)
    rows = [
        [row[key] for key in ("mean_spread", "delta_spread", "verdict")] for row in findings.rows
    ]
    return {"poster": rows, "threshold": findings.threshold, "detection": found}


def noisy(seed: int) -> dict[str, Any]:
    study = calibrated(settled_cartpole(seed), sensor_noise=0.01, actuator_noise=0.05)
    found = false_alarms(study)
    for name, values in NOISY_SHIFTS.items():
        found |= {f"{name} {v:g}": detections(study, study.trial(name, v, 100)) for v in values}
    return {"detection": found}


def fallback(name: str, value: float) -> str:
    """The folder of a cautious agent that was trained in this shift."""
    cautious = [*FALLBACK_TRAINING[name], "network.scale=60"]
    unused = ["validations=0", "episodes=6", "calibration_episodes=0"]
    overrides = [
        f"+env.training_physics.{name}={value}",
        *cautious,
        *(f"evaluation.{one}" for one in unused),
    ]
    return trained("usv", "rqiqn", 100, *overrides, tag=f"-{name}")["run_dir"]


def responses(study: ShiftStudy, name: str, value: float) -> list[Trial]:
    respond = partial(rq.ShiftResponse, study.actor, calm_steps=None)
    trial = partial(study.trial, name, value, 1000)
    other = rq.load_policy(fallback(name, value), risk=FALLBACK_RISK[name])
    return [
        trial(policy=respond(risk=rq.CVaR(0.25))),
        trial(policy=respond(fallback=other)),
        trial(policy=respond(fallback=other, calm_episodes=1), before=Split.VALIDATION),
    ]


def boat(seed: int) -> dict[str, Any]:
    study = calibrated(trained("usv", "rqiqn", seed))
    study.batch, study.task.settings.evaluation_max_steps = 1000, 300
    found, outcomes = false_alarms(study), {}
    for name, values in BOAT_SHIFTS.items():
        for value in values:
            label, responded_to = f"{name} {value:.3g}", (name, value) in RESPONDED_TO
            trial = study.trial(name, value, 1000 if responded_to else 200)
            found[label] = detections(study, trial)
            if responded_to:
                outcomes[label] = [
                    [float(one.metrics[key].double().mean()) for key in ("collision", "success")]
                    for one in (trial, *responses(study, name, value))
                ]
    return {"detection": found, "fallback": outcomes}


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
    signals = list(first["no shift"])
    return table(["shift", *signals], [[s, *(cell(s, one) for one in signals)] for s in first])


def fallback_table(seeds: list[dict[str, Any]]) -> str:
    shifts = list(seeds[0]["fallback"])
    means = np.mean([[seed["fallback"][shift] for shift in shifts] for seed in seeds], 0)
    responses = ["none", "CVaR 0.25", "the fallback", "the fallback, kept for the next episode"]
    rows = [
        [response, *(f"{100 * mean:.1f}%" for mean in means[:, index].flatten())]
        for index, response in enumerate(responses)
    ]
    header = [f"{shift}: {metric}" for shift in shifts for metric in ("collisions", "success")]
    return table(["response", *header], rows)


def main(name: str = "cartpole", *chosen: str) -> None:
    torch.set_num_threads(1)
    study = {"cartpole": cartpole, "noisy": noisy, "boat": boat}[name]
    numbers = [int(seed) for seed in chosen] or range(5)
    seeds = [recorded(f"shift_{name}", str(seed), partial(study, seed)) for seed in numbers]
    makers = {"poster": poster_table, "detection": detection_table, "fallback": fallback_table}
    tables = {f"{name}_{key}": make(seeds) for key, make in makers.items() if key in seeds[0]}
    print(*tables.values(), sep="\n\n")
    if not chosen:
        publish("shift", tables)


if __name__ == "__main__":
    main(*sys.argv[1:])
