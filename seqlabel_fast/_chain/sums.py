"""The CRF's sums over all paths: losses, log Z, marginals, expectations and spans."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _export
from .._inputs import (
    Chain,
    checks_before_launch,
    edge_places,
    widest_dtype,
)
from .._ops import (
    VARYING,
    Backward,
    Gradients,
    Kernels,
    Operation,
    Outputs,
    Signature,
    register,
    run,
)
from .._torch import subtract_each
from .base import ChainOperation
from .paths import Score, gradient_factors
from .reference import sums
from .spans import span_probability
from .transforms import composed

_FEW_CELLS = 2**22  # 32 MB in float64


class Wanted(NamedTuple):
    """What a kernel is to fill: the result, the gradients of sum(upstream * result), or both."""

    upstream: Tensor | None  # ones if None
    result: Tensor | None
    gradients: Gradients | None


@dataclass
class Sum(ChainOperation):
    """An operation whose forward and backward are one kernel."""

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        raise NotImplementedError

    def allocate(self) -> Tensor:
        emissions = self.chain.emissions
        return emissions.new_empty(emissions.shape[0], dtype=self.dtype())

    def launch(self, kernels: Kernels, result: Tensor) -> None:
        self.fill(kernels, Wanted(None, result, None))

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        self.fill(kernels, Wanted(upstream, None, gradients))


@dataclass
class Expectation(Sum):
    """The mean of what a path gains. Its gradients are the Hessian of log Z times the gains.

    Only other operations' derivatives call it, so it is no operator.
    """

    gains: Tensor  # (B, T, K)
    pair_gains: Tensor  # in either form of the transitions

    name = "crf_expectation"

    @classmethod
    def along(
        cls, chain: Chain, direction: Chain, add: Callable[..., Tensor] = Tensor.scatter_add
    ) -> "Expectation":
        """Of a path's score in `direction`, which has both a start and an end."""
        gains, pair_gains, start, end = direction.scores()
        if gains.numel():
            places = edge_places(chain.counted(), gains.shape[2]).split(1, 1)
            for place, edge in zip(places, (start, end), strict=True):
                assert edge is not None
                gains = add(gains, 1, place, edge.expand_as(place))
        return cls(chain, gains, pair_gains)

    def allocate(self) -> Tensor:
        return self.gains.new_empty(self.gains.shape[0], dtype=torch.float64)

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        kernels.crf_expectation(self.chain, self.gains, self.pair_gains, *wanted)

    def reference(self) -> Tensor:
        return sums.expectation(self.chain, self.gains, self.pair_gains)


Expectation.signature = Signature(Expectation)


class ForwardBackward(Sum):
    """A sum by the loss kernel, which finds the gradients on its way to the result."""

    reduction: str

    def allocate(self) -> Tensor:
        if self.reduction == "none":
            return super().allocate()
        return self.chain.emissions.new_empty((), dtype=self.dtype())

    def precomputes_gradients(self, kernels: Kernels) -> bool:
        if self.reduction != "none":
            return True
        # The upstream gradients are yet to come, so each sequence's gradients must stay apart.
        batch_size, length, num_tags = self.chain.emissions.shape
        is_affordable = num_tags <= length or batch_size * num_tags**2 <= _FEW_CELLS
        can_keep = getattr(kernels, "keeps_sequences_apart", False) and not self.chain.varies()
        return is_affordable and can_keep

    def compute_with_gradients(self, kernels: Kernels) -> tuple[Tensor, Gradients]:
        result, gradients = self.allocate(), self.allocate_gradients()
        if result.dim():
            gradients += (self._allocate_each(),)
        self.fill(kernels, Wanted(None, result, gradients))
        return result, gradients

    @staticmethod
    def rescale(kernels: Kernels, upstream: Tensor, gradients: Gradients) -> Gradients:
        if not upstream.dim():
            kernels.rescale(upstream, gradients)
            return gradients
        kernels.rescale_sequences(upstream, gradients)
        emissions, transitions, start, end, _each = gradients
        return emissions, transitions, start, end

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        """One matrix, expanded for a gradient for each sequence, keeps its faster kernel."""
        matrices = self.chain.transitions
        if matrices.dim() != 4 or matrices.stride(0) or matrices.shape[1] != 1 or not len(matrices):
            self.fill(kernels, Wanted(upstream, None, gradients))
            return
        kernels.check_chain(self.chain)
        (emissions, transitions, start, end), each = gradients, self._allocate_each()
        matrix, unused = (x.select(0, 0).squeeze(0) for x in (matrices, transitions))
        shared = replace(self, chain=self.chain._replace(transitions=matrix))
        shared.fill(kernels, Wanted(upstream, None, (emissions, unused, start, end, each)))
        moves, starts, ends = each.split((len(matrix), 1, 1), 1)
        transitions.copy_(moves[:, None])
        start.copy_(starts.sum((0, 1)))
        end.copy_(ends.sum((0, 1)))

    def _allocate_each(self) -> Tensor:
        """For the gradients of the transitions, the start and the end, for each sequence apart."""
        batch_size, _, num_tags = self.chain.emissions.shape
        return self.chain.emissions.new_empty(
            batch_size, num_tags + 2, num_tags, dtype=torch.float64
        )

    def weights(self) -> Tensor:
        """What each position adds to the count of tokens."""
        return self.counted()

    def compose(self, call: Operation) -> Outputs:
        """Unreduced, so that `vmap` can put several batches into one."""
        if call is not self or self.reduction == "none":
            return composed(call)
        values = composed(replace(self, reduction="none"))  # type: ignore[call-arg]
        if self.reduction == "sum":  # it needs no count of tokens, which is slow under a transform
            return values.sum()
        return sums.reduce(values, self.weights(), self.reduction).to(values.dtype)

    def partitions(self) -> list[tuple[Tensor | float, Chain]]:
        """A sequence's value, less any linear term, is the sum of these multiples of log Z."""
        return [(1.0, self.chain)]

    def has_second_derivative(self) -> bool:
        return True

    def slope(self, direction: Chain) -> Tensor:
        return sums.reduce(self._slopes(direction), self.weights(), self.reduction)

    def _slopes(self, direction: Chain) -> Tensor:
        terms = (f * composed(Expectation.along(c, direction)) for f, c in self.partitions())
        return reduce(add, terms)

    def curvature(self, upstream: Tensor, direction: Chain) -> Gradients:
        shares = upstream.expand(self.chain.emissions.shape[0])
        shares = shares / sums.divisor(self.weights(), self.reduction)
        terms = (
            composed(Backward((shares * factors,), (), Expectation.along(chain, direction)))
            for factors, chain in self.partitions()
        )
        return tuple(reduce(add, parts) for parts in zip(*terms, strict=True))


@register("seqlabel_fast::crf_loss")
@dataclass
class Loss(ForwardBackward):
    """`sign` times the negative log-likelihood."""

    tags: Tensor
    weight: Tensor | None
    reduction: str
    sign: float

    def row(self) -> str:
        name = self.name if self.weight is None else "crf_weighted_loss"
        return name + VARYING if self.chain.transitions.dim() == 4 else name

    def dtype(self) -> torch.dtype:
        return self.chain.result_dtype(self.weight)

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        if checks_before_launch():
            self.check(self.tags)
        kernels.crf_loss(self.chain, self.tags, self.weight, self.reduction, self.sign, *wanted)

    def weights(self) -> Tensor:
        return sums.token_weights(self.tags, self.counted(), self.weight)

    def has_second_derivative(self) -> bool:
        return self.weight is None

    def partitions(self) -> list[tuple[Tensor | float, Chain]]:
        _, gold = run(Score(self.chain.map(Tensor.detach), self.tags))
        return [(self.sign * gradient_factors(gold), self.chain._replace(mask=self.counted()))]

    def _slopes(self, direction: Chain) -> Tensor:
        [(factors, chain)] = self.partitions()
        _, gold = composed(Score(direction, self.tags))
        return factors * (composed(Expectation.along(chain, direction)) - gold)

    def reference(self) -> Tensor:
        return sums.loss(self.chain, self.tags, self.weight, self.reduction, self.sign)


@register("seqlabel_fast::crf_log_partition")
@dataclass
class LogPartition(ForwardBackward):
    reduction = "none"

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        _fill_log_partition(kernels, self.chain, wanted)

    def reference(self) -> Tensor:
        return sums.log_partition(self.chain)


@register("seqlabel_fast::crf_partial_loss")
@dataclass
class PartialLoss(ForwardBackward):
    """log Z of all paths less log Z of those inside, subtracted in float64 as they cancel."""

    candidates: Tensor
    reduction: str

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        gradients = wanted.gradients
        inner = None if gradients is None else tuple(map(torch.empty_like, gradients))
        kernels.crf_partial_loss(self.chain, self.candidates, self.reduction, *wanted, inner)
        if gradients is not None and inner is not None:
            subtract_each(_written(gradients), _written(inner))

    def partitions(self) -> list[tuple[Tensor | float, Chain]]:
        inside = self.chain.emissions.masked_fill(self.candidates == 0, -torch.inf)
        inner = self.chain._replace(emissions=inside)
        factors = gradient_factors(run(LogPartition(inner.map(Tensor.detach))))
        return [(factors, self.chain), (-factors, inner)]

    def reference(self) -> Tensor:
        return sums.partial_loss(self.chain, self.candidates, self.reduction)


@register("seqlabel_fast::crf_marginals")
@dataclass
class Marginals(ChainOperation):
    def allocate(self) -> Tensor:
        return self.like_emissions()

    def launch(self, kernels: Kernels, result: Tensor) -> None:
        # They are the emission gradient of log Z. Rounding may not take one above 1.
        _fill_log_partition(kernels, self.chain, Wanted(None, None, (result,)))
        result.clamp_(max=1)

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        kernels.crf_expectation(self.chain, upstream, None, None, None, gradients)

    def reference(self) -> Tensor:
        return sums.marginals(self.chain)

    def for_onnx(self) -> Tensor:
        return super().for_onnx() if self.chain.varies() else _export.onnx_marginals(self.chain)


@register("seqlabel_fast::crf_pair_marginals")
@dataclass
class PairMarginals(ChainOperation):
    """They are the gradient of log Z for transitions with a matrix for each move."""

    def allocate(self) -> Tensor:
        emissions = self.chain.emissions
        batch_size, length, num_tags = emissions.shape
        moves = torch.sym_max(length - 1, 0)
        return emissions.new_empty(batch_size, moves, num_tags, num_tags, dtype=self.dtype())

    def launch(self, kernels: Kernels, result: Tensor) -> None:
        kernels.check_chain(self.chain)
        chain = self.chain._replace(transitions=self.chain.transitions.expand_as(result))
        gradients = self.like_emissions(), result, *result.new_empty(2, result.shape[-1])
        _fill_log_partition(kernels, chain, Wanted(None, None, gradients))
        result.clamp_(max=1)

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        kernels.crf_expectation(self.chain, None, upstream, None, None, gradients)

    def reference(self) -> Tensor:
        return sums.pair_marginals(self.chain)


@register("seqlabel_fast::crf_entropy")
@dataclass
class Entropy(Sum):
    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        kernels.crf_entropy(self.chain, *wanted)

    def reference(self) -> Tensor:
        return sums.entropy(self.chain)


@register("seqlabel_fast::crf_conditionals")
@dataclass
class Conditionals(Sum):
    """log p(y_t | y_{t-1}, x) at each position: (B, T)."""

    tags: Tensor

    def allocate(self) -> Tensor:
        emissions = self.chain.emissions
        return emissions.new_empty(emissions.shape[:2], dtype=widest_dtype(emissions))

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        if checks_before_launch():
            self.check(self.tags)
        kernels.crf_conditionals(self.chain, self.tags, *wanted)

    def reference(self) -> Tensor:
        return sums.conditionals(self.chain, self.tags)


@register("seqlabel_fast::crf_spans")
@dataclass
class SpanProbability(Sum):
    """One kernel in place of marginals, conditionals and the many small steps that join them."""

    tags: Tensor
    spans: Tensor  # (N, 3)

    def allocate(self) -> Tensor:
        return self.chain.emissions.new_empty(self.spans.shape[0], dtype=self.dtype())

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        kernels.crf_spans(self.chain, self.tags, self.spans, *wanted)

    def reference(self) -> Tensor:
        return self.joined(lambda part: part.reference())

    def joined(self, compute: Callable[[Operation], Tensor]) -> Tensor:
        counted = self.counted()
        # Cast once, so that the two operations' gradients are added before any rounding.
        chain = self.chain._replace(mask=counted).to(self.dtype())
        conditionals = compute(Conditionals(chain, self.tags))
        return span_probability(
            compute(Marginals(chain)), conditionals, self.tags, counted, self.spans
        )


def _fill_log_partition(kernels: Kernels, chain: Chain, wanted: Wanted) -> None:
    kernels.crf_loss(chain, None, None, "none", 1.0, *wanted)


def _written(gradients: Gradients) -> Gradients:
    """Those for each sequence, if there are such, take the place of the parameters'."""
    emissions, _transitions, _start, _end, *each = gradients
    return (emissions, *each) if each else gradients
