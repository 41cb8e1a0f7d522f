"""Whole episodes: playing them, and their returns."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type


def derive_seed(*parts: int) -> int:
    """One seed for a stream that no other ``parts`` share."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Seeds torch inside the context, and leaves the caller's random stream as it was."""
    started = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=started):
        torch.manual_seed(seed)
        yield


@torch.no_grad()
def play(
    env: EnvBase,
    policy: TensorDictModuleBase,
    record: Sequence[NestedKey] = (),
    before_step: Callable[[int], None] | None = None,
    max_steps: float = math.inf,
) -> TensorDictBase:
    """One greedy episode in each of the B environments, so that short ones are not favoured.

    Returns:
        ``[B, T]`` steps with ``"action"``, ``("next", "reward")``, ``("next", "terminated")``, the
        entries in ``record``, and ``"alive"``, which is false, and the reward 0, after an end.
    """
    keys = ["action", ("next", "reward"), ("next", "terminated"), *record]
    columns: dict[NestedKey, list[Tensor]] = {key: [] for key in ["alive", *keys]}
    state = env.reset()
    alive = torch.ones(env.batch_size, dtype=torch.bool, device=env.device)
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        while len(rows := alive.nonzero().view(-1)) and len(columns["alive"]) < max_steps:
            if before_step is not None:
                before_step(len(columns["alive"]))
            if len(rows) == len(alive):
                state = policy(state)
            else:
                acted = policy(state[rows])
                for key in policy.out_keys:
                    whole = acted[key].new_zeros(len(alive), *acted[key].shape[1:])
                    state.set(key, whole.index_copy_(0, rows, acted[key]))
                state.set("_step", alive)
            step = env.step(state).set("alive", alive)
            for key, column in columns.items():
                column.append(step[key])
            alive = alive & ~step["next", "done"].view(-1)
            state = env.step_mdp(step).exclude("_step", "alive")
    stacked = {key: torch.stack(column, 1) for key, column in columns.items()}
    steps = TensorDict(stacked, stacked["alive"].shape).cpu()
    return steps.set(("next", "reward"), steps["next", "reward"] * steps["alive"].unsqueeze(-1))


def returns_to_go(rewards: Tensor, gamma: float) -> Tensor:
    """The discounted return ``[B, T]`` from every step of ``rewards`` ``[B, T]``."""
    returns = rewards.double().numpy().copy()
    for step in reversed(range(returns.shape[1] - 1)):
        returns[:, step] += gamma * returns[:, step + 1]
    return torch.from_numpy(returns)


def at_end(steps: TensorDictBase, key: NestedKey) -> Tensor:
    """An entry ``[B, T, 1]`` at each episode's last step, as ``[B]``."""
    last = steps["alive"].sum(1, keepdim=True) - 1
    return steps[key].squeeze(-1).gather(1, last).squeeze(1)


def horizon(gamma: float) -> int:
    """The fewest steps H with ``gamma ** H < 0.01``; for gamma 1 there is none, so 0."""
    return 0 if gamma == 1 else 1 if gamma == 0 else int(math.log(0.01) / math.log(gamma)) + 1
