"""The usual call of a reduced cross-entropy, with as little Python as can reach its kernel.

A small call spends longer on the host than in its kernel, and competes with an autograd node in
C++. So it has nodes of its own, which leave any unusual backward pass to the registered operation.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._inputs import checks_before_launch
from .._ops import (
    FALLBACK,
    REFERENCE,
    REGISTERED,
    Backward,
    Kernels,
    are_plain,
    route,
    run,
    without_kernels,
)
from .._torch import any_requires_grad, direct_apply
from . import long_rows
from .fallback import would_drift
from .operation import CrossEntropy, empty_gradient, empty_statistics
from .rows import Rows

# Up to this size a gradient stays in the cache, and is little to keep until the backward pass.
LARGEST_GRADIENT = 4 << 20  # bytes

# From here a GPU's time goes into memory, over which an early gradient passes twice and not thrice.
LEAST_EARLY_TAGS = 8192
_EARLY_DTYPES = (torch.float32, torch.bfloat16)  # float16 comes with a loss scale

# The quickest way to a new scalar is `empty_like` of an old one.
_SCALARS = {
    dtype: torch.empty((), dtype=dtype, device="cpu") for dtype in (torch.float32, torch.float64)
}

# The tensors of `Rows`, its other fields, and the kernels. Each input of a node would cost time.
Call = tuple[tuple[Any, ...], tuple[Any, ...], Kernels]


def loss_of(rows: Rows) -> Tensor:
    loss = by_short_path(*rows, is_checked=True)
    return run(CrossEntropy(rows))[0] if loss is None else loss


def by_short_path(
    logits: Tensor,
    tags: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    is_checked: bool = False,
) -> Tensor | None:
    """None unless the call is of that kind. The extension checks arguments that are not yet."""
    tensors, options = (logits, tags, mask, weight), (ignore_index, label_smoothing, reduction)
    if reduction == "none":
        return None
    kernels = route(tensors, "cross_entropy")
    if kernels is REGISTERED or kernels is REFERENCE or checks_before_launch():
        return None
    if not (torch.is_grad_enabled() and any_requires_grad(logits, weight)):
        if kernels is FALLBACK:
            return None
        loss = _empty_loss(logits)
        kernels.cross_entropy(tensors + options, loss, None)
        return loss
    if logits.is_inference() or (weight is not None and weight.requires_grad):
        return None
    # A narrower gradient that came early could underflow before a loss scale reaches it.
    if kernels is FALLBACK:  # there an early gradient saves long rows a second softmax
        is_early = is_checked and logits.dtype is torch.float32 and would_drift(logits)
        return _with_gradient(logits, (tensors, options, long_rows.KERNELS)) if is_early else None
    if _visits_once(kernels) and logits.dtype in _SCALARS and logits.nbytes <= LARGEST_GRADIENT:
        return _with_gradient(logits, (tensors, options, kernels))
    return _with_statistics(logits, (tensors, options, kernels))


def _gains_by_an_early_gradient(logits: Tensor, reduction: str, kernels: Kernels) -> bool:
    """It serves an upstream gradient of 1, and a sum is usually divided by something later."""
    is_long = logits.shape[-1] >= LEAST_EARLY_TAGS and logits.stride(-1) == 1
    return (
        is_long
        and reduction != "sum"
        and logits.dtype in _EARLY_DTYPES
        and not _visits_once(kernels)
    )


@cache
def _visits_once(kernels: Kernels) -> bool:
    return bool(kernels.has_cross_entropy_with_gradient)


def _empty_loss(logits: Tensor) -> Tensor:
    dtype = torch.float64 if logits.dtype is torch.float64 else torch.float32
    return torch.empty_like(_SCALARS[dtype]) if logits.is_cpu else logits.new_empty((), dtype=dtype)


class CrossEntropyWithGradient(Function):
    """Finds the loss and its gradient in one visit to the logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: Call) -> Tensor:
        tensors, options, kernels = call
        loss, gradient = _empty_loss(logits), empty_gradient(logits)
        kernels.cross_entropy_with_gradient(tensors + options, loss, gradient)
        ctx.save_for_backward(*tensors)
        ctx.kept = options, kernels, [gradient]
        return loss

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor, None]:
        options, kernels, unused = ctx.kept
        if unused and are_plain(upstreams):
            gradient = unused.pop()  # handed over, so that autograd can keep it without a copy
            kernels.rescale(*upstreams, (gradient,))
            return gradient, None
        rows = Rows(*ctx.saved_tensors, *options)
        with torch.no_grad():
            _, statistics = CrossEntropy.operator(*rows)
        return without_kernels(Backward(upstreams, (statistics,), CrossEntropy(rows))), None


class CrossEntropyWithStatistics(Function):
    """Keeps two numbers a row, and visits the logits again unless it has the right gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: Call) -> Tensor:
        tensors, options, kernels = call
        loss, statistics = _empty_loss(logits), empty_statistics(logits, tensors[1])
        if _gains_by_an_early_gradient(logits, options[-1], kernels):
            unused = [empty_gradient(logits)]
            kernels.cross_entropy_early(tensors + options, loss, statistics, *unused)
        else:
            unused = []
            kernels.cross_entropy(tensors + options, loss, statistics)
        ctx.save_for_backward(*tensors, statistics)
        ctx.kept = options, kernels, unused
        return loss

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor, None]:
        (options, kernels, unused), saved = ctx.kept, ctx.saved_tensors
        rows, statistics = saved[:-1] + options, saved[-1]
        if not are_plain(upstreams):
            forward = CrossEntropy(Rows(*rows))
            return without_kernels(Backward(upstreams, (statistics,), forward)), None
        fill = kernels.cross_entropy_early_backward if unused else kernels.cross_entropy_backward
        gradient = unused.pop() if unused else empty_gradient(saved[0])
        fill(rows, statistics, *upstreams, gradient)
        return gradient, None


_with_gradient = direct_apply(CrossEntropyWithGradient)
_with_statistics = direct_apply(CrossEntropyWithStatistics)
