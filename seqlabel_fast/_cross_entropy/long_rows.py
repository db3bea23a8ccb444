"""The kernels again in PyTorch, for a device that has none and rows too long for its own loss.

Its softmax adds a row's exponentials one by one, so small ones round away and equal ones drift.
That leaves the whole row off by one factor, which a more careful sum finds. This module stands in
for a backend of the extension.
"""

import sys
from math import isfinite
from typing import Any

import torch
from torch import Tensor

from .._inputs import counted_positions, find_bad_tags, result_dtype, widest_dtype
from .._ops import Gradients, Kernels
from .fallback import is_on_host, is_planar
from .reference import reduction_factor
from .rows import Rows

KERNELS: Kernels = sys.modules[__name__]
_TERMS_IN_FLOAT32 = 8


def cross_entropy(rows: Rows, loss: Tensor, statistics: Tensor) -> None:
    loss.copy_(Softmax(rows).loss())
    statistics.zero_()  # only kernels read them


def cross_entropy_backward(
    rows: Rows, statistics: Tensor, upstream: Tensor, gradient: Tensor
) -> None:
    gradient.copy_(Softmax(rows, gradient).into_gradient(upstream))


def cross_entropy_with_gradient(rows: tuple[Any, ...], loss: Tensor, gradient: Tensor) -> None:
    softmax = Softmax(Rows(*rows), gradient)
    loss.copy_(softmax.loss())
    gradient.copy_(softmax.into_gradient(torch.ones_like(loss)))


def rescale(factor: Tensor, gradients: Gradients) -> None:
    """Zeros stay zeros, whatever the factor."""
    [gradient] = gradients
    if not (is_on_host(gradient) and isfinite(factor)):
        is_zero = gradient == 0
        gradient.mul_(factor).masked_fill_(is_zero, 0)
    elif factor != 1:
        gradient.mul_(factor)


class Softmax:
    """PyTorch's, and beside it columns with one number for each row."""

    def __init__(self, rows: Rows, out: Tensor | None = None) -> None:
        self.rows, dtype, num_tags = rows, result_dtype(rows.logits), rows.logits.shape[-1]
        counted = counted_positions(rows.tags, rows.mask, rows.ignore_index)
        bad = find_bad_tags(rows.tags, counted, num_tags)[..., None]
        self.ignored, self.tags = ~counted[..., None], rows.tags.clamp(0, num_tags - 1)[..., None]

        self.logits = logits = rows.logits.detach().to(dtype)
        self.terms = _softmax(logits, out)
        self.totals = _sum(self.terms)

        weight = logits.new_ones(num_tags) if rows.weight is None else rows.weight.to(dtype)
        weights = weight.take(self.tags).masked_fill_(self.ignored, 0)
        self.factor = reduction_factor(weights.sum(), rows.reduction)
        self.at_tags = weights.masked_fill_(bad, torch.nan).mul_(1 - rows.label_smoothing)
        self.spread = weight * (rows.label_smoothing / num_tags) if rows.label_smoothing else None

    def loss(self) -> Tensor:
        largest = self.logits.amax(-1, keepdim=True)
        logs = (self.totals / self.terms.amax(-1, keepdim=True)).log_()
        losses = (largest - self.logits.gather(-1, self.tags)).add_(logs).mul_(self.at_tags)
        if self.spread is not None:
            losses += _sum((largest - self.logits).add_(logs).mul_(self.spread))
        losses = losses.masked_fill_(self.ignored, 0)[..., 0]
        return losses if self.rows.reduction == "none" else losses.sum() * self.factor

    def into_gradient(self, upstream: Tensor) -> Tensor:
        """Overwrites the softmax."""
        upstream = upstream.view_as(self.tags) if self.rows.reduction == "none" else upstream
        shares = torch.where(self.ignored, 0, upstream * self.factor)
        at_tags = shares * self.at_tags
        masses = at_tags if self.spread is None else at_tags + shares * self.spread.sum()
        gradient = self.terms.mul_(masses / self.totals)
        if self.spread is not None:
            gradient.addcmul_(shares, self.spread, value=-1)
        gradient.scatter_add_(-1, self.tags, at_tags.neg_())
        # Looking for NaN is quicker than clearing, but elsewhere it would wait for the device.
        if not (is_on_host(gradient) and isfinite(self.totals.sum())):
            gradient.masked_fill_(self.ignored, 0)
        return gradient


def _softmax(logits: Tensor, out: Tensor | None) -> Tensor:
    """In the logits' layout, and in `out` if that can take it."""
    axis = 1 if is_planar(logits) else -1
    into = None if out is None or out.dtype is not logits.dtype else out.movedim(-1, axis)
    into = into if into is not None and into.is_contiguous() else None
    return torch.softmax(logits.movedim(-1, axis), axis, out=into).movedim(axis, -1)


def _sum(terms: Tensor) -> Tensor:
    """Of each row, as a column. All of it in float64 would take a copy of twice the size."""
    width, rest = divmod(terms.shape[-1], _TERMS_IN_FLOAT32)
    parts = terms[..., rest:].unflatten(-1, (_TERMS_IN_FLOAT32, width)).sum(-2)
    totals = parts.sum(-1, keepdim=True, dtype=widest_dtype(terms)).to(terms.dtype)
    return totals.add_(terms[..., :rest].sum(-1, keepdim=True)) if rest else totals
