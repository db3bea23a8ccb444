"""The cross-entropy with the tags on the last axis, and a mask."""

from numbers import Integral

import torch
from torch import Tensor

from .._inputs import as_indices, check_floats, check_per_tag, read_flags
from .rows import Rows, in_shape_of
from .short_path import loss_of


def masked_loss(
    logits: Tensor,
    tags: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Tensor:
    check_floats("logits", logits)
    shape = logits.shape
    if not shape or shape[-1] == 0:
        raise ValueError(f"logits need a last axis of at least one tag, got shape {tuple(shape)}")
    leading, indices = shape[:-1], as_indices("tags", tags)
    mask, is_bad = (None, None) if mask is None else read_flags("mask", mask)
    for name, tensor in (("tags", tags), ("mask", mask)):
        if tensor is not None and tensor.shape != leading:
            raise ValueError(
                f"{name} must have the shape of logits without its last axis, {tuple(leading)}, "
                f"got {tuple(tensor.shape)}"
            )
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    if not 0.0 <= label_smoothing <= 1.0:
        raise ValueError(f"label_smoothing must be between 0.0 and 1.0, got {label_smoothing}")
    if not isinstance(ignore_index, (int, Integral)):
        raise TypeError(f"ignore_index must be an integer, got {ignore_index!r}")
    check_per_tag("weight", weight, shape[-1])
    if len(leading) not in (1, 2):
        logits, indices = logits.reshape(-1, shape[-1]), indices.reshape(-1)
        mask = None if mask is None else mask.reshape(-1)
    reduction = "token_mean" if reduction == "mean" else reduction
    rows = Rows(logits, indices, mask, weight, ignore_index, float(label_smoothing), reduction)
    loss = in_shape_of(tags, loss_of(rows))
    return loss if is_bad is None else loss * torch.where(is_bad, torch.nan, 1).to(loss.dtype)
