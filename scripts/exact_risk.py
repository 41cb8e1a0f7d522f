"""Exact CVaRs on the tasks of envs/gambles.py, by dynamic programming."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

Policy = Callable[[list[Any], list[float]], list[int]]
"""States and what has been won in each, to actions."""


def distribution(game: Any, policy: Policy) -> dict[float, float]:
    """Each return's chance, in a unit of 1."""
    running, ended = {(game.start, 0.0): 1.0}, defaultdict(float)
    while running:
        actions, following = policy(*map(list, zip(*running, strict=True))), defaultdict(float)
        for ((state, won), chance), action in zip(running.items(), actions, strict=True):
            for share, after, reward in game.outcomes(state, action):
                place = (
                    (ended, won + reward) if after is None else (following, (after, won + reward))
                )
                place[0][place[1]] += chance * share
        running = following
    return ended


def cvar(chances: dict[float, float], level: float) -> float:
    values, shares = np.array(sorted(chances.items())).T
    return float(np.diff(shares.cumsum().clip(max=level), prepend=0) @ values / level)


def of_actor(game: Any, actor: Any) -> Policy:
    @torch.no_grad()
    def act(states: list[Any], won: list[float]) -> list[int]:
        seen = TensorDict(
            observation=np.array(list(map(game.observe, states))), batch_size=len(won)
        )
        if hasattr(actor, "first_target"):
            seen["target"] = actor.first_target - game.unit * torch.tensor(won)[:, None]
        return actor(seen)["action"].tolist()

    return act


def best(game: Any, utility: Callable[[float], float]) -> tuple[float, Policy]:
    """The highest expected utility of the return, and a policy that reaches it."""

    @cache
    def solve(state: Any, won: float) -> tuple[float, int]:
        if state is None:
            return utility(won), 0
        return max(
            (sum(p * solve(after, won + r)[0] for p, after, r in game.outcomes(state, a)), a)
            for a in range(game.action_space.n)
        )

    return solve(game.start, 0.0)[0], lambda *both: [solve(*x)[1] for x in zip(*both, strict=True)]


def neutral_cvar(game: Any, level: float) -> float:
    return cvar(distribution(game, best(game, lambda won: won)[1]), level)


def optimal_cvar(game: Any, level: float) -> float:
    """Every return here is a multiple of a half, and the best target is one of them."""
    highest = best(game, lambda won: won)[0] / (1 - level) + 20
    targets = np.arange(-30, min(highest, 130), 0.5 if game.start == (0, 0.0) else 1)
    return max(b + best(game, lambda won, b=b: min(won - b, 0))[0] / level for b in targets)
