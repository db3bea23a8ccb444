"""The linear-chain CRF: its queries, the operations behind them, and their definitions."""

from .foreign import read_allennlp, read_flair
from .queries import Queries, check_constraints
from .spans import Spans

__all__ = ["Queries", "Spans", "check_constraints", "read_allennlp", "read_flair"]
