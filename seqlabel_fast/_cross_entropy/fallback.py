"""The cross-entropy for a device that has none of our kernels: the definition, in float32.

In a graph this module stands in for a backend.
"""

import sys
from contextlib import suppress
from math import e, isfinite, log2
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._ops import Declined, Kernels, available_backends
from .._torch import direct_apply, transforms_allowed
from .reference import Rows, loss_from, result_dtype, weighted_sum

KERNELS: Kernels = sys.modules[__name__]

# PyTorch's loss adds a row's terms one by one, in 8 lanes or more with AVX and 4 or more elsewhere,
# but in one in its (N, K, T) layout. Past these lengths, roundings of 6e-8 can add up to over 1e-6.
_LONGEST_ROW = 112 if torch.backends.cpu.get_cpu_capability().startswith("AVX") else 56
_LONGEST_PLANAR_ROW = 16
_FEW_LOGITS = 2**15  # up to here, its loss in float64 takes less time than the many steps of ours


def loss_of(rows: Rows) -> Tensor:
    """By PyTorch's loss, but not where it is inexact, or differs: in errors, NaN and 0 / 0."""
    logits, tags, mask, weight, ignore_index, smoothing, reduction = rows
    dtype, is_planar = result_dtype(logits), logits.ndim == 3 and logits.stride(1) == 1
    is_short = logits.shape[-1] <= (_LONGEST_PLANAR_ROW if is_planar else _LONGEST_ROW)
    if (is_short or logits.numel() <= _FEW_LOGITS) and _is_known_finite(scores := logits.to(dtype)):
        scores = scores if is_short else scores.double()
        tags = tags if mask is None else tags.where(mask.bool(), ignore_index)
        batch = (scores.mT, tags) if is_planar else (scores.flatten(0, -2), tags.flatten())
        weight, how = None if weight is None else weight.to(scores), reduction.split("_")[-1]
        with suppress(IndexError):
            loss = F.cross_entropy(*batch, weight, None, ignore_index, None, how, smoothing)
            if _is_known_finite(loss):
                return (loss.view_as(tags) if loss.ndim else loss).to(dtype)
    return loss_from(rows, *_log_softmax(logits.to(dtype), rows))[0]


def _is_known_finite(values: Tensor) -> bool:
    """Only on the CPU, as a look would wait for any other device."""
    return values.is_cpu and isfinite(values.detach().sum())


class _LogSoftmax(torch.autograd.Function):
    """Gives only what `loss_from` takes of it, so that its gradient is one pass over memory."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, rows: Rows) -> tuple[Tensor, Tensor | None]:
        tags, counted, weight = rows.places(), rows.counted()[..., None], rows.weights_like(scores)
        at_tags = (centred := scores - scores.amax(-1, keepdim=True)).gather(-1, tags)
        total = weighted_sum(rows, centred)
        terms = centred.mul_(log2(e)).exp2_()  # `exp` can take four times as long
        # The tag's term comes last, so that the rounding of the others shrinks with the loss.
        own = terms.gather(-1, tags)
        sums = terms.scatter_(-1, tags, 0).sum(-1, keepdim=True).add_(own)
        terms.scatter_(-1, tags, own)
        if not _is_known_finite(sums):
            terms.nan_to_num_(0)  # a row that counts keeps the NaN in its sum
        ctx.save_for_backward(scores, tags, counted, weight, terms, sums.where(counted, 1))
        return at_tags - sums.log(), total if total is None else total - sums.log() * weight.sum()

    @staticmethod
    def backward(ctx: Any, of_tags: Tensor, of_all: Tensor | None) -> tuple[Tensor, None]:
        scores, tags, counted, weight, terms, sums = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            terms, sums = scores.where(counted, 0).softmax(-1), 1
        mass = of_tags if of_all is None else of_tags + of_all * weight.sum()
        gradient = (terms * (-mass / sums)).scatter_add_(-1, tags, of_tags)
        return gradient if of_all is None else gradient.addcmul_(of_all, weight), None


_log_softmax = direct_apply(_LogSoftmax)


def cross_entropy(rows: Rows, loss: Tensor, statistics: Tensor) -> None:
    if available_backends(loss.device)[0] != "fallback":
        raise Declined  # since kernels may run the backward pass, and only they read the statistics
    loss.copy_(loss_of(rows))
    statistics.zero_()


def cross_entropy_backward(rows: Rows, _: Tensor, upstream: Tensor, gradient: Tensor) -> None:
    with transforms_allowed(), torch.enable_grad():
        logits = rows.logits.detach().requires_grad_()
        loss = loss_of(rows._replace(logits=logits))
        gradient.copy_(torch.autograd.grad(loss, logits, upstream.view_as(loss))[0])
