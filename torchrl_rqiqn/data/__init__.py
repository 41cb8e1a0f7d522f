"""What TorchRL's replay lacks: exact n-step returns, priorities without C++, shared frames."""

from .frames import FrameStorage
from .n_step import NStep, n_step_transitions
from .priority import PrioritySampler

__all__ = ["FrameStorage", "NStep", "PrioritySampler", "n_step_transitions"]
