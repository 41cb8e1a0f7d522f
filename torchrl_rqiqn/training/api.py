"""Train and resume: the calls that the command line makes."""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from torchrl.envs import EnvBase

from torchrl_rqiqn._imports import takes
from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.runs.loading import RunPath, isolated
from torchrl_rqiqn.tasks import make_task

from .loop import Callback, Run
from .scales import measured_task


def train(
    config: TrainConfig | Sequence[str] = (),
    *,
    env: Callable[..., Any] | None = None,
    encoder: Any = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Trains and evaluates, and returns the run's summary with its ``"run_dir"``.

    Args:
        config: a config, or the overrides that ``rqiqn train`` would take, such as
            ``["experiment=cartpole", "seed=1"]``.
        env: makes one Gymnasium or TorchRL environment. The experiment is then ``gym`` or
            ``torchrl`` unless one is named.
        encoder: a module from the observations to features, or a function that makes one. A
            function that has a parameter ``spec`` gets the observations' spec.
        callbacks: each is called as ``callback(frames, metrics)`` with what TensorBoard gets, by
            tag. Returning ``True`` ends training early, and the run is evaluated. After an
            exception, the run is saved and can be resumed.
    """
    if not isinstance(config, TrainConfig):
        words = config.split() if isinstance(config, str) else list(config)
        words = words if env is None else _with_factory(words, env)
        config = for_its_actions(train_config(words), words, env)
    given = [name for name, one in (("env", env), ("encoder", encoder)) if one is not None]
    config = replace(config, from_python=given, measured=[])
    config.check_trainable()
    if config.replay.directory is not None:  # so that resuming from another folder finds it
        directory = str(Path(config.replay.directory).expanduser().resolve())
        config = replace(config, replay=replace(config.replay, directory=directory))
    folder = RunFolder(config.run_dir or _new_folder(config))
    folder.check_unused()
    with isolated(config):
        task = measured_task(config, env, encoder)
        run = Run(task, folder, callbacks)
        if config.init_from is not None:
            run.start_from(RunFolder(config.init_from))
        with run, folder.locked():
            folder.check_unused()
            task.save_inputs(folder.inputs(config))
            if config.init_from is not None:
                run.save()  # so that resuming never needs the other run
            folder.write_config(task.config)
            return {**run.complete(), "run_dir": str(folder.path)}


def for_its_actions(config: TrainConfig, words: Sequence[str], env: Any = None) -> TrainConfig:
    """``config``; or, if its task has continuous actions, what its ``words`` give for those."""
    if config.env.continuous or any(word.startswith("actions=") for word in words):
        return config
    with isolated(config):
        continuous = make_task(config, env).actions.continuous
    return train_config([*words, "actions=continuous"]) if continuous else config


def resume(
    run_dir: RunPath,
    device: str | None = None,
    *,
    total_frames: int | None = None,
    compile: bool | None = None,
    env: Callable[..., Any] | None = None,
    encoder: Any = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Continues a stopped run from its newest checkpoint, and returns the summary.

    Args:
        total_frames: train on to this many, also after the run has finished. What it had then is
            kept under ``earlier/``. Without it, a finished run only gives its summary.
        env, encoder: those that :func:`train` was given, if any.
    """
    folder = RunFolder(run_dir)
    stored = folder.read_config()
    with folder.locked(), isolated(stored):
        summary = folder.read_summary()
        if summary is not None and total_frames in (None, summary["frames"]):
            return {**summary, "run_dir": str(folder.path)}
        state = None if summary else folder.load_state()
        frames = (summary or state or {"frames": 0})["frames"]
        changed = total_frames not in (None, stored.total_frames) or summary is not None
        if total_frames is not None and changed:
            stored = _with_total(stored, total_frames, frames, from_weights=summary is not None)
        task = make_task(_on_this_machine(stored, folder, device, compile), env, encoder)
        task.first_frame = frames
        with Run(task, folder, callbacks) as run:
            if state is not None:
                run.restore(state)
            del state
            if summary is not None:
                run.continue_finished(summary)
            if changed:
                folder.write_config(stored)
                folder.summary_file.unlink(missing_ok=True)
            return {**run.complete(), "run_dir": str(folder.path)}


def _with_total(config: TrainConfig, total: int, done: int, from_weights: bool) -> TrainConfig:
    config = replace(config, total_frames=total)
    config.check_trainable()
    # A new replay is empty until its first n-step returns are whole.
    refill = (
        config.env.num_envs * (config.agent.n_step + config.agent.sequence_length - 1)
        + 2 * config.schedule.update_every
    )
    if total < (least := done + (refill if from_weights else 1)):
        raise ValueError(f"the run has {done:,} frames, so total_frames must be at least {least:,}")
    return config


def _on_this_machine(
    config: TrainConfig, folder: RunFolder, device: str | None, compile: bool | None
) -> TrainConfig:
    if config.replay.directory is not None and not Path(config.replay.directory).is_dir():
        print("replay.directory is not here, so the replay goes in the run.", file=sys.stderr)
        config = replace(config, replay=replace(config.replay, directory=str(folder.path)))
    compile = config.compile if compile is None else compile
    return replace(config, device=device or config.device, compile=compile)


def _with_factory(words: list[str], make: Callable[..., Any]) -> list[str]:
    """``words``, with the experiment and the task's name that suit what ``make`` makes."""
    with own_randomness(0):
        env = make(num_envs=1) if takes(make, "num_envs") else make()
    is_torchrl = isinstance(env, EnvBase)
    if not (is_torchrl or hasattr(env, "unwrapped")):
        raise ValueError(f"env must make a Gymnasium or TorchRL environment, not {env!r}")
    name = type(env if is_torchrl else env.unwrapped).__name__
    env.close(**{"raise_if_closed": False} if is_torchrl else {})
    family, key = ("torchrl", "env._target_") if is_torchrl else ("gym", "env.id")
    named = {word.partition("=")[0] for word in words}
    ours = {"experiment": family, key: name}
    return [*(f"{key}={value}" for key, value in ours.items() if key not in named), *words]


def _new_folder(config: TrainConfig) -> Path:
    name = f"{config.name}-{config.agent.name}-seed{config.seed}-{datetime.now():%Y%m%d-%H%M%S}"
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for end in suffixes if not (path := Path("runs", name + end)).exists())
