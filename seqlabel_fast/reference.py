"""The definitions of `seqlabel_fast.functional`, with the same signatures, in pure PyTorch.

They compute in float64 where the device has it, and loop over positions in Python. A path's score
is the sum of its start, emissions, transitions and end over the counted positions.

Example:
    >>> crf_log_partition(torch.zeros(1, 3, 2), torch.zeros(2, 2)).exp()
    tensor([8.])
"""

from collections.abc import Callable

from . import functional as fused
from ._ops import by_reference
from ._torch import P, R

__all__ = list(fused.__all__)


def _define(function: Callable[P, R], definition: str) -> Callable[P, R]:
    defined = by_reference(function)
    defined.__module__ = __name__
    defined.__doc__ = f"{definition}\n\nShapes and example: `functional.{function.__name__}`."
    return defined


crf_log_likelihood = _define(fused.crf_log_likelihood, "score(tags) - log Z.")
crf_loss = _define(fused.crf_loss, "The sum over t of weight[y_t] * -log p(y_t | y_{t-1}, x).")
crf_partial_loss = _define(fused.crf_partial_loss, "log Z less log Z inside `candidates`.")
crf_log_partition = _define(fused.crf_log_partition, "The log of the sum over paths of exp(score).")
crf_marginals = _define(fused.crf_marginals, "p(y_t = tag | x).")
crf_pair_marginals = _define(fused.crf_pair_marginals, "p(y_{t-1} = row, y_t = column | x).")
crf_entropy = _define(fused.crf_entropy, "The expectation of -log p(path).")
crf_kl_divergence = _define(fused.crf_kl_divergence, "The mean under p of log p(path) / q(path).")
crf_score = _define(fused.crf_score, "The sum of a path's start, emissions, transitions and end.")
crf_path_probability = _define(fused.crf_path_probability, "exp(score(tags)) / Z.")
crf_span_probability = _define(fused.crf_span_probability, "p(y agrees with `tags` in a span).")
crf_viterbi = _define(fused.crf_viterbi, "The path of highest score.")
crf_decode = _define(fused.crf_decode, "The path of highest score, as lists.")
crf_topk = _define(fused.crf_topk, "The k paths of highest score.")
crf_sample = _define(fused.crf_sample, "n paths, each drawn with probability exp(score) / Z.")
cross_entropy = _define(fused.cross_entropy, "-log softmax(input)[target], as in PyTorch.")
masked_cross_entropy = _define(fused.masked_cross_entropy, "-log softmax(logits)[tags], masked.")
