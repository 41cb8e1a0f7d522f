"""Small tasks unlike ours, as users write them."""

import os
import random
import time

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.data import Composite, OneHot, Unbounded
from torchrl.envs import EnvBase


class Short(gymnasium.Env):
    """Four steps, each paying 1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

    def see(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def pay(self, action):
        return 1.0

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.see(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.time += 1
        return self.see(), reward, self.time == 4, False, self.info()


class Count(gymnasium.Env):
    """Say how many of two numbers are positive. The best fixed answer is right half the time."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)

    def __init__(self, reward_unit=1.0, observation_unit=1.0):
        self.reward_unit, self.observation_unit = reward_unit, observation_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32(self.observation_unit * self.np_random.uniform(-1, 1, 2))
        return self.seen, {}

    def step(self, action):
        right = action == (self.seen > 0).sum()
        return self.seen, self.reward_unit * right, True, False, {"is_success": right}


class Board(gymnasium.Env):
    """Name the half of the board that holds the marker."""

    action_space = spaces.Discrete(2)

    def __init__(self, marker=1, top=1, shape=(4, 4, 1)):
        self.marker, self.observation_space = marker, spaces.Box(0, top, tuple(shape), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column = self.np_random.integers(4, size=2)
        self.board, self.half = np.zeros(self.observation_space.shape, np.uint8), row // 2
        self.board[..., row, column, 0] = self.marker
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.half), True, False, {}


class Corridor(gymnasium.Env):
    """Right moves pay ``toll`` each and a wrong one ends it; the last choice pays 4, 12 or 2."""

    action_space = spaces.Discrete(3)

    def __init__(self, length=5, toll=0.2, unit=1.0):
        self.length, self.toll, self.unit = length, toll, unit
        self.observation_space = spaces.Discrete(length + 2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        if self.place == self.length:
            return self.place + 1, self.unit * [4.0, 12.0, 2.0][action], True, False, {}
        right = bool(action == self.place % 3)
        self.place += right
        return self.place, self.unit * self.toll * right, not right, False, {}


class GlobalDice(Short):
    """Draws from the global generators, and hands its seed to NumPy's old one."""

    def reset(self, *, seed=None, options=None):
        self.dice = np.random.RandomState(seed)
        return super().reset(seed=seed)

    def pay(self, action):
        return np.random.rand() + random.random() + self.dice.rand()


for kind in (Short, Count, Board, Corridor, GlobalDice):
    gymnasium.register(f"{kind.__name__}-v0", kind)


class Walk(EnvBase):
    """A TorchRL task: name the sign of a nested reading, with a one-hot action, for three steps."""

    def __init__(self, prize=1.0):
        super().__init__()
        self.prize = prize
        self.observation_spec = Composite(sensors=Composite(reading=Unbounded((1,))))
        self.action_spec, self.reward_spec = OneHot(2), Unbounded((1,))

    def _see(self):
        return TensorDict(sensors={"reading": torch.randn(1, generator=self.dice)})

    def _reset(self, tensordict):
        self.time = 0
        return self._see()

    def _step(self, tensordict):
        self.time += 1
        right = tensordict["action"][1].bool() == (tensordict["sensors", "reading"] > 0)
        done = torch.tensor([self.time == 3])
        return self._see().update({"reward": self.prize * right, "done": done})

    def _set_seed(self, seed):
        self.dice = torch.Generator().manual_seed(seed)


class Signs(torch.nn.Module):
    """A user's encoder, with batch normalisation, dropout and a weight that takes no part."""

    def __init__(self, spec, width=16):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))
        size = sum(part.shape.numel() for part in spec.values(True, True))
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(size, width), torch.nn.BatchNorm1d(width), torch.nn.Dropout(0.05)
        )

    def forward(self, observation):
        return self.layers(observation.sign()).relu()


class Aim(gymnasium.Env):
    """Set each of a box's numbers to the share of its range that a nested reading shows."""

    observation_space = spaces.Dict(wanted=spaces.Box(0, 1, (1,)), noise=spaces.Discrete(3))

    def __init__(self, low=((0.0, -900.0, 5.0),), high=((1e-3, 100.0, 5.0),), dtype="float64"):
        self.action_space = spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"wanted": np.float32(self.np_random.random(1)), "noise": 1}
        return self.seen, {}

    def step(self, action):
        space = self.action_space
        assert space.contains(action)
        free = space.high > space.low
        shares = (action - space.low)[free] / (space.high - space.low)[free]
        return self.seen, -50 * np.abs(shares - self.seen["wanted"]).mean(), True, False, {}


class Stake(gymnasium.Env):
    """A stake from 0 to 1 pays 2, but one time in ten it loses 10."""

    observation_space, action_space = spaces.Discrete(1), spaces.Box(0, 1, ())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, action * (-10 if self.np_random.random() < 0.1 else 2), True, False, {}


class Dials(gymnasium.Env):
    """Four dials of ten places, from 1. Each pays 1 where a bit shows; place 1 is forbidden."""

    observation_space = spaces.MultiBinary(4)
    action_space = spaces.MultiDiscrete([10] * 4, start=[1] * 4)

    def action_masks(self):
        return (np.int8(np.arange(10) > 0),) * 4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=4, dtype=np.int8)
        return self.bits, {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action.min() > 1
        return self.bits, float((action == 3 + 5 * self.bits).sum()), True, False, {}


class Recall(gymnasium.Env):
    """Shows a cue once. The last action pays 1 if it repeats the cue, and -1 if not."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, steps=5, continuous=False):
        self.steps = steps
        self.action_space = spaces.Box(0, 1, ()) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.steps
        reward = over * (1 - 2 * abs(float(action) - self.cue))
        return np.float32([0, self.time / self.steps]), reward, over, False, {}


for kind in (Aim, Stake, Dials, Recall):
    gymnasium.register(f"{kind.__name__}-v0", kind)


class Slow(Short):
    """A step takes half a millisecond, and its info names its process."""

    gain = 1.0

    def pay(self, action):
        time.sleep(5e-4)
        return self.gain * action * self.np_random.random()

    def info(self):
        return {"action_mask": np.arange(3) != self.time % 3, "process": os.getpid()}


class SlowDice(GlobalDice):
    def pay(self, action):
        time.sleep(5e-4)
        return super().pay(action)


for kind in (Slow, SlowDice):
    gymnasium.register(f"{kind.__name__}-v0", kind)
