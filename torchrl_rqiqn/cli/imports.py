"""Importing torch for a command, without the garbage collector's seconds at both its ends."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any


def import_quickly(name: str) -> Any:
    """One of this package's modules. What it loads is never searched for garbage."""
    if (name := f"torchrl_rqiqn.{name}") in sys.modules:  # in a sweep, a job's garbage must go
        return sys.modules[name]
    atexit.register(_hide_leak_report)  # first, so that it runs after the libraries' handlers
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _hide_leak_report() -> None:
    """Once Python has shut down, Triton lists its frozen objects as leaks. Thawing takes 1 s."""
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
