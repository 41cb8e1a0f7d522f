"""A dataset's episodes, split in three, and the environment in which a policy is then tried."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, cast

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec
from tensordict import TensorDictBase

from torchrl_rqiqn._imports import allow_imports_from, target_class
from torchrl_rqiqn._seeding import derive_seed, own_randomness
from torchrl_rqiqn._text import printable
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.data.datasets import OUR_METADATA, Dataset, imported_minari
from torchrl_rqiqn.envs.gym_spaces import leaves
from torchrl_rqiqn.tasks.base import Split
from torchrl_rqiqn.tasks.gym.task import GymTask

_MOST_HELD_OUT, _EPISODES_FOR_SCALES = 500, 200
_OUR_SETTINGS = ("wrappers", "sensor_noise", "actuator_noise")


class _Spaces(gymnasium.Env):
    """Stands in for a missing simulator, so that a network can be built and exported."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        raise ValueError("this run has no environment to play in: name one with env.id=...")


class OfflineTask(GymTask):
    updates_worth_compiling = 5000  # only the update is compiled

    def __init__(self, config: TrainConfig, *factories: Any) -> None:
        super().__init__(config, *factories)
        self._described: dict[str, Any] = {}
        if self.settings.steps is None:
            self._describe()

    def _describe(self) -> None:
        stored, as_text = self.dataset.minari, imported_minari(".serialization").serialize_space
        if len(stored) < 3:
            raise ValueError(
                f"dataset {self.dataset.name} has {len(stored)} episodes, and at least 3 are "
                "needed, since two are held out: cut a long recording into several"
            )
        self._set(
            dataset=self.dataset.name,
            download=False,  # whoever opens this run has not asked for it
            observation_space=as_text(stored.observation_space),
            action_space=as_text(stored.action_space),
            episodes=len(stored),
            steps=stored.total_steps,
            late_masks=self.dataset.has_masks,
        )
        if self.settings.id is None:
            self._set(id="")
            self._take_named_environment(stored.storage.metadata)
        elif self.has_simulator:
            with own_randomness(0), self.make() as env:
                _check_same(stored, env)

    def _set(self, **changes: Any) -> None:
        self._described |= changes
        self.settings = self.trained_settings = replace(self.settings, **changes)

    def _take_named_environment(self, metadata: dict[str, Any]) -> None:
        if (text := metadata.get("eval_env_spec") or metadata.get("env_spec")) is None:
            return
        before = self.settings, dict(self._described)
        try:
            self._set(**_settings_of(text, metadata.get(OUR_METADATA), self.settings))
            with own_randomness(0), self.make() as env:
                _check_same(self.dataset.minari, env)
        except ValueError as error:
            self.settings, self._described = before
            _note(f"The dataset's environment is left out ({error}). env.id=... names another.")

    def probe(self) -> dict[str, Any]:
        return self._described

    @property
    def has_simulator(self) -> bool:
        return bool(self.settings.id) or self.env_factory is not None

    def _registered(self) -> gymnasium.Env:
        own = self.settings
        if not own.id:
            from_text = imported_minari(".serialization").deserialize_space
            return _Spaces(*map(from_text, (own.observation_space, own.action_space)))
        named = own.entry_point and own.id == self.trained_settings.id
        if named and own.id not in gymnasium.registry:
            # Minari would call whatever the dataset names. This takes only an environment's class.
            allow_imports_from(self.import_path)
            kind, _ = target_class({"_target_": own.entry_point}, gymnasium.Env, "env.entry_point")
            return self._made(EnvSpec(own.id, cast(Any, kind)))
        return super()._registered()

    # The stored episodes

    @cached_property
    def dataset(self) -> Dataset:
        own = self.settings
        dataset = Dataset(str(self.config.dataset), own.download, own.most_joint_actions)
        if own.steps and (own.episodes, own.steps) != (len(dataset), dataset.minari.total_steps):
            raise ValueError(
                f"dataset {dataset.name} had {own.episodes:,} episodes and {own.steps:,} steps in "
                "this run, and has changed: train anew, perhaps with init_from"
            )
        return dataset

    def _numbers(self, split: Split) -> list[int]:
        own, count = self.settings, len(self.dataset)
        generator = torch.Generator().manual_seed(derive_seed(Split.RECORDED, self.config.seed))
        sizes = [min(max(int(x * count), 1), _MOST_HELD_OUT) for x in (own.held_out, own.reported)]
        parts = torch.randperm(count, generator=generator).split([count - sum(sizes), *sizes])
        return parts[(Split.TRAINING, Split.VALIDATION, Split.TEST).index(split)].tolist()

    def stored_episodes(self, split: Split) -> Iterator[TensorDictBase] | None:
        try:
            return self.dataset.episodes(self._numbers(split))
        except (FileNotFoundError, ValueError) as error:
            if split != Split.TEST or not self.has_simulator:
                raise
            _note(f"There are no held-out figures: {error}")
            return None

    def most_transitions(self) -> int:
        return self.settings.steps

    @cached_property
    def random_episodes(self) -> list[TensorDictBase]:
        """The scales come from the data."""
        episodes = self.dataset.episodes(self._numbers(Split.TRAINING)[:_EPISODES_FOR_SCALES])
        return [one.set("alive", torch.ones(len(one), dtype=torch.bool))[None] for one in episodes]


def _settings_of(spec_text: str, ours: Any, given: Any) -> dict[str, Any]:
    """A Gymnasium spec as ``env`` settings, under those that the user has ``given``."""
    spec = json.loads(spec_text)
    wrappers = [
        {"_target_": one["entry_point"].replace(":", "."), **(one["kwargs"] or {})}
        for one in spec.get("additional_wrappers", ())
    ]
    named = {"wrappers": wrappers, "max_steps": spec.get("max_episode_steps")}
    named |= {name: ours[name] for name in _OUR_SETTINGS if name in (ours or ())}
    kwargs = {key: x for key, x in spec.get("kwargs", {}).items() if key != "render_mode"}
    return {name: getattr(given, name) or value for name, value in named.items()} | {
        "id": spec["id"],
        "entry_point": str(spec["entry_point"]).replace(":", "."),
        "kwargs": kwargs | given.kwargs,
    }


def _check_same(stored: Any, env: gymnasium.Env) -> None:
    observed = [
        [(leaf.key, leaf.spec.shape, leaf.spec.dtype) for leaf in leaves(one.observation_space)]
        for one in (stored, env)
    ]
    if observed[0] != observed[1] or stored.action_space != env.action_space:
        raise ValueError("the environment's spaces are not the dataset's")


@cache
def _note(line: str) -> None:
    print(printable(line), file=sys.stderr)
