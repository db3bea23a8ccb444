"""Each question that a CRF answers, with its checks: the body of `CRF` and of `functional`."""

from contextlib import suppress
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._inputs import Paths, as_indices, check_floats, check_per_tag, read_flags, widest_dtype
from .._ops import FALLBACK, REGISTERED, Declined, Way, route, row_for, run
from .._torch import is_exporting, is_exporting_to_onnx
from ..constraints import Constraints
from . import export, fallback, paths, sums
from .chain import Chain, check_shapes
from .divergence import Divergence, Pair
from .layout import read_layout
from .reference import as_lists, checked_reduction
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
        if len(shape) != 3 or len(square) != 2 or square != (shape[2], shape[2]) or shape[2] == 0:
            transitions = _for_each_position(transitions, emissions)
        batch_size, length, num_tags = shape
        check_per_tag("start_transitions", start, num_tags)
        check_per_tag("end_transitions", end, num_tags)
        allowed = None
        if constraints is not None:
            check_constraints(constraints, num_tags)
            allowed = constraints._table_on(emissions.device)
        self.shape, self.batch_first = shape, batch_first
        is_bad = is_transposed = None
        if tags is not None:
            tags = as_indices("tags", tags)
        if mask is not None:
            mask, is_bad = read_flags("mask", mask)
        size = batch_size, length
        if (tags is not None and tags.shape != size) or (mask is not None and mask.shape != size):
            check_shapes(emissions, num_tags, tags, mask)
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
        return run(sums.Loss(self.chain, self.tags, weight, checked_reduction(reduction), sign))

    def partial_loss(self, candidates: Tensor, reduction: str) -> Tensor:
        flags, is_bad = read_flags("candidates", candidates)
        if is_bad is not None:
            self._spoil(is_bad)
        flags, reduction = self._per_tag("candidates", flags), checked_reduction(reduction)
        return run(sums.PartialLoss(self.chain, flags, reduction))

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
        """A backend's `crf_decode` gives no paths if one may be missing. The scores say why."""
        chain = self.chain
        way: Any = route(chain, row_for("crf_viterbi", chain.transitions))
        if type(way) is not Way and (found := way.crf_decode(chain)) is not None:
            return found
        if way is FALLBACK:
            with suppress(Declined):
                return fallback.crf_decode(chain)
        if way is REGISTERED and (is_exporting() or torch.jit.is_tracing()):
            raise RuntimeError(
                "decode returns Python lists, which a trace would freeze to the example's tags. "
                "Call viterbi instead: it returns tensors."
            )
        with torch.no_grad():
            tags, scores = run(paths.Viterbi(chain))
            if not scores.isfinite().all():  # which may be only a sum too large for float32
                tags, scores = run(paths.Viterbi(chain.to(widest_dtype(scores))))
        return as_lists(tags, scores)

    def viterbi(self) -> Paths:
        chain = self.chain
        is_for_onnx = is_exporting_to_onnx() and chain.transitions.dim() == 2
        tags, score = export.onnx_viterbi(chain) if is_for_onnx else run(paths.Viterbi(chain))
        return Paths(self._swapped(tags), score)

    def topk(self, k: int) -> Paths:
        _check_count("k", k)
        tags, score = run(paths.Topk(self.chain, k))
        return Paths(self._swapped(tags, first_axis=1), score)

    def sample(self, n: int, generator: torch.Generator | None) -> Tensor:
        _check_count("n", n)
        emissions = self.chain.emissions
        options: dict[str, Any] = {"dtype": widest_dtype(emissions), "device": emissions.device}
        if generator is not None:  # torch.compile cannot trace the keyword, even as None
            options["generator"] = generator
        uniforms = torch.rand(n, *emissions.shape[:2], **options)
        return self._swapped(run(paths.Sample(self.chain, uniforms)), first_axis=1)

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


def _check_count(name: str, count: int | torch.SymInt) -> None:
    if not isinstance(count, (int, Integral, torch.SymInt)):
        raise TypeError(f"{name} must be an integer, got {type(count).__name__}")
    if count < 1:
        raise ValueError(f"{name} must be at least 1, got {count}")


def _for_each_position(transitions: Tensor, emissions: Tensor) -> Tensor:
    """Checks transitions that are not the plain (K, K) for these batch-first emissions."""
    shape, batch = tuple(transitions.shape), emissions.shape
    if len(shape) not in (2, 4) or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(
            f"transitions must have shape (K, K) or (B, T - 1, K, K) with K > 0, got {shape}"
        )
    check_shapes(emissions, shape[-1], None, None)
    steps = max(batch[1] - 1, 0)
    if shape[0] not in (batch[0], 1) or shape[1] not in (steps, 1):
        raise ValueError(
            f"transitions for each position must start with (B, T - 1) = {batch[0], steps}, "
            f"or 1 for either, got {shape}"
        )
    return transitions.squeeze((0, 1)) if shape[:2] == (1, 1) else transitions
