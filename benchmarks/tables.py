"""Markdown tables, and numbers with no more digits than a benchmark can vouch for."""

import math
import re
from collections.abc import Iterable, Sequence

TIMES = "\N{MULTIPLICATION SIGN}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> str:
    """A table of Markdown cells. The columns after the first `text_columns` align right."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def escape(text: str) -> str:
    """Outside text, such as a file name or an error, as one line that Markdown shows literally."""
    return re.sub(r"([\\`*_|<>\[\]&~])", r"\\\1", " ".join(text.split()))


def number(value: float) -> str:
    """Three significant digits, and never an exponent: 0.0123, 12.3, 12,300."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def threads_label(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def ratio(value: float) -> str:
    return number(value) + TIMES


def duration(seconds: float) -> str:
    return _with_unit(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def size(num_bytes: float) -> str:
    return _with_unit(num_bytes, {"GB": 1e9, "MB": 1e6, "kB": 1e3})


def _with_unit(value: float, units: dict[str, float]) -> str:
    rounded = float(f"{value:.3g}")
    unit = next((unit for unit, scale in units.items() if rounded >= scale), list(units)[-1])
    return f"{number(value / units[unit])} {unit}"
