"""Tables that read well in a terminal and are Markdown too."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torchrl_rqiqn._text import printable

FRACTIONS = (
    *("success", "success_strict", "collision", "timeout", "left_map"),
    *("crossing_rate", "alarm_rate", "held_out_below_0.05"),
)
"""Metrics that are stored as fractions of 1 and shown as percentages."""


def as_text(value: object) -> str:
    """Users' text, with whatever Markdown or HTML would act on escaped."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(value))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells are used as they are: pass users' text through :func:`as_text`."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        "| "
        + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        + " |"
        for line in lines
    )


def number(name: str, value: float | None) -> str:
    """A metric's value as it is shown."""
    if not isinstance(value, int | float):
        return "n/a"
    if name in FRACTIONS:
        return f"{100 * value:.1f}%"
    if isinstance(value, int):
        return f"{value:,}"
    if 0 < abs(value) < 0.1:  # three significant digits, however small the unit
        return f"{value:#.3g}"
    return f"{value:,.2f}" if abs(value) >= 10 else f"{value:.3f}"


def numbers_of(results: Mapping[str, Any]) -> dict[str, Any]:
    """An evaluation's single figures. The tail's are named as ``cvar_0.05``, where it has them."""
    plain = {name: x for name, x in results.items() if not isinstance(x, dict | list)}
    return plain | {
        f"{name}_{level}": results[name][level]
        for level in results.get("cvar", {})
        for name in ("var", "cvar")
        if results[name][level] is not None
    }


def results_table(results: Mapping[str, Any]) -> str:
    """One evaluation's figures, beside the risk-neutral ones if it has them."""
    columns = {"value": results} | (
        {"risk-neutral": results["neutral"]} if "neutral" in results else {}
    )

    def cell(name: str, column: Mapping[str, Any]) -> str:
        if name not in (figures := numbers_of(column)):
            return ""
        ends = column.get("cvar_interval", {}).get(name.removeprefix("cvar_"))
        interval = f" ({' to '.join(number(name, end) for end in ends)})" if ends else ""
        return number(name, figures[name]) + interval

    rows = [[as_text(n), *(cell(n, one) for one in columns.values())] for n in numbers_of(results)]
    return table(["metric", *columns], rows)


def shift_tables(
    parameter: str, baseline: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]
) -> str:
    """The poster's two tables, with the monitor's findings and with what the shift costs."""
    name, usual = as_text(parameter), baseline["value"]
    verdicts = [
        [
            f"{row['value']:g}",
            f"{row['delta_spread']:+#.4g}",
            row["verdict"],
            number("alarm_rate", row["alarm_rate"]),
            "n/a" if row["median_delay"] is None else f"{row['median_delay']:g}",
        ]
        for row in rows
    ]
    by_value = {row["value"]: row for row in (baseline, *rows)}
    levels = [level for level, value in baseline["cvar"].items() if value is not None]
    tail = next((level for level in levels if float(level) >= 0.05), None)
    spreads = [
        [
            f"{value:g}",
            f"{row['mean_spread']:#.4g}",
            f"{row['mean_length']:.1f}",
            number("return", row["return"]),
            *([number("cvar", row["cvar"][tail])] if tail else []),
            number("return", row["return_minimum"]),
        ]
        for value, row in sorted(by_value.items())
    ]
    first = [
        name,
        f"spread against {usual:g}",
        "spread's verdict",
        "monitor alarms",
        "median delay",
    ]
    second = [name, "mean spread", "mean steps", "return", *[f"cvar_{tail}"] * bool(tail), "worst"]
    return f"{table(first, verdicts)}\n\n{table(second, spreads)}"


def alarms_table(causes: Mapping[tuple[str, str], Sequence[int]]) -> str:
    """Each signal and column's count of alarms and its first row, the most frequent first."""
    ordered = sorted(causes.items(), key=lambda cause: -cause[1][0])
    rows = [[*map(as_text, names), f"{count:,}", str(row)] for names, (count, row) in ordered]
    return table(["signal", "column", "alarms", "first row"], rows)
