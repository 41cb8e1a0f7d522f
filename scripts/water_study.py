"""The boat in other water: python scripts/water_study.py BLACK_SEA.nc

It measures the pretrained boat beside a classical controller, and rewrites water.md.
"""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import DOCS, RUNS, publish, recorded, results
from tensordict.nn import TensorDictModule

import torchrl_rqiqn as rq
from torchrl_rqiqn.envs.usv import Scenes, benchmark_scenes, plot_paths, random_scenes
from torchrl_rqiqn.envs.usv.benchmark import BENCHMARK_RULES
from torchrl_rqiqn.envs.usv.sonar import hit_ranges
from torchrl_rqiqn.evaluation.metrics import measure
from torchrl_rqiqn.reports.tables import table
from torchrl_rqiqn.tasks import Split

SCENES, SEED, FASTEST = 500, 7, 1.5
KINDS = ("vortices", "still", "drift", "shear", "Black Sea")


def steer(
    observation: torch.Tensor, memory: torch.Tensor, margin: float = 2.0, caution: float = 6.0
) -> torch.Tensor:
    """Turns to the heading whose course over ground nears the goal and clears the sonar's hits."""
    headings, speed = torch.linspace(-math.pi, math.pi, 49), memory[:, :1]
    current = observation[:, :2] - torch.cat([speed, 0 * speed], 1)
    ground = current[:, None] + 2 * torch.stack([headings.cos(), headings.sin()], 1)
    goal = torch.nn.functional.normalize(observation[:, 2:4], dim=-1)
    course = torch.nn.functional.normalize(ground, dim=-1)
    hits, ranges = observation[:, 4:].unflatten(1, (-1, 2)), hit_ranges(observation)
    along = (course @ hits.mT).clamp_min(0)
    clearance = (ranges[:, None].square() - along.square()).clamp_min(0).sqrt()
    threat = (1 - clearance / margin).clamp_min(0) * (ranges > 0)[:, None] * (1 - along / 12)
    score = (course * goal[:, None]).sum(-1) - caution * threat.amax(-1) - 0.1 * headings.abs()
    wanted = headings[score.argmax(1)]
    rudder = wanted.sign().long() * (wanted.abs() > 0.1)
    return 3 * 2 + rudder + 1


def scenes_of(kind: str, real_field: str, seed: int = SEED, count: int = SCENES) -> Scenes:
    """Table 1's ends and obstacles, with another current in place of its vortices."""
    if kind == "vortices":
        return benchmark_scenes(count)
    records = random_scenes(count, seed, replace(BENCHMARK_RULES, vortices=0)).to_list()
    dice = np.random.default_rng(seed)
    for record in records if kind != "still" else ():
        angle = dice.uniform(0, 2 * math.pi)
        along = np.array([math.cos(angle), math.sin(angle)])
        if kind == "drift":
            record["current"] = (dice.uniform(0.5, FASTEST) * along).tolist()
        elif kind == "shear":
            y, x = np.mgrid[-25:26:2, -25:26:2]
            speed = FASTEST * np.tanh((y * along[0] - x * along[1] - dice.uniform(-10, 10)) / 3)
            east, north = (speed * along[:, None, None]).tolist()
            record["current"] = {"east": east, "north": north, "spacing": 2}
        else:
            record |= with_a_crop(record, real_field, dice)
    return Scenes.from_list(records)


def with_a_crop(record: dict[str, Any], real_field: str, dice: Any) -> dict[str, Any]:
    """About 220 by 220 km, drawn again until both ends are in water."""
    while True:
        x, y = dice.uniform(27, 39.2), dice.uniform(41, 44.9)
        crop = {"file": real_field, "x": [x, x + 2.75], "y": [y, y + 2], "top_speed": FASTEST}
        try:
            return Scenes.from_list([record | {"current": crop}]).to_list()[0]
        except ValueError as error:
            if "on land" not in str(error) and "no water" not in str(error):
                raise


def sailors(run: Path, scenes: Scenes) -> tuple[Any, dict[str, Any]]:
    RUNS.mkdir(exist_ok=True)
    scenes.save(RUNS / "water.json")
    task, actor = rq.load_run(run, scenes=str(RUNS / "water.json"))
    classical = TensorDictModule(steer, ["observation", "boat_memory"], ["action"])
    return task, {"learned": actor, "classical": classical}


def compare(run: Path, kind: str, real_field: str) -> dict[str, Any]:
    task, policies = sailors(run, scenes_of(kind, real_field))
    names = ("success", "success_strict", "collision", "timeout", "time")
    found = {name: measure(task, one, Split.TEST, SCENES) for name, one in policies.items()}
    return {who: {name: row[name] for name in names} for who, row in found.items()}


def draw(run: Path, real_field: str) -> None:
    coasts = scenes_of("Black Sea", real_field, count=20)
    first_coast = coasts[int((coasts.obstacles[:, 10:, 2].sum(1) > 20).int().argmax())]
    scenes = Scenes.cat([*(scenes_of(kind, "", count=1) for kind in KINDS[2:4]), first_coast])
    task, policies = sailors(run, scenes)
    paths = {name: task.paths(policy, len(scenes))[0] for name, policy in policies.items()}
    plot_paths(scenes, paths, KINDS[2:]).savefig(DOCS / "images" / "water.png", dpi=70)


if __name__ == "__main__":
    torch.set_num_threads(1)
    run = rq.pretrained_boat()
    for kind in KINDS:
        recorded("water", kind, partial(compare, run, kind, sys.argv[1]))
    draw(run, sys.argv[1])
    rows = [
        [kind, who, *(f"{100 * x:.1f}" for x in [*row.values()][:-1]), f"{row['time']:.1f}"]
        for kind in KINDS
        for who, row in results("water")[kind].items()
    ]
    header = ["water", "boat", "success %", "strict %", "collision %", "timeout %", "time (s)"]
    publish("water", {"water": table(header, rows)})
