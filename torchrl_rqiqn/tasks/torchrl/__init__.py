"""A user's own TorchRL environment."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.tasks.base import DEFAULT_TIME_LIMIT, TaskSettings


@dataclass
class Settings(TaskSettings):
    family: str = "torchrl"
    _target_: str = MISSING  # a subclass of EnvBase; one that takes num_envs is its own batch
    kwargs: dict[str, Any] = field(default_factory=dict)  # its arguments: +env.kwargs.x=1
    observation_keys: list[str] | None = None  # what the agent reads; null: every observation
    max_steps: int = DEFAULT_TIME_LIMIT

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(1, max_steps=self.max_steps)

    def task_class(self) -> Any:
        from .task import TorchRLTask

        return TorchRLTask

    @property
    def label(self) -> str:
        return self._target_
