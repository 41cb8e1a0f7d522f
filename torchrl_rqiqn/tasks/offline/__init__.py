"""A stored dataset, and the Gymnasium environment that it names, if any."""

from dataclasses import dataclass
from typing import Any

from torchrl_rqiqn._checks import within
from torchrl_rqiqn.tasks import gym


@dataclass
class Settings(gym.Settings):
    family: str = "offline"
    id: str | None = None  # type: ignore[assignment]  # null: the dataset's own; '': none
    download: bool = False  # from Minari's server, if the dataset is not on this machine
    held_out: float = 0.2  # the share of episodes that set the radius
    reported: float = 0.1  # the share on which calibration is reported, which set nothing
    # A run writes these, so that it opens without its dataset.
    dataset: str | None = None
    entry_point: str | None = None  # the environment's class, for an id that is not registered
    observation_space: str | None = None
    action_space: str | None = None
    episodes: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        within(0.001, 0.45, held_out=self.held_out, reported=self.reported)

    def task_class(self) -> Any:
        from .task import OfflineTask

        return OfflineTask

    @property
    def reads_dataset(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return str(self.dataset)

    @property
    def score(self) -> str:
        return "predicted_return" if self.id == "" else "return"

    def check(self, config: Any) -> None:
        super().check(config)
        if config.dataset is None:
            raise ValueError("dataset is required: add dataset=MINARI_ID")
        refused = {
            f"agent={config.agent.name}": not hasattr(config.agent, "radius"),
            "agent.recurrent": config.agent.memory_size,
            f"objective={config.objective.name}": config.objective.relabels,
            "agent.cut_at_exploration": config.agent.cut_at_exploration,
            "ray_workers": config.ray_workers,
        }
        for name in filter(refused.get, refused):
            raise ValueError(f"{name} cannot learn from a stored dataset")
        if (self.steps or 0) > config.replay.capacity:
            raise ValueError(f"replay.capacity must hold the dataset's {self.steps:,} steps")
