"""What is settled before a run starts: whether it compiles, and whether it fits."""

import shutil
from pathlib import Path

import psutil
import torch

from torchrl_rqiqn._compiled import has_compiler
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.tasks import Task

_BYTES_FOR_A_WEIGHT = 40
"""Three networks, Adam's two means, gradients, and the copies that are saved, in float32."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def should_compile(task: Task, device: torch.device) -> bool:
    config = task.config
    updates = config.total_frames // config.schedule.update_every
    pays = updates >= task.updates_worth_compiling and (
        task.compiles_on_cpu or device.type != "cpu"
    )
    return (pays if config.compile is None else config.compile) and has_compiler()


def replay_capacity(task: Task) -> int:
    rows = min(task.config.replay.capacity, task.most_transitions())
    return rows + -rows % task.config.agent.sequence_length


def check_fits(config: TrainConfig, task: Task, device: torch.device) -> None:
    """Refuses a replay, a network or an update that is too large, before anything is allocated."""
    needed, directory = replay_capacity(task) * task.transition_bytes(), config.replay.directory
    home = device if task.replay_follows_device else torch.device("cpu")
    free = _free_memory(home)
    if directory is not None and needed > (room := shutil.disk_usage(directory).free):
        raise ValueError(f"the replay needs {_gb(needed)}, and {directory} has {_gb(room)} free")
    if directory is None and needed > free:
        raise ValueError(
            f"the replay needs {_gb(needed)} of memory, and {_gb(free)} is free: lower "
            "replay.capacity, or put it on disk with replay.directory=FOLDER"
        )
    free = _free_memory(device) - needed * (directory is None and home == device)
    (weights, width), actions = task.network_size, task.actions.count
    if (network := weights * _BYTES_FOR_A_WEIGHT) > free:
        raise ValueError(
            f"training {weights:,} weights needs about {_gb(network)} of memory, and {_gb(free)} "
            "is free: narrow network.encoder or network.head"
        )
    acting = config.env.num_envs * config.agent.acting_floats(width, actions)
    learning = config.replay.batch_size * config.agent.learning_floats(width, actions)
    # About five float32 tensors of the largest size are alive at once.
    if (working := 20 * max(acting, learning)) > free - network:
        raise ValueError(
            f"one step needs about {_gb(working)} of memory, and {_gb(free - network)} is free: "
            "lower the fractions, replay.batch_size or env.num_envs"
        )


def _free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):  # Linux
        address_space = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - psutil.Process().memory_info().vms)
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(limit) - psutil.Process().memory_info().rss)
    return min(limits)


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
