"""Hooks for TorchRL's trainers."""

from typing import Any, Protocol

from torchrl.trainers import Trainer, TrainerHookBase


class Scheduled(Protocol):
    def set_frames(self, frames: float) -> None: ...


class ScheduleHook(TrainerHookBase):
    """Passes a trainer's frame count to ``set_frames`` before each round of updates.

    ``ScheduleHook(loss, epsilon_greedy).register(trainer)`` advances both schedules.
    """

    def __init__(self, *scheduled: Scheduled) -> None:
        self.scheduled = scheduled

    def register(self, trainer: Trainer, name: str = "schedules") -> None:
        self.trainer = trainer
        trainer.register_op("pre_optim_steps", self)
        trainer.register_module(name, self)

    def __call__(self) -> None:
        for part in self.scheduled:
            part.set_frames(self.trainer.collected_frames)

    def state_dict(self) -> dict[str, Any]:
        """Empty: the trainer saves its frame count, and that sets everything."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
