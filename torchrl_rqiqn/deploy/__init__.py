"""A policy as one ONNX file."""

from .interfaces import GymInterface, Interface
from .onnx import export

__all__ = ["GymInterface", "Interface", "export"]
