"""Where a learner's transitions come from: play, or a stored dataset."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictSequential

from torchrl_rqiqn.data.episodes import check_finite
from torchrl_rqiqn.tasks import Split, Task

from .collection import make_collector
from .learner import Learner
from .logs import EpisodeStatistics

_LOGGED_STEPS, _EPISODES_AT_ONCE = 256, 64


def make_experience(
    task: Task, learner: Learner, statistics: EpisodeStatistics, compiled: bool
) -> PlayedExperience | StoredExperience:
    if (episodes := task.stored_episodes(Split.TRAINING)) is not None:
        return StoredExperience(task, learner, episodes)
    return PlayedExperience(task, learner, statistics, compiled)


class PlayedExperience:
    """A collector, whose policy is the learner's actor with its exploration."""

    def __init__(
        self, task: Task, learner: Learner, statistics: EpisodeStatistics, compiled: bool
    ) -> None:
        self.task, self.learner, self.statistics = task, learner, statistics
        actor, device = learner.actor, learner.device
        self.explorer = task.config.agent.explorer(task.config, task.action_spec)
        # What the actor both reads and writes, it has set for the environment and the replay.
        read = [*actor.in_keys, *(("next", key) for key in actor.in_keys)]
        kept = [*self.explorer.out_keys, *(key for key in actor.out_keys if key in read)]
        policy = TensorDictSequential(actor, self.explorer, selected_out_keys=kept)
        self.collector = make_collector(task, policy.to(device), device, compiled)

    @cached_property
    def _batches(self) -> Iterator[TensorDictBase]:
        return iter(self.collector)

    def gather(self, frames: int) -> int:
        """Gives the learner the next round after ``frames``, and returns how many it adds."""
        config, observed = self.task.config, self.task.observation_keys
        delay = 0 if config.exploration.frames is None else config.schedule.warmup
        self.explorer.set_frames(frames - delay)
        self._batch = batch = next(self._batches)
        check_finite(batch, observed)
        check_finite(batch["next"], ["reward", *observed])
        self.statistics.add_batch(batch, self.collector.pop_final_infos())
        self.learner.remember(batch, at_most=config.total_frames - frames)
        return min(batch.numel(), config.total_frames - frames)

    def figures(self) -> dict[str, float]:
        """By TensorBoard tag."""
        latest = self.learner.diagnostics(self._batch[:_LOGGED_STEPS, -1])
        return {"train/epsilon": float(self.explorer.epsilon), **latest}

    def state_dict(self) -> dict[str, Any]:
        return {"collector": self.collector.progress(), "held_actions": self.explorer.held}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.explorer.held = state["held_actions"]
        if not self.collector.restore(state["collector"]):
            self.learner.close_episodes()
            self.statistics.open.zero_()

    def close(self) -> None:
        self.collector.shutdown()


class StoredExperience:
    """Fills the replay once. The frames then only count, and so set the pace of updates."""

    def __init__(self, task: Task, learner: Learner, episodes: Iterator[TensorDictBase]) -> None:
        self.config, self.learner = task.config, learner
        while some := list(itertools.islice(episodes, _EPISODES_AT_ONCE)):
            learner.remember(_joined(some))
        learner.close_episodes()
        learner.hold_out(_joined(task.stored_episodes(Split.VALIDATION) or ()))
        for _ in task.stored_episodes(Split.TEST) or ():
            pass  # a fault in these must stop the run now, and not after its training

    def gather(self, frames: int) -> int:
        return min(self.config.schedule.collect, self.config.total_frames - frames)

    def figures(self) -> dict[str, float]:
        steps = self.learner.unseen[0]
        return self.learner.diagnostics(steps[:: -(-len(steps) // _LOGGED_STEPS)])

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass


def _joined(episodes: Iterable[TensorDictBase]) -> TensorDictBase:
    """``[1, T]``: as one environment would have played them."""
    return torch.cat(list(episodes)).unsqueeze(0)
