"""A small task with a known distribution, whose states never repeat: ``Signs-v0``."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS, FEATURES = 4, 8


class Signs(gymnasium.Env):
    """Guess the sign of the first of eight normal numbers, four times.

    A right guess pays that number's size and a wrong one costs it, plus standard normal noise.
    The other numbers mean nothing, but let a network tell its samples apart. The observation ends
    with the step. The best mean return is ``4 * sqrt(2 / pi)``, or 3.19.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (FEATURES + 1,))
    action_space = spaces.Discrete(2)

    def _observe(self) -> np.ndarray:
        self.seen = np.append(self.np_random.normal(size=FEATURES), self.steps).astype(np.float32)
        return self.seen

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = (2 * int(action) - 1) * float(self.seen[0]) + self.np_random.normal()
        self.steps += 1
        return self._observe(), reward, self.steps == STEPS, False, {}


gymnasium.register("Signs-v0", f"{__name__}:Signs")
