"""Atari games."""

import re
from dataclasses import dataclass, field
from typing import Any

from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn.tasks.base import TaskSettings


def game_key(game: str) -> str:
    """One spelling for ``BattleZone``, ``battle_zone`` and ``Battle Zone``."""
    return re.sub(r"[\W_]", "", game.lower())


@dataclass
class Settings(TaskSettings):
    family: str = "atari"
    game: str = "Pong"
    sticky_actions: float = 0.25
    max_steps: int = 27_000
    threads: int = 1  # emulator threads
    convolutions: list[list[int]] = field(  # each layer's channels, kernel and stride
        default_factory=lambda: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
    )
    same_padding: bool = True
    subtract_background: bool = False  # each pixel's median under random play

    def __post_init__(self) -> None:
        super().__post_init__()
        within(0, 1, sticky_actions=self.sticky_actions)
        at_least(1, max_steps=self.max_steps, threads=self.threads)
        if not all(len(layer) == 3 and min(layer) > 0 for layer in self.convolutions or [[]]):
            raise ValueError("convolutions must be [[channels, kernel, stride], ...], all above 0")

    def check(self, config: Any) -> None:
        super().check(config)
        if config.agent.memory_size:
            raise ValueError(
                "agent.recurrent is not for Atari, whose replay keeps a stack of frames"
            )

    def task_class(self) -> Any:
        from .task import AtariTask

        return AtariTask

    @property
    def label(self) -> str:
        return game_key(self.game)
