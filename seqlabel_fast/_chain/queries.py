"""Each question that a CRF answers, with its checks: the body of `CRF` and of `functional`.

The messages about emissions, tags, mask and reduction keep pytorch-crf's wording.
"""

from typing import Any

import torch
from torch import Tensor

from .._inputs import (
    Paths,
    as_indices,
    check_count,
    check_floats,
    check_per_tag,
    read_flags,
    widest_dtype,
)
from .._ops import Way, route, run
from .._torch import is_exporting_to_onnx
from ..constraints import Constraints
from . import export, paths, sums
from .chain import Chain
from .divergence import Divergence, Pair
from .layout import read_layout
from .reference import checked_reduction
from .spans import Spans, as_spans


class Queries:
    """A checked batch. Arguments and results keep the caller's layout; `chain` is batch-first."""

    tags: Any  # batch-first too, for the queries that take them

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        start: Tensor | None,
        end: Tensor | None,
        mask: Tensor | None,
        constraints: Constraints | None,
        tags: Tensor | None = None,
        batch_first: bool = True,
        is_layout_stated: bool = True,
        may_wait: bool = False,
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
        self.shape, self.batch_first = shape, batch_first
        is_bad = is_transposed = None
        if tags is not None:  # where both are wrong, pytorch-crf blames the tags
            tags = self._per_position("tags", as_indices("tags", tags))
        if mask is not None:
            mask, is_bad = read_flags("mask", mask)
            self._per_position("mask", mask)
        if not batch_first:
            if not is_layout_stated:
                tags, mask, is_transposed = read_layout(tags, mask, may_wait)
            emissions = emissions.transpose(0, 1)
            tags, mask = None if tags is None else tags.t(), None if mask is None else mask.t()
        self.chain, self.tags = Chain(emissions, transitions, start, end, allowed, mask), tags
        if is_bad is not None:
            self._spoil(is_bad)
        if is_transposed is not None:
            self._spoil(is_transposed)

    def loss(self, reduction: str, weight: Tensor | None = None, sign: float = 1.0) -> Tensor:
        if weight is not None:
            check_per_tag("weight", weight, self.shape[2])
        loss = sums.Loss(self.chain, self.tags, weight, checked_reduction(reduction), sign)
        return sums.run_loss(loss)

    def partial_loss(self, candidates: Tensor, reduction: str) -> Tensor:
        flags, is_bad = read_flags("candidates", candidates)
        if is_bad is not None:
            self._spoil(is_bad)
        flags, reduction = self._per_tag("candidates", flags), checked_reduction(reduction)
        return sums.run_loss(sums.PartialLoss(self.chain, flags, reduction))

    def log_partition(self) -> Tensor:
        return run(sums.LogPartition(self.chain))

    def marginals(self) -> Tensor:
        if is_exporting_to_onnx() and self.chain.transitions.dim() == 2:
            return self._swapped(export.onnx_marginals(self.chain))
        return self._swapped(run(sums.Marginals(self.chain)))

    def pair_marginals(self) -> Tensor:
        return self._swapped(run(sums.PairMarginals(self.chain)))

    def entropy(self) -> Tensor:
        return run(sums.Entropy(self.chain))

    def kl_divergence(self, other_emissions: Tensor, other: Chain) -> Tensor:
        """`other` gives the other side's parameters and constraints."""
        check_floats("other_emissions", other_emissions)
        other = other._replace(emissions=self._per_tag("other_emissions", other_emissions))
        return run(Divergence(Pair.of(self.chain, other)))[0]

    def score(self) -> Tensor:
        return run(paths.Score(self.chain, self.tags))[1]

    def path_probability(self) -> Tensor:
        return self.loss("none", sign=-1.0).exp()

    def span_probability(self, spans: Spans) -> Tensor:
        call = sums.SpanProbability(self.chain, self.tags, as_spans(spans))
        # A graph holds the two parts too, as it may later run on any device.
        if isinstance(route(call.arguments(), call.row()), Way) or not call.spans.is_cpu:
            return call.joined(run)
        return run(call)

    def decode(self) -> list[list[int]]:
        return paths.decode(self.chain)

    def viterbi(self) -> Paths:
        chain = self.chain
        is_for_onnx = is_exporting_to_onnx() and chain.transitions.dim() == 2
        tags, score = export.onnx_viterbi(chain) if is_for_onnx else run(paths.Viterbi(chain))
        return Paths(self._swapped(tags), score)

    def topk(self, k: int) -> Paths:
        check_count("k", k)
        tags, score = run(paths.Topk(self.chain, k))
        return Paths(self._swapped(tags, first_axis=1), score)

    def sample(self, n: int, generator: torch.Generator | None) -> Tensor:
        check_count("n", n)
        emissions = self.chain.emissions
        shape, dtype, device = (n, *emissions.shape[:2]), widest_dtype(emissions), emissions.device
        if generator is None:  # torch.compile cannot trace the keyword, even as None
            uniforms = torch.rand(shape, dtype=dtype, device=device)
        else:
            uniforms = torch.rand(shape, dtype=dtype, device=device, generator=generator)
        return self._swapped(run(paths.Sample(self.chain, uniforms)), first_axis=1)

    def _per_position(self, name: str, values: Tensor) -> Tensor:
        shape = self.shape
        if values.shape != (shape[0], shape[1]):
            raise ValueError(
                f"the first two dimensions of emissions and {name} must match, "
                f"got {tuple(shape[:2])} and {tuple(values.shape)}"
            )
        return values

    def _per_tag(self, name: str, values: Tensor) -> Tensor:
        if values.shape != self.shape:
            raise ValueError(
                f"{name} must have the shape of emissions, {tuple(self.shape)}, "
                f"got {tuple(values.shape)}"
            )
        return self._swapped(values)

    def _spoil(self, is_bad: Tensor) -> None:
        """If so, every sequence becomes undefined, even one that the mask would leave empty."""
        emissions, _, start, _, _, mask = self.chain
        start = emissions.new_zeros(self.shape[2]) if start is None else start
        mask = None if mask is None else mask | is_bad
        self.chain = self.chain._replace(start=start.masked_fill(is_bad, torch.nan), mask=mask)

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
    shape, steps = tuple(transitions.shape), max(batch[1] - 1, 0)
    if len(shape) not in (2, 4) or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(
            f"transitions must have shape (K, K) or (B, T - 1, K, K) with K > 0, got {shape}"
        )
    if batch[2] != shape[-1]:
        raise ValueError(f"expected last dimension of emissions is {shape[-1]}, got {batch[2]}")
    if shape[0] not in (batch[0], 1) or shape[1] not in (steps, 1):
        raise ValueError(
            f"transitions for each position must start with (B, T - 1) = {batch[0], steps}, "
            f"or 1 for either, got {shape}"
        )
    return transitions.squeeze((0, 1)) if shape[:2] == (1, 1) else transitions
