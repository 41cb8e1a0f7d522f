"""A policy or a monitor as one ONNX file."""

from .interfaces import GymInterface, Interface
from .onnx import export, export_monitor

__all__ = ["GymInterface", "Interface", "export", "export_monitor"]
