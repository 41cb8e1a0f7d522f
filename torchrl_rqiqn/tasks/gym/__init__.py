"""Any Gymnasium task."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from torchrl_rqiqn._checks import at_least, has_target, within
from torchrl_rqiqn.tasks.base import TaskSettings


@dataclass
class Settings(TaskSettings):
    family: str = "gym"
    id: str = MISSING  # "module:Name-v0" imports the module that registers it
    kwargs: dict[str, Any] = field(default_factory=dict)  # for gymnasium.make: +env.kwargs.x=1
    wrappers: list[Any] = field(default_factory=list)  # each a _target_ and its arguments
    max_steps: int | None = None  # null: the environment's own limit, or 1,000 if it has none
    sensor_noise: float = 0.0  # deviation of the noise on every floating-point observation
    processes: int | None = None  # that step the environments; null: the cores, if a step is slow
    late_masks: bool = False  # masks come, but not with a reset; set where random play finds that
    seed_bits: int = 31  # the size of the seed that each reset gets
    most_joint_actions: int = 4096  # a MultiDiscrete with more combinations gets a factored head
    convolve_stacks: bool = True  # false treats a stack of colour images as plain numbers

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(1, max_steps=self.max_steps)
        at_least(0, sensor_noise=self.sensor_noise)
        within(1, 1024, processes=self.processes)
        within(16, 63, seed_bits=self.seed_bits)
        within(0, 4096, most_joint_actions=self.most_joint_actions)
        for wrapper in self.wrappers:
            has_target("each of env.wrappers", wrapper)

    def task_class(self) -> Any:
        from .task import GymTask

        return GymTask

    @property
    def label(self) -> str:
        return self.id
