"""Atari games."""

from collections.abc import Callable
from typing import Any

import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from tensordict import NestedKey, TensorDictBase
from torch import nn
from torchrl.data import Storage
from torchrl.envs import EnvBase, RewardClipping, Transform

from torchrl_rqiqn.data import FrameStorage
from torchrl_rqiqn.envs.atari import STACK_SHAPE, AtariEnv
from torchrl_rqiqn.modules import ImageEncoder, mlp

from .base import Split, Task
from .episodes import own_randomness


class AtariTask(Task):
    wave = 32
    shown_keys = ("pixels",)
    log_every = 250_000  # Dopamine's iteration

    def time_limit(self, split: Split) -> int:
        return self.env_config.max_steps

    def base_env(self, split: Split, episodes: range, seed: int, device: torch.device) -> EnvBase:
        settings = self.env_config
        return AtariEnv(
            settings.game,
            len(episodes),
            sticky_actions=settings.sticky_actions,
            max_steps=settings.max_steps,
            threads=settings.threads,
            seed=seed,
        )

    @property
    def observation_keys(self) -> list[NestedKey]:
        return ["pixels"]

    def fit_encoder(self, encoder: Any) -> None:
        if self.env_config.subtract_background:
            with own_randomness(0):
                env = self.env(Split.CALIBRATION, range(1))
                steps = env.rollout(300, break_when_any_done=False)
            encoder[0].fit(steps["pixels"][0, :, -1])

    def encoder(self) -> tuple[nn.Module, int]:
        network, settings = self.config.network, self.env_config
        images = ImageEncoder(
            STACK_SHAPE,
            settings.convolutions,
            settings.same_padding,
            subtract_background=settings.subtract_background,
        )
        layers = mlp(images.features, network.encoder, network.layer_norm)
        return nn.Sequential(images, *layers), [images.features, *network.encoder][-1]

    def learning_reward(self) -> Transform:
        return RewardClipping(-1, 1, in_keys=[("next", "reward")])

    def transition_bytes(self) -> int:
        return FrameStorage.bytes_needed(1, STACK_SHAPE[1:])

    def storage(self, capacity: int, directory: str | None, device: torch.device) -> Storage:
        return FrameStorage(capacity, directory=directory)

    def viewer(self, axes: Axes) -> Callable[[TensorDictBase], list[Artist]]:
        screen = axes.imshow(torch.zeros(STACK_SHAPE[1:]), cmap="gray", vmin=0, vmax=255)
        axes.set_axis_off()

        def show(step: TensorDictBase) -> list[Artist]:
            screen.set_data(step["pixels"][-1])
            return [screen]

        return show
