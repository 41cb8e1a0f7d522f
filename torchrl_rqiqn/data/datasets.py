"""Minari's datasets, as TensorDicts of steps.

TorchRL's ``MinariExperienceReplay`` downloads by default, keeps a second copy on disk, and encodes
spaces otherwise than :class:`GymBatch`, on which the policy must then act.
"""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from torchrl_rqiqn.envs.gym_actions import MAX_ACTIONS, actions_of
from torchrl_rqiqn.envs.gym_spaces import leaves, nested

from .episodes import name_of

OUR_METADATA = "torchrl_rqiqn"


def imported_minari(part: str = "") -> Any:
    if find_spec("minari") is None:
        raise ValueError("datasets need their extra: pip install 'torchrl-rqiqn[offline]'")
    return import_module(f"minari{part}")


def dataset_folder(name: str) -> Path:
    """Where Minari keeps, or would keep, the dataset with that id."""
    parse = imported_minari(".dataset.minari_dataset").parse_dataset_id
    try:
        parse(name)
    except TypeError, ValueError:
        raise ValueError(f"dataset={name} is no Minari id, such as plant/pump-v0") from None
    return imported_minari(".storage").get_dataset_path(name)


class Dataset:
    """A Minari dataset on this machine.

    Attributes:
        minari: the ``MinariDataset``.
    """

    def __init__(self, name: str, download: bool = False, most_joint: int = MAX_ACTIONS) -> None:
        if not (folder := dataset_folder(name)).exists() and not download:
            raise FileNotFoundError(
                f"there is no dataset {name} at {folder}: set MINARI_DATASETS_PATH to the folder "
                "that holds it, or add env.download=true"
            )
        minari = imported_minari()
        if not folder.exists():
            minari.download_dataset(name)
        try:
            stated = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder / "data")
            # To find them, Minari would call whatever the dataset names as its environment.
            if not {"observation_space", "action_space"} <= stated.keys():
                raise ValueError(f"dataset {name} does not state its spaces")
            self.minari = minari.load_dataset(name)
        except (KeyError, AssertionError, ImportError) as error:
            raise ValueError(f"dataset {name} cannot be read: {error!r}") from None
        if not self.minari.total_steps:
            raise ValueError(f"dataset {name} is empty")
        self.name, self.leaves = name, list(leaves(self.minari.observation_space))
        self.actions = actions_of(self.minari.action_space, most_joint)
        self.has_masks = _mask_of(next(self._read([0]))) is not None

    def __len__(self) -> int:
        return len(self.minari)

    def episodes(self, numbers: Iterable[int]) -> Iterator[TensorDictBase]:
        """Each one's steps ``[T]``, as a collector gives them. One with no step is left out."""
        return (self._steps(episode) for episode in self._read(numbers) if len(episode.rewards))

    def _read(self, numbers: Iterable[int]) -> Iterator[Any]:
        try:
            yield from self.minari.iterate_episodes(list(numbers))
        except (KeyError, OSError) as error:
            raise ValueError(f"dataset {self.name} is damaged: {error}") from None

    def _steps(self, episode: Any) -> TensorDictBase:
        try:
            return self._checked_steps(episode)
        except ValueError as error:
            raise ValueError(f"dataset {self.name}, episode {episode.id}: {error}") from None

    def _checked_steps(self, episode: Any) -> TensorDictBase:
        length = len(episode.rewards)
        seen = {leaf.key: leaf.stored(episode.observations) for leaf in self.leaves}
        if ((mask := _mask_of(episode)) is not None) != self.has_masks:
            raise ValueError("every episode must have an action_mask, or none")
        if mask is not None:
            seen["action_mask"] = self.actions.allowed([torch.from_numpy(mask)])
        reward = torch.tensor(episode.rewards).float().reshape(length, 1)
        action = self.actions.stored(episode.actions)
        for key, entry in (seen | {"reward": reward, "action": action}).items():
            if len(entry) != (wanted := length + (key in seen)):
                raise ValueError(
                    f"{length} steps need {wanted} of {name_of(key)}, not {len(entry)}"
                )
            if not entry.isfinite().all():
                step = int((~entry.isfinite()).nonzero()[0, 0])
                raise ValueError(f"{name_of(key)} is not finite at step {step}")
        terminated = torch.tensor(episode.terminations).bool().reshape(length, 1)
        done = terminated | torch.tensor(episode.truncations).bool().reshape(length, 1)
        if done[:-1].any():
            raise ValueError(f"it ends at step {int(done.nonzero()[0, 0])}, and yet goes on")
        done[-1] = True  # a recording that just stops is truncated
        after = {("next", key): entry[1:] for key, entry in seen.items()}
        after |= {("next", "reward"): reward, ("next", "terminated"): terminated}
        before = {key: entry[:-1] for key, entry in seen.items()}
        return TensorDict({**before, **after, "action": action, ("next", "done"): done}, [length])


def _mask_of(episode: Any) -> np.ndarray | None:
    for source in (episode.infos, episode.observations):
        if isinstance(source, dict) and isinstance(source.get("action_mask"), np.ndarray):
            return source["action_mask"]
    return None


def write_dataset(
    name: str,
    env: gymnasium.Env,
    batches: Iterable[Sequence[TensorDictBase]],
    description: str,
    settings: dict[str, Any],
    most_joint: int = MAX_ACTIONS,
) -> Any:
    """Stores batches of episodes ``[T]`` from ``env``. If that fails, nothing stays behind.

    Args:
        settings: what ``env``'s spec leaves out, for the evaluation of offline runs.
    """
    if (folder := dataset_folder(name)).exists():
        raise FileExistsError(f"the dataset {name} exists, at {folder}: choose another id")
    minari = imported_minari()
    if root := os.environ.get("MINARI_DATASETS_PATH"):  # Minari cannot write to a relative one
        os.environ["MINARI_DATASETS_PATH"] = os.path.abspath(root)
    actions, parts = actions_of(env.action_space, most_joint), list(leaves(env.observation_space))

    def buffer(steps: TensorDictBase) -> Any:
        def whole(key: Any) -> torch.Tensor:
            return torch.cat([steps[key][:1], steps["next", key]])

        terminated = steps["next", "terminated"].view(-1).numpy()
        seen = {leaf.path: leaf.given(whole(leaf.key)) for leaf in parts}
        return minari.data_collector.EpisodeBuffer(
            observations=nested(env.observation_space, seen),
            actions=actions.batch(steps["action"]).numpy(),
            rewards=steps["next", "reward"].view(-1).numpy(),
            terminations=terminated,
            truncations=(np.arange(len(steps)) == len(steps) - 1) & ~terminated,
            infos={"action_mask": whole("action_mask").numpy()} if "action_mask" in steps else {},
        )

    spaces: dict[str, Any] = {
        "observation_space": env.observation_space,
        "action_space": env.action_space,
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # that it has no author
            dataset = minari.create_dataset_from_buffers(
                name, [], **spaces, description=description, jpeg_encoding=False
            )
        dataset.storage.update_metadata({OUR_METADATA: settings, **_spec_of(env)})
        for episodes in batches:
            dataset.update_dataset_from_buffer(list(map(buffer, episodes)))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return minari.load_dataset(name)


def _spec_of(env: gymnasium.Env) -> dict[str, str]:
    """Minari's entry for an environment's spec. Its own code fails on one registered as a class."""
    if (spec := env.spec) is None:
        return {}
    if callable(spec.entry_point):
        kind = type(env.unwrapped)
        spec = replace(spec, entry_point=f"{kind.__module__}:{kind.__qualname__}")
    try:
        return {"env_spec": spec.to_json()}
    except TypeError, ValueError:  # an argument is an object
        return {}
