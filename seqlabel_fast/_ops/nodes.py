"""The nodes that an operation leaves in the autograd graph.

They are in the old style, without `setup_context`, which would cost as much as a small kernel.
A node keeps no operation, only its tensors as saved tensors, so that checkpointing can free them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._torch import direct_apply, is_symbolic_zero, is_transformed, needs_dispatcher
from .backward import Backward
from .operation import Operation, Outputs, Runner
from .signature import Arguments
from .table import REGISTERED

# One input of the node, since each would cost time. The arguments are the operation's, flat.
Call = tuple[Operation, Runner, Arguments]
InputGradients = tuple[Tensor | None, ...]


class DeferredGradients(Function):
    """Computes the gradients when they are asked for."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor | None) -> Outputs:
        operation, kernels, _ = call
        outputs = operation.compute(kernels)
        ctx.set_materialize_grads(False)
        _save(ctx, call, *operation.sort_outputs(ctx, outputs))
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> InputGradients:
        upstreams = ctx.kind.select_differentiable(upstreams)
        if len(upstreams) == 1 and upstreams[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        backward = _restore(ctx, upstreams)
        if ctx.kernels is REGISTERED or not are_plain(upstreams):
            return _needed(ctx, without_kernels(backward))
        backward.forward.needed = ctx.needs_input_grad[1:]
        return _needed(ctx, backward.compute(ctx.kernels))


class PrecomputedGradients(Function):
    """Computes a result together with its gradients, and scales them when they are asked for."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor | None) -> Tensor:
        operation, kernels, _ = call
        assert kernels is not REGISTERED
        result, ctx.gradients = operation.compute_with_gradients(kernels)
        _save(ctx, call)
        return result

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> InputGradients:
        if not are_plain(upstreams):
            return _needed(ctx, without_kernels(_restore(ctx, upstreams)))
        # Handed over, so that autograd can keep them without a copy. A second backward through a
        # retained graph computes them again.
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None:
            _, gradients = _restore(ctx, upstreams).forward.compute_with_gradients(ctx.kernels)
        return _needed(ctx, ctx.kind.rescale(ctx.kernels, *upstreams, gradients))


defer_gradients = direct_apply(DeferredGradients)
precompute_gradients = direct_apply(PrecomputedGradients)


def _save(ctx: Any, call: Call, *kept: Tensor) -> None:
    operation, ctx.kernels, arguments = call
    count = operation.signature.tensor_count
    ctx.kind, ctx.options = type(operation), arguments[count:]
    ctx.save_for_backward(*kept, *arguments[:count])


def _restore(ctx: Any, upstreams: tuple[Tensor | None, ...]) -> Backward:
    return Backward.rebuild(ctx.kind, upstreams + ctx.saved_tensors + ctx.options)


def are_plain(upstreams: tuple[Tensor | None, ...]) -> bool:
    """Whether the forward's kernels can take them from here, with no graph to record."""
    if torch.is_grad_enabled() or needs_dispatcher(upstreams) or is_transformed():
        return False
    for upstream in upstreams:  # noqa: SIM110, since `any` would take 2% of a small call
        if is_symbolic_zero(upstream):
            return False
    return True


def without_kernels(backward: Backward) -> Outputs:
    if torch.is_grad_enabled() or is_transformed():  # the first is create_graph=True
        return backward.forward.compose(backward)
    return backward.operator(*backward.arguments())


def _needed(ctx: Any, gradients: Outputs) -> InputGradients:
    if not isinstance(gradients, tuple):
        return None, gradients
    needed = ctx.needs_input_grad[1:]
    if all(needed):
        return None, *gradients
    return None, *(grad if need else None for grad, need in zip(gradients, needed, strict=True))
