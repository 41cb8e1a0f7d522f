"""The chain of the RQIQN paper's Figure 1, registered with Gymnasium as ``Chain-v0``."""

from typing import Any

import gymnasium

MODE, DEVIATION = 2.0, 1.0


class Chain(gymnasium.Env):
    """States in a row and one action. Leaving the last pays N(-2, 1) or N(2, 1), evenly."""

    def __init__(self, length: int = 4) -> None:
        self.length, self.position = length, 0
        self.observation_space = gymnasium.spaces.Discrete(length)
        self.action_space = gymnasium.spaces.Discrete(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self.position < self.length - 1:
            self.position += 1
            return self.position, 0.0, False, False, {}
        mode = MODE if self.np_random.random() < 0.5 else -MODE
        return self.position, self.np_random.normal(mode, DEVIATION), True, False, {}


gymnasium.register("Chain-v0", entry_point="torchrl_rqiqn.envs.chain:Chain")
