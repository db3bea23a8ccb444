"""The cross-entropy's input, and its definition in differentiable PyTorch and the widest dtype."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._inputs import counted_positions, find_bad_tags, pick, result_dtype, widest_dtype


class Rows(NamedTuple):
    """The one form that every backend takes. `token_mean` is `mean`, but 0 in place of 0 / 0."""

    logits: Tensor  # (N, K) or (B, T, K)
    tags: Tensor  # (N,) or (B, T) int64
    mask: Tensor | None  # like tags, bool or uint8
    weight: Tensor | None  # (K,)
    ignore_index: int
    label_smoothing: float
    reduction: str


def cross_entropy(rows: Rows) -> Tensor:
    logits, tags, counted, weight = _unpack(rows)
    bad = find_bad_tags(rows.tags, counted, logits.shape[-1])
    surprise = -logits.log_softmax(-1)
    losses = (1 - rows.label_smoothing) * weight[tags] * pick(surprise, tags)
    if rows.label_smoothing > 0:
        losses = losses + rows.label_smoothing * (weight * surprise).mean(-1)
    losses = (losses * torch.where(bad, torch.nan, 1)).where(counted, 0)
    if rows.reduction != "none":
        total = weight[tags].where(counted, 0).sum()
        losses = losses.sum() * reduction_factor(total, rows.reduction)
    return losses.to(result_dtype(rows.logits))


def statistics(rows: Rows) -> Tensor:
    """What the fused forward keeps for its backward: two numbers a row, and one factor."""
    logits, tags, counted, weight = _unpack(rows)
    largest = logits.amax(-1, keepdim=True)
    pairs = torch.cat([largest, (logits - largest).exp().sum(-1, keepdim=True)], -1)
    factor = reduction_factor(weight[tags].where(counted, 0).sum(), rows.reduction)
    flat = torch.cat([pairs.where(counted[..., None], 0).flatten(), factor[None]])
    return flat.to(result_dtype(rows.logits))


def _unpack(rows: Rows) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Wide logits that are 0 where ignored, tags in range, the counted rows, and the weights."""
    num_tags, wide = rows.logits.shape[-1], widest_dtype(rows.logits)
    counted = counted_positions(rows.tags, rows.mask, rows.ignore_index)
    logits = rows.logits.to(wide).where(counted[..., None], 0)
    weight = logits.new_ones(num_tags) if rows.weight is None else rows.weight.to(wide)
    return logits, rows.tags.clamp(0, num_tags - 1), counted, weight


def reduction_factor(total: Tensor, reduction: str) -> Tensor:
    """What the sum of the losses is multiplied by, given the sum of the counted tags' weights."""
    if reduction == "mean":
        return 1 / total
    if reduction == "token_mean":
        return (total != 0) / total.where(total != 0, 1)
    return torch.ones_like(total)
