"""The boat among vortices."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from torchrl_rqiqn._checks import at_least, one_of, within
from torchrl_rqiqn.envs.usv.settings import MAX_BOATS, Physics, SceneRules, Stage
from torchrl_rqiqn.tasks.base import TaskSettings

_TRAINING_PHYSICS = tuple(one.name for one in fields(Physics) if one.name != "beams")


@dataclass
class Settings(TaskSettings):
    family: str = "usv"
    substeps: int = 10  # physics steps in an action, in training
    max_steps: int = 1000
    evaluation_substeps: int = 5
    evaluation_max_steps: int = 1000
    frames: int = 0  # frames of BoatFeatures; 0 feeds the raw observation to the paper's encoder
    navigator: bool = False  # add the located vortex and remembered obstacles to the frames
    course: bool = False  # add where the boat is beside the line from its start to the goal
    forecast: bool = False  # add the current ahead, continued from the currents along the track
    mirror: bool = False  # mirror half of each batch
    sensor_noise: float = 0.0  # deviation, in metres and m/s
    training_noise: float = 0.0  # in training alone, half of the boats have more: up to this much
    sonar_dropout: float = 0.0  # the chance that a beam reports a miss
    physics: Physics = field(default_factory=Physics)
    # Changes for training alone, unknown to the navigator: +env.training_physics.current=1.5
    training_physics: dict[str, Any] = field(default_factory=dict)
    scenes: str | None = None  # a scene file to train on, in place of the rules
    rules: SceneRules = field(default_factory=SceneRules)
    curriculum: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        within(1, 1000, substeps=self.substeps, evaluation_substeps=self.evaluation_substeps)
        within(1, 100_000, max_steps=self.max_steps, evaluation_max_steps=self.evaluation_max_steps)
        within(0, 64, frames=self.frames)
        at_least(0, sensor_noise=self.sensor_noise, training_noise=self.training_noise)
        within(0, 1, sonar_dropout=self.sonar_dropout)
        if (self.mirror or self.navigator) and not self.frames:
            raise ValueError("env.mirror and env.navigator need env.frames above 0")
        if (self.course or self.forecast) and not self.navigator:
            raise ValueError("env.course and env.forecast need env.navigator")
        if self.scenes is not None and self.curriculum:
            raise ValueError("env.scenes takes the place of a curriculum: add env.curriculum=[]")
        for name, value in self.training_physics.items():
            one_of(_TRAINING_PHYSICS, **{"a key of env.training_physics": name})
            if not isinstance(value, int | float):
                raise ValueError(f"env.training_physics.{name} cannot be {value!r}")
        replace(self.physics, **self.training_physics)  # checks the values

    def task_class(self) -> Any:
        from .task import USVTask

        return USVTask

    @property
    def most_envs(self) -> int:
        return MAX_BOATS

    @property
    def score(self) -> str:
        return "success"

    def check(self, config: Any) -> None:
        if self.mirror and config.agent.memory_size:
            raise ValueError(
                "a memory cannot be mirrored: with agent.recurrent, set env.mirror=false"
            )
