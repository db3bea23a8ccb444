"""The cross-entropy's forms, its peers, and the copy that is its limit."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import seqlabel_fast as sf
from benchmarks.case import Contender
from benchmarks.kernels.contenders.base import leaves, with_gradients
from benchmarks.kernels.inputs import Rows
from benchmarks.results import OURS

COPY = "copy"


def forward_and_backward(loss: Callable[[Tensor, Tensor], Tensor], rows: Rows) -> Contender:
    variables = leaves(rows.logits)
    return Contender(lambda: with_gradients(loss(variables[0], rows.tags), variables))


def _compiled(rows: Rows) -> Contender:
    # Each shape gets kernels of its own, and none counts towards the limit on recompilations.
    torch.compiler.reset()
    loss = torch.compile(torch.nn.functional.cross_entropy, fullgraph=True, dynamic=False)
    return forward_and_backward(loss, rows)


def _liger(rows: Rows) -> Contender:
    loss = import_module("liger_kernel.transformers.cross_entropy").LigerCrossEntropyLoss()
    # It overwrites the logits. Only the first call is checked, and the later ones do equal work.
    return forward_and_backward(loss, rows._replace(logits=rows.logits.clone()))


def _quack(rows: Rows) -> Contender:
    cross_entropy = import_module("quack.cross_entropy").cross_entropy
    loss = partial(cross_entropy, reduction="mean", inplace_backward=False)
    return forward_and_backward(loss, rows)


def _copy(rows: Rows) -> Contender:
    """Cross-entropy reads the counted rows twice and writes all; a copy reads and writes all."""
    share = 2 * len(rows.tags) / (2 * int(rows.mask.sum()) + len(rows.tags))
    call = partial(torch.empty_like(rows.logits).copy_, rows.logits)
    return Contender(call, check=lambda copy: not torch.equal(copy, rows.logits), count=share)


BUILDERS: dict[str, Callable[[Any], Contender]] = {
    OURS: partial(forward_and_backward, sf.cross_entropy),
    f"{OURS}.CrossEntropyLoss": partial(forward_and_backward, sf.CrossEntropyLoss()),
    f"{OURS}.masked_cross_entropy": partial(forward_and_backward, sf.masked_cross_entropy),
    "torch": partial(forward_and_backward, torch.nn.functional.cross_entropy),
    "torch-compiled": _compiled,
    "liger": _liger,
    "quack": _quack,
    COPY: _copy,
}
