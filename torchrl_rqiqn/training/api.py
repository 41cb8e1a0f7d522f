"""Train, resume, load and evaluate: the calls that the command line makes."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tensordict.nn import TensorDictModuleBase

from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.tasks import Task, make_task
from torchrl_rqiqn.tasks.episodes import own_randomness

from .agents import build_actor
from .evaluation import evaluate_actor
from .folder import RunFolder
from .loop import Run
from .setup import with_measured_scale

RunPath = str | PathLike[str]


def train(config: TrainConfig | Sequence[str] = ()) -> dict[str, Any]:
    """Trains and evaluates, and returns the run's summary with its ``"run_dir"``.

    Args:
        config: a config, or the overrides that ``rqiqn train`` would take, such as
            ``["experiment=cartpole", "seed=1"]``.
    """
    if not isinstance(config, TrainConfig):
        config = train_config(config.split() if isinstance(config, str) else config)
    folder = RunFolder(config.run_dir or _new_folder(config))
    folder.check_unused()
    with isolated(config):
        task = make_task(config)
        config = task.config = with_measured_scale(config, task)
        run = Run(task, folder)
        with folder.locked():
            folder.check_unused()
            if (scenes := getattr(run.task, "given_scenes", None)) is not None:
                scenes.save(folder.scenes_file)
            folder.write_config(config)
            return {"run_dir": str(folder.path), **run.complete()}


def resume(run_dir: RunPath, device: str | None = None) -> dict[str, Any]:
    """Continues a stopped run from its newest checkpoint. A finished one only gives its summary."""
    folder = RunFolder(run_dir)
    config = folder.read_config()
    config = replace(config, device=device or config.device)
    with folder.locked(), isolated(config):
        summary = folder.read_summary()
        if summary is None:
            state = folder.load_state()
            run = Run(make_task(config), folder)
            if state is not None:
                run.restore(state)
            del state
            summary = run.complete()
    return {"run_dir": str(folder.path), **summary}


def load_run(run_dir: RunPath, **settings: Any) -> tuple[Task, TensorDictModuleBase]:
    """A run's task and its actor, on the CPU and in evaluation mode.

    Args:
        settings: replace the run's ``evaluation`` settings where they are not ``None``, such as
            ``weights``, ``risk``, ``risk_level``, ``scenes`` and ``episodes``.
    """
    folder = RunFolder(run_dir)
    config = folder.read_config()
    changes = {name: value for name, value in settings.items() if value is not None}
    # A level belongs to its risk measure, and a count of episodes to its scenes.
    for name, dependent in (("risk", "risk_level"), ("scenes", "episodes")):
        if name in changes:
            changes.setdefault(dependent, None)
    config = replace(config, evaluation=replace(config.evaluation, **changes))
    weights = folder.load_weights(config.evaluation.weights)["actor"]
    with own_randomness(0):
        task = make_task(config)
        actor = build_actor(config, task, evaluation=True)
    try:
        actor.load_state_dict(weights)
    except RuntimeError:
        raise ValueError(f"the weights in {folder.path} do not fit its config.yaml") from None
    return task, actor.eval()


def load_policy(run_dir: RunPath, **settings: Any) -> TensorDictModuleBase:
    """A run's policy as a TorchRL module. ``settings`` are those of :func:`load_run`."""
    return load_run(run_dir, **settings)[1]


def evaluate(run_dir: RunPath, **settings: Any) -> dict[str, Any]:
    """The figures of ``rqiqn evaluate``. ``settings`` are those of :func:`load_run`."""
    task, actor = load_run(run_dir, **settings)
    with isolated(task.config):
        return evaluate_actor(task, actor)


def pretrained_boat() -> Path:
    """The run folder of the ``usv_best`` agent that comes with the package."""
    return Path(__file__).resolve().parents[1] / "pretrained" / "usv_best"


def _new_folder(config: TrainConfig) -> Path:
    name = f"{config.name}-{config.agent.name}-seed{config.seed}-{datetime.now():%Y%m%d-%H%M%S}"
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for end in suffixes if not (path := Path("runs", name + end)).exists())


@contextmanager
def isolated(config: TrainConfig) -> Iterator[None]:
    """Leaves the caller's thread count, log level and random stream as they were."""
    threads, log = torch.get_num_threads(), logging.getLogger("torchrl")
    level = log.level
    log.setLevel(logging.WARNING)  # its notes on storages would break up the progress bar
    torch.set_num_threads(config.threads)
    # glibc returns freed blocks to the system, and faults them in again at every update, until it
    # has seen one this large freed.
    torch.empty(31 << 20, dtype=torch.uint8)
    try:
        with own_randomness(config.seed):
            yield
    finally:
        torch.set_num_threads(threads)
        log.setLevel(level)
