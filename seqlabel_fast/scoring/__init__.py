"""Token accuracy and entity scores, as conlleval counts them or strictly. Needs no torch."""

from seqlabel_fast.scoring._count import score
from seqlabel_fast.scoring._display import highlighted
from seqlabel_fast.scoring._scores import OUTCOMES, Confusion, Counts, Rates, Scores
from seqlabel_fast.scoring._sets import score_spans

__all__ = [
    "OUTCOMES",
    "Confusion",
    "Counts",
    "Rates",
    "Scores",
    "highlighted",
    "score",
    "score_spans",
]
