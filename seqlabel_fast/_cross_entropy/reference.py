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

    def places(self) -> Tensor:
        """The tags as an index for `gather`, in range even where they are bad or ignored."""
        return self.tags.clamp(0, self.logits.shape[-1] - 1)[..., None]

    def weights_like(self, x: Tensor) -> Tensor:
        return x.new_ones(self.logits.shape[-1]) if self.weight is None else self.weight.to(x.dtype)


def result_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype is torch.float64 else torch.float32


def weighted_sum(rows: Rows, logs: Tensor) -> Tensor | None:
    """Of each row, if it is smoothed."""
    if not rows.label_smoothing:
        return None
    return (logs if rows.weight is None else logs * rows.weights_like(logs)).sum(-1, keepdim=True)


def loss_from(rows: Rows, at_tags: Tensor, total: Tensor | None) -> tuple[Tensor, Tensor]:
    """From each tag's log-probability and the `weighted_sum` of all: the loss, and its divisor."""
    num_tags, counted, smoothing = rows.logits.shape[-1], rows.counted(), rows.label_smoothing
    weights = rows.weights_like(at_tags)[rows.places()[..., 0]].where(counted, 0)
    bad = find_bad_tags(rows.tags, counted, num_tags)
    losses = -weights.masked_fill(bad, torch.nan) * at_tags.squeeze(-1)
    if total is not None:
        losses = (1 - smoothing) * losses - smoothing / num_tags * total.squeeze(-1)
    losses = losses.where(counted, 0)
    by = divisor(rows.reduction, weights.sum(), 0 if rows.reduction == "mean" else torch.inf)
    return losses if rows.reduction == "none" else losses.sum() * (1 / by), by


def cross_entropy(rows: Rows) -> tuple[Tensor, Tensor]:
    """The loss, and what the fused forward keeps: two numbers a row, and one factor."""
    counted, dtype = rows.counted()[..., None], result_dtype(rows.logits)
    logits = rows.logits.to(widest_dtype(rows.logits)).where(counted, 0)
    logs = logits.log_softmax(-1)
    loss, by = loss_from(rows, logs.gather(-1, rows.places()), weighted_sum(rows, logs))
    pairs = torch.stack([logits.amax(-1), (-logs.amax(-1)).exp()], -1).where(counted, 0)
    return loss.to(dtype), torch.cat([pairs.flatten(), 1 / by[None]]).detach().to(dtype)
