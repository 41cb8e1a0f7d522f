"""Gymnasium environments stepped in turn, in this process or shared out among several."""

import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv

from torchrl_rqiqn._seeding import derive_seed, seed_everything
from torchrl_rqiqn.envs.gym_actions import mask_parts


class Outcome(NamedTuple):
    observation: Any
    mask: list[np.ndarray] | None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    final_info: dict[str, Any] | None = None  # its numbers, at an episode's end


class Simulators:
    """The environments of some rows of a batch. Each method passes over the rows that it lacks.

    Attributes:
        seconds: spent in their steps.
    """

    def __init__(self, envs: dict[int, gymnasium.Env]) -> None:
        self.envs, self.seconds = envs, 0.0
        self._asks_for_masks = next(iter(envs.values())).has_wrapper_attr("action_masks")

    def reset(self, seeds: dict[int, int]) -> dict[int, Outcome]:
        outcomes = {}
        for row in filter(self.envs.__contains__, seeds):
            seen, info = self.envs[row].reset(seed=seeds[row])
            outcomes[row] = Outcome(seen, self._mask(row, seen, info))
        return outcomes

    def step(self, actions: dict[int, Any]) -> dict[int, Outcome]:
        outcomes, started = {}, time.perf_counter()
        for row in filter(self.envs.__contains__, actions):
            seen, reward, terminated, truncated, info = self.envs[row].step(actions[row])
            final = _numbers_in(info) if terminated or truncated else None
            mask = self._mask(row, seen, info)
            outcomes[row] = Outcome(
                seen, mask, _number(reward), bool(terminated), bool(truncated), final
            )
        self.seconds += time.perf_counter() - started
        return outcomes

    def apply(self, change: Callable[[gymnasium.Env], Any]) -> dict[int, Any]:
        return {row: change(env) for row, env in self.envs.items()}

    def close(self) -> None:
        for env in self.envs.values():
            env.close()

    def _mask(self, row: int, seen: Any, info: dict[str, Any]) -> Any:
        mask = info.get("action_mask", info.get("action_masks"))
        if mask is None and isinstance(seen, dict):
            mask = seen.get("action_mask")
        if mask is None and self._asks_for_masks:
            mask = self.envs[row].get_wrapper_attr("action_masks")()
        return None if mask is None else mask_parts(mask)


class SharedSimulators(Simulators):
    """Its own environments, and those of Gymnasium's worker processes, which step meanwhile.

    A worker holds several environments: a process for each would spend its time on messages.
    """

    def __init__(
        self,
        envs: dict[int, gymnasium.Env],
        make: Callable[[], gymnasium.Env],
        shares: list[range],
        seed: int | None,
    ) -> None:
        super().__init__(envs)
        hosts: Any = [partial(_Host, make, rows) for rows in shares]
        # A fork is ready at once. Elsewhere a worker starts afresh, and imports torch again.
        context = "fork" if sys.platform == "linux" else "spawn"
        self._workers = AsyncVectorEnv(hosts, shared_memory=False, context=context)
        self._workers.call("start", seed)

    def _everywhere(self, method: str, argument: Any) -> dict[int, Any]:
        self._workers.call_async("run", method, argument)
        try:
            results = getattr(super(), method)(argument)
        finally:
            theirs = self._workers.call_wait()
        return dict(sorted(row for part in (results, *theirs) for row in part.items()))

    def reset(self, seeds: dict[int, int]) -> dict[int, Outcome]:
        return self._everywhere("reset", seeds)

    def step(self, actions: dict[int, Any]) -> dict[int, Outcome]:
        return self._everywhere("step", actions)

    def apply(self, change: Callable[[gymnasium.Env], Any]) -> dict[int, Any]:
        return self._everywhere("apply", change)

    def close(self) -> None:
        super().close()
        self._workers.close()


class _Host(gymnasium.Env):
    """What a worker runs. Gymnasium also makes one in the main process, so it starts empty."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, make: Callable[[], gymnasium.Env], rows: range) -> None:
        self._make, self._rows = make, rows
        self._simulators: Simulators | None = None

    def start(self, seed: int | None) -> None:
        # Ctrl-C is for the run, which needs its workers until it has saved.
        if os.name == "posix":
            os.setpgrp()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        torch.set_num_threads(1)
        # A forked worker would otherwise repeat the main process's global random numbers.
        seed_everything(derive_seed(os.getpid() if seed is None else seed, self._rows[0]))
        self._simulators = Simulators({row: self._make() for row in self._rows})

    def run(self, method: str, argument: Any) -> dict[int, Any]:
        return getattr(self._simulators, method)(argument)

    def close(self) -> None:
        if self._simulators is not None:
            self._simulators.close()


def _number(reward: Any) -> float:
    if isinstance(reward, float):
        return reward
    try:
        return float(np.asarray(reward).item())
    except TypeError, ValueError:
        raise ValueError(f"the environment's reward must be one number, not {reward!r}") from None


def _numbers_in(info: dict[str, Any]) -> dict[str, Any]:
    numeric = (bool, int, float, np.bool_, np.integer, np.floating)
    return {
        str(name): np.asarray(value).item()
        for name, value in info.items()
        if isinstance(value, numeric)
        or (isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "biuf")
    }
