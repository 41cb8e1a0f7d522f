"""What every task family's settings have. A family's ``__init__`` imports nothing heavy."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

from omegaconf import MISSING

from torchrl_rqiqn._checks import within

if TYPE_CHECKING:
    from torchrl_rqiqn.configs.schema import TrainConfig

    from .task import Task

DEFAULT_TIME_LIMIT = 1000


class Split(IntEnum):
    """Streams of episodes that have nothing in common. Only training's follows the run's seed."""

    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    CALIBRATION = 3  # of the predicted quantiles, under the training dynamics
    MONITOR = 4  # the normal episodes that a shift monitor learns from
    RECORDED = 5  # for a dataset


@dataclass
class TaskSettings:
    family: str = MISSING  # a module of tasks/
    num_envs: int = 1
    continuous: bool = False  # the kind of action; write actions=continuous, which also tunes
    actuator_noise: float = 0.0  # the chance that a random action replaces the chosen one

    def __post_init__(self) -> None:
        within(1, self.most_envs, num_envs=self.num_envs)
        within(0, 1, actuator_noise=self.actuator_noise)

    def task_class(self) -> type[Task]:
        raise NotImplementedError

    @property
    def reads_dataset(self) -> bool:
        return False

    @property
    def most_envs(self) -> int:
        return 4096

    @property
    def score(self) -> str:
        """The metric that picks the best weights, and that a report draws."""
        return "return"

    @property
    def label(self) -> str:
        """The task's name in a report."""
        return self.family

    def check(self, config: TrainConfig) -> None:
        """Refuses the run's other settings where this family cannot follow them."""
        if "adaptive" in (config.agent.risk, config.evaluation.risk):
            raise ValueError("risk=adaptive follows the sonar, so it is for the boat alone")
        if config.evaluation.scenes is not None:
            raise ValueError("scenes are for the boat alone")
