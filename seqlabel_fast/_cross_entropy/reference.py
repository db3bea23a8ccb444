"""The cross-entropy's input, and its definition in differentiable PyTorch and the widest dtype."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._inputs import counted_positions, divisor, find_bad_tags, widest_dtype


class Rows(NamedTuple):
    """The one form that every backend takes. `token_mean` is `mean`, but 0 in place of 0 / 0."""

    logits: Tensor  # (N, K) or (B, T, K)
    tags: Tensor  # (N,) or (B, T) int64
    mask: Tensor | None  # like tags, bool or uint8
    weight: Tensor | None  # (K,)
    ignore_index: int
    label_smoothing: float
    reduction: str

    def counted(self) -> Tensor:
        return counted_positions(self.tags, self.mask, self.ignore_index)


def result_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype is torch.float64 else torch.float32


def loss_from(rows: Rows, logs: Tensor) -> tuple[Tensor, Tensor]:
    """The loss for these log-probabilities, and what its sum has been divided by."""
    num_tags, counted, smoothing = logs.shape[-1], rows.counted(), rows.label_smoothing
    bad, tags = find_bad_tags(rows.tags, counted, num_tags), rows.tags.clamp(0, num_tags - 1)
    weight = logs.new_ones(num_tags) if rows.weight is None else rows.weight.to(logs.dtype)
    weights = weight[tags].where(counted, 0)
    losses = -weights.masked_fill(bad, torch.nan) * logs.gather(-1, tags[..., None]).squeeze(-1)
    if smoothing > 0:
        losses = (1 - smoothing) * losses - smoothing / num_tags * (weight * logs).sum(-1)
    losses = losses.where(counted, 0)
    by = divisor(rows.reduction, weights.sum(), 0 if rows.reduction == "mean" else torch.inf)
    return losses if rows.reduction == "none" else losses.sum() * (1 / by), by


def cross_entropy(rows: Rows) -> tuple[Tensor, Tensor]:
    """The loss, and what the fused forward keeps: two numbers a row, and one factor."""
    counted, dtype = rows.counted()[..., None], result_dtype(rows.logits)
    logits = rows.logits.to(widest_dtype(rows.logits)).where(counted, 0)
    loss, by = loss_from(rows, logs := logits.log_softmax(-1))
    pairs = torch.stack([logits.amax(-1), (-logs.amax(-1)).exp()], -1).where(counted, 0)
    return loss.to(dtype), torch.cat([pairs.flatten(), 1 / by[None]]).detach().to(dtype)
