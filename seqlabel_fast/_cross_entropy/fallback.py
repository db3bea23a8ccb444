"""The cross-entropy in PyTorch, for a device that has none of our kernels.

Short rows take PyTorch's own loss, which is up to five times as fast as the other way. Three things
are added to it: float32 for narrower logits, a zero gradient for an ignored row whatever it holds,
and NaN in place of a GPU's fatal assertion about a tag that is out of range.

Its softmax adds a row's exponentials one by one, so in a long row small ones round away and equal
ones drift. That leaves the whole row off by one factor, which a more careful sum finds, in half the
time of a loss in float64. For those rows, and in a graph, this module stands in for a backend.
"""

import sys
from functools import partial
from math import isfinite
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._inputs import find_bad_tags, widest_dtype
from .._ops import Kernels, available_backends
from .._ops import rescale as rescale
from .._torch import transforms_allowed
from .reference import Rows, result_dtype

KERNELS: Kernels = sys.modules[__name__]

# PyTorch adds a row's terms one by one, in 8 lanes or more with AVX and 4 or more elsewhere, but in
# one in its (N, K, T) layout. Past these lengths, roundings of 6e-8 can add up to over 1e-6.
_LONGEST_ROW = 112 if torch.backends.cpu.get_cpu_capability().startswith("AVX") else 56
_LONGEST_PLANAR_ROW = 16
_TERMS_IN_FLOAT32 = 8


def takes(logits: Tensor) -> bool:
    return True


def would_drift(logits: Tensor) -> bool:
    longest = _LONGEST_PLANAR_ROW if _is_planar(logits) else _LONGEST_ROW
    return logits.shape[-1] > longest and logits.dtype is not torch.float64


def short_rows(rows: Rows) -> Tensor:
    logits, tags, mask, weight, ignore_index, label_smoothing, reduction = rows
    if mask is not None:
        tags = tags.where(mask.bool(), ignore_index)
    dtype, on_host = result_dtype(logits), _is_on_host(logits)
    scores = logits.mT if _is_planar(logits) else logits.flatten(0, -2)  # as they lie in memory
    scores = scores if scores.dtype is dtype else scores.to(dtype)
    weight = None if weight is None else weight.to(dtype)
    # Looking for NaN is quicker than clearing, but elsewhere it would wait for the device.
    is_tracked = scores.requires_grad and torch.is_grad_enabled()
    if is_tracked and not (on_host and isfinite(scores.detach().sum())):
        scores = scores.view_as(scores)  # ours alone to hook
        scores.register_hook(partial(_clear_rows, tags == ignore_index))

    def loss(tags: Tensor, reduction: str) -> Tensor:
        indices = tags if scores.ndim == 3 else tags.flatten()
        losses = functional.cross_entropy(
            scores, indices, weight, None, ignore_index, None, reduction, label_smoothing
        )
        return losses.view(tags.shape) if reduction == "none" else losses

    def divisor(tags: Tensor) -> Tensor:
        counted = tags != ignore_index
        weights = counted if weight is None else weight[tags * counted].where(counted, 0)
        return rows.divisor(weights.to(dtype))

    if not on_host:
        bad = find_bad_tags(tags, tags != ignore_index, logits.shape[-1])
        tags = tags.masked_fill(bad, 0)
        losses = loss(tags, "none") * torch.where(bad, torch.nan, 1)
        return losses if reduction == "none" else losses.sum() / divisor(tags)
    try:
        if reduction == "token_mean":
            return loss(tags, "sum") / divisor(tags)
        return loss(tags, reduction)
    except IndexError:
        find_bad_tags(tags, tags != ignore_index, logits.shape[-1])  # which says where it is
        raise


def _is_on_host(logits: Tensor) -> bool:
    """There a value can be read without waiting, and a bad tag only raises `IndexError`."""
    return logits.is_cpu


def _is_planar(logits: Tensor) -> bool:
    return logits.ndim == 3 and logits.stride(1) == 1 < logits.stride(2)


def _clear_rows(ignored: Tensor, gradient: Tensor | None) -> Tensor | None:
    """NaN in an ignored row stays in it. The gradient is new, so it can be changed in place."""
    if gradient is None:
        return None
    rows = ignored.unsqueeze(1) if gradient.ndim == 3 else ignored.reshape(-1, 1)
    return gradient.masked_fill_(rows, 0)


def cross_entropy(rows: Rows, loss: Tensor, statistics: Tensor) -> None:
    """Only kernels read the statistics. If this backend is forced, they may run the backward."""
    if would_drift(rows.logits) or available_backends(loss.device)[0] != "fallback":
        loss.copy_(Softmax(rows).loss(statistics))
    else:
        loss.copy_(short_rows(rows))
        statistics.zero_()


def cross_entropy_backward(rows: Rows, _: Tensor, upstream: Tensor, gradient: Tensor) -> None:
    if would_drift(rows.logits):
        gradient.copy_(Softmax(rows, gradient).into_gradient(upstream))
        return
    with transforms_allowed(), torch.enable_grad():
        logits = rows.logits.detach().requires_grad_()
        loss = short_rows(rows._replace(logits=logits))
        gradient.copy_(torch.autograd.grad(loss, logits, upstream.view_as(loss))[0])


def cross_entropy_with_gradient(rows: tuple[Any, ...], loss: Tensor, gradient: Tensor) -> None:
    softmax = Softmax(Rows(*rows), gradient)
    loss.copy_(softmax.loss())
    gradient.copy_(softmax.into_gradient(torch.ones_like(loss)))


class Softmax:
    """PyTorch's, and beside it columns with one number for each row."""

    def __init__(self, rows: Rows, out: Tensor | None = None) -> None:
        self.rows, dtype, num_tags = rows, result_dtype(rows.logits), rows.logits.shape[-1]
        counted = rows.counted()
        bad = find_bad_tags(rows.tags, counted, num_tags)[..., None]
        self.ignored, self.tags = ~counted[..., None], rows.tags.clamp(0, num_tags - 1)[..., None]

        self.logits = logits = rows.logits.detach().to(dtype)
        self.terms = _softmax(logits, out)
        self.totals = _sum(self.terms)

        weight = logits.new_ones(num_tags) if rows.weight is None else rows.weight.to(dtype)
        weights = weight.take(self.tags).masked_fill_(self.ignored, 0)
        self.factor = 1 / rows.divisor(weights)
        self.at_tags = weights.masked_fill_(bad, torch.nan).mul_(1 - rows.label_smoothing)
        self.spread = weight * (rows.label_smoothing / num_tags) if rows.label_smoothing else None

    def loss(self, statistics: Tensor | None = None) -> Tensor:
        largest = self.logits.amax(-1, keepdim=True)
        logs = (sums := self.totals / self.terms.amax(-1, keepdim=True)).log()
        if statistics is not None:
            pairs = torch.cat((largest, sums), -1).masked_fill_(self.ignored, 0)
            statistics.copy_(torch.cat((pairs.flatten(), self.factor.view(1))))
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
        if not (_is_on_host(gradient) and isfinite(self.totals.sum())):
            gradient.masked_fill_(self.ignored, 0)
        return gradient


def _softmax(logits: Tensor, out: Tensor | None) -> Tensor:
    """In the logits' layout, and in `out` if that can take it."""
    axis = 1 if _is_planar(logits) else -1
    into = None if out is None or out.dtype is not logits.dtype else out.movedim(-1, axis)
    into = into if into is not None and into.is_contiguous() else None
    return torch.softmax(logits.movedim(-1, axis), axis, out=into).movedim(axis, -1)


def _sum(terms: Tensor) -> Tensor:
    """Of each row, as a column. All of it in float64 would take a copy of twice the size."""
    width, rest = divmod(terms.shape[-1], _TERMS_IN_FLOAT32)
    parts = terms[..., rest:].unflatten(-1, (_TERMS_IN_FLOAT32, width)).sum(-2)
    totals = parts.sum(-1, keepdim=True, dtype=widest_dtype(terms)).to(terms.dtype)
    return totals.add_(terms[..., :rest].sum(-1, keepdim=True)) if rest else totals
