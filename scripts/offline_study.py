"""The offline study: python scripts/offline_study.py [STUDY] [SEED ...]

A study is signs, boat, cartpole, online, d3rlpy or speed; the last two need D3RLPY_PYTHON.
It trains and measures what docs/results/offline.json lacks, then rewrites offline.md's tables.
"""

import copy
import itertools
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import RQIQN, RUNS, publish, recorded, results, timed, trained
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule

import torchrl_rqiqn as rq
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.data.datasets import dataset_folder
from torchrl_rqiqn.data.episodes import horizon, returns_to_go
from torchrl_rqiqn.envs.usv import USVEnv
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules
from torchrl_rqiqn.evaluation.calibration import PredictingPolicy
from torchrl_rqiqn.functional import quantile_regression_loss, wasserstein_correction
from torchrl_rqiqn.functional.tail import conditional_value_at_risk
from torchrl_rqiqn.modules.exploration import RandomPolicy
from torchrl_rqiqn.reports.tables import table
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.runs.loading import isolated
from torchrl_rqiqn.tasks import Split, make_task
from torchrl_rqiqn.training.loop import Run
from torchrl_rqiqn.training.scales import measured_task

os.environ.setdefault("MINARI_DATASETS_PATH", str(RUNS / "datasets"))
SIZES, TAU = (10, 100, 1000), (torch.arange(50) + 0.5) / 50
PEER = Path(__file__).parent / "benchmarks" / "offline_peer.py"
FIFTH = 2  # TAU[2] is 0.05
TASKS = {
    "signs": ["experiment=gym", "env.id=torchrl_rqiqn.envs.signs:Signs-v0"],
    "cartpole": ["experiment=gym", "env.id=CartPole-v1", "env.max_steps=200"],
}
CARTPOLE_NOISE = ["env.sensor_noise=0.05", "env.actuator_noise=0.3"]
WORDS = {"signs": ["agent.gamma=1"], "boat": [], "cartpole": ["agent.gamma=0.95"]}
METHODS = {
    "IQN, Huber": ["agent=iqn"],
    "IQN, check": ["agent=iqn_check"],
    "weight decay": ["agent=iqn_check", "optimizer.weight_decay=5"],
    "schedule": ["agent.radius.measured=false"],
    "measured": [],
}
ONLINE = {
    "boat": ["usv", "total_frames=600_000"],
    "CartPole": ["gym", "env.id=CartPole-v1", *CARTPOLE_NOISE],
    "Acrobot": ["gym", "env.id=Acrobot-v1"],
}
CONTROLS = ("early stopping", "widened")


def dataset(name: str, size: int, seed: int) -> str:
    """Random play on Signs; a controller on CartPole, and the pretrained boat, with epsilon 0.2."""
    if not dataset_folder(dataset_id := f"study/{name}{size}-v{seed}").exists():
        if name == "boat":
            plain = {"training_physics": vars(Physics()), "rules": vars(SceneRules())}
            del plain["training_physics"]["beams"]
            task, policy = rq.load_run(rq.pretrained_boat(), env=plain | {"max_steps": 200})
        else:
            task = make_task(train_config(TASKS[name] + CARTPOLE_NOISE * (name == "cartpole")))
            policy = RandomPolicy(task.action_spec) if name == "signs" else balancing()
        rq.record(task, policy, dataset_id, size, 0.2, seed)
    return dataset_id


def balancing() -> TensorDictModule:
    gains = torch.tensor([0.02, 0.1, 1.0, 0.5])
    return TensorDictModule(lambda seen: (seen @ gains > 0).long(), ["observation"], ["action"])


def new_returns(name: str, task: Any, actor: Any) -> tuple[torch.Tensor, ...]:
    """Predictions ``[E, T, 50]`` and returns ``[E, T]`` of new episodes, and the steps that count.

    Those lie a horizon before the time limit, or on the boat in the first half of 200 steps.
    """
    gamma, policy = task.config.agent.gamma, PredictingPolicy(actor, TAU)
    torch.manual_seed(0)
    if name == "boat":  # the same simulator, in one batch
        envs = [USVEnv(300, max_steps=200, seed=10**6)]
    else:
        task.settings.num_envs = 125
        envs = task.batches(Split.TEST, 1000 if name == "signs" else 200)
    steps = torch.cat([rq.play(env, policy, ["predicted"]) for env in envs])
    counted = steps["alive"] & (torch.arange(steps.shape[1]) < 200 - min(horizon(gamma), 100))
    rewards = steps["next", "reward"].squeeze(-1)
    return steps["predicted"], returns_to_go(rewards, gamma).float(), counted, rewards.sum(1)


def check_loss(predicted: torch.Tensor, returns: torch.Tensor) -> float:
    return float(quantile_regression_loss(predicted, returns[:, None], TAU).mean() / len(TAU))


def figures(played: tuple[torch.Tensor, ...], radius: float = 0.0) -> dict[str, float]:
    predicted, returns, counted, totals = played
    predicted = predicted + wasserstein_correction(TAU, radius)
    tails = [conditional_value_at_risk(x[:, 0].flatten(), 0.1) for x in (predicted, returns)]
    return {
        "below": float((returns < predicted[..., FIFTH])[counted].float().mean()),
        "check": check_loss(predicted[counted], returns[counted]),
        "cvar error": tails[0] - tails[1],
        "return": float(totals.mean()),
    }


class Controls:
    """What the held-out episodes' own returns can do without the correction."""

    def __init__(self, task: Any) -> None:
        episodes, gamma = list(task.stored_episodes(Split.VALIDATION)), task.config.agent.gamma
        returns = [returns_to_go(one["next", "reward"].T, gamma)[0] for one in episodes]
        early = [torch.arange(len(one)) < 200 - min(horizon(gamma), 100) for one in episodes]
        rows = torch.cat(early).nonzero().view(-1)
        rows = rows[:: -(-len(rows) // 2000)]
        self.steps: TensorDictBase = torch.cat(episodes)[rows]
        self.returns, self.best = torch.cat(returns)[rows].float(), (float("inf"), {})

    @torch.no_grad()
    def predicted(self, actor: Any) -> torch.Tensor:
        return actor.taken(actor.quantiles(self.steps, TAU), self.steps["action"])

    def keep_if_best(self, run: Run) -> None:
        run.evaluation_actor.load_state_dict(run.actor.state_dict())
        if (loss := check_loss(self.predicted(run.evaluation_actor), self.returns)) < self.best[0]:
            self.best = loss, copy.deepcopy(run.actor.state_dict())

    def widening(self, actor: Any) -> float:
        """The radius that leaves 5% of them below the quantile, if it is added after training."""
        gap = (self.returns - self.predicted(actor)[:, FIFTH]).quantile(0.05)
        return max(float(gap / wasserstein_correction(TAU[FIFTH], 1.0)), 0)


def offline_config(name: str, size: int, seed: int, method: str) -> Any:
    words = ["experiment=offline", f"dataset={dataset(name, size, seed)}", f"seed={seed}"]
    words += [
        "compile=true",
        "progress=false",
        "evaluation.episodes=1",
        "evaluation.calibration_episodes=0",
    ]
    return train_config([*words, *WORDS[name], *METHODS[method]])


def offline(name: str, size: int, seed: int, method: str) -> dict[str, Any]:
    config = offline_config(name, size, seed, method)
    folder = RunFolder(RUNS / f"offline-{name}{size}-{seed}-{time.time_ns()}")
    with isolated(config), folder.locked():
        task = measured_task(config)
        controls, watch = Controls(task), method == "IQN, check"

        def look(frames: int, _: Any) -> None:
            if watch and (frames <= 500 or frames % 250 == 0):
                controls.keep_if_best(run)

        with Run(task, folder, [look]) as run:
            summary = run.complete()
        played = new_returns(name, task, actor := run.evaluation_actor)
        radius = float(run.learner.loss.radius) * task.config.agent.learning_unit
        reported = summary["evaluation"]["held_out_below_0.05"]
        rows = {method: figures(played) | {"radius": radius, "reported": reported}}
        if watch:
            rows["widened"] = figures(played, controls.widening(actor))
            actor.load_state_dict(controls.best[1])
            rows["early stopping"] = figures(new_returns(name, task, actor))
    return rows


def online(name: str, seed: int, measured: bool) -> dict[str, float]:
    experiment, *words = ONLINE[name]
    words += [f"agent.radius.measured={measured}", "progress=false"]
    found = trained(experiment, "rqiqn", seed, *words, tag=f"-{name}{'-measured' * measured}")
    row = found["evaluation"]
    return {
        "below": row["coverage"]["0.05"],
        "error": row["calibration_error"],
        "return": row["return"],
    }


def save_steps(task: Any) -> None:
    steps = torch.cat(list(task.stored_episodes(Split.TRAINING)))
    ending = [steps["next", key].view(-1) for key in ("reward", "terminated", "done")]
    torch.save([steps["observation"], steps["action"], *ending], RUNS / "steps.pt")


def peer(name: str, size: int, seed: int) -> dict[str, float]:
    """d3rlpy on the same training episodes, scored here through the network that it exports."""
    task = measured_task(offline_config(name, size, seed, "measured"))
    save_steps(task)
    arguments = task.config.agent.gamma, task.config.total_frames, task.actions.count, seed
    seconds = timed([os.environ["D3RLPY_PYTHON"], PEER, RUNS, *arguments])[0]
    network = PeerNetwork(torch.load(RUNS / "weights.pt"))
    quantiles = TensorDictModule(network, ["observation", "tau"], ["quantiles"])
    actor = rq.QuantileActor(quantiles, task.action_spec)
    return figures(new_returns(name, task, actor)) | {"seconds": seconds}


class PeerNetwork(torch.nn.Module):
    """d3rlpy's IQN head, from its weights: the encoder's two layers, the output, the embedding."""

    def __init__(self, weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.weights = weights

    def forward(self, observation: torch.Tensor, tau: torch.Tensor) -> torch.Tensor:
        def layer(name: str, inputs: torch.Tensor) -> torch.Tensor:
            return inputs @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

        seen = (observation - self.weights["mean"]) / self.weights["std"]
        features = layer("_encoder._layers.2", layer("_encoder._layers.0", seen).relu()).relu()
        cosines = (torch.pi * torch.arange(1, 33) * tau.unsqueeze(-1)).cos()
        return layer("_fc", features.unsqueeze(-2) * layer("_embed", cosines).relu())


def speed(updates: int) -> dict[str, float]:
    """Whole commands with equal layers, fractions and batches, on Signs."""
    save_steps(measured_task(offline_config("signs", 100, 0, "measured")))
    theirs = timed([os.environ["D3RLPY_PYTHON"], PEER, RUNS, 1, updates, 2, 0])[0]
    ours = [RQIQN, "train", "experiment=offline", "env.id=''"]
    ours += [f"dataset={dataset('signs', 100, 0)}", f"total_frames={updates}", "network.head=[]"]
    ours += ["network.layer_norm=false", "agent.dueling=false", "agent.double=true"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        return {"d3rlpy": theirs, "first": timed(ours)[0], "later": timed(ours)[0]}


def run(study: str, seed: int) -> None:
    record = partial(recorded, "offline")
    if study == "online":
        for name, measured in itertools.product(ONLINE, (False, True)):
            record(f"online {name} {measured} {seed}", partial(online, name, seed, measured))
    elif study == "d3rlpy":
        for name in WORDS:
            record(f"{name} 100 d3rlpy {seed}", lambda name=name: {"d3rlpy": peer(name, 100, seed)})
    elif study == "speed":
        for updates in (5000, 20_000):
            record(f"speed {updates}", partial(speed, updates))
    for size, method in itertools.product(SIZES, METHODS) if study in WORDS else ():
        record(f"{study} {size} {method} {seed}", partial(offline, study, size, seed, method))


def tables() -> dict[str, str]:
    found, made = results("offline"), {}

    def rows_of(prefix: str, method: str) -> list[dict[str, float]]:
        return [x[method] for key, x in found.items() if key.startswith(prefix) and method in x]

    for name in WORDS:
        lines = []
        for size, method in itertools.product(SIZES, [*METHODS, *CONTROLS, "d3rlpy"]):
            if rows := rows_of(f"{name} {size} ", method):
                mean = {key: statistics.mean(row[key] for row in rows) for key in rows[0]}
                mean["cvar error"] = statistics.mean(abs(row["cvar error"]) for row in rows)
                shares = [100 * row["below"] for row in rows]
                below = f"{100 * mean['below']:.1f} ({min(shares):.0f} to {max(shares):.0f})"
                others = (f"{mean[key]:.3g}" for key in ("check", "cvar error", "return"))
                lines.append([f"{size:,}", method, below, *others])
        header = ["episodes", "method", "% below", "check loss", "CVaR error", "return"]
        made[name] = table(header, lines)
    lines = []
    for name, measured in itertools.product(ONLINE, (False, True)):
        rows = [x for key, x in found.items() if key.startswith(f"online {name} {measured}")]
        forms = {"below": ".1%", "error": ".3f", "return": ".1f"}
        cells = (", ".join(format(row[key], form) for row in rows) for key, form in forms.items())
        lines.append([name, "measured" if measured else "schedule", *cells])
    made["online"] = table(["task", "radius", "below", "calibration error", "return"], lines)
    lines = [
        [f"{int(key.split()[1]):,}", f"{row['d3rlpy']:.0f} s"]
        + [f"{row[ours]:.0f} s ({row['d3rlpy'] / row[ours]:.2f}x)" for ours in ("first", "later")]
        for key, row in found.items()
        if key.startswith("speed")
    ]
    return made | {"speed": table(["updates", "d3rlpy", "ours, empty cache", "ours, later"], lines)}


if __name__ == "__main__":
    if arguments := sys.argv[1:]:
        for number in map(int, arguments[1:] or range(5)):
            run(arguments[0], number)
    publish("offline", tables())
