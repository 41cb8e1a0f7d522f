"""One small builder for each family of tasks: environments, an encoder, and metrics."""

from importlib import import_module

from torchrl_rqiqn.configs.schema import TrainConfig

from .base import Split, Task

_CLASSES = {"usv": "USVTask", "gym": "GymTask", "chain": "ChainTask", "atari": "AtariTask"}

__all__ = ["Split", "Task", "make_task"]


def make_task(config: TrainConfig) -> Task:
    """The task that ``config.env`` describes. Only its own family is imported."""
    family = config.env.family
    return getattr(import_module(f"{__name__}.{family}"), _CLASSES[family])(config)
