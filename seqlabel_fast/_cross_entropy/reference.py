"""The cross-entropy's input, and its definition in differentiable PyTorch and the widest dtype."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._inputs import counted_positions, divisor, find_bad_tags, pick, widest_dtype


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

    def divisor(self, weights: Tensor) -> Tensor:
        """Of the summed losses, given each counted tag's weight and zeros for the others."""
        return divisor(self.reduction, weights.sum(), 0 if self.reduction == "mean" else torch.inf)


def result_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype is torch.float64 else torch.float32


def cross_entropy(rows: Rows) -> tuple[Tensor, Tensor]:
    """The loss, and what the fused forward keeps: two numbers a row, and one factor."""
    num_tags, wide, counted = rows.logits.shape[-1], widest_dtype(rows.logits), rows.counted()
    bad, tags = find_bad_tags(rows.tags, counted, num_tags), rows.tags.clamp(0, num_tags - 1)
    logits = rows.logits.to(wide).where(counted[..., None], 0)
    weight = logits.new_ones(num_tags) if rows.weight is None else rows.weight.to(wide)
    surprise = -logits.log_softmax(-1)
    losses = (1 - rows.label_smoothing) * weight[tags] * pick(surprise, tags)
    if rows.label_smoothing > 0:
        losses = losses + rows.label_smoothing * (weight * surprise).mean(-1)
    losses = (losses * torch.where(bad, torch.nan, 1)).where(counted, 0)
    factor, dtype = 1 / rows.divisor(weight[tags].where(counted, 0)), result_dtype(rows.logits)
    loss = losses if rows.reduction == "none" else losses.sum() * factor

    largest, total = logits.detach().amax(-1), surprise.detach().amin(-1).exp()
    pairs = torch.stack([largest, total], -1).where(counted[..., None], 0)
    return loss.to(dtype), torch.cat([pairs.flatten(), factor.detach()[None]]).to(dtype)
