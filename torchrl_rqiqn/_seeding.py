"""The global random streams: torch's, and NumPy's and Python's, which environments often use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def derive_seed(*parts: int) -> int:
    """One 32-bit seed for a stream that no other ``parts`` share."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def host_random_state() -> list[Any]:
    """NumPy's and Python's states, as plain values that a checkpoint can hold."""
    name, keys, *rest = np.random.get_state()
    return [(name, np.asarray(keys).tolist(), *rest), random.getstate()]


def set_host_random_state(state: list[Any]) -> None:
    np.random.set_state(state[0])
    random.setstate(state[1])


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Seeds every global stream inside the context, and leaves the caller's as they were."""
    started = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    before = host_random_state()
    try:
        with torch.random.fork_rng(devices=started):
            seed_everything(seed)
            yield
    finally:
        set_host_random_state(before)
