"""Random play, which shows a task's scales before anything is learned."""

import itertools
from typing import TYPE_CHECKING

from tensordict import TensorDictBase

from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.data.episodes import play
from torchrl_rqiqn.modules.exploration import RandomPolicy

from . import Split

if TYPE_CHECKING:
    from .task import Task

_EPISODES, _LONGEST_EPISODE = 32, 1000


def play_at_random(task: Task) -> list[TensorDictBase]:
    """Batches ``[episodes, T]``, with their observations.

    If they bring no reward, the search goes on for up to a quarter of the run's frames.
    """
    batches, frames, found = [], 0, False
    size = min(task.most_episodes(Split.CALIBRATION), _EPISODES)
    with own_randomness(0):
        for index, start in enumerate(itertools.count(0, size)):
            searching = start >= _EPISODES
            if searching and (found or frames > task.config.total_frames / 4):
                break
            hold = task.config.exploration.longest_hold if searching and index % 2 else 1
            policy = RandomPolicy(task.action_spec, hold)
            with task.opened(Split.CALIBRATION, range(start, start + size)) as env:
                steps = play(env, policy, task.observation_keys, None, _LONGEST_EPISODE)
            frames += int(steps["alive"].sum())
            found |= bool(steps["next", "reward"].any())
            batches += [steps] * (found or not searching)
    return batches
