"""The reduced losses as `torch.compile` sees them: operators that also give their gradients.

A graph can hand only tensors from its forward to its backward. With the plain operators, the
backward would have to run the forward recursion again.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._ops import (
    REGISTERED,
    Backward,
    Gradients,
    Kernels,
    Operation,
    Outputs,
    register,
    route,
    run,
    scaled,
)
from .._torch import is_exporting
from .sums import ForwardBackward, Loss, PartialLoss, Wanted


class WithGradients(ForwardBackward):
    """The result, and then its gradients, which the backward only scales."""

    plain: ClassVar[type[ForwardBackward]]

    kept_outputs = ("emissions_gradient", "transitions_gradient", "start_gradient", "end_gradient")
    outputs = ("result", *kept_outputs)
    has_backward_kernel = False

    def row(self) -> str:
        return self._plain().row()

    def allocate(self) -> Outputs:
        if self.reduction == "none":
            raise ValueError("only a reduced loss comes with its gradients, not reduction='none'")
        return super().allocate(), *self.allocate_gradients()

    def launch(self, kernels: Kernels, outputs: Outputs) -> None:
        result, *gradients = outputs
        self.fill(kernels, Wanted(None, result, tuple(gradients)))

    @staticmethod
    def backward_operator(upstream: Tensor, *kept_and_inputs: Any) -> Gradients:
        """In plain operators, which a compiler fuses."""
        each = zip(WithGradients.kept_outputs, kept_and_inputs, strict=False)
        return tuple(scaled(gradient, upstream) for _, gradient in each)

    def compose(self, call: Operation) -> Outputs:
        return call.reference()

    def precomputes_gradients(self, kernels: Kernels) -> bool:
        return False

    def reference(self) -> Outputs:
        plain = self._plain()
        result = plain.reference()
        gradients = Backward((torch.ones_like(result),), (), plain).reference()
        return result, *(gradient.detach() for gradient in gradients)

    def reference_to_differentiate(self, *kept: Tensor) -> tuple[Tensor]:
        return (self._plain().reference(),)

    def _plain(self) -> ForwardBackward:
        plain: ForwardBackward = self.plain.signature.rebuild(self.arguments())
        return plain


@register("seqlabel_fast::crf_loss_with_gradients")
@dataclass
class LossWithGradients(WithGradients, Loss):
    plain = Loss


@register("seqlabel_fast::crf_partial_loss_with_gradients")
@dataclass
class PartialLossWithGradients(WithGradients, PartialLoss):
    plain = PartialLoss


def run_loss(loss: Loss | PartialLoss) -> Tensor:
    """`run`, but a graph that is compiled for training gets the operator with gradients."""
    if not (torch.compiler.is_compiling() and _is_for_training(loss)):
        return run(loss)
    kind = LossWithGradients if isinstance(loss, Loss) else PartialLossWithGradients
    return run(kind.signature.rebuild(loss.arguments()))[0]


def _is_for_training(loss: Loss | PartialLoss) -> bool:
    """An exported graph keeps the plain operator, since it may never be differentiated."""
    if loss.reduction == "none" or is_exporting() or not torch.is_grad_enabled():
        return False
    wanted = any(scores is not None and scores.requires_grad for scores in loss.chain.scores())
    return wanted and route(loss.chain, loss.row()) is REGISTERED
