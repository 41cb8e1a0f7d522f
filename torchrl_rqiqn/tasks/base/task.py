"""What training, evaluation and export need to know about a task."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Composite, Storage, TensorSpec
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv

from torchrl_rqiqn._checks import within
from torchrl_rqiqn._seeding import derive_seed, own_randomness
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.data.episodes import return_and_length
from torchrl_rqiqn.data.storages import DiskStorage, MemoryStorage
from torchrl_rqiqn.deploy import Interface
from torchrl_rqiqn.envs.actions import ActionCodec, action_codec
from torchrl_rqiqn.envs.batched import BatchedEnv, TransformedBatch
from torchrl_rqiqn.envs.noise import ActuatorNoise
from torchrl_rqiqn.modules import ObservationEncoder
from torchrl_rqiqn.monitor import Residual, Signal, Spread, Surprise

from . import Split
from .encoder import estimate_network_size, make_encoder
from .film import Film
from .random_play import play_at_random

_FLOATS_IN_A_BATCH = 2**25
"""The largest tensor that a batch of evaluation episodes may need."""

Parameter = tuple[float, Callable[[float], None]]
"""A number's present value, and the function that sets it."""


def make_task(config: TrainConfig, env: Any = None, encoder: Any = None) -> Task:
    """The task that ``config.env`` describes, with the factories that Python gave, if any."""
    for name, given in (("env", env), ("encoder", encoder)):
        if name in config.from_python and given is None:
            raise ValueError(f"this run's {name} came from Python: load it there, with {name}=...")
    return config.env.task_class()(config, env, encoder)


class Task(ABC):
    """A family of environments with its encoder, metrics, pictures and exported interface."""

    outcomes: Sequence[str] = ()
    """Flags ``[B, 1]`` that the environment raises when an episode ends."""
    picture_name = "trajectories"
    log_every = 2**62
    """The most frames that one logged point may cover."""
    compiles_on_cpu = True
    """Whether compiling makes training faster there."""
    updates_worth_compiling = 10_000
    """Compiling takes up to a minute, and saves some milliseconds in each update."""
    replay_follows_device = True
    """Otherwise its storage stays in the host's memory."""
    saves_env = True
    """Whether the base environment has ``get_extra_state``, from which a run can resume."""

    def __init__(self, config: TrainConfig, env_factory: Any = None, encoder: Any = None) -> None:
        self.config, self.env_factory, self.encoder_factory = config, env_factory, encoder
        self.settings: Any = config.env
        self.trained_settings: Any = config.env  # these differ where a changed task is evaluated
        self.first_frame = 0  # of training; a run that goes on must not repeat its episodes
        self.import_path = Path.cwd()
        self.device = torch.device("cpu")  # on which a policy acts while it is measured

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets what makes the task, and nothing that has been made."""
        state = {"first_frame": self.first_frame, "import_path": self.import_path}
        return type(self), (self.config, self.env_factory, self.encoder_factory), state

    # Environments

    @abstractmethod
    def base_env(self, split: Split, episodes: range, device: torch.device) -> EnvBase:
        """One environment for each of the split's ``episodes``; for training, of ``num_envs``."""

    @abstractmethod
    def time_limit(self, split: Split) -> int: ...

    def seed(self, split: Split, first_episode: int) -> int:
        if split not in (Split.TRAINING, Split.RECORDED):
            return derive_seed(split, 0, first_episode)
        return derive_seed(split, self.config.seed, first_episode, *self._later)

    def run_seed(self, *stream: int) -> int:
        """A seed for the network and exploration, or for a numbered worker."""
        return derive_seed(self.config.seed, *stream, *self._later)

    @property
    def _later(self) -> list[int]:
        return [self.first_frame] if self.first_frame else []

    def transforms(self, base: EnvBase, split: Split, shiftable: bool) -> list[Transform]:
        """Noise and preprocessing. A ``shiftable`` environment has its noise even at strength 0."""
        chance = self.settings.actuator_noise
        return [ActuatorNoise(chance, base.action_spec)] if chance or shiftable else []

    def env(
        self, split: Split, episodes: range, device: Any = "cpu", shiftable: bool = False
    ) -> EnvBase:
        """The split's environment, with its transforms."""
        base = self.base_env(split, episodes, device)
        transforms = [*self.transforms(base, split, shiftable), *self.config.agent.transforms()]
        transforms += self.config.objective.transforms(self)
        kind = TransformedBatch if isinstance(base, BatchedEnv) else TransformedEnv
        return kind(base, Compose(*transforms)) if transforms else base

    @contextmanager
    def opened(self, split: Split, episodes: range, shiftable: bool = False) -> Iterator[EnvBase]:
        env = self.env(split, episodes, "cpu", shiftable)
        try:
            yield env
        finally:
            env.close(raise_if_closed=False)

    def most_episodes(self, split: Split) -> int:
        """How many may be played at once: with training's own copies, twice ``num_envs``."""
        return self.settings.num_envs * (1 if split == Split.VALIDATION else 2)

    def batches(
        self, split: Split, episodes: int, shiftable: bool = False, at_most: int = 2**62
    ) -> Iterator[EnvBase]:
        """Environments that together hold ``episodes`` episodes, one in each."""
        floats = self.config.agent.acting_floats(
            self.network_size[1], self.actions.count, self.config.evaluation.fractions
        )
        size = min(self.most_episodes(split), max(_FLOATS_IN_A_BATCH // floats, 1), at_most)
        for chosen in self.episode_ranges(episodes, size):
            with self.opened(split, chosen, shiftable) as env:
                yield env

    def episode_ranges(self, episodes: int, size: int) -> list[range]:
        return [range(episodes)[start : start + size] for start in range(0, episodes, size)]

    def compile(self, env: EnvBase) -> None:  # noqa: B027
        """Compiles the parts of a training environment that gain from it."""

    def save_inputs(self, files: Mapping[str, Path]) -> None:  # noqa: B027
        """Copies what the task has read into the run's ``files``, which are by config key."""

    # Datasets

    @property
    def has_simulator(self) -> bool:
        return True

    def stored_episodes(self, split: Split) -> Iterator[TensorDictBase] | None:
        """A dataset's episodes ``[T]`` for training, validation or the test, if there is one."""
        return None

    def for_gymnasium(self) -> tuple[Any, dict[str, Any]]:
        """What a dataset says of its source: an environment, and the ``env`` keys beside it."""
        raise ValueError(f"{self.settings.label} has no Gymnasium form, which a dataset needs")

    def with_seed(self, seed: int) -> Task:
        other = copy.copy(self)
        other.config = replace(self.config, seed=seed)
        return other

    # Specs

    @cached_property
    def _specs(self) -> tuple[Composite, TensorSpec]:
        """Without what the agent and the objective add, which the task's encoder does not read."""
        with own_randomness(0):
            base = self.base_env(Split.CALIBRATION, range(1), torch.device("cpu"))
            own = self.transforms(base, Split.CALIBRATION, shiftable=False)
            env = TransformedEnv(base, Compose(*own)) if own else base
            specs = env.observation_spec_unbatched.clone(), env.action_spec_unbatched
            env.close(raise_if_closed=False)
        return specs

    @cached_property
    def first_states(self) -> TensorDictBase:
        """``[B]``: where some training episodes begin."""
        count = min(self.most_episodes(Split.VALIDATION), 16)
        with own_randomness(0), self.opened(Split.CALIBRATION, range(count)) as env:
            return env.reset()

    @property
    def action_spec(self) -> TensorSpec:
        return self._specs[1]

    @cached_property
    def actions(self) -> ActionCodec:
        return action_codec(self.action_spec)

    @property
    def has_masks(self) -> bool:
        return "action_mask" in self._specs[0]

    @cached_property
    def observation_keys(self) -> list[NestedKey]:
        """The entries that the encoder reads."""
        keys = self._specs[0].keys(include_nested=True, leaves_only=True)
        return [key for key in keys if key != "action_mask"]

    @property
    def observation_spec(self) -> Composite:
        """Of one environment's observation keys."""
        return Composite({key: self._specs[0][key] for key in self.observation_keys})

    # The encoder

    @property
    def has_own_encoder(self) -> bool:
        return self.encoder_factory is not None or self.config.network.module is not None

    def default_encoder(self, widths: list[int], layer_norm: bool) -> tuple[nn.Module, int]:
        encoder = ObservationEncoder(self.observation_spec, widths, layer_norm)
        return encoder, encoder.features

    def encoder(self, joined: Sequence[TensorSpec] = ()) -> tuple[nn.Module, int]:
        """A new module from the observations and ``joined`` vectors to features; their number."""
        return make_encoder(self, joined)

    @cached_property
    def network_size(self) -> tuple[int, int]:
        """About how many weights the network has, and its widest layer; nothing is allocated."""
        return estimate_network_size(self)

    def fit_encoder(self, network: nn.Module) -> None:
        """Sets what a new network's encoder takes from random play."""
        for part in network.modules():
            if isinstance(part, ObservationEncoder) and part.in_keys == self.observation_keys:
                steps = torch.cat([batch[batch["alive"]] for batch in self.random_episodes])
                part.fit(*(steps[key] for key in part.in_keys))

    @cached_property
    def random_episodes(self) -> list[TensorDictBase]:
        return play_at_random(self)

    def probe(self) -> dict[str, Any]:
        """Changes to the family's settings that trying the environment shows to be needed."""
        return {}

    # Replay

    def learning_reward(self) -> Transform | None:
        """A transform of ``("next", "reward")`` into what the agent learns from."""
        return None

    def replay_transform(self) -> Transform | None:
        return None

    def most_transitions(self) -> int:
        """That a run gives to its replay."""
        return self.config.total_frames + self.config.frames_per_batch

    def transition_bytes(self) -> int:
        observations = self.observation_spec.zero().values(include_nested=True, leaves_only=True)
        masks = self.has_masks * self.actions.count + 4 * self.config.agent.memory_size
        return (
            (2 + self.config.objective.relabels)
            * (sum(entry.nbytes for entry in observations) + masks)
            + self.action_spec.zero().nbytes
            + 56
        )

    def storage(self, capacity: int, directory: str | None, device: torch.device) -> Storage:
        if directory is not None:
            return DiskStorage(capacity, scratch_dir=directory)
        return MemoryStorage(capacity, device=device)

    # Metrics and pictures

    def test_episodes(self) -> int:
        return self.config.evaluation.episodes or 100

    def episode_metrics(self, steps: TensorDictBase, split: Split) -> dict[str, Tensor]:
        """Figures ``[B]`` of played episodes; NaN where one does not apply to an episode."""
        return return_and_length(steps)

    def agent_metrics(self, actor: TensorDictModuleBase) -> dict[str, float]:
        """Figures that need no episodes."""
        return {}

    def picture(self, actor: TensorDictModuleBase) -> Figure | None:
        return None

    def film(
        self, policy: TensorDictModuleBase, record: list[NestedKey], axes: Axes, max_steps: int
    ) -> Film:
        """Plays the first test episode, with ``record``, to be drawn on ``axes``."""
        raise ValueError(f"{self.settings.label} cannot be drawn, so it has no video")

    def exported_interface(self) -> Interface:
        return self.config.objective.interface(self)

    def interface(self) -> Interface:
        """What an exported policy takes and gives."""
        keys = [*self.observation_keys, *["action_mask"] * self.has_masks]
        return Interface(self._specs[0].zero([2]).select(*keys))

    # Shifts

    def parameters(self, env: EnvBase) -> dict[str, Parameter]:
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


def transform_parameter(env: EnvBase, kind: type, name: str, high: float = 1e12) -> Parameter:
    """An attribute, from 0 to ``high``, of ``env``'s transform of that ``kind``."""
    transform = next(part for part in env.transform if isinstance(part, kind))

    def assign(value: float) -> None:
        within(0, high, **{name: value})
        setattr(transform, name, value)

    return getattr(transform, name), assign
