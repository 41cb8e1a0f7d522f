"""Opens a stored run: its task, its policy and its figures."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tensordict.nn import TensorDictModuleBase

from torchrl_rqiqn._checks import one_of
from torchrl_rqiqn._devices import pick_device
from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.configs.schema import TrainConfig, check_monotone
from torchrl_rqiqn.evaluation.metrics import evaluate_actor
from torchrl_rqiqn.tasks import Task, make_task

from .folder import RunFolder

RunPath = str | PathLike[str]


def load_run(
    run_dir: RunPath,
    env: Mapping[str, Any] | Callable[..., Any] | None = None,
    encoder: Any = None,
    **settings: Any,
) -> tuple[Task, TensorDictModuleBase]:
    """A run's task and its actor, on the CPU and in evaluation mode.

    Args:
        env: changes to the run's ``env`` settings, such as ``{"kwargs": {"gravity": 5}}``; or a
            factory, as for :func:`train`.
        encoder: the one that :func:`train` was given, if any.
        settings: replace the run's ``evaluation`` settings where they are not ``None``, such as
            ``weights``, ``risk``, ``risk_level``, ``scenes`` and ``episodes``.
    """
    folder = RunFolder(run_dir)
    changes = {name: value for name, value in settings.items() if value is not None}
    # A level belongs to its risk measure, and a count of episodes to its scenes.
    for name, dependent in (("risk", "risk_level"), ("scenes", "episodes")):
        if name in changes:
            changes.setdefault(dependent, None)
    env_changes, factory = (env, None) if isinstance(env, Mapping) else ({}, env)
    config = folder.read_config({"evaluation": changes, "env": env_changes})
    check_monotone(config.evaluation.risk, changes.get("risk_level"))
    weights = folder.load_weights(changes.get("weights") or folder.reported_weights(config))
    with own_randomness(0):
        task = make_task(config, factory, encoder)
        if env_changes:
            task.trained_settings = folder.read_config().env
        actor = config.objective.actor(task, evaluation=True)
    target = "the changed task" if env_changes else "its config.yaml"
    load_weights(actor, weights["actor"], f"the weights in {folder.path} do not fit {target}")
    return task, config.objective.loaded(task, actor).eval()


def load_weights(actor: TensorDictModuleBase, weights: Mapping[str, Any], misfit: str) -> None:
    try:
        actor.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{misfit}: {str(error).splitlines()[-1].strip()[:200]}") from None


def load_policy(run_dir: RunPath, **settings: Any) -> TensorDictModuleBase:
    """A run's policy as a TorchRL module. ``settings`` are those of :func:`load_run`."""
    return load_run(run_dir, **settings)[1]


def evaluate(run_dir: RunPath, *, device: str = "cpu", **settings: Any) -> dict[str, Any]:
    """The figures of ``rqiqn evaluate``. ``settings`` are those of :func:`load_run`."""
    task, actor = load_run(run_dir, **settings)
    task.device = pick_device(device)
    with isolated(task.config):
        return evaluate_actor(task, actor)


def pretrained_boat(recipe: str = "usv_best") -> Path:
    """The run folder of a boat in the package: ``usv_best``, ``usv_general`` or ``usv_crowded``."""
    folder = Path(__file__).resolve().parents[1] / "pretrained"
    one_of(sorted(one.name for one in folder.iterdir()), recipe=recipe)
    return folder / recipe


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
