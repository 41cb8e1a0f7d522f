"""Replay, optimiser and target updates: everything between a collected batch and new weights."""

import tempfile
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import TensorDictReplayBuffer
from torchrl.envs import Compose
from torchrl.objectives import HardUpdate, SoftUpdate

from torchrl_rqiqn._compiled import Compiled
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.data import NStep, PrioritySampler
from torchrl_rqiqn.data.sequences import Sequences, SequenceSampler
from torchrl_rqiqn.functional import linear_decay
from torchrl_rqiqn.tasks import Task

from .optimizer import OptimizerStep
from .setup import replay_capacity

_FINAL_RATE = 0.01
_BYTES_PER_SAMPLE_CALL = 2**22
_UPDATES_BETWEEN_MEASUREMENTS, _MEASURED_STEPS = 25, 1024


class Learner:
    """Learns from the batches that it is shown, at the config's ratio of updates to frames."""

    def __init__(
        self,
        config: TrainConfig,
        task: Task,
        actor: TensorDictModuleBase,
        device: torch.device,
        compiled: bool = False,
    ) -> None:
        self.config, self.device, self.actor = config, device, actor
        self.loss = config.agent.loss(config, actor).to(device)
        self.target_copier = self.target_updater = HardUpdate(
            self.loss, value_network_update_interval=1
        )
        if config.schedule.target_share < 1:
            self.target_updater = SoftUpdate(self.loss, tau=config.schedule.target_share)
        trained = config.agent.parameters(actor, self.loss)
        self.optimizer = OptimizerStep(
            self.loss, trained, config.optimizer, config.bfloat16, not compiled
        )
        changed = [*self.optimizer.parameters, *chain(*self.optimizer.state.values())]
        changed += actor.buffers()
        self.step = Compiled(self._step, changed, config.cuda_graphs) if compiled else self._step
        self._sampled_keys: list[NestedKey] = []
        cut = {"cut_key": "explored"} if config.agent.cut_at_exploration else {}
        self.n_step = NStep(
            config.agent.n_step, config.agent.gamma, keep_first=config.objective.relabels, **cut
        )
        self.sequences = Sequences(config.agent.sequence_length)
        self.replay = self._make_replay(task)
        self._learning_reward = task.learning_reward()
        state: list[NestedKey] = [*actor.in_keys, "action_mask"]
        after = [*state, "reward", "done", "terminated"]
        self._stored_keys = [*state, "action", *cut.values(), *(("next", key) for key in after)]
        # Several batches come from one call to the replay, while they fit in a cache.
        sample_bytes = 4 * config.replay.batch_size * task.transition_bytes()
        self._batches_per_sample = max(_BYTES_PER_SAMPLE_CALL // sample_bytes, 1)
        self.updates, self.skipped = 0, 0
        self.unseen = TensorDict(batch_size=[0])  # transitions that no update has sampled
        self._measured: dict[str, float] = {}

    def _make_replay(self, task: Task) -> TensorDictReplayBuffer:
        settings, capacity, directory = self.config.replay, replay_capacity(task), None
        if settings.directory is not None:
            self._scratch = tempfile.TemporaryDirectory(
                prefix="replay-", dir=settings.directory, ignore_cleanup_errors=True
            )
            directory = self._scratch.name
        sampler = SequenceSampler(self.sequences.length) if self.sequences.length > 1 else None
        if settings.prioritized:
            sampler = PrioritySampler(capacity, settings.alpha, settings.beta)
        storage = task.storage(capacity, directory, self.device)
        parts = [*self.config.objective.replay_transforms(task), task.replay_transform()]
        transform = Compose(*(part for part in parts if part is not None))
        return TensorDictReplayBuffer(storage=storage, sampler=sampler, transform=transform)

    def remember(self, batch: TensorDictBase, at_most: int | None = None) -> None:
        """Stores a collector's batch ``[envs, T]``."""
        self._store(self.n_step(self._as_learned(batch)), at_most)

    def hold_out(self, batch: TensorDictBase) -> None:
        """Takes whole episodes ``[1, T]`` as the ones to measure on."""
        self.unseen = self._as_learned(batch)

    def _as_learned(self, batch: TensorDictBase) -> TensorDictBase:
        batch = batch.select(*self._stored_keys, strict=False)
        if self._learning_reward is not None:
            batch = self._learning_reward(batch)
        if (unit := self.config.agent.learning_unit) != 1:
            batch.set(("next", "reward"), batch["next", "reward"] / unit)
        return batch

    def close_episodes(self) -> None:
        """Stores the steps still held back, as truncated."""
        if (pending := self.n_step.flush()) is not None:
            self._store(pending)

    def _store(self, transitions: TensorDictBase, at_most: int | None = None) -> None:
        flat = self.sequences(transitions).reshape(-1)
        if at_most is not None and at_most < len(flat):
            flat = flat[: at_most - at_most % self.sequences.length]
        self.unseen = flat
        if len(flat):
            self.replay.extend(flat)

    def learn(self, frames: int) -> list[Tensor]:
        """Makes the updates that are due after ``frames`` frames, and returns their losses."""
        size, due = self.config.replay.batch_size, self._due(frames) if len(self.replay) else 0
        self._set_frames(frames)
        every = _UPDATES_BETWEEN_MEASUREMENTS
        if self.config.agent.measures and due // every > self.updates // every:
            self._measure()
        losses: list[Tensor] = []
        while self.updates < due:
            count = min(due - self.updates, self._batches_per_sample)
            sample = self.replay.sample(count * size).to(self.device)
            self._sampled_keys = self._sampled_keys or list(
                sample.exclude("index", "gamma").keys(include_nested=True, leaves_only=True)
            )
            batches = zip(*(sample.get(key).split(size) for key in self._sampled_keys), strict=True)
            values, errors = zip(*map(self._update, batches), strict=True)
            losses += values
            if self.config.replay.prioritized:
                self.replay.update_priority(sample["index"], torch.cat(errors).view(-1))
        self.config.agent.after_updates(self.config, self.loss)
        return losses

    @torch.no_grad()
    def _measure(self) -> None:
        agent, steps = self.config.agent, self.unseen
        if (spare := steps.shape[-1] - _MEASURED_STEPS) > 0 and not agent.memory_size:
            start = int(torch.randint(spare + 1, (), device="cpu"))
            steps = steps[..., start : start + _MEASURED_STEPS]
        if steps.numel():
            steps = agent.recalled(self.actor, steps.to(self.device).copy())
            self._measured = agent.measure_on(self.loss, steps)

    def _due(self, frames: int) -> int:
        schedule = self.config.schedule
        return (frames - schedule.warmup) // schedule.update_every - self.skipped

    def refill(self, frames: int, updates: int) -> None:
        """Counts on from ``updates`` at ``frames``, after another warm-up of the empty replay."""
        warmup = min(self.config.schedule.warmup, (self.config.total_frames - frames) // 2)
        self.updates, self.skipped = updates, self._due(frames + warmup) - updates

    @torch.no_grad()
    def diagnostics(self, steps: TensorDictBase) -> dict[str, float]:
        """What is logged under ``train/``, in the task's own unit."""
        agent = self.config.agent
        figures = agent.diagnostics(self.actor, self.loss, steps.to(self.device))
        values = {f"train/{name}": value * agent.learning_unit for name, value in figures.items()}
        values |= {f"train/{name}": value for name, value in self._measured.items()}
        return values | {"train/learning_rate": float(self.optimizer.rate)}

    def _set_frames(self, frames: int) -> None:
        self.config.agent.before_updates(self.config, self.loss, frames)
        settings, total = self.config.optimizer, self.config.total_frames
        begins = settings.decay_from * total
        share = (
            linear_decay(frames - begins, 1, _FINAL_RATE, total - begins) if begins < total else 1
        )
        self.optimizer.rate.fill_(settings.lr * share)

    def _step(self, batch: dict[NestedKey, Tensor]) -> Sequence[Tensor]:
        rows = TensorDict(batch, batch["action"].shape[:1], self.device)
        return self.optimizer.step(self.config.agent.recalled(self.actor, rows))

    def _update(self, entries: Sequence[Tensor]) -> Sequence[Tensor]:
        results = self.step(dict(zip(self._sampled_keys, entries, strict=True)))
        self.updates += 1
        schedule = self.config.schedule
        if self.updates * schedule.update_every % schedule.target_every < schedule.update_every:
            self.target_updater.step()
        return results

    def state_dict(self) -> dict[str, Any]:
        return {
            "loss": self.loss.state_dict(),
            "actor": dict(self.actor.state_dict()),  # a loss may hold only some of it
            "optimizer": self.optimizer.state,
            "replay": self.replay.state_dict(),
            "n_step": self.n_step.state_dict(),
            "sequences": self.sequences.state_dict(),
            "updates": self.updates,
            "skipped": self.skipped,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss.load_state_dict(state["loss"])
        self.actor.load_state_dict(state["actor"], strict=False)
        self.optimizer.load_state(state["optimizer"])
        self.replay.load_state_dict(state["replay"])
        self.n_step.load_state_dict(state["n_step"])
        self.sequences.load_state_dict(state["sequences"])
        self.updates, self.skipped = state["updates"], state["skipped"]
