"""The fused cross-entropy."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._inputs import checks_before_launch, counted_positions, find_bad_tags, result_dtype
from .._ops import Backward, Gradients, Kernels, Operation, register, run_on
from .._torch import transforms_allowed
from . import fallback, reference
from .reference import Rows


@register("seqlabel_fast::cross_entropy")
@dataclass
class CrossEntropy(Operation):
    rows: Rows

    outputs = ("loss", "statistics")
    differentiable_outputs = ("loss",)
    kept_outputs = ("statistics",)
    differentiable_inputs = ("logits",)

    def allocate(self) -> tuple[Tensor, Tensor]:
        rows = self.rows
        statistics = empty_statistics(rows.logits, rows.tags)
        return statistics.new_empty(rows.tags.shape if rows.reduction == "none" else ()), statistics

    def launch(self, kernels: Kernels, outputs: tuple[Tensor, Tensor]) -> None:
        rows = self.rows
        if checks_before_launch():
            counted = counted_positions(rows.tags, rows.mask, rows.ignore_index)
            find_bad_tags(rows.tags, counted, rows.logits.shape[-1])
        kernels.cross_entropy(rows, *outputs)

    def allocate_gradients(self) -> Gradients:
        return (empty_gradient(self.rows.logits),)

    def launch_backward(
        self, kernels: Kernels, gradients: Gradients, upstream: Tensor, statistics: Tensor
    ) -> None:
        flat = upstream.reshape(-1) if upstream.dim() > 1 else upstream
        kernels.cross_entropy_backward(self.rows, statistics, flat, *gradients)

    def fallback(self) -> tuple[Tensor, Tensor]:
        if fallback.would_drift(self.rows.logits):
            return run_on(self, fallback.KERNELS, self.arguments())
        weight = self.rows.weight
        if weight is not None and weight.requires_grad:
            return self.reference()
        loss = fallback.short_rows(self.rows)
        return loss, loss.new_zeros(())  # only kernels read the statistics

    def fallback_gradients(self, upstream: Tensor, statistics: Tensor) -> Tensor:
        if fallback.would_drift(self.rows.logits):
            return Backward((upstream,), (statistics,), self).compute(fallback.KERNELS)
        with transforms_allowed(), torch.enable_grad():
            logits = self.rows.logits.detach().requires_grad_()
            loss, _ = CrossEntropy(self.rows._replace(logits=logits)).fallback()
            return torch.autograd.grad(loss, logits, upstream)[0]

    def reference(self) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            statistics = reference.statistics(self.rows)
        return reference.cross_entropy(self.rows), statistics

    def reference_to_differentiate(self, statistics: Tensor) -> tuple[Tensor]:
        return (reference.cross_entropy(self.rows),)


def empty_statistics(logits: Tensor, tags: Tensor) -> Tensor:
    return logits.new_empty(2 * tags.numel() + 1, dtype=result_dtype(logits))


def empty_gradient(logits: Tensor) -> Tensor:
    """In PyTorch's (N, K, T) layout if the logits are, or autograd would copy it there."""
    if logits.is_contiguous():
        return torch.empty_like(logits)
    *_, length, num_tags = shape = logits.shape
    if logits.stride(-2) == 1 and logits.stride(-1) != 1:
        return logits.new_empty_strided(shape, (length * num_tags, 1, length)[-len(shape) :])
    return logits.new_empty(shape)
