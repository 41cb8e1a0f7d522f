"""What the training loop needs to know about a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any

import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Composite, LazyMemmapStorage, LazyTensorStorage, Storage
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv

from torchrl_rqiqn._checks import within
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.envs.noise import ActuatorNoise
from torchrl_rqiqn.envs.usv.transforms import BoatFeatures
from torchrl_rqiqn.monitor import Residual, Signal, Spread, Surprise

from .episodes import derive_seed, own_randomness, play

_RANDOM_EPISODES, _LONGEST_RANDOM_EPISODE = 32, 1000


class Split(IntEnum):
    """Streams of episodes that have nothing in common. Only training's follows the run's seed."""

    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    CALIBRATION = 3  # of the predicted quantiles, under the training dynamics
    MONITOR = 4  # the normal episodes that a shift monitor learns from


class Task(ABC):
    """A family of environments with its encoder and metrics."""

    score = "return"
    """The metric that picks the best weights."""
    outcomes: Sequence[str] = ()
    """Flags ``[B, 1]`` that the environment raises when an episode ends."""
    wave = 250
    """The most episodes that are played at once."""
    shown_keys: Sequence[str] = ()
    """The entries that :meth:`viewer` draws."""
    picture_name = "trajectories"
    log_every = 2**62
    """The most frames that one logged point may cover."""

    def __init__(self, config: TrainConfig) -> None:
        self.config, self.env_config = config, config.env

    @abstractmethod
    def base_env(self, split: Split, episodes: range, seed: int, device: torch.device) -> EnvBase:
        """One environment for each of the split's ``episodes``; for training, of ``num_envs``."""

    @abstractmethod
    def encoder(self) -> tuple[nn.Module, int]:
        """A new module from the observation keys' entries to features, and their number."""

    @property
    @abstractmethod
    def observation_keys(self) -> list[NestedKey]: ...

    @abstractmethod
    def time_limit(self, split: Split) -> int: ...

    def transforms(self, base: EnvBase, split: Split, shiftable: bool) -> list[Transform]:
        """Noise and preprocessing. A ``shiftable`` environment has its noise even at strength 0."""
        chance = self.env_config.actuator_noise
        return [ActuatorNoise(chance, base.action_spec.n)] if chance or shiftable else []

    def env(
        self, split: Split, episodes: range, device: Any = "cpu", shiftable: bool = False
    ) -> EnvBase:
        """The split's environment, with its transforms."""
        run_seed = self.config.seed if split == Split.TRAINING else 0
        base = self.base_env(split, episodes, derive_seed(split, run_seed, episodes.start), device)
        transforms = self.transforms(base, split, shiftable)
        return TransformedEnv(base, Compose(*transforms)) if transforms else base

    def waves(self, split: Split, episodes: int, shiftable: bool = False) -> Iterator[EnvBase]:
        """Environments that together hold ``episodes`` episodes, one in each."""
        for start in range(0, episodes, self.wave):
            env = self.env(split, range(start, min(start + self.wave, episodes)), "cpu", shiftable)
            yield env
            env.close(raise_if_closed=False)

    @cached_property
    def specimen(self) -> EnvBase:
        """One environment, to read specs from."""
        return self.env(Split.CALIBRATION, range(1))

    @property
    def observation_spec(self) -> Composite:
        """Of one environment's observation keys."""
        specs = self.specimen.observation_spec_unbatched
        return Composite({key: specs[key] for key in self.observation_keys})

    @cached_property
    def random_episodes(self) -> TensorDictBase:
        """``[episodes, T]`` with their observations, which show the task's scales."""
        env = self.env(Split.CALIBRATION, range(_RANDOM_EPISODES))
        masked = ["action_mask"] if "action_mask" in env.observation_spec else []

        def choose(done: Tensor, allowed: Tensor | float = 1.0) -> Tensor:
            return (torch.rand(len(done), env.action_spec.n) * allowed).argmax(-1)

        policy = TensorDictModule(choose, ["done", *masked], ["action"])
        with own_randomness(0):
            steps = play(env, policy, self.observation_keys, max_steps=_LONGEST_RANDOM_EPISODE)
        env.close(raise_if_closed=False)
        return steps

    def fit_encoder(self, encoder: Any) -> None:  # noqa: B027
        """Sets what a new encoder takes from random play."""

    def test_episodes(self) -> int:
        return self.config.evaluation.episodes or 100

    def episode_metrics(self, steps: TensorDictBase, split: Split) -> dict[str, Tensor]:
        """Figures ``[B]`` of played episodes; NaN where one does not apply to an episode."""
        total = steps["next", "reward"].double().sum((1, 2))
        return {"return": total, "length": steps["alive"].sum(1)}

    def agent_metrics(self, actor: TensorDictModuleBase) -> dict[str, float]:
        """Figures that need no episodes."""
        return {}

    def picture(self, actor: TensorDictModuleBase) -> Figure | None:
        return None

    def features(self, split: Split = Split.TEST) -> BoatFeatures | None:
        """Preprocessing with a history, which an exported policy has to carry inside."""
        return None

    def learning_reward(self) -> Transform | None:
        """A transform of ``("next", "reward")`` into what the agent learns from."""
        return None

    def replay_transform(self) -> Transform | None:
        return None

    def transition_bytes(self) -> int:
        observations = self.observation_spec.zero().values(include_nested=True, leaves_only=True)
        return 2 * sum(entry.nbytes for entry in observations) + 64

    def storage(self, capacity: int, directory: str | None, device: torch.device) -> Storage:
        if directory is not None:
            return LazyMemmapStorage(capacity, scratch_dir=directory)
        return LazyTensorStorage(capacity, device=device)

    def parameters(self, env: EnvBase) -> dict[str, "Parameter"]:
        """The numbers of a shiftable ``env`` that can be changed."""
        return {"actuator_noise": transform_parameter(env, ActuatorNoise, "chance", high=1)}

    def monitored_keys(self) -> list[NestedKey]:
        """The observations that a shift monitor's model predicts: all but images."""
        spec = self.observation_spec
        return [key for key in self.observation_keys if spec[key].dtype != torch.uint8]

    def signals(self) -> list[Signal]:
        """What a shift monitor watches on this task."""
        keys = self.monitored_keys()
        return [Spread(), Surprise(self.config.agent.gamma), *([Residual(keys)] if keys else [])]

    def viewer(self, axes: Axes) -> Callable[[TensorDictBase], list[Artist]]:
        """Draws the first test episode's scene. Returns a function that shows one of its steps."""
        raise NotImplementedError


Parameter = tuple[float, Callable[[float], None]]
"""A number's present value, and the function that sets it."""


def transform_parameter(env: EnvBase, kind: type, name: str, high: float = 1e12) -> Parameter:
    """An attribute, from 0 to ``high``, of ``env``'s transform of that ``kind``."""
    transform = next(part for part in env.transform if isinstance(part, kind))

    def assign(value: float) -> None:
        within(0, high, **{name: value})
        setattr(transform, name, value)

    return getattr(transform, name), assign
