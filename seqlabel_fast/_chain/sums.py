"""The CRF's sums over all paths: losses, log Z, marginals, expectations and spans."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import sub
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._inputs import widest_dtype
from .._ops import (
    VARYING,
    Backward,
    Derivatives,
    Gradients,
    Kernels,
    Operation,
    Outputs,
    composed,
    described,
    register,
    row_for,
    run,
)
from .._torch import is_exporting, subtract_each
from . import reference
from .base import ChainOperation
from .chain import Chain, counted_in, dtype_of, edge_places
from .paths import Score, gradient_factors, score_along
from .spans import span_probability

_FEW_CELLS = 2**22  # 32 MB in float64


class Wanted(NamedTuple):
    """What a kernel is to fill: the result, the gradients of sum(upstream * result), or both."""

    upstream: Tensor | None  # ones if None
    result: Tensor | None
    gradients: Gradients | None


class Sum(ChainOperation):
    """An operation whose forward and backward are one kernel, by default that of its name."""

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        others = (getattr(self, name) for name in self.other_fields)
        getattr(kernels, self.name)(self.chain, *others, *wanted)

    def allocate(self) -> Tensor:
        emissions = self.chain.emissions
        size = emissions.shape[0] if self.reduction == "none" else ()
        return emissions.new_empty(size, dtype=self.dtype())

    def launch(self, kernels: Kernels, result: Tensor) -> None:
        self.fill(kernels, Wanted(None, result, None))

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        self.fill(kernels, Wanted(upstream, None, gradients))


@described
@dataclass
class Expectation(Sum):
    """The mean of what a path gains. Its gradients are the Hessian of log Z times the gains.

    Only other operations call it, so it is no operator.
    """

    gains: Tensor  # (B, T, K)
    pair_gains: Tensor  # in either form of the transitions

    name, plain = "crf_expectation", staticmethod(reference.expectation)

    @classmethod
    def along(cls, chain: Chain, scores: Gradients, add: Any = Tensor.scatter_add) -> "Expectation":
        """Of a path's score under these emissions, transitions, start and end."""
        gains, pair_gains, *edges = scores
        if gains.numel():
            places = edge_places(counted_in(chain), gains.shape[2]).split(1, 1)
            for place, edge in zip(places, edges, strict=True):
                gains = add(gains, 1, place, edge.expand_as(place))
        return cls(chain, gains, pair_gains)

    def allocate(self) -> Tensor:
        return self.gains.new_empty(self.gains.shape[0], dtype=torch.float64)

    def curvature(self, shares: Tensor) -> Gradients:
        """The derivative along the gains of the gradients of sum(shares * log Z)."""
        return composed(self.backward((shares,), (), self))


class ForwardBackward(Sum):
    """A sum by the loss kernel, which finds the gradients on its way to the result."""

    def with_gradients(self, kernels: Kernels) -> tuple[Tensor, Gradients] | None:
        each: Gradients = ()
        # Unreduced, the upstream gradients are yet to come, so the sequences' must stay apart.
        if self.reduction == "none":
            if not getattr(kernels, "keeps_sequences_apart", False) or VARYING in self.row():
                return None
            batch_size, length, num_tags = self.chain.emissions.shape
            if num_tags > length and batch_size * num_tags**2 > _FEW_CELLS:
                return None
            each = (self._allocate_each(),)
        result, gradients = self.allocate(), self.allocate_gradients() + each
        self.fill(kernels, Wanted(None, result, gradients))
        return result, gradients

    def by_operator(self) -> Tensor:
        """A compiled graph for training gets the gradients too, unlike an exported one."""
        is_compiled = torch.compiler.is_compiling() and not is_exporting()
        wanted = any(scores is not None and scores.requires_grad for scores in self.chain)
        if is_compiled and wanted and torch.is_grad_enabled() and self.reduction != "none":
            kind = LossWithGradients if isinstance(self, Loss) else PartialLossWithGradients
            return kind.operator(*self.arguments())[0]
        return super().by_operator()

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        """One matrix, expanded for a gradient for each sequence, keeps its faster kernel."""
        matrices = self.chain.transitions
        if matrices.dim() != 4 or matrices.stride(0) or matrices.shape[1] != 1 or not len(matrices):
            self.fill(kernels, Wanted(upstream, None, gradients))
            return
        kernels.check_chain(self.chain)
        (emissions, transitions, start, end), each = gradients, self._allocate_each()
        matrix, unused = matrices.select(0, 0).squeeze(0), transitions.select(0, 0).squeeze(0)
        shared = replace(self, chain=self.chain._replace(transitions=matrix))
        shared.fill(kernels, Wanted(upstream, None, (emissions, unused, start, end, each)))
        transitions.copy_(each[:, None, :-2])
        for gradient, value in zip((start, end), each[:, -2:].sum(0).unbind(), strict=True):
            gradient.copy_(value)

    def _allocate_each(self) -> Tensor:
        """For the gradients of the transitions, the start and the end, for each sequence apart."""
        batch_size, _, num_tags = (emissions := self.chain.emissions).shape
        return emissions.new_empty(batch_size, num_tags + 2, num_tags, dtype=torch.float64)

    def weights(self) -> Tensor:
        """What each position adds to the count of tokens."""
        return self.counted()

    def second_derivatives(self, backward: Backward, direction: Gradients) -> Derivatives | None:
        [upstream], weights = backward.upstreams, self.weights()
        by = reference.divisor_of(weights, self.reduction, upstream.dtype)
        if not (found := self.derivatives_of_each((upstream / by).expand(len(weights)), direction)):
            return None
        slopes, curvature = found
        return lambda: reference.reduce(slopes(), weights, self.reduction), curvature

    def derivatives_of_each(self, shares: Tensor, direction: Gradients) -> Derivatives | None:
        """Before the reduction. A value is multiples of log Z, less a linear term."""
        mean = Expectation.along(self.chain, direction)
        return lambda: composed(mean), mean.curvature(shares)


@register("seqlabel_fast::crf_loss", reference.loss)
@dataclass
class Loss(ForwardBackward):
    """`sign` times the negative log-likelihood."""

    tags: Tensor
    weight: Tensor | None
    reduction: str = "none"
    sign: float = 1.0

    def row(self) -> str:
        name = "crf_loss" if self.weight is None else "crf_weighted_loss"
        return row_for(name, self.chain.transitions)

    def dtype(self) -> torch.dtype:
        return dtype_of(self.chain, self.weight)

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        tags = self.checked(self.tags)
        kernels.crf_loss(self.chain, tags, self.weight, self.reduction, self.sign, *wanted)

    def weights(self) -> Tensor:
        return reference.token_weights(self.tags, self.counted(), self.weight)

    def derivatives_of_each(self, shares: Tensor, direction: Gradients) -> Derivatives | None:
        if self.weight is not None:
            each = replace(self, reduction="none")
            return Sum.second_derivatives(each, each.backward((shares,), (), each), direction)
        _, gold = run(Score(self.chain.map(Tensor.detach), self.tags))
        factors, counted = self.sign * gradient_factors(gold), self.counted()
        mean = Expectation.along(self.chain._replace(mask=counted), direction)

        def slopes() -> Tensor:
            return factors * (composed(mean) - score_along(direction, self.tags, counted))

        return slopes, mean.curvature(shares * factors)


@register("seqlabel_fast::crf_log_partition", reference.log_partition)
@dataclass
class LogPartition(ForwardBackward):
    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        kernels.crf_loss(self.chain, None, None, "none", 1.0, *wanted)


@register("seqlabel_fast::crf_partial_loss", reference.partial_loss)
@dataclass
class PartialLoss(ForwardBackward):
    """log Z of all paths less log Z of those inside, subtracted in float64 as they cancel."""

    candidates: Tensor
    reduction: str = "none"

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        gradients = wanted.gradients
        inner = gradients and tuple(map(torch.empty_like, gradients))
        kernels.crf_partial_loss(self.chain, self.candidates, self.reduction, *wanted, inner)
        if gradients and inner:
            subtract_each(_written(gradients), _written(inner))

    def derivatives_of_each(self, shares: Tensor, direction: Gradients) -> Derivatives:
        emissions = self.chain.emissions.masked_fill(self.candidates == 0, -torch.inf)
        every = Expectation.along(self.chain, direction)
        inside = replace(every, chain=self.chain._replace(emissions=emissions))
        factors = gradient_factors(run(LogPartition(inside.chain.map(Tensor.detach))))
        curvature = map(sub, every.curvature(shares * factors), inside.curvature(shares * factors))
        return lambda: factors * (composed(every) - composed(inside)), tuple(curvature)


def _written(gradients: Gradients) -> Gradients:
    """Those for each sequence, if there are such, take the place of the parameters'."""
    emissions, _transitions, _start, _end, *each = gradients
    return (emissions, *each) if each else gradients


class WithGradients(Sum):
    """A reduced loss as `torch.compile` sees it: the result, and gradients for the backward.

    A graph can hand on only tensors. Without these the backward would run the recursions again.
    """

    kept_outputs = ("emissions_gradient", "transitions_gradient", "start_gradient", "end_gradient")
    outputs = ("result", *kept_outputs)
    fold = None  # type: ignore[assignment]

    def row(self) -> str:
        return super().row().replace("_with_gradients", "")

    def allocate(self) -> Outputs:
        if self.reduction == "none":
            raise ValueError("only a reduced loss comes with its gradients, not reduction='none'")
        return super().allocate(), *self.allocate_gradients()

    def launch(self, kernels: Kernels, outputs: Outputs) -> None:
        result, *gradients = outputs
        self.fill(kernels, Wanted(None, result, tuple(gradients)))

    def reference(self) -> Outputs:
        result = super().reference()
        gradients = self.backward((torch.ones_like(result),), (), self).reference()
        return result, *(gradient.detach() for gradient in gradients)

    def definition(self, *kept: Tensor) -> tuple[Tensor]:
        return (super().reference(),)


def _scale_kept(upstream: Tensor, *kept_and_inputs: Any) -> Gradients:
    """In plain operators, which a compiler fuses."""
    gradients = kept_and_inputs[: len(WithGradients.kept_outputs)]
    return tuple((x * upstream).where(x != 0, 0) for x in gradients)


@register("seqlabel_fast::crf_loss_with_gradients", backward=_scale_kept)
@dataclass
class LossWithGradients(WithGradients, Loss):
    pass


@register("seqlabel_fast::crf_partial_loss_with_gradients", backward=_scale_kept)
@dataclass
class PartialLossWithGradients(WithGradients, PartialLoss):
    pass


@register("seqlabel_fast::crf_marginals", reference.marginals)
@dataclass
class Marginals(ChainOperation):
    """They are the emission gradient of log Z. Rounding may not take one above 1."""

    def allocate(self) -> Tensor:
        return self.like_emissions()

    def launch(self, kernels: Kernels, result: Tensor) -> None:
        kernels.crf_loss(self.chain, None, None, "none", 1.0, *Wanted(None, None, (result,)))
        result.clamp_(max=1)

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        kernels.crf_expectation(self.chain, upstream, None, None, None, gradients)


@register("seqlabel_fast::crf_pair_marginals", reference.pair_marginals)
@dataclass
class PairMarginals(ChainOperation):
    """They are the gradient of log Z for transitions with a matrix for each position."""

    def allocate(self) -> Tensor:
        emissions = self.chain.emissions
        batch_size, length, num_tags = emissions.shape
        steps = torch.sym_max(length - 1, 0)
        return emissions.new_empty(batch_size, steps, num_tags, num_tags, dtype=self.dtype())

    def launch(self, kernels: Kernels, result: Tensor) -> None:
        kernels.check_chain(self.chain)
        chain = self.chain._replace(transitions=self.chain.transitions.expand_as(result))
        gradients = self.like_emissions(), result, *result.new_empty(2, result.shape[-1])
        LogPartition(chain).fill(kernels, Wanted(None, None, gradients))
        result.clamp_(max=1)

    def launch_backward(self, kernels: Kernels, gradients: Gradients, upstream: Tensor) -> None:
        kernels.crf_expectation(self.chain, None, upstream, None, None, gradients)


@register("seqlabel_fast::crf_entropy", reference.entropy)
@dataclass
class Entropy(Sum):
    pass


@register("seqlabel_fast::crf_conditionals", reference.conditionals)
@dataclass
class Conditionals(Sum):
    """log p(y_t | y_{t-1}, x) at each position: (B, T)."""

    tags: Tensor

    def allocate(self) -> Tensor:
        emissions = self.chain.emissions
        return emissions.new_empty(emissions.shape[:2], dtype=widest_dtype(emissions))

    def fill(self, kernels: Kernels, wanted: Wanted) -> None:
        kernels.crf_conditionals(self.chain, self.checked(self.tags), *wanted)


@register("seqlabel_fast::crf_spans")
@dataclass
class SpanProbability(Sum):
    """One kernel in place of marginals, conditionals and the many small steps that join them."""

    tags: Tensor
    spans: Tensor  # (N, 3)

    def allocate(self) -> Tensor:
        return self.chain.emissions.new_empty(self.spans.shape[0], dtype=self.dtype())

    def reference(self) -> Tensor:
        return self.joined(lambda part: part.reference())

    def joined(self, compute: Callable[[Operation], Tensor]) -> Tensor:
        counted = self.counted()
        # Cast once, so that the two operations' gradients are added before any rounding.
        chain = self.chain._replace(mask=counted).to(self.dtype())
        conditionals, marginals = compute(Conditionals(chain, self.tags)), compute(Marginals(chain))
        return span_probability(marginals, conditionals, self.tags, counted, self.spans)
