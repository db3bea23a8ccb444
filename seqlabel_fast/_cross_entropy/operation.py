"""The fused cross-entropy, as an operation and by a short path for its usual call.

A small reduced call spends longer on the host than in its kernel, and competes with an autograd
node in C++. So it has a node of its own, where the general one would take a third longer.
"""

from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._inputs import checks_before_launch, find_bad_tags
from .._ops import (
    FALLBACK,
    Gradients,
    Kernels,
    Operation,
    Way,
    are_plain,
    register,
    route,
    run,
    without_kernels,
)
from .._torch import any_requires_grad, direct_apply
from . import fallback, reference
from .reference import Rows, result_dtype

# Up to this size a gradient stays in the cache, and is little to keep until the backward pass.
LARGEST_GRADIENT = 4 << 20  # bytes

# From here a GPU's time goes into memory, over which an early gradient passes twice and not thrice.
LEAST_EARLY_TAGS = 8192
_LONGEST_EARLY_ROW = 256 << 10  # bytes; a longer one leaves the cache before its second sweep
_EARLY_DTYPES = (torch.float32, torch.bfloat16)  # float16 comes with a loss scale

# The quickest way to a new scalar is `empty_like` of an old one.
_SCALARS = {x: torch.empty((), dtype=x, device="cpu") for x in (torch.float32, torch.float64)}


@register("seqlabel_fast::cross_entropy", reference.cross_entropy)
@dataclass
class CrossEntropy(Operation):
    rows: Rows

    outputs = ("loss", "statistics")
    differentiable_outputs, kept_outputs = ("loss",), ("statistics",)
    differentiable_inputs = ("logits",)
    fallback = fallback.KERNELS

    def allocate(self) -> tuple[Tensor, Tensor]:
        rows = self.rows
        statistics = _empty_statistics(rows.logits, rows.tags)
        return statistics.new_empty(rows.tags.shape if rows.reduction == "none" else ()), statistics

    def launch(self, kernels: Kernels, outputs: tuple[Tensor, Tensor]) -> None:
        if checks_before_launch():
            find_bad_tags(self.rows.tags, self.rows.counted(), self.rows.logits.shape[-1])
        kernels.cross_entropy(self.rows, *outputs)

    def allocate_gradients(self) -> Gradients:
        return (_empty_gradient(self.rows.logits),)

    def launch_backward(
        self, kernels: Kernels, gradients: Gradients, upstream: Tensor, statistics: Tensor
    ) -> None:
        flat = upstream.reshape(-1) if upstream.dim() > 1 else upstream
        kernels.cross_entropy_backward(self.rows, statistics, flat, *gradients)


def loss_of(rows: Rows) -> Tensor:
    if (loss := by_short_path(rows)) is not None:
        return loss
    way = route((rows.logits, rows.tags, rows.mask, rows.weight), "cross_entropy")
    if way is FALLBACK and not any_requires_grad(rows.weight):
        return fallback.loss_of(rows)
    return run(CrossEntropy(rows))[0]


def by_short_path(rows: tuple[Any, ...]) -> Tensor | None:
    """None unless the call is reduced and has kernels, which check what is not yet checked.

    It takes the fields of `Rows` in any tuple, as to make one adds a tenth to the smallest calls.
    """
    logits, tags, mask, weight, _, _, reduction = rows
    if reduction == "none" or checks_before_launch():
        return None
    kernels: Any = route((logits, tags, mask, weight), "cross_entropy")
    if type(kernels) is Way:
        return None
    if not (torch.is_grad_enabled() and any_requires_grad(logits, weight)):
        kernels.cross_entropy(rows, loss := _empty_loss(logits), None)
        return loss
    if logits.is_inference() or (weight is not None and weight.requires_grad):
        return None
    # A narrower gradient that came early could underflow before a loss scale reaches it.
    is_small = logits.dtype in _SCALARS and logits.nbytes <= LARGEST_GRADIENT
    return _record(logits, (rows, kernels, is_small and _can_visit_once(kernels)))


def _gains_by_an_early_gradient(logits: Tensor, reduction: str, kernels: Kernels) -> bool:
    """It serves an upstream gradient that repeats. A sum is usually divided by a varying count."""
    return (
        not _can_visit_once(kernels)
        and logits.shape[-1] >= LEAST_EARLY_TAGS
        and logits.shape[-1] * logits.itemsize <= _LONGEST_EARLY_ROW
        and logits.stride(-1) == 1
        and reduction != "sum"
        and logits.dtype in _EARLY_DTYPES
    )


@cache
def _latest_upstream(device: torch.device, num_tags: int) -> Tensor:
    """Where each backward leaves its upstream gradient, as the next forward's guess.

    A wrong guess costs only time, so threads, streams and CUDA graphs may share it.
    """
    return torch.ones((), dtype=torch.float32, device=device)


# Cached, since the extension is slow to answer.
_can_visit_once: Any = cache(attrgetter("has_cross_entropy_with_gradient"))


def _empty_loss(logits: Tensor) -> Tensor:
    dtype = result_dtype(logits)
    return torch.empty_like(_SCALARS[dtype]) if logits.is_cpu else logits.new_empty((), dtype=dtype)


def _empty_statistics(logits: Tensor, tags: Tensor) -> Tensor:
    return logits.new_empty(2 * tags.numel() + 1, dtype=result_dtype(logits))


def _empty_gradient(logits: Tensor) -> Tensor:
    """In PyTorch's (N, K, T) layout if the logits are, or autograd would copy it there."""
    if logits.is_contiguous():
        return torch.empty_like(logits)
    *_, length, num_tags = shape = logits.shape
    if logits.stride(-2) == 1 and logits.stride(-1) != 1:
        return logits.new_empty_strided(shape, (length * num_tags, 1, length)[-len(shape) :])
    return logits.new_empty(shape)


class ReducedCrossEntropy(Function):
    """Finds the gradient in the same visit to the logits as the loss, or keeps two numbers a row.

    With those it visits the logits again, unless an early gradient turns out to be the right one.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: tuple[Any, Kernels, bool]) -> Tensor:
        rows, kernels, visits_once = call  # one input of the node, since each would cost time
        _, tags, mask, weight, ignore_index, label_smoothing, reduction = rows
        loss = _empty_loss(logits)
        statistics = None if visits_once else _empty_statistics(logits, tags)
        if visits_once:
            unused = [gradient := _empty_gradient(logits)]
            kernels.cross_entropy_with_gradient(rows, loss, gradient)
        elif _gains_by_an_early_gradient(logits, reduction, kernels):
            unused = [gradient := _empty_gradient(logits)]
            ctx.guess = _latest_upstream(logits.device, logits.shape[-1]).clone()
            kernels.cross_entropy_early(rows, loss, statistics, gradient, ctx.guess)
        else:
            unused = []
            kernels.cross_entropy(rows, loss, statistics)
        ctx.save_for_backward(logits, tags, mask, weight, statistics)
        ctx.kept = (ignore_index, label_smoothing, reduction), kernels, visits_once, unused
        return loss

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor, None]:
        options, kernels, visits_once, unused = ctx.kept
        is_plain = are_plain(upstreams)
        if is_plain and visits_once and unused:
            gradient = unused.pop()  # handed over, so that autograd can keep it without a copy
            kernels.rescale(*upstreams, (gradient,))
            return gradient, None
        logits, tags, mask, weight, statistics = ctx.saved_tensors
        rows = (logits, tags, mask, weight, *options)
        if visits_once:
            with torch.no_grad():
                _, statistics = CrossEntropy.operator(*rows)
        if visits_once or not is_plain:
            backward = CrossEntropy.backward.rebuild((*upstreams, statistics, *rows))
            return without_kernels(backward), None
        if unused:
            gradient = unused.pop()
            kernels.cross_entropy_early_backward(rows, statistics, *upstreams, gradient, ctx.guess)
            _latest_upstream(logits.device, logits.shape[-1]).copy_(upstreams[0])
        else:
            gradient = _empty_gradient(logits)
            kernels.cross_entropy_backward(rows, statistics, *upstreams, gradient)
        return gradient, None


_record = direct_apply(ReducedCrossEntropy)
