"""What is settled before a run starts: its device, its measured values, and whether it fits."""

import resource
import shutil
from dataclasses import replace
from pathlib import Path

import psutil
import torch

from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.tasks import Task
from torchrl_rqiqn.tasks.episodes import returns_to_go

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"device must be cpu, cuda, cuda:N or auto, not {name!r}") from None
    gpus = torch.cuda.device_count()
    if device.type != "cpu" and not (device.type == "cuda" and (device.index or 0) < gpus):
        raise ValueError(f"device={name} is not available here; use device=cpu")
    return device


def with_measured_scale(config: TrainConfig, task: Task) -> TrainConfig:
    """Fills in a missing output scale, radius unit or C51 support from random returns."""
    needs_support = config.agent.head == "categorical" and config.agent.support is None
    radius = config.agent.radius
    if config.network.scale and radius.unit and not needs_support:
        return config
    returns = returns_to_go(task.random_episodes["next", "reward"].squeeze(-1), config.agent.gamma)
    if not returns.isfinite().all():
        raise FloatingPointError("the environment gave a reward that is not finite")
    largest = float(f"{returns.abs().max():.2g}") or 1.0
    network = replace(config.network, scale=config.network.scale or largest / 4)
    support = [-2 * largest, 2 * largest] if needs_support else config.agent.support
    radius = replace(radius, unit=radius.unit or largest / 100)
    agent = replace(config.agent, support=support, radius=radius)
    return replace(config, network=network, agent=agent)


def replay_capacity(config: TrainConfig) -> int:
    return min(config.replay.capacity, config.total_frames + config.frames_per_batch)


def check_fits(config: TrainConfig, task: Task) -> None:
    """Refuses a replay or an update that is too large, before anything is allocated."""
    needed, directory = replay_capacity(config) * task.transition_bytes(), config.replay.directory
    free = _free_memory()
    if directory is not None and needed > (room := shutil.disk_usage(directory).free):
        raise ValueError(f"the replay needs {_gb(needed)}, and {directory} has {_gb(room)} free")
    if directory is None and needed > free:
        raise ValueError(
            f"the replay needs {_gb(needed)} of memory, and {_gb(free)} is free: lower "
            "replay.capacity, or put it on disk with replay.directory=FOLDER"
        )
    agent, width = config.agent, max([task.encoder()[1], *config.network.head])
    acting, learning, pairs = {
        "implicit": (
            agent.acting_fractions * width,
            (agent.fractions + agent.target_fractions) * width,
            agent.fractions * agent.target_fractions,
        ),
        "fixed": (width, width, agent.quantiles**2),
    }.get(agent.head, (width, width, agent.atoms))
    # About five float32 tensors of each of these sizes are alive at once.
    working = 20 * max(config.env.num_envs * acting, config.replay.batch_size * (learning + pairs))
    if working > free:
        raise ValueError(
            f"one step needs about {_gb(working)} of memory, and {_gb(free)} is free: lower the "
            "fractions, replay.batch_size or env.num_envs"
        )


def _free_memory() -> int:
    limits = [psutil.virtual_memory().available]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - psutil.Process().memory_info().vms)
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(limit) - psutil.Process().memory_info().rss)
    return min(limits)


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
