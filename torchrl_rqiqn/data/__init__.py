"""What TorchRL's data lacks: exact n-step returns, priorities, shared frames, whole episodes."""

from .episodes import play
from .frames import FrameStorage
from .n_step import NStep, n_step_transitions
from .priority import PrioritySampler

__all__ = ["FrameStorage", "NStep", "PrioritySampler", "n_step_transitions", "play"]
