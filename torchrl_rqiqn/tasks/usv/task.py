"""The boat's environments, encoder, metrics and pictures."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, cast

import gymnasium
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs import EnvBase, Transform

from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.data.episodes import at_end, play, returns_to_go
from torchrl_rqiqn.envs.usv.benchmark import BENCHMARK_RULES, benchmark_scenes
from torchrl_rqiqn.envs.usv.boat import controls
from torchrl_rqiqn.envs.usv.env import OUTCOMES, USVEnv
from torchrl_rqiqn.envs.usv.rendering import BoatView, plot_paths
from torchrl_rqiqn.envs.usv.sampling import random_scenes
from torchrl_rqiqn.envs.usv.scenes import Scenes
from torchrl_rqiqn.envs.usv.settings import MAX_BEAM_TESTS
from torchrl_rqiqn.envs.usv.transforms import (
    BoatFeatures,
    BoatSensorNoise,
    MirrorBoat,
    SonarRiskLevel,
)
from torchrl_rqiqn.modules import mlp
from torchrl_rqiqn.monitor import Signal, SonarGaps, VortexSurvey
from torchrl_rqiqn.tasks.base import Split
from torchrl_rqiqn.tasks.base.film import Film
from torchrl_rqiqn.tasks.base.task import Parameter, Task, transform_parameter

from .interface import BoatInterface

TABLE_1_EPISODES, RETURN_DISCOUNT = 500, 0.99
_benchmark_scenes = lru_cache(1)(benchmark_scenes)  # a study evaluates many runs on them
_AS_TRAINED = (Split.TRAINING, Split.CALIBRATION, Split.RECORDED)


class PaperEncoder(nn.Module):
    """Lin et al.'s encoder: one linear map each for velocity, goal and sonar, side by side."""

    def __init__(self, beams: int) -> None:
        super().__init__()
        self.sizes = [2, 2, 2 * beams]
        self.maps = nn.ModuleList(nn.Linear(size, 8 * size) for size in self.sizes)
        self.features = 8 * sum(self.sizes)

    def forward(self, observation: Tensor) -> Tensor:
        parts = observation.split(self.sizes, -1)
        return torch.cat([linear(part) for linear, part in zip(self.maps, parts, strict=True)], -1)


class USVTask(Task):
    outcomes = OUTCOMES

    def __init__(self, config: TrainConfig, *factories: Any) -> None:
        super().__init__(config, *factories)
        own, episodes = config.env.scenes, config.evaluation.episodes  # type: ignore[attr-defined]
        self.training_scenes = None if own is None else Scenes.load(Path(own).expanduser())
        file, self.given_scenes = config.evaluation.scenes or own, self.training_scenes
        if config.evaluation.scenes is not None:
            self.given_scenes = Scenes.load(config.evaluation.scenes)
        if self.given_scenes is not None and (episodes or 0) > len(self.given_scenes):
            raise ValueError(f"episodes={episodes}, but {file} has {len(self.given_scenes)} scenes")

    def save_inputs(self, files: Mapping[str, Path]) -> None:
        read = {"evaluation.scenes": self.given_scenes, "env.scenes": self.training_scenes}
        for key, file in files.items():
            cast(Scenes, read[key]).save(file)

    def most_episodes(self, split: Split) -> int:
        scenes = [one for one in (self.given_scenes, self.training_scenes) if one is not None]
        objects = max((max(one.sizes) for one in scenes), default=1)
        return min(
            2048,
            MAX_BEAM_TESTS // (objects * max(self.settings.physics.beams, self.substeps(split))),
        )

    def compile(self, env: EnvBase) -> None:
        for part in env.modules():
            if isinstance(part, USVEnv | BoatFeatures):
                part.compile()

    def test_episodes(self) -> int:
        everything = TABLE_1_EPISODES if self.given_scenes is None else len(self.given_scenes)
        return self.config.evaluation.episodes or everything

    @cached_property
    def test_scenes(self) -> Scenes:
        count = self.test_episodes()
        return _benchmark_scenes(count) if self.given_scenes is None else self.given_scenes[:count]

    def time_limit(self, split: Split) -> int:
        settings = self.settings
        return settings.max_steps if split == Split.TRAINING else settings.evaluation_max_steps

    def substeps(self, split: Split) -> int:
        settings = self.settings
        return settings.substeps if split in _AS_TRAINED else settings.evaluation_substeps

    def base_env(self, split: Split, episodes: range, device: torch.device) -> EnvBase:
        settings, seed = self.settings, self.seed(split, episodes.start)
        changes = settings.training_physics if split in _AS_TRAINED else {}
        make = partial(
            USVEnv,
            substeps=self.substeps(split),
            max_steps=self.time_limit(split),
            physics=replace(settings.physics, **changes),
            device=device,
            seed=seed,
            continuous=settings.continuous,
        )
        if self.training_scenes is not None and split != Split.TEST:
            return make(len(episodes), draw_from=self.training_scenes)
        if split == Split.TRAINING:
            # An environment counts only its own steps, and may hold a share of the boats.
            share = len(episodes) / settings.num_envs
            stages = [replace(one, frames=round(one.frames * share)) for one in settings.curriculum]
            env = make(len(episodes), rules=settings.rules, curriculum=stages)
            env.frames = round(self.first_frame * share)
            return env
        if split == Split.TEST:
            return make(scenes=self.test_scenes[episodes.start : episodes.stop])
        rules = settings.rules if split in _AS_TRAINED else BENCHMARK_RULES
        physics = settings.physics if split in _AS_TRAINED else None
        return make(scenes=random_scenes(len(episodes), seed, rules, physics))

    def features(self, split: Split = Split.TEST) -> BoatFeatures | None:
        settings = self.trained_settings  # the navigator is part of the agent, not of the task
        navigate_at = self.substeps(split) if settings.navigator else None
        return (
            BoatFeatures(
                settings.frames, settings.physics, navigate_at, settings.course, settings.forecast
            )
            if settings.frames
            else None
        )

    def transforms(self, base: EnvBase, split: Split, shiftable: bool) -> list[Transform]:
        settings, parts = self.settings, super().transforms(base, split, shiftable)
        if settings.sensor_noise or settings.sonar_dropout or shiftable:
            parts.append(BoatSensorNoise(settings.sensor_noise, settings.sonar_dropout))
        if settings.training_noise and split == Split.TRAINING:
            parts.append(BoatSensorNoise(settings.training_noise, graded=True))
        if (features := self.features(split)) is not None:
            parts.append(features)
        if split != Split.TRAINING or self.config.agent.risk == "adaptive":
            parts.append(SonarRiskLevel(self.trained_settings.physics))
        return parts

    @cached_property
    def observation_keys(self) -> list[NestedKey]:
        return ["features" if self.settings.frames else "observation"]

    def default_encoder(self, widths: list[int], layer_norm: bool) -> tuple[nn.Module, int]:
        features = self.features()
        first = [] if features is not None else [PaperEncoder(self.settings.physics.beams)]
        width = features.size if features is not None else first[0].features
        layers = mlp(width, widths, layer_norm)
        return nn.Sequential(*first, *layers), [width, *widths][-1]

    def replay_transform(self) -> Transform | None:
        features = self.features()
        return MirrorBoat(features) if self.settings.mirror and features is not None else None

    def episode_metrics(self, steps: TensorDictBase, split: Split) -> dict[str, Tensor]:
        alive = steps["alive"]
        metrics = {name: at_end(steps, ("next", name)) for name in OUTCOMES}
        success, terminated = metrics["success"], at_end(steps, ("next", "terminated"))
        metrics["timeout"] = ~terminated
        if self.settings.physics.boundary:
            metrics["left_map"] = terminated & ~success & ~metrics["collision"]
        rewards = steps["next", "reward"].squeeze(-1)
        metrics["return"] = returns_to_go(rewards, RETURN_DISCOUNT)[:, 0]
        throttle, rudder = controls(steps["action"])
        seconds = alive.sum(1).double() * self.substeps(split) * self.settings.physics.dt
        energy = ((throttle.abs() + rudder.abs()) * alive).sum(1).double()
        metrics["time"] = seconds.where(success, torch.nan)
        metrics["energy"] = energy.where(success, torch.nan)
        return metrics

    def paths(self, actor: TensorDictModuleBase, count: int) -> tuple[list[Tensor], list[str]]:
        """The poses ``[T, 4]`` through each of the first test scenes, and how each ended."""
        record = ["pose", ("next", "pose"), *(("next", name) for name in OUTCOMES)]
        steps = play(self.env(Split.TEST, range(count)), actor, record)
        metrics, paths, titles = self.episode_metrics(steps, Split.TEST), [], []
        for index, episode in enumerate(steps.unbind(0)):
            paths.append(
                torch.cat([episode["pose"][:1], episode["next", "pose"][episode["alive"]]])
            )
            ending = next((name for name in ("collision", "timeout") if metrics[name][index]), None)
            reached = f"goal in {metrics['time'][index]:.1f} s"
            outcome = reached if metrics["success"][index] else ending or "left the map"
            titles.append(f"Scene {index + 1}: {outcome}")
        return paths, titles

    def picture(self, actor: TensorDictModuleBase) -> Figure:
        """The paths through the first six test scenes."""
        count, label = min(6, self.test_episodes()), self.config.agent.name
        paths, titles = self.paths(actor, count)
        return plot_paths(self.test_scenes[:count], {label: paths}, titles, self.settings.physics)

    def parameters(self, env: EnvBase) -> dict[str, Parameter]:
        def assign(name: str, value: float) -> None:
            env.base_env.physics = replace(env.base_env.physics, **{name: value})

        physics = asdict(env.base_env.physics).items()
        return {
            **{
                name: (value, partial(assign, name))
                for name, value in physics
                if type(value) is float
            },
            **super().parameters(env),
            "sensor_noise": transform_parameter(env, BoatSensorNoise, "std"),
            "sonar_dropout": transform_parameter(env, BoatSensorNoise, "dropout", high=1),
        }

    def monitored_keys(self) -> list[NestedKey]:
        return ["observation"]

    def signals(self) -> list[Signal]:
        vortices = VortexSurvey(self.substeps(Split.TEST), asdict(self.settings.physics))
        return [*super().signals(), vortices, SonarGaps()]

    def film(
        self, policy: TensorDictModuleBase, record: list[NestedKey], axes: Axes, max_steps: int
    ) -> Film:
        env, view = (
            self.env(Split.TEST, range(1)),
            BoatView(axes, self.test_scenes[0], self.settings.physics),
        )
        steps = play(env, policy, ["pose", "observation", *record], max_steps=max_steps)[0]
        return steps, lambda index: view.show(steps["pose"][index], steps["observation"][index])

    def for_gymnasium(self) -> tuple[Any, dict[str, Any]]:
        own = self.settings
        env = gymnasium.make(
            "torchrl_rqiqn.envs.usv.gym:USV-v0",
            self.time_limit(Split.RECORDED),
            substeps=own.substeps,
            continuous=own.continuous,
            physics=asdict(own.physics) | own.training_physics,
            rules=asdict(own.rules),
        )
        if own.scenes is not None or own.sensor_noise or own.sonar_dropout:
            env = env.unwrapped
            env.spec = None  # its arguments cannot say that, so the dataset names no environment
        return env, {"actuator_noise": own.actuator_noise}

    def interface(self) -> BoatInterface:
        return BoatInterface(
            self.features(), self.trained_settings.physics, self.settings.continuous
        )
