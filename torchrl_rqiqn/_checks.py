"""Range checks whose errors name the setting. Every one refuses NaN."""

import math
from collections.abc import Collection

LOWEST_CPW = 0.28
"""Cumulative probability weighting is monotone from this parameter on."""


def at_least(low: float, **values: float | None) -> None:
    within(low, math.inf, **values)


def positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be a finite number above 0, not {value}")


def within(low: float, high: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
            raise ValueError(f"{name} must be {allowed}, not {value}")


def one_of(choices: Collection[str], **values: str | None) -> None:
    for name, value in values.items():
        if value is not None and value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def has_target(name: str, node: object) -> None:
    if not (isinstance(node, dict) and "_target_" in node):
        raise ValueError(f"{name} must be {{_target_: module.Class, ...}}, not {node!r}")
