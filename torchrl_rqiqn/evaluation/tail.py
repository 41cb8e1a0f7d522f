"""What every evaluation says about the worst episodes."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from torchrl_rqiqn.functional.tail import (
    FEWEST_IN_TAIL,
    conditional_value_at_risk,
    cvar_interval,
    value_at_risk,
)

LEVELS = (0.01, 0.05, 0.1, 0.25)


def level_key(level: float) -> str:
    return f"{level:.2f}" if level == round(level, 2) else f"{level:g}"


def tail_figures(returns: Tensor, more_levels: Iterable[float] = ()) -> dict[str, Any]:
    """Of each episode's return ``[n]``. A level with too few episodes in its tail has ``None``."""
    levels = sorted({*LEVELS, *more_levels})
    measures = {"var": value_at_risk, "cvar": conditional_value_at_risk}
    measures["cvar_interval"] = lambda *given: list(cvar_interval(*given))  # type: ignore[assignment]
    return {
        "return_deviation": float(returns.std()) if len(returns) > 1 else None,
        "return_minimum": float(returns.min()),
        **{
            name: {
                level_key(level): (
                    measure(returns, level)
                    if len(returns) * level > FEWEST_IN_TAIL - 1e-9
                    else None
                )
                for level in levels
            }
            for name, measure in measures.items()
        },
        "returns": returns.tolist(),
    }
