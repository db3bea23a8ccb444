"""The usual call of a reduced cross-entropy, with as little Python as can reach its kernel.

A small call spends longer on the host than in its kernel, and competes with an autograd node in
C++. So it has a node of its own, where the general one would take half as long again. Any unusual
backward pass is left to the registered operation.
"""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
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
from . import fallback
from .operation import CrossEntropy, empty_gradient, empty_statistics
from .reference import Rows

# Up to this size a gradient stays in the cache, and is little to keep until the backward pass.
LARGEST_GRADIENT = 4 << 20  # bytes

# From here a GPU's time goes into memory, over which an early gradient passes twice and not thrice.
LEAST_EARLY_TAGS = 8192
_LONGEST_EARLY_ROW = 256 << 10  # bytes; a longer one leaves the cache before its second sweep
_EARLY_DTYPES = (torch.float32, torch.bfloat16)  # float16 comes with a loss scale

# The quickest way to a new scalar is `empty_like` of an old one.
_SCALARS = {
    dtype: torch.empty((), dtype=dtype, device="cpu") for dtype in (torch.float32, torch.float64)
}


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
    # To make a `Rows` of them would add a tenth to the smallest calls.
    rows = logits, tags, mask, weight, ignore_index, label_smoothing, reduction
    if reduction == "none":
        return None
    kernels = route((logits, tags, mask, weight), "cross_entropy")
    if kernels is REGISTERED or kernels is REFERENCE or checks_before_launch():
        return None
    if not (torch.is_grad_enabled() and any_requires_grad(logits, weight)):
        if kernels is FALLBACK:
            return None
        loss = _empty_loss(logits)
        kernels.cross_entropy(rows, loss, None)
        return loss
    if logits.is_inference() or (weight is not None and weight.requires_grad):
        return None
    # A narrower gradient that came early could underflow before a loss scale reaches it.
    if kernels is FALLBACK:  # there one visit saves long rows a second softmax
        if not (is_checked and logits.dtype is torch.float32 and fallback.would_drift(logits)):
            return None
        kernels, visits_once = fallback.KERNELS, True
    else:
        is_small = logits.dtype in _SCALARS and logits.nbytes <= LARGEST_GRADIENT
        visits_once = is_small and _can_visit_once(kernels)
    return _record(logits, (rows, kernels, visits_once))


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
_can_visit_once: Callable[..., bool] = cache(attrgetter("has_cross_entropy_with_gradient"))


def _empty_loss(logits: Tensor) -> Tensor:
    dtype = torch.float64 if logits.dtype is torch.float64 else torch.float32
    return torch.empty_like(_SCALARS[dtype]) if logits.is_cpu else logits.new_empty((), dtype=dtype)


class ReducedCrossEntropy(Function):
    """Finds the gradient in the same visit to the logits as the loss, or keeps two numbers a row.

    With those it visits the logits again, unless an early gradient turns out to be the right one.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: tuple[Any, Kernels, bool]) -> Tensor:
        rows, kernels, visits_once = call  # one input of the node, since each would cost time
        _, tags, mask, weight, ignore_index, label_smoothing, reduction = rows
        loss = _empty_loss(logits)
        statistics = None if visits_once else empty_statistics(logits, tags)
        if visits_once:
            unused = [gradient := empty_gradient(logits)]
            kernels.cross_entropy_with_gradient(rows, loss, gradient)
        elif _gains_by_an_early_gradient(logits, reduction, kernels):
            unused = [gradient := empty_gradient(logits)]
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
            forward = CrossEntropy(Rows(*rows))
            return without_kernels(Backward(upstreams, (statistics,), forward)), None
        if unused:
            gradient = unused.pop()
            kernels.cross_entropy_early_backward(rows, statistics, *upstreams, gradient, ctx.guess)
            _latest_upstream(logits.device, logits.shape[-1]).copy_(upstreams[0])
        else:
            gradient = empty_gradient(logits)
            kernels.cross_entropy_backward(rows, statistics, *upstreams, gradient)
        return gradient, None


_record = direct_apply(ReducedCrossEntropy)
