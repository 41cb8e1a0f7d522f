"""Shift detection: signals, a calibrated monitor, and what to do about an alarm."""

from .boat import SonarGaps, VortexStrength
from .calibration import episodes_needed
from .monitor import ShiftMonitor
from .response import ShiftResponse
from .signals import Residual, Signal, Spread, Step, Surprise
from .survey import VortexSurvey

__all__ = [
    "Residual",
    "ShiftMonitor",
    "ShiftResponse",
    "Signal",
    "SonarGaps",
    "Spread",
    "Step",
    "Surprise",
    "VortexStrength",
    "VortexSurvey",
    "episodes_needed",
]
