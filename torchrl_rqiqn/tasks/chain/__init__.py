"""The chain, whose true return distribution is known."""

from dataclasses import dataclass
from typing import Any

from torchrl_rqiqn.tasks import gym


@dataclass
class Settings(gym.Settings):
    family: str = "chain"
    id: str = "torchrl_rqiqn.envs.chain:Chain-v0"

    def task_class(self) -> Any:
        from .task import ChainTask

        return ChainTask
