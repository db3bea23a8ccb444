"""Token accuracy and entity scores, their errors, and entities on show. Needs no torch."""

from seqlabel_fast.scoring import _display as display  # noqa: F401 (for the commands)
from seqlabel_fast.scoring._display import highlighted
from seqlabel_fast.scoring._scores import (
    Comparison,
    Counts,
    Mistake,
    Rates,
    Scores,
    score,
    score_spans,
)
from seqlabel_fast.scoring._spans import OUTCOMES, Confusion

__all__ = [
    "OUTCOMES",
    "Comparison",
    "Confusion",
    "Counts",
    "Mistake",
    "Rates",
    "Scores",
    "highlighted",
    "score",
    "score_spans",
]
