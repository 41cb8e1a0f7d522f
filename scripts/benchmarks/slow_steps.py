"""A wrapper that makes an environment as slow as a small simulator."""

import time
from typing import Any

import gymnasium


class SlowSteps(gymnasium.Wrapper):
    """Keeps a core busy for a millisecond in each step."""

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return self.env.step(action)
