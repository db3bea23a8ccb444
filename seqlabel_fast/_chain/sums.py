"""The CRF's sums over all paths: losses, log-partition, marginals, entropy and conditionals."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _export
from .._inputs import Chain, checks_before_launch, counted_positions, find_bad_tags, widest_dtype
from .._ops import VARYING, Gradients, Kernels, fill_by_reference, register
from .._torch import subtract_each
from .base import ChainOperation
from .reference import sums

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
            batch_size, _, num_tags = gradients[0].shape
            each = result.new_empty(batch_size, num_tags + 2, num_tags, dtype=torch.float64)
            gradients += (each,)
        self.fill(kernels, Wanted(None, result, gradients))
        return result, gradients

    @staticmethod
    def rescale(kernels: Kernels, upstream: Tensor, gradients: Gradients) -> Gradients:
        (kernels.rescale_sequences if upstream.dim() else kernels.rescale)(upstream, gradients)
        return gradients[:4]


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
        chain, tags = self.chain, self.tags
        if checks_before_launch():
            _check_tags(chain, tags)
        kernels.crf_loss(chain, tags, self.weight, self.reduction, self.sign, *wanted)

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
        if gradients is None or inner is None:
            return
        if len(gradients) == len(self.differentiable_inputs):
            subtract_each(gradients, inner)
        else:  # the last holds the parameters' gradients for each sequence
            gradients[0].sub_(inner[0])
            gradients[-1].sub_(inner[-1])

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
        if self.chain.varies():
            fill_by_reference(self, gradients, upstream)
        else:
            kernels.crf_marginals_backward(self.chain, upstream, gradients)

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
        kernels.check_chain(self.chain)
        fill_by_reference(self, gradients, upstream)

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
            _check_tags(self.chain, self.tags)
        kernels.crf_conditionals(self.chain, self.tags, *wanted)

    def reference(self) -> Tensor:
        return sums.conditionals(self.chain, self.tags)


def _fill_log_partition(kernels: Kernels, chain: Chain, wanted: Wanted) -> None:
    kernels.crf_loss(chain, None, None, "none", 1.0, *wanted)


def _check_tags(chain: Chain, tags: Tensor) -> None:
    find_bad_tags(tags, counted_positions(tags, chain.mask), chain.emissions.shape[2])
