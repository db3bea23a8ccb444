"""Each question that a CRF answers, with its checks: the body of `CRF` and of `functional`.

The messages about emissions, tags, mask and reduction keep pytorch-crf's wording.
"""

import torch
from torch import Tensor

from .._inputs import (
    Chain,
    Paths,
    as_indices,
    check_count,
    check_floats,
    check_per_tag,
    read_flags,
    widest_dtype,
)
from .._ops import Way, route, run
from ..constraints import Constraints
from .compiled import run_loss
from .divergence import Divergence
from .layout import checked_layout, downloads
from .paths import Sample, Score, Topk, Viterbi, decode
from .spans import Spans, as_spans
from .sums import (
    Entropy,
    LogPartition,
    Loss,
    Marginals,
    PairMarginals,
    PartialLoss,
    SpanProbability,
)

_REDUCTIONS = ("none", "sum", "mean", "token_mean")


class Queries:
    """A checked batch. Arguments and results keep the caller's layout; `chain` is batch-first."""

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        start: Tensor | None,
        end: Tensor | None,
        mask: Tensor | None,
        constraints: Constraints | None,
        batch_first: bool = True,
        tags: Tensor | None = None,
        is_layout_stated: bool = True,
    ) -> None:
        check_floats("emissions", emissions)
        check_floats("transitions", transitions)
        shape, square = emissions.shape, transitions.shape
        if len(shape) != 3:
            raise ValueError(f"emissions must have dimension of 3, got {len(shape)}")
        num_tags = shape[2]
        if len(square) != 2 or square != (num_tags, num_tags) or num_tags == 0:
            transitions = _for_each_position(transitions, shape)
        check_per_tag("start_transitions", start, num_tags)
        check_per_tag("end_transitions", end, num_tags)
        allowed = None
        if constraints is not None:
            check_constraints(constraints, num_tags)
            allowed = constraints._table_on(emissions.device)
        self.shape, self.batch_first, self.is_layout_stated = shape, batch_first, is_layout_stated
        is_bad = None
        if mask is not None:
            mask, is_bad = read_flags("mask", mask)
            if tags is not None and mask.shape != (shape[0], shape[1]):
                self._tags(tags)  # where both are wrong, pytorch-crf blames the tags
            mask = self._per_position("mask", mask)
        if not batch_first:
            emissions = emissions.transpose(0, 1)
        self.chain = Chain(emissions, transitions, start, end, allowed, mask)
        if is_bad is not None:
            self._spoil(is_bad)

    def log_likelihood(self, tags: Tensor, reduction: str) -> Tensor:
        return run_loss(Loss(self.chain, self._tags(tags), None, _checked(reduction), -1.0))

    def loss(self, tags: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
        check_per_tag("weight", weight, self.shape[2])
        return run_loss(Loss(self.chain, self._tags(tags), weight, _checked(reduction), 1.0))

    def partial_loss(self, candidates: Tensor, reduction: str) -> Tensor:
        flags, is_bad = read_flags("candidates", candidates)
        if flags.shape != self.shape:
            raise ValueError(
                f"candidates must have the shape of emissions, {tuple(self.shape)}, "
                f"got {tuple(candidates.shape)}"
            )
        if is_bad is not None:
            self._spoil(is_bad)
        return run_loss(PartialLoss(self.chain, self._swapped(flags), _checked(reduction)))

    def log_partition(self) -> Tensor:
        return run(LogPartition(self.chain))

    def marginals(self) -> Tensor:
        return self._swapped(run(Marginals(self.chain)))

    def pair_marginals(self) -> Tensor:
        return self._swapped(run(PairMarginals(self.chain)))

    def entropy(self) -> Tensor:
        return run(Entropy(self.chain))

    def kl_divergence(self, other_emissions: Tensor, other: Chain) -> Tensor:
        """`other` gives the other side's parameters and constraints."""
        check_floats("other_emissions", other_emissions)
        if other_emissions.shape != self.shape:
            raise ValueError(
                f"other_emissions must have the shape of emissions, {tuple(self.shape)}, "
                f"got {tuple(other_emissions.shape)}"
            )
        p, q = self.chain, other._replace(emissions=self._swapped(other_emissions))
        if p.result_dtype() != q.result_dtype():
            p, q = p.to(torch.float64), q.to(torch.float64)
        result, _ = run(Divergence(*p.scores(), *q.scores(), p.allowed, q.allowed, p.mask))
        return result

    def score(self, tags: Tensor) -> Tensor:
        _, scores = run(Score(self.chain, self._tags(tags)))
        return scores

    def path_probability(self, tags: Tensor) -> Tensor:
        return self.log_likelihood(tags, "none").exp()

    def span_probability(self, tags: Tensor, spans: Spans) -> Tensor:
        call = SpanProbability(self.chain, self._tags(tags), as_spans(spans))
        # A graph holds the two parts too, as it may later run on any device.
        if isinstance(route(call.arguments(), call.row()), Way) or not call.spans.is_cpu:
            return call.joined(run)
        return run(call)

    def decode(self) -> list[list[int]]:
        paths = decode(self.chain)
        if not self.is_layout_stated and self.chain.emissions.is_cuda:
            downloads.check_arrived()  # the mask came before the paths
        return paths

    def viterbi(self) -> Paths:
        tags, score = run(Viterbi(self.chain))
        return Paths(self._swapped(tags), score)

    def topk(self, k: int) -> Paths:
        check_count("k", k)
        tags, score = run(Topk(self.chain, k))
        return Paths(self._swapped(tags, first_axis=1), score)

    def sample(self, n: int, generator: torch.Generator | None) -> Tensor:
        check_count("n", n)
        emissions = self.chain.emissions
        shape, dtype, device = (n, *emissions.shape[:2]), widest_dtype(emissions), emissions.device
        if generator is None:  # torch.compile cannot trace the keyword, even as None
            uniforms = torch.rand(shape, dtype=dtype, device=device)
        else:
            uniforms = torch.rand(shape, dtype=dtype, device=device, generator=generator)
        return self._swapped(run(Sample(self.chain, uniforms)), first_axis=1)

    def _tags(self, tags: Tensor) -> Tensor:
        return self._per_position("tags", as_indices("tags", tags))

    def _per_position(self, name: str, values: Tensor) -> Tensor:
        shape = self.shape
        if values.shape != (shape[0], shape[1]):
            raise ValueError(
                f"the first two dimensions of emissions and {name} must match, "
                f"got {tuple(shape[:2])} and {tuple(values.shape)}"
            )
        if self.batch_first:
            return values
        return (values if self.is_layout_stated else checked_layout(values)).t()

    def _spoil(self, is_bad: Tensor) -> None:
        """If so, every sequence becomes undefined, even one that the mask would leave empty."""
        emissions, transitions, start, end, allowed, mask = self.chain
        start = emissions.new_zeros(self.shape[2]) if start is None else start
        start, mask = start.masked_fill(is_bad, torch.nan), None if mask is None else mask | is_bad
        self.chain = Chain(emissions, transitions, start, end, allowed, mask)

    def _swapped(self, values: Tensor, first_axis: int = 0) -> Tensor:
        """Between batch-first and the caller's layout, either way."""
        return values if self.batch_first else values.transpose(first_axis, first_axis + 1)


def check_constraints(constraints: object, num_tags: int) -> None:
    if not isinstance(constraints, Constraints):
        raise TypeError(
            f"constraints must be a seqlabel_fast.Constraints, got {type(constraints).__name__}. "
            "Make one from (K, K) booleans, or with Constraints.from_labels."
        )
    if constraints.num_tags != num_tags:
        raise ValueError(f"constraints are for {constraints.num_tags} tags, not {num_tags}")


def _for_each_position(transitions: Tensor, batch: torch.Size) -> Tensor:
    """Checks transitions that are not the plain (K, K) for batch-first emissions of this shape."""
    shape, moves = tuple(transitions.shape), max(batch[1] - 1, 0)
    if len(shape) not in (2, 4) or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(
            f"transitions must have shape (K, K) or (B, T - 1, K, K) with K > 0, got {shape}"
        )
    if batch[2] != shape[-1]:
        raise ValueError(f"expected last dimension of emissions is {shape[-1]}, got {batch[2]}")
    if shape[0] not in (batch[0], 1) or shape[1] not in (moves, 1):
        raise ValueError(
            f"transitions for each position must start with (B, T - 1) = {batch[0], moves}, "
            f"or 1 for either, got {shape}"
        )
    return transitions.squeeze((0, 1)) if shape[:2] == (1, 1) else transitions


def _checked(reduction: str) -> str:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"invalid reduction: {reduction}")
    return reduction
