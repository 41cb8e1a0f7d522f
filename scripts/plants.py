"""Three noisy plants under hand-written controllers, as endless streams of log rows.

A plant takes its settings and noise with unit variance, and yields an observation and an action.
The settings may change between steps.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Settings = dict[str, float]
Rows = Iterator[tuple[float, ...]]


def noise(settings: Settings, seed: int, heavy: bool) -> Iterator[list[float]]:
    """Four disturbances, whose ``correlation`` leaves their variance at 1, and six white ones."""
    random, last = np.random.default_rng(seed), [0.0] * 4
    while True:
        draws = random.standard_normal((1000, 10))
        if heavy:
            draws[:, :4] = random.standard_t(4, (1000, 4)) / math.sqrt(2)
        for row in draws.tolist():
            if kept := settings["correlation"]:
                fresh = math.sqrt(1 - kept**2)
                row[:4] = [kept * old + fresh * new for old, new in zip(last, row, strict=False)]
            last = row[:4]
            yield row


def arm(settings: Settings, draws: Iterator[list[float]]) -> Rows:
    """A pendulum with dry friction that follows a wandering target, with a motor that saturates."""
    angle = speed = target = 0.0
    for gust, _, _, _, wander, first, second, *_ in draws:
        seen = angle + 0.005 * first, speed + 0.02 * second
        target = 0.99 * target + 0.12 * wander
        torque = 20 * (target - seen[0]) - 4 * seen[1]
        yield *seen, torque
        push = settings["motor"] * max(-12, min(12, torque)) + gust
        speed += 0.05 * (push - settings["gravity"] * math.sin(angle) - math.tanh(4 * speed))
        angle += 0.05 * speed


def tanks(settings: Settings, draws: Iterator[list[float]]) -> Rows:
    """Two tanks in series, in millimetres and cubic metres a second, with heavy-tailed inflows."""
    upper, lower, targets = 900.0, 600.0, [0.0, 0.0]
    for rain, drain, _, _, first, second, third, fourth, *_ in draws:
        seen = upper + 0.5 * first, lower + 0.5 * second
        targets = [0.995 * targets[0] + 12 * third, 0.995 * targets[1] + 12 * fourth]
        pumps = (
            max(0, 3e-4 + 1.5e-6 * (900 + targets[0] - seen[0])),
            max(0, 2e-4 + 1.5e-6 * (600 + targets[1] - seen[1])),
        )
        yield *seen, *pumps
        flow = settings["valve"] * math.sqrt(upper)
        upper = max(0, upper + 1e5 * settings["pump"] * pumps[0] - flow + 3 * rain)
        lower = max(0, lower + 1e5 * pumps[1] + flow - 2 * math.sqrt(lower) + 3 * drain)


def cart(settings: Settings, draws: Iterator[list[float]]) -> Rows:
    """CartPole's equations in a gusty wind, pushed left or right."""
    x = speed = angle = turning = 0.0
    for gust, twist, _, _, *errors, dither, _ in draws:
        seen = [one + 0.002 * e for one, e in zip((x, speed, angle, turning), errors, strict=True)]
        right = 0.05 * seen[0] + 0.15 * seen[1] + 2 * seen[2] + 0.5 * seen[3] + 0.05 * dither > 0
        yield *seen, float(right)
        length, cos, sin = settings["length"], math.cos(angle), math.sin(angle)
        push = (settings["force"] * (2 * right - 1) + 0.1 * length * turning**2 * sin) / 1.1
        swing = (9.8 * sin - cos * push) / (length * (4 / 3 - cos**2 / 11))
        x, speed = x + 0.02 * speed, speed + 0.02 * (push - length * swing * cos / 11 + gust)
        angle, turning = angle + 0.02 * turning, turning + 0.02 * (swing + 2 * twist)


class Plant(NamedTuple):
    rows: Callable[[Settings, Iterator[list[float]]], Rows]
    observation: list[str]
    action: list[str]
    settings: Settings
    heavy_tails: bool = False

    def log(self, steps: int, seed: int, onset: int = 0, **changes: float) -> np.ndarray:
        """``[steps, columns]``, past the start's transient. The changes act from row ``onset``."""
        settings = {"correlation": 0.0, **self.settings}
        rows = self.rows(settings, noise(settings, seed, self.heavy_tails))
        row_type = np.dtype((float, len(self.observation) + len(self.action)))
        before = np.fromiter(itertools.islice(rows, 200, 200 + onset + 1), row_type)
        settings.update(changes)
        return np.concatenate([before, np.fromiter(rows, row_type, steps - len(before))])


PLANTS = {
    "arm": Plant(arm, ["angle", "speed"], ["torque"], {"motor": 1.0, "gravity": 9.8}),
    "tanks": Plant(
        tanks, ["upper", "lower"], ["pump1", "pump2"], {"pump": 1.0, "valve": 1.0}, True
    ),
    "cart": Plant(
        cart, ["x", "speed", "angle", "turning"], ["right"], {"force": 10.0, "length": 0.5}
    ),
}
