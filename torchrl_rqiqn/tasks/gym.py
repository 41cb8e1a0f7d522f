"""Any Gymnasium task with discrete actions."""

import inspect
import sys
from functools import cached_property, partial
from pathlib import Path

import gymnasium
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from tensordict import NestedKey
from torch import nn
from torchrl.envs import EnvBase, Transform

from torchrl_rqiqn._checks import positive
from torchrl_rqiqn.envs.gym_batch import GymBatch
from torchrl_rqiqn.envs.noise import SensorNoise
from torchrl_rqiqn.modules import ObservationEncoder

from .base import Parameter, Split, Task, transform_parameter
from .episodes import horizon

DEFAULT_TIME_LIMIT = 1000


class GymTask(Task):
    def make(self, max_steps: int | None = None) -> gymnasium.Env:
        settings = self.env_config
        # A console script, unlike "python -m", does not look for modules in the working folder.
        if ":" in settings.id and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            return gymnasium.make(
                settings.id, max_steps, disable_env_checker=True, **settings.kwargs
            )
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise ValueError(f"cannot make env.id={settings.id}: {error}") from error

    @cached_property
    def _own_limit(self) -> int:
        env = self.make()
        env.close()
        return (env.spec and env.spec.max_episode_steps) or DEFAULT_TIME_LIMIT

    def time_limit(self, split: Split) -> int:
        limit, steps = (
            self.env_config.max_steps or self._own_limit,
            horizon(self.config.agent.gamma),
        )
        # Calibration uses only steps that lie a horizon before the limit: make room for some.
        return limit + steps if split == Split.CALIBRATION and limit <= steps else limit

    def base_env(self, split: Split, episodes: range, seed: int, device: torch.device) -> EnvBase:
        return GymBatch(partial(self.make, self.time_limit(split)), len(episodes), seed)

    def transforms(self, base: EnvBase, split: Split, shiftable: bool) -> list[Transform]:
        parts, std = super().transforms(base, split, shiftable), self.env_config.sensor_noise
        if std or shiftable:
            leaves = base.observation_spec.items(include_nested=True, leaves_only=True)
            parts.append(
                SensorNoise(std, [k for k, spec in leaves if spec.dtype.is_floating_point])
            )
        return parts

    @cached_property
    def observation_keys(self) -> list[NestedKey]:
        keys = self.specimen.observation_spec.keys(include_nested=True, leaves_only=True)
        return [key for key in keys if key != "action_mask"]

    def encoder(self) -> tuple[nn.Module, int]:
        network = self.config.network
        encoder = ObservationEncoder(self.observation_spec, network.encoder, network.layer_norm)
        return encoder, encoder.features

    def fit_encoder(self, encoder: ObservationEncoder) -> None:
        steps = self.random_episodes[self.random_episodes["alive"]]
        encoder.fit(*(steps[key] for key in encoder.in_keys))

    def parameters(self, env: EnvBase) -> dict[str, Parameter]:
        inner = [one.unwrapped for one in env.base_env.envs]
        numbers = {
            name: (value, partial(_assign, inner, name))
            for name, value in inspect.getmembers_static(inner[0])
            if isinstance(value, int | float)
            and not isinstance(value, bool)
            and not name.lower().startswith(("_", "screen_"))
        }
        noise = transform_parameter(env, SensorNoise, "std")
        return {**numbers, **super().parameters(env), "sensor_noise": noise}


def _assign(envs: list[gymnasium.Env], name: str, value: float) -> None:
    for env in envs:
        whole = isinstance(getattr(env, name), int) and value == int(value)
        setattr(env, name, int(value) if whole else value)
        # CartPole works these two out once, when it is made.
        if isinstance(env, CartPoleEnv) and name in ("length", "masspole", "masscart"):
            positive(**{name: value})
            env.total_mass = env.masspole + env.masscart
            env.polemass_length = env.masspole * env.length
