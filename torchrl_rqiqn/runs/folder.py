"""A run's folder: its config, weights, checkpoints and summary."""

import copy
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from torchrl_rqiqn._files import (
    DamagedFileError,
    check_version,
    load_tensors,
    save_tensors,
    write_atomically,
)
from torchrl_rqiqn._imports import never_import_from
from torchrl_rqiqn.configs.parsing import flatten, parse
from torchrl_rqiqn.configs.schema import TrainConfig

from .formats import FORMAT_VERSION, migrated_config, migrated_state

INPUTS = {"evaluation.scenes": "scenes.json", "env.scenes": "training_scenes.json"}
"""The files that a config may name, and the names of the run's own copies."""


class RunFolder:
    """Holds only relative paths, so the folder can be moved or copied."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config_file, self.summary_file = self.path / "config.yaml", self.path / "summary.json"
        self.checkpoints = self.path / "checkpoints"
        self.figures, self.events = self.path / "figures", self.path / "tensorboard"
        self.earlier, self._lock_file = self.path / "earlier", self.path / ".lock"

    def check_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise FileExistsError(f"run_dir {self.path} is a file")
        if self.path.exists() and any(entry != self._lock_file for entry in self.path.iterdir()):
            hint = ", or continue it with 'rqiqn resume'" if self.config_file.exists() else ""
            raise FileExistsError(f"run_dir {self.path} is already in use: choose another{hint}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from writing. The system frees the lock if this one is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock_file, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise FileExistsError(f"run_dir {self.path} is in use by another process") from None
        try:
            for stray in self.checkpoints.glob(".*.partial"):  # of a process that was killed
                stray.unlink()
            yield
        finally:
            lock.release()

    def inputs(self, config: TrainConfig) -> dict[str, Path]:
        """The run's copies of the files that ``config`` names, by key."""
        given = flatten(asdict(config))
        return {key: self.path / name for key, name in INPUTS.items() if given.get(key)}

    def write_config(self, config: TrainConfig) -> None:
        values = {"format_version": FORMAT_VERSION, **asdict(replace(config, run_dir=None))}
        for key, copied in self.inputs(config).items():
            section, name = key.split(".")
            values[section][name] = copied.name
        with write_atomically(self.config_file) as file:
            yaml.safe_dump(values, file, sort_keys=False, encoding="utf-8", allow_unicode=True)

    def read_config(self, changes: dict[str, Any] | None = None) -> TrainConfig:
        """The stored config, with nested ``changes``."""
        if not self.config_file.is_file():
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no config.yaml")
        try:
            values = yaml.safe_load(self.config_file.read_bytes())
        except yaml.YAMLError as error:
            raise ValueError(f"{self.config_file} is not valid YAML: {error}") from None
        check_version(values, FORMAT_VERSION, self.config_file)
        never_import_from(self.path)
        values = migrated_config(values, values.pop("format_version"))
        for key, file in INPUTS.items():
            section, name = key.split(".")
            if isinstance(values.get(section), dict) and values[section].get(name):
                values[section][name] = str(self.path / file)
        return parse(TrainConfig, {**values, "run_dir": str(self.path)}, changes)

    def write_summary(self, summary: dict[str, Any]) -> None:
        with write_atomically(self.summary_file) as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2).encode())

    def read_summary(self) -> dict[str, Any] | None:
        """``None`` while the run is unfinished."""
        if not self.summary_file.exists():
            return None
        try:
            summary = json.loads(self.summary_file.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.summary_file} is not valid JSON: {error}") from None
        check_version(summary, FORMAT_VERSION, self.summary_file)
        if not isinstance(summary.get("evaluation"), dict):
            raise ValueError(f"{self.summary_file} has no evaluation")
        return summary

    def save_weights(self, name: str, actor: dict[str, Any], frames: int) -> None:
        contents = {"actor": actor, "frames": frames}
        save_tensors(contents, self.checkpoints / f"{name}.pt", FORMAT_VERSION)

    def load_weights(self, name: str) -> dict[str, Any]:
        """The ``best`` or ``last`` weights."""
        if not (file := self.checkpoints / f"{name}.pt").exists():
            raise FileNotFoundError(f"{self.path} has no {name} weights: {file.name} is missing")
        return load_tensors(file, FORMAT_VERSION)

    def reported_weights(self, config: TrainConfig) -> str:
        """Which weights the run stands for: the last until a validation has picked the best."""
        validated = self.summary_file.exists() or (self.checkpoints / "best.pt").exists()
        return config.evaluation.weights if config.evaluation.validations and validated else "last"

    def _states(self) -> list[Path]:
        return sorted(self.checkpoints.glob("state-*.pt"))

    def save_state(self, state: dict[str, Any], frames: int, keep: int) -> None:
        """Saves all that resuming needs; older states go only once this one is on the disk."""
        save_tensors(state, self.checkpoints / f"state-{frames:012d}.pt", FORMAT_VERSION)
        for old in self._states()[:-keep]:
            old.unlink()

    def load_state(self) -> dict[str, Any] | None:
        """The newest sound state, or ``None`` if the run stopped before it saved one."""
        damaged: list[Path] = []
        for file in reversed(self._states()):
            try:
                state = load_tensors(file, FORMAT_VERSION, mapped=True)
            except DamagedFileError:
                damaged.append(file)
                continue
            for bad in damaged:
                print(f"{bad} is damaged; falling back to {file.name}", file=sys.stderr)
                # Out of the rotation, where its higher number would push sound states out.
                bad.replace(bad.with_suffix(".damaged"))
            return _unmapped(migrated_state(state))
        if damaged:
            raise DamagedFileError(f"every checkpoint in {self.checkpoints} is damaged")
        return None

    def drop_states(self) -> None:
        """A finished run needs only its weights, and the replay in a state can be gigabytes."""
        for file in self._states():
            file.unlink()

    def keep_as_earlier(self, frames: int) -> None:
        """Copies the finished run, which is about to train on, to ``earlier/FRAMES``."""
        self.drop_states()
        kept, partial = self.earlier / str(frames), self.earlier / ".partial"
        if not kept.exists():
            shutil.rmtree(partial, ignore_errors=True)
            left_out = shutil.ignore_patterns(self.earlier.name, self.events.name, ".*", "replay-*")
            shutil.copytree(self.path, partial, symlinks=True, ignore=left_out)
            partial.rename(kept)
            shutil.rmtree(self.figures, ignore_errors=True)  # they show the earlier weights


def _unmapped(state: dict[str, Any]) -> dict[str, Any]:
    """``state`` in memory, but for the replay, which is large, and which loading copies anyway."""
    replay = state["learner"].pop("replay")
    state = copy.deepcopy(state)
    state["learner"]["replay"] = replay
    return state
