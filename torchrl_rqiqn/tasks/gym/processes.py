"""Whether a Gymnasium environment is worth stepping in several processes."""

import multiprocessing
import os
import pickle
import statistics
import sys
from typing import Any

import torch

from torchrl_rqiqn._seeding import host_random_state
from torchrl_rqiqn.envs.gym_batch import GymBatch

_SLOW_STEP = 3e-4
"""Seconds. Below it, the messages take most of what is gained."""
_TIMED_STEPS, _MOST_CORES = 16, 8


def forkable_cores() -> int:
    """1 where workers would have to start afresh, which takes seconds and reruns the script."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return 1 if torch.cuda.is_initialized() else min(len(os.sched_getaffinity(0)), _MOST_CORES)


def is_slow_and_self_contained(env: GymBatch) -> bool:
    """From a few random steps: each takes long, and none draws from a global generator."""
    seconds, before = [], _global_randomness()
    state = env.reset()
    for _ in range(_TIMED_STEPS):
        with torch.random.fork_rng(devices=[]):
            state = env.rand_action(state)
        env.simulators.seconds = 0
        _, state = env.step_and_maybe_reset(state)
        seconds.append(env.simulators.seconds)
    return statistics.median(seconds) > _SLOW_STEP and _global_randomness() == before


def _global_randomness() -> Any:
    return pickle.dumps(host_random_state()), torch.get_rng_state().tolist()
