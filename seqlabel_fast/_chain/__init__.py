"""The linear-chain CRF: its queries, the operations behind them, and their definitions."""

from .chain import Chain
from .export import scripted_chain, scripted_decode, scripted_likelihood
from .foreign import read_allennlp, read_flair
from .queries import Queries, check_constraints
from .reference import viterbi as scripted_viterbi
from .spans import Spans
