"""The linear-chain CRF: its queries, the operations behind them, and their definitions."""

from . import export
from .chain import Chain
from .foreign import read_allennlp, read_flair
from .queries import Queries, check_constraints
from .spans import Spans
