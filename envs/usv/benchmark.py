"""The published evaluation scenes, which come one after another from one stream of NumPy's."""

import math

import numpy as np
import torch
from torch import Tensor

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.envs.usv.discs import Discs, Obstacles, Vortices
from torchrl_rqiqn.envs.usv.scenes import ABSENT, Scenes
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules

BENCHMARK_SEED = 348
BENCHMARK_RULES = SceneRules(start=[5.0, 5.0], goal=[45.0, 45.0], heading=math.pi / 4, speed=0.0)


def benchmark_scenes(count: int = 500, seed: int = BENCHMARK_SEED) -> Scenes:
    """The published evaluation scenes; with the defaults, those of the RQIQN paper's Table 1."""
    at_least(1, count=count)
    rules, physics, stream = BENCHMARK_RULES, Physics(), _Stream(seed)
    ends = torch.tensor([[rules.start, rules.goal]], dtype=torch.float64)
    vortices, obstacles = [], []
    for _ in range(count):
        vortices.append(stream.place(Vortices(rules, physics), 4, ends))
        obstacles.append(stream.place(Obstacles(rules, physics), 3, ends, vortices[-1]))
    start, goal = ends.repeat(count, 1, 1).unbind(1)
    heading, speed = ends.new_tensor([rules.heading, rules.speed]).repeat(count, 1).unbind(1)
    return Scenes(start, goal, heading, speed, torch.cat(vortices), torch.cat(obstacles))


class _Stream:
    """Reads ahead, to judge all of a scene's tries at once, and spends only those it needed."""

    def __init__(self, seed: int) -> None:
        self.state = np.random.RandomState(seed)
        self.ahead = self.state.random_sample(4 * BENCHMARK_RULES.tries)

    def place(self, kind: Discs, numbers: int, *scene: Tensor) -> Tensor:
        """The first candidates, of ``numbers`` draws each, that fit: ``[1, wanted, 3]``."""
        tries = kind.rules.tries
        columns = iter(torch.from_numpy(self.ahead[: tries * numbers]).view(tries, -1).unbind(1))

        def uniform(low: float, high: float, *shape: int) -> Tensor:
            return low + (high - low) * torch.stack([next(columns) for _ in range(shape[1])], 1)

        candidates, chosen = kind.draw(uniform, tries), list[int]()
        waiting = kind.has_room(candidates, *scene).numpy()
        while len(chosen) < kind.wanted and waiting.any():
            chosen.append(first := int(waiting.argmax()))
            waiting &= ~kind.clashes(candidates, candidates[first].view(1, 1, 3)).numpy()[:, 0]
            waiting[first] = False
        missing = kind.wanted - len(chosen)
        spent = numbers * (tries if missing else chosen[-1] + 1)
        self.ahead = np.concatenate([self.ahead[spent:], self.state.random_sample(spent)])
        padding = candidates.new_tensor(ABSENT).repeat(missing, 1)
        return torch.cat([candidates[chosen], padding])[None]
