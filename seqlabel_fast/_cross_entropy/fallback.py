"""The cross-entropy for a device that has none of our kernels: the definition, mostly in float32.

In a graph this module stands in for a backend.
"""

import sys
from contextlib import suppress
from functools import partial
from math import isfinite

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from .._inputs import widest_dtype
from .._ops import Declined, Kernels, available_backends
from .._torch import transforms_allowed
from .reference import Rows, loss_from, result_dtype

KERNELS: Kernels = sys.modules[__name__]

# PyTorch adds a row's terms one by one, in 8 lanes or more with AVX and 4 or more elsewhere, but in
# one in its (N, K, T) layout. Past these lengths, roundings of 6e-8 can add up to over 1e-6.
_LONGEST_ROW = 112 if torch.backends.cpu.get_cpu_capability().startswith("AVX") else 56
_LONGEST_PLANAR_ROW = 16
_TERMS_IN_FLOAT32 = 8  # all in float64 would take a copy of twice the size


def loss_of(rows: Rows) -> Tensor:
    logits, tags, mask, weight, ignore_index, label_smoothing, reduction = rows
    is_planar = logits.ndim == 3 and logits.stride(1) == 1 < logits.stride(2)
    scores = (logits.mT if is_planar else logits.flatten(0, -2)).to(result_dtype(logits))
    # Looking for NaN is quicker than clearing, but elsewhere it would wait for the device.
    is_tracked = scores.requires_grad and torch.is_grad_enabled()
    if is_tracked and not (_is_on_host(scores) and isfinite(scores.detach().sum())):
        scores = scores.view_as(scores)  # ours alone to hook
        scores.register_hook(partial(_clear_rows, ~rows.counted()))

    logs = scores.log_softmax(1)
    if logs.shape[1] > (_LONGEST_PLANAR_ROW if is_planar else _LONGEST_ROW):
        # The whole row is off by one factor, which a more careful sum finds. The backward pass
        # reads the same memory, so this corrects the gradient too.
        logs.data.sub_(_row_sums(logs.data.exp()).log_().to(logs.dtype))

    # PyTorch's own loss takes fewer steps, but on a GPU a tag out of range would end the context.
    # Its errors and its mean of nothing differ from ours, so those go on to the definition.
    if _is_on_host(scores) and not label_smoothing and reduction != "none":
        tags = tags if mask is None else tags.where(mask.bool(), ignore_index)
        weight = None if weight is None else weight.to(logs.dtype)
        with suppress(IndexError):
            inputs = logs, tags if is_planar else tags.flatten(), weight
            loss = nll_loss(*inputs, None, ignore_index, None, reduction.removeprefix("token_"))
            if isfinite(loss.detach()):
                return loss
    return loss_from(rows, logs.mT if is_planar else logs.view(logits.shape))[0]


def _row_sums(terms: Tensor) -> Tensor:
    width, rest = divmod(terms.shape[1], _TERMS_IN_FLOAT32)
    parts = terms[:, rest:].unflatten(1, (_TERMS_IN_FLOAT32, width)).sum(1)
    return torch.cat((parts, terms[:, :rest]), 1).sum(1, keepdim=True, dtype=widest_dtype(terms))


def _is_on_host(scores: Tensor) -> bool:
    return scores.is_cpu


def _clear_rows(ignored: Tensor, gradient: Tensor | None) -> Tensor | None:
    """NaN in an ignored row stays in it. The gradient is new, so it can be changed in place."""
    if gradient is None:
        return None
    rows = ignored.unsqueeze(1) if gradient.ndim == 3 else ignored.reshape(-1, 1)
    return gradient.masked_fill_(rows, 0)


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
