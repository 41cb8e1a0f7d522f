"""The boat in other water: python scripts/water_study.py BLACK_SEA.nc

It trains and measures what docs/results/water.json lacks, and rewrites water.md.
"""

import math
import sys
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import DOCS, RUNS, publish, recorded, results, ship, trained
from navigation_tables import OTHER_SCENES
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
CROWDED, NOISY = "12 vortices, 20 obstacles", "vortices, sensor noise 0.1"
RECIPES = ("usv_general", "usv_crowded")
NAMES = ("success", "success_strict", "collision", "timeout", "time")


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


@cache
def scenes_of(kind: str, real_field: str, seed: int = SEED, count: int = SCENES) -> Scenes:
    """Table 1's ends and obstacles, with another current in place of its vortices."""
    if kind in ("vortices", NOISY):
        return benchmark_scenes(count)
    if kind == CROWDED:
        return random_scenes(count, seed, OTHER_SCENES[kind])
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
    found = {name: measure(task, one, Split.TEST, SCENES) for name, one in policies.items()}
    return {who: {name: row[name] for name in NAMES} for who, row in found.items()}


def in_every_water(recipe: str, seed: int, real_field: str) -> dict[str, Any]:
    summary = trained(recipe, "rqiqn", seed)
    if seed == 0:
        ship(summary)
    found = {"seconds": summary["seconds"]}
    for kind in (*KINDS, CROWDED, NOISY):
        noise = {"sensor_noise": 0.1 * (kind == NOISY)}
        task, actor = rq.load_run(summary["run_dir"], noise)
        task.given_scenes = scenes_of(kind, real_field)
        row = measure(task, actor, Split.TEST, SCENES)
        found[kind] = {name: row[name] for name in NAMES}
    return found


def draw(real_field: str) -> None:
    coasts = scenes_of("Black Sea", real_field, count=20)
    first_coast = coasts[int((coasts.obstacles[:, 10:, 2].sum(1) > 20).int().argmax())]
    scenes = Scenes.cat([*(scenes_of(kind, "", count=1) for kind in KINDS[2:4]), first_coast])
    paths = {}
    for recipe in ("usv_general", "usv_best"):
        task, policies = sailors(rq.pretrained_boat(recipe), scenes)
        paths[recipe] = task.paths(policies["learned"], len(scenes))[0]
    paths["classical"] = task.paths(policies["classical"], len(scenes))[0]
    plot_paths(scenes, paths, KINDS[2:]).savefig(DOCS / "images" / "water.png", dpi=70)


def water_table() -> str:
    def cells(rows: list[dict[str, float]]) -> list[str]:
        means = [np.mean([row[name] for row in rows]) for name in NAMES]
        each = ", ".join(f"{100 * row['success']:.1f}" for row in rows) if rows[1:] else ""
        return [*(f"{100 * x:.1f}" for x in means[:-1]), f"{means[-1]:.1f}", each]

    found, rows = results("water"), []
    for kind in (KINDS[0], CROWDED, NOISY, *KINDS[1:]):
        for label, recipe in zip((kind, ""), RECIPES, strict=True):
            seeds = [row[kind] for key, row in found.items() if key.startswith(recipe)]
            rows.append([label, f"`{recipe}`", *cells(seeds)])
        for who, row in found.get(kind, {}).items():
            rows.append(["", "`usv_best`" if who == "learned" else who, *cells([row])])
    header = [
        "success %",
        "strict %",
        "collision %",
        "timeout %",
        "time (s)",
        "each seed's success",
    ]
    return table(["water", "boat", *header], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for kind in KINDS:
        recorded("water", kind, partial(compare, rq.pretrained_boat(), kind, sys.argv[1]))
    for name, number in product(RECIPES, range(3)):
        recorded("water", f"{name} {number}", partial(in_every_water, name, number, sys.argv[1]))
    draw(sys.argv[1])
    publish("water", {"water": water_table()})
