"""The CRF's methods as functions of plain batch-first tensors, and the cross-entropies.

`emissions` is (B, T, K), `tags` and `mask` are (B, T), `transitions` is (K, K) from row to column,
and `start_transitions` and `end_transitions` are (K,). `CRF` describes each result in full.

`transitions` may also be (B, T - 1, K, K), with 1 allowed for B or T - 1. Entry [b, t - 1, i, j]
then scores the transition into tag j at position t, from tag i at the counted position before it.

Importing this module registers the `torch.ops.seqlabel_fast` operations.
"""

import torch
from torch import Tensor

from ._chain import Queries, Spans
from ._inputs import Paths
from .constraints import Constraints
from .losses import cross_entropy, masked_cross_entropy

__all__ = [
    "crf_decode",
    "crf_entropy",
    "crf_kl_divergence",
    "crf_log_likelihood",
    "crf_log_partition",
    "crf_loss",
    "crf_marginals",
    "crf_pair_marginals",
    "crf_partial_loss",
    "crf_path_probability",
    "crf_sample",
    "crf_score",
    "crf_span_probability",
    "crf_topk",
    "crf_viterbi",
    "cross_entropy",
    "masked_cross_entropy",
]


def crf_log_likelihood(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
    reduction: str = "sum",
) -> Tensor:
    """log p(tags | emissions), as `CRF.forward`: (B,) for `none`, else a scalar.

    Example:
        >>> crf_log_likelihood(torch.zeros(1, 3, 2), torch.tensor([[0, 1, 1]]), torch.zeros(2, 2))
        tensor(-2.0794)
    """
    scores = emissions, transitions, start_transitions, end_transitions
    return Queries(*scores, mask, constraints, tags).loss(reduction, sign=-1.0)


def crf_loss(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
    reduction: str = "token_mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The negative log-likelihood, with optional (K,) class weights: a scalar, or (B,).

    Example:
        >>> crf_loss(torch.zeros(1, 3, 2), torch.tensor([[0, 1, 1]]), torch.zeros(2, 2))
        tensor(0.6931)
    """
    scores = emissions, transitions, start_transitions, end_transitions
    return Queries(*scores, mask, constraints, tags).loss(reduction, weight)


def crf_partial_loss(
    emissions: Tensor,
    candidates: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
    reduction: str = "token_mean",
) -> Tensor:
    """-log p(the path stays inside (B, T, K) boolean `candidates`): a scalar, or (B,).

    Example:
        >>> crf_partial_loss(torch.zeros(1, 2, 2), torch.eye(2).bool()[None], torch.zeros(2, 2))
        tensor(0.6931)
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.partial_loss(candidates, reduction)


def crf_log_partition(
    emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """log Z, the logsumexp of all paths' scores: (B,).

    Example:
        >>> crf_log_partition(torch.zeros(1, 3, 2), torch.zeros(2, 2))
        tensor([2.0794])
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.log_partition()


def crf_marginals(
    emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """The probability of each tag at each position: (B, T, K), zero where masked.

    Example:
        >>> crf_marginals(torch.tensor([[[0.0, 1.0]]]), torch.zeros(2, 2))
        tensor([[[0.2689, 0.7311]]])
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.marginals()


def crf_pair_marginals(
    emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """The probability of each transition: (B, T - 1, K, K), indexed as `transitions` would be.

    Example:
        >>> crf_pair_marginals(torch.zeros(1, 2, 2), torch.eye(2).log())
        tensor([[[[0.5000, 0.0000],
                  [0.0000, 0.5000]]]])
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.pair_marginals()


def crf_entropy(
    emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """The entropy of the distribution over paths, in nats: (B,).

    Example:
        >>> crf_entropy(torch.zeros(1, 3, 2), torch.zeros(2, 2))
        tensor([2.0794])
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.entropy()


def crf_kl_divergence(
    emissions: Tensor,
    other_emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
    other_transitions: Tensor | None = None,
    other_start_transitions: Tensor | None = None,
    other_end_transitions: Tensor | None = None,
    other_constraints: Constraints | None = None,
) -> Tensor:
    """KL(p || q) in nats, from the distribution over paths to that of `other_emissions`: (B,).

    The last four keywords describe q's own CRF. Without them it has p's parameters and constraints.

    Example:
        >>> sure = torch.tensor([[[0.0, -torch.inf]]])
        >>> crf_kl_divergence(sure, torch.zeros(1, 1, 2), torch.zeros(2, 2))
        tensor([0.6931])
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    other, edges = batch, (other_start_transitions, other_end_transitions)
    if other_transitions is not None:
        other = Queries(emissions, other_transitions, *edges, None, other_constraints)
    elif any(given is not None for given in (*edges, other_constraints)):
        raise ValueError("a second CRF needs other_transitions too, which may be `transitions`")
    return batch.kl_divergence(other_emissions, other.chain)


def crf_score(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """The unnormalised score of the path in `tags`: (B,), -inf if it is forbidden.

    Example:
        >>> crf_score(torch.ones(1, 3, 2), torch.tensor([[0, 1, 1]]), torch.eye(2))
        tensor([4.])
    """
    scores = emissions, transitions, start_transitions, end_transitions
    return Queries(*scores, mask, constraints, tags).score()


def crf_path_probability(
    emissions: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """p(tags | emissions): (B,).

    Example:
        >>> crf_path_probability(torch.zeros(1, 3, 2), torch.tensor([[0, 1, 1]]), torch.zeros(2, 2))
        tensor([0.1250])
    """
    scores = emissions, transitions, start_transitions, end_transitions
    return Queries(*scores, mask, constraints, tags).path_probability()


def crf_span_probability(
    emissions: Tensor,
    tags: Tensor,
    spans: Spans,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Tensor:
    """The joint probability of `tags` within each of N (sequence, start, stop) spans: (N,).

    Example:
        >>> emissions, tags = torch.zeros(1, 3, 2), torch.tensor([[0, 1, 1]])
        >>> crf_span_probability(emissions, tags, [(0, 1, 3)], torch.zeros(2, 2))
        tensor([0.2500])
    """
    scores = emissions, transitions, start_transitions, end_transitions
    return Queries(*scores, mask, constraints, tags).span_probability(spans)


def crf_viterbi(
    emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Paths:
    """The best path: (B, T) tags, -100 where masked, and (B,) scores.

    Example:
        >>> crf_viterbi(torch.eye(2)[None], torch.zeros(2, 2))
        Paths(tags=tensor([[0, 1]]), score=tensor([2.]))
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.viterbi()


def crf_decode(
    emissions: Tensor,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> list[list[int]]:
    """The best path of each of the B sequences as a list, counted positions only.

    Raises `ValueError` if one has none: its scores hold NaN or +inf, or no path is legal.

    Example:
        >>> crf_decode(torch.eye(2)[None], torch.zeros(2, 2))
        [[0, 1]]
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.decode()


def crf_topk(
    emissions: Tensor,
    k: int,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
) -> Paths:
    """The k best paths: (k, B, T) tags and (k, B) scores; -100 and -inf past the last one.

    Example:
        >>> crf_topk(torch.eye(2)[None], 2, torch.zeros(2, 2)).tags.tolist()
        [[[0, 1]], [[0, 0]]]
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.topk(k)


def crf_sample(
    emissions: Tensor,
    n: int,
    transitions: Tensor,
    start_transitions: Tensor | None = None,
    end_transitions: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    constraints: Constraints | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """n exact draws of each sequence's path: (n, B, T), -100 where masked or none can be drawn.

    Example:
        >>> crf_sample(torch.zeros(1, 3, 2), 5, torch.zeros(2, 2)).shape
        torch.Size([5, 1, 3])
    """
    batch = Queries(emissions, transitions, start_transitions, end_transitions, mask, constraints)
    return batch.sample(n, generator)
