"""Atari's environment, encoder and replay."""

import torch
from matplotlib.axes import Axes
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.data import Storage
from torchrl.envs import EnvBase, RewardClipping, Transform

from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.data import FrameStorage, play
from torchrl_rqiqn.envs.atari import STACK_SHAPE, AtariEnv
from torchrl_rqiqn.modules import ImageEncoder, mlp
from torchrl_rqiqn.tasks.base import Split
from torchrl_rqiqn.tasks.base.film import Film, show_images
from torchrl_rqiqn.tasks.base.task import Task


class AtariTask(Task):
    log_every = 250_000  # Dopamine's iteration
    replay_follows_device = False
    compiles_on_cpu = False  # the time goes into convolutions, which compiling leaves as they are

    def most_episodes(self, split: Split) -> int:
        return 32

    def time_limit(self, split: Split) -> int:
        return self.settings.max_steps

    def base_env(self, split: Split, episodes: range, device: torch.device) -> EnvBase:
        settings = self.settings
        return AtariEnv(
            settings.game,
            len(episodes),
            sticky_actions=settings.sticky_actions,
            max_steps=settings.max_steps,
            threads=settings.threads,
            group=None if split == Split.TRAINING else settings.threads,
            seed=self.seed(split, episodes.start),
        )

    def fit_encoder(self, network: nn.Module) -> None:
        for part in network.modules():
            if isinstance(part, ImageEncoder) and part.offset is not None:
                with own_randomness(0), self.opened(Split.CALIBRATION, range(1)) as env:
                    part.fit(env.rollout(300, break_when_any_done=False)["pixels"][0, :, -1])

    def default_encoder(self, widths: list[int], layer_norm: bool) -> tuple[nn.Module, int]:
        settings = self.settings
        images = ImageEncoder(
            STACK_SHAPE,
            settings.convolutions,
            settings.same_padding,
            subtract_background=settings.subtract_background,
        )
        layers = mlp(images.features, widths, layer_norm)
        return nn.Sequential(images, *layers), [images.features, *widths][-1]

    def learning_reward(self) -> Transform:
        return RewardClipping(-1, 1, in_keys=[("next", "reward")])

    def transition_bytes(self) -> int:
        return FrameStorage.bytes_needed(1, STACK_SHAPE[1:])

    def storage(self, capacity: int, directory: str | None, device: torch.device) -> Storage:
        return FrameStorage(capacity, directory=directory)

    def film(
        self, policy: TensorDictModuleBase, record: list[NestedKey], axes: Axes, max_steps: int
    ) -> Film:
        with self.opened(Split.TEST, range(1)) as env:
            steps = play(env, policy, ["pixels", *record], max_steps=max_steps)[0]
        return steps, show_images(axes, steps["pixels"][:, -1])
