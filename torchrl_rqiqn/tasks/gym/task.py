"""A Gymnasium environment, from its id or from a factory, with the user's wrappers."""

import inspect
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from matplotlib.axes import Axes
from PIL import Image
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.envs import EnvBase, Transform

from torchrl_rqiqn._checks import positive
from torchrl_rqiqn._imports import allow_imports_from, call, target_class
from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.data import play
from torchrl_rqiqn.deploy import GymInterface
from torchrl_rqiqn.envs.gym_batch import GymBatch, LateMaskError
from torchrl_rqiqn.envs.noise import SensorNoise
from torchrl_rqiqn.modules import ObservationEncoder
from torchrl_rqiqn.tasks.base import DEFAULT_TIME_LIMIT, Split
from torchrl_rqiqn.tasks.base.film import Film, show_images
from torchrl_rqiqn.tasks.base.task import Parameter, Task, transform_parameter

from .processes import forkable_cores, is_slow_and_self_contained

_EPISODES_IN_A_STREAM = 250
"""A split's episodes take their seeds in blocks, so that they do not depend on the batch size."""
_LARGEST_FRAME = (320, 320)
_BATCH_OPTIONS = ("late_masks", "seed_bits", "most_joint_actions")


class GymTask(Task):
    _options: dict[str, Any] = {}  # noqa: RUF012  (more arguments for gymnasium.make)

    def make(self) -> gymnasium.Env:
        settings = self.settings
        if ":" in settings.id or settings.wrappers:
            allow_imports_from(self.import_path)
        # First, because importing a wrapper's package may be what registers the environment.
        wrappers = [target_class(w, gymnasium.Wrapper, "env.wrappers") for w in settings.wrappers]
        env = self._registered() if self.env_factory is None else self.env_factory()
        if not isinstance(env, gymnasium.Env):
            raise ValueError(f"env must make a Gymnasium environment, not {type(env).__name__}")
        if settings.max_steps and self.env_factory is not None:
            env = gymnasium.wrappers.TimeLimit(env, settings.max_steps)
        for kind, arguments in wrappers:
            env = call(kind, "env.wrappers", env, **arguments)
        return env if _limits(env) else gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)

    def _registered(self) -> gymnasium.Env:
        return self._made(self.settings.id)

    def _made(self, name: Any) -> gymnasium.Env:
        settings = self.settings
        options = {"max_episode_steps": settings.max_steps, **settings.kwargs, **self._options}
        try:
            return gymnasium.make(name, **{"disable_env_checker": True, **options})
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise ValueError(f"cannot make env.id={settings.id}: {error}") from error

    @cached_property
    def _limit(self) -> int:
        with own_randomness(0), closing(self.make()) as env:
            return min(_limits(env))

    def time_limit(self, split: Split) -> int:
        return self._limit

    def base_env(self, split: Split, episodes: range, device: torch.device) -> EnvBase:
        skipped = 0 if split == Split.TRAINING else episodes.start % _EPISODES_IN_A_STREAM
        options = {name: getattr(self.settings, name) for name in _BATCH_OPTIONS}
        seed = self.seed(split, episodes.start - skipped)
        processes = (self.settings.processes or self._useful_processes) if len(episodes) > 1 else 1
        env = GymBatch(self.make, len(episodes), seed, **options, processes=processes)
        env.skip_episodes(skipped)
        return env

    @cached_property
    def _useful_processes(self) -> int:
        """More than one only where that pays, is safe, and gives the same episodes."""
        # A factory may share objects with its caller, and a renderer does not survive a fork.
        images = any(
            self.observation_spec[key].dtype == torch.uint8 for key in self.observation_keys
        )
        if (
            self.env_factory
            or images
            or self.config.ray_workers
            or (cores := forkable_cores()) == 1
        ):
            return 1
        with own_randomness(0):
            threads = psutil.Process().num_threads()
            with closing(self.base_env(Split.CALIBRATION, range(1), torch.device("cpu"))) as env:
                slow = is_slow_and_self_contained(env)
                return cores if slow and psutil.Process().num_threads() <= threads else 1

    def episode_ranges(self, episodes: int, size: int) -> list[range]:
        blocks = super().episode_ranges(episodes, _EPISODES_IN_A_STREAM)
        return [
            block[start : start + size] for block in blocks for start in range(0, len(block), size)
        ]

    def transforms(self, base: EnvBase, split: Split, shiftable: bool) -> list[Transform]:
        parts, std = super().transforms(base, split, shiftable), self.settings.sensor_noise
        if std or shiftable:
            leaves = base.observation_spec.items(include_nested=True, leaves_only=True)
            parts.append(
                SensorNoise(std, [k for k, spec in leaves if spec.dtype.is_floating_point])
            )
        return parts

    def probe(self) -> dict[str, Any]:
        try:
            self.random_episodes  # noqa: B018
        except LateMaskError:
            return {"late_masks": True}
        return {}

    def default_encoder(self, widths: list[int], layer_norm: bool) -> tuple[nn.Module, int]:
        stacks = self.settings.convolve_stacks
        encoder = ObservationEncoder(self.observation_spec, widths, layer_norm, stacks)
        return encoder, encoder.features

    def interface(self) -> GymInterface:
        with own_randomness(0), self.opened(Split.CALIBRATION, range(1)) as env:
            return GymInterface(getattr(env, "base_env", env))

    def for_gymnasium(self) -> tuple[Any, dict[str, Any]]:
        names = ["sensor_noise", "actuator_noise", *["wrappers"] * (self.env_factory is None)]
        return self.make(), {name: getattr(self.settings, name) for name in names}

    def film(
        self, policy: TensorDictModuleBase, record: list[NestedKey], axes: Axes, max_steps: int
    ) -> Film:
        with self.make() as plain:
            if "rgb_array" not in plain.metadata.get("render_modes", ()):
                raise ValueError(f"{self.settings.id} has no render mode rgb_array, so no video")
        images: list[np.ndarray] = []

        def render(_: int) -> None:
            try:
                image = Image.fromarray(getattr(env, "base_env", env).envs[0].render())
            except gymnasium.error.DependencyNotInstalled as error:
                raise ValueError(f"cannot render {self.settings.id}: {error}") from None
            image.thumbnail(_LARGEST_FRAME)
            images.append(np.asarray(image))

        drawn = type(self)(self.config, self.env_factory)
        drawn._options = {"render_mode": "rgb_array"}
        with drawn.opened(Split.TEST, range(1)) as env:
            steps = play(env, policy, record, render, max_steps)[0]
        return steps, show_images(axes, images)

    def parameters(self, env: EnvBase) -> dict[str, Parameter]:
        base = env.base_env
        numbers = {
            name: (value, partial(_assign_in_all, base, name))
            for name, value in inspect.getmembers_static(base.envs[0].unwrapped)
            if isinstance(value, int | float)
            and not isinstance(value, bool)
            and not name.lower().startswith(("_", "screen_"))
        }
        noise = transform_parameter(env, SensorNoise, "std")
        return {**numbers, **super().parameters(env), "sensor_noise": noise}


def _assign_in_all(batch: GymBatch, name: str, value: float) -> None:
    batch.simulators.apply(partial(_assign, name, value))


def _assign(name: str, value: float, wrapped: gymnasium.Env) -> None:
    env = wrapped.unwrapped
    whole = isinstance(getattr(env, name), int) and value == int(value)
    setattr(env, name, int(value) if whole else value)
    # CartPole works these two out once, when it is made.
    if isinstance(env, CartPoleEnv) and name in ("length", "masspole", "masscart"):
        positive(**{name: value})
        env.total_mass = env.masspole + env.masscart
        env.polemass_length = env.masspole * env.length


def _limits(env: gymnasium.Env) -> list[int]:
    """The steps that each time limit around ``env`` allows."""
    if not isinstance(env, gymnasium.Wrapper):
        return []
    own = [env._max_episode_steps] if isinstance(env, gymnasium.wrappers.TimeLimit) else []
    return own + _limits(env.env)
