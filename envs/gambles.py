"""Small tasks whose best CVaR is known exactly: ``Betting-v0``, ``Coins-v0``, ``Fork-v0`` and
``Maze-v0``. Importing this module registers them with Gymnasium."""

from collections.abc import Hashable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Outcome = tuple[float, Any, float]
"""A chance, the next state (``None`` ends the episode), and the reward."""


class Gamble(gymnasium.Env):
    """A task that lists its outcomes, so that policies can be scored by dynamic programming."""

    start: Hashable

    def __init__(self, unit: float = 1.0) -> None:
        self.unit = unit

    def outcomes(self, state: Any, action: int) -> list[Outcome]:
        raise NotImplementedError

    def observe(self, state: Any) -> Any:
        return np.array(state, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.start
        return self.observe(self.state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        draw = self.np_random.random()
        for chance, after, reward in self.outcomes(self.state, int(action)):  # noqa: B007
            if (draw := draw - chance) < 0:
                break
        self.state = self.state if after is None else after
        return self.observe(self.state), self.unit * reward, after is None, False, {}


class Betting(Gamble):
    """16 tokens and six rounds. Action k bets k eighths of them, and wins with chance 0.8."""

    start = (16, 0)
    observation_space = spaces.Box(0, np.array([256, 6], np.float32))
    action_space = spaces.Discrete(9)

    def outcomes(self, state: Any, action: int) -> list[Outcome]:
        (tokens, played), stake = state, state[0] * action // 8
        results = ((0.8, min(tokens + stake, 256)), (0.2, tokens - stake))
        return [(p, (now, played + 1) if played < 5 else None, now - tokens) for p, now in results]


class Coins(Gamble):
    """Eight rounds: take a sure 0.5, or a fair coin for 0 or 2.

    Args:
        blind: the observation leaves out what has been won.
    """

    start = (0, 0.0)
    observation_space = spaces.Box(0, np.array([8, 16], np.float32))
    action_space = spaces.Discrete(2)

    def __init__(self, unit: float = 1.0, blind: bool = False) -> None:
        self.unit, self.blind = unit, blind

    def observe(self, state: Any) -> Any:
        return super().observe((state[0], 0 if self.blind else state[1]))

    def outcomes(self, state: Any, action: int) -> list[Outcome]:
        (played, won), results = state, [(0.5, 0.0), (0.5, 2.0)] if action else [(1.0, 0.5)]
        return [(p, (played + 1, won + r) if played < 7 else None, r) for p, r in results]


class Fork(Gamble):
    """Lose 10 with chance 0.2. Then take 0, or a coin: +6 or -2 after the loss, else +30 or -20."""

    start = 0
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def observe(self, state: Any) -> Any:
        return state

    def outcomes(self, state: Any, action: int) -> list[Outcome]:
        if state == 0:
            return [(0.2, 1, -10), (0.8, 2, 0)]
        prizes = (6, -2) if state == 1 else (30, -20)
        return [(0.5, None, prize) for prize in prizes] if action else [(1.0, None, 0)]


class Maze(Gamble):
    """Four stages of three rooms, drawn from ``layout``. Bolder actions have wider rewards."""

    start = (0, 0)
    observation_space, action_space = spaces.MultiDiscrete([4, 3]), spaces.Discrete(3)

    def __init__(self, unit: float = 1.0, layout: int = 0) -> None:
        draw, self.unit = np.random.default_rng(layout), unit
        shape, boldness = (4, 3, 3, 3), np.arange(3)[:, None]
        self.chances, self.rooms = draw.dirichlet([2] * 3, shape[:-1]), draw.integers(3, size=shape)
        self.rewards = np.round(draw.normal(boldness, 1 + 3 * boldness, shape))

    def observe(self, state: Any) -> Any:
        return np.array(state)

    def outcomes(self, state: Any, action: int) -> list[Outcome]:
        parts = (x[state][action].tolist() for x in (self.chances, self.rooms, self.rewards))
        return [
            (chance, (state[0] + 1, room) if state[0] < 3 else None, reward)
            for chance, room, reward in zip(*parts, strict=True)
        ]


for _kind in (Betting, Coins, Fork, Maze):
    gymnasium.register(f"{_kind.__name__}-v0", f"torchrl_rqiqn.envs.gambles:{_kind.__name__}")
