"""Shift detection: signals, a calibrated monitor, and what to do about an alarm."""

from .alarms import calibrate_on_log, write_alarms
from .boat import SonarGaps, VortexStrength
from .calibration import episodes_needed
from .logs import CsvLog, LogColumns
from .monitor import Reading, ShiftMonitor
from .recordings import recording
from .residual import Residual, Reward
from .response import ShiftResponse
from .signals import Signal, Spread, Step, Surprise
from .survey import VortexSurvey

__all__ = [
    "CsvLog",
    "LogColumns",
    "Reading",
    "Residual",
    "Reward",
    "ShiftMonitor",
    "ShiftResponse",
    "Signal",
    "SonarGaps",
    "Spread",
    "Step",
    "Surprise",
    "VortexStrength",
    "VortexSurvey",
    "calibrate_on_log",
    "episodes_needed",
    "recording",
    "write_alarms",
]
