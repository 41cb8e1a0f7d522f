"""Whole episodes: playing them, and their returns."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from torchrl_rqiqn._devices import device_of
from torchrl_rqiqn.modules.modes import evaluation_mode


def name_of(key: NestedKey) -> str:
    return key if isinstance(key, str) else ".".join(key)


def check_finite(
    state: TensorDictBase, keys: Iterable[NestedKey], rows: Tensor | None = None
) -> None:
    """Stops at a NaN or an infinity from an environment, among ``rows`` if they are given."""
    for key in keys:
        entry = state.get(key)
        if not entry.is_floating_point() or not entry.numel() or math.isfinite(entry.sum()):
            continue
        if not (entry if rows is None else entry[rows]).isfinite().all():
            raise FloatingPointError(f"the environment's {name_of(key)!r} is not finite")


@torch.no_grad()
def play(
    env: EnvBase,
    policy: TensorDictModuleBase,
    record: Sequence[NestedKey] = (),
    before_step: Callable[[int], None] | None = None,
    max_steps: float = math.inf,
) -> TensorDictBase:
    """One greedy episode in each of the B environments, so that short ones are not favoured.

    An environment with no batch counts as one. A reward or observation that is not finite is an
    error. Once some episodes have ended, the policy gets the others, with their ``"env_index"``.
    It need not be on the environment's device.

    Returns:
        ``[B, T]`` steps with ``"action"``, ``("next", "reward")``, ``("next", "terminated")``, the
        entries in ``record``, and ``"alive"``, which is false, and the reward 0, after an end.
    """
    keys = ["action", ("next", "reward"), ("next", "terminated"), *record]
    columns: dict[NestedKey, list[Tensor]] = {key: [] for key in ["alive", *keys]}
    state, axes = env.reset(), len(env.batch_size)
    wanted = {unravel_key(key) for key in (*policy.in_keys, *record)}
    observed = [
        key for key in env.observation_keys if key in wanted or "observation" in (key, key[0])
    ]
    check_finite(state, observed)
    alive = torch.ones(env.batch_size, dtype=torch.bool, device=state["done"].device)
    device = device_of(policy)
    act = policy if device in (None, alive.device) else partial(_act_on, device, policy)
    with set_exploration_type(ExplorationType.DETERMINISTIC), evaluation_mode(policy.modules()):
        while len(rows := alive.view(-1).nonzero().view(-1)) and len(columns["alive"]) < max_steps:
            if before_step is not None:
                before_step(len(columns["alive"]))
            if len(rows) == alive.numel():
                state = act(state)
            else:
                state = _act_in(rows, state, act, policy.out_keys).set("_step", alive)
            step = env.step(state).set("alive", alive)
            check_finite(step.get("next"), ["reward", *observed], alive)
            for key, column in columns.items():
                column.append(step[key])
            alive = alive & ~step["next", "done"].view_as(alive)
            state = env.step_mdp(step).exclude("_step", "alive")
    stacked = {key: torch.stack(column, axes) for key, column in columns.items()}
    steps = TensorDict(stacked, stacked["alive"].shape).cpu().reshape(alive.numel(), -1)
    return steps.set(
        ("next", "reward"), steps["next", "reward"].where(steps["alive"][..., None], 0)
    )


def _act_on(device: Any, policy: TensorDictModuleBase, state: TensorDictBase) -> TensorDictBase:
    acted = policy(state.to(device))
    return state.update(acted.select(*policy.out_keys).to(state["done"].device).clear_device_())


def _act_in(
    rows: Tensor, state: TensorDictBase, act: Callable[..., Any], out_keys: Sequence[NestedKey]
) -> TensorDictBase:
    """The policy's outputs in ``rows`` of the flattened batch, and zeros in the others."""
    flat = state if state.ndim == 1 else state.reshape(-1)
    acted = act(flat[rows].set("env_index", rows))
    for key in out_keys:
        own = acted[key]
        whole = own.new_zeros(len(flat), *own.shape[1:]).index_copy_(0, rows, own)
        state.set(key, whole.view(*state.shape, *own.shape[1:]))
    return state


def returns_to_go(rewards: Tensor, gamma: float) -> Tensor:
    """The discounted return ``[B, T]`` from every step of ``rewards`` ``[B, T]``."""
    returns = rewards.double().numpy().copy()
    for step in reversed(range(returns.shape[1] - 1)):
        returns[:, step] += gamma * returns[:, step + 1]
    return torch.from_numpy(returns)


def return_and_length(steps: TensorDictBase) -> dict[str, Tensor]:
    """Each ``[B]``, of the steps that :func:`play` gives."""
    total = steps["next", "reward"].double().sum((1, 2))
    return {"return": total, "length": steps["alive"].sum(1)}


def at_end(steps: TensorDictBase, key: NestedKey) -> Tensor:
    """An entry ``[B, T, 1]`` at each episode's last step, as ``[B]``."""
    last = steps["alive"].sum(1, keepdim=True) - 1
    return steps[key].squeeze(-1).gather(1, last).squeeze(1)


def horizon(gamma: float) -> int:
    """The fewest steps H with ``gamma ** H < 0.01``; for gamma 1 there is none, so 0."""
    return 0 if gamma == 1 else 1 if gamma == 0 else int(math.log(0.01) / math.log(gamma)) + 1
