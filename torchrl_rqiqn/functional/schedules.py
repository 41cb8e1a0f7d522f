"""Schedules in closed form, as functions of environment steps."""

import math
from dataclasses import dataclass

from torchrl_rqiqn._checks import at_least, positive


@dataclass(frozen=True)
class RadiusSchedule:
    """The paper's decay of the radius: ``initial / (1 + exp(sharpness * (t - midpoint)))``.

    Example:
        >>> schedule = RadiusSchedule.over(1000)
        >>> schedule(200), round(schedule(1000), 6)
        (0.5, 0.0)
    """

    initial: float
    midpoint: float
    sharpness: float

    def __post_init__(self) -> None:
        at_least(0, initial=self.initial, midpoint=self.midpoint)
        positive(sharpness=self.sharpness)

    @classmethod
    def over(cls, total_frames: float, initial: float = 1.0) -> RadiusSchedule:
        """Halves at a fifth of the run and ends at zero, since what is left stays in the spread."""
        positive(total_frames=total_frames)
        return cls(initial, midpoint=0.2 * total_frames, sharpness=20 / total_frames)

    def __call__(self, frames: float) -> float:
        exponent = min(self.sharpness * (frames - self.midpoint), 700.0)  # exp overflows past 709
        return self.initial / (1 + math.exp(exponent))


def linear_decay(frames: float, start: float, end: float, duration: float) -> float:
    """From ``start`` at frame 0 (and before) to ``end`` at ``duration`` (and after)."""
    return end if frames >= duration else start + (end - start) * max(frames, 0) / (duration or 1)
