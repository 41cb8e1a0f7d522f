"""What is settled before a run starts: its device, its measured values, and whether it fits."""

import resource
import shutil
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from tensordict.nn import TensorDictModule

from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.tasks import Split, Task
from torchrl_rqiqn.tasks.episodes import own_randomness, play, returns_to_go

_RANDOM_EPISODES = 64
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
    """Fills in a missing output scale or C51 support from the returns of random episodes."""
    needs_support = config.agent.head == "categorical" and config.agent.support is None
    if config.network.scale is not None and not needs_support:
        return config
    env = task.env(Split.CALIBRATION, range(_RANDOM_EPISODES))
    masked = ["action_mask"] if "action_mask" in env.observation_spec else []

    def choose(done: torch.Tensor, allowed: torch.Tensor | float = 1.0) -> torch.Tensor:
        return (torch.rand(len(done), env.action_spec.n) * allowed).argmax(-1)

    with own_randomness(0):
        steps = play(env, TensorDictModule(choose, ["done", *masked], ["action"]))
    env.close(raise_if_closed=False)
    returns = returns_to_go(steps["next", "reward"].squeeze(-1), config.agent.gamma)
    if not returns.isfinite().all():
        raise FloatingPointError("the environment gave a reward that is not finite")
    largest = float(f"{returns.abs().max():.2g}") or 1.0
    network = replace(config.network, scale=config.network.scale or largest / 4)
    support = [-2 * largest, 2 * largest] if needs_support else config.agent.support
    return replace(config, network=network, agent=replace(config.agent, support=support))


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
