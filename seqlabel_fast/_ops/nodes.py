"""The node that an operation leaves in the autograd graph, also under `grad` and `vmap`.

There, and in a backward pass that keeps its graph, a `Backward` leaves the same node. So each
derivative is again an operation, and the reference runs only once one is asked for that has no
kernel. The node is in the old style, as `setup_context` would cost as much as a small kernel.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .._torch import (
    Tensors,
    any_requires_grad,
    beneath_grad,
    direct_apply,
    is_reverse_mode,
    is_symbolic_zero,
    is_transformed,
    needs_dispatcher,
    through_transforms,
)
from .backends import kernels_for, route, this_thread
from .operation import Arguments, Backward, Declined, Operation, Outputs, as_tuple, unpacked
from .table import REGISTERED, Way


class Node(Function):
    """Its first input is an operation, its kernels and its arguments; each input costs time.

    It keeps no operation, only the tensors as saved tensors, so that checkpointing can free them.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Any, Arguments], *inputs: Any) -> Outputs:
        operation, kernels, arguments = call
        kind, count = type(operation), operation.tensor_count
        options, gradients, kept = arguments[count:], None, []
        if kernels is None:  # a `grad` is on, and what lies beneath it finds the kernels
            outputs = unpacked(beneath_grad(Form(kind, options).apply, inputs))
        elif kernels is not REGISTERED and (both := operation.with_gradients(kernels)):
            outputs, gradients = both
        else:
            outputs = operation.compute(kernels)
        if gradients is None:
            ctx.set_materialize_grads(False)
        if len(kind.outputs) > 1:
            constants = []
            for name, output in zip(kind.outputs, outputs, strict=True):
                if name in kind.kept_outputs:
                    kept.append(output)
                if name not in kind.differentiable_outputs:
                    constants.append(output)
            ctx.mark_non_differentiable(*constants)
        ctx.save_for_backward(*arguments[:count], *kept)
        ctx.call = kind, options, kernels, gradients and [gradients]
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstreams: Any) -> tuple[Tensor | None, ...]:
        kind, options, kernels, precomputed = ctx.call
        needed = ctx.needs_input_grad[1:]
        if len(upstreams) > 1:
            upstreams = (*[upstreams[kind.outputs.index(x)] for x in kind.differentiable_outputs],)
        if upstreams[0] is None and all(x is None for x in upstreams):
            return (None,) * (1 + len(needed))
        has_kernel = not any(needed[len(kind.differentiable_inputs) :])
        is_direct = has_kernel and kernels not in (None, REGISTERED) and are_plain(upstreams)
        if is_direct and precomputed:
            # Handed over, so that autograd can keep them without a copy.
            return _scaled(kernels, upstreams[0], precomputed.pop(), needed)
        saved, count = ctx.saved_tensors, kind.tensor_count
        operation, kept = kind.rebuild(saved[:count] + options), saved[count:]
        if not has_kernel:
            gradients = operation.differentiate(upstreams, kept, needed)
        elif not is_direct:
            backward = kind.backward(upstreams, kept, operation)
            gradients = as_tuple(without_kernels(backward) if kernels else composed(backward))
        elif precomputed is not None:  # a second pass through a retained graph
            return _scaled(kernels, upstreams[0], operation.with_gradients(kernels)[1], needed)
        else:
            operation.needed = needed
            gradients = operation.allocate_gradients()
            try:
                operation.launch_backward(kernels, gradients, *upstreams, *kept)
            except Declined:
                gradients = operation.differentiate(upstreams, kept, needed)
        return _only(needed, gradients)


record = direct_apply(Node)


def _scaled(kernels: Any, upstream: Tensor, gradients: Tensors, needed: Arguments) -> Arguments:
    (kernels.rescale_sequences if upstream.dim() else kernels.rescale)(upstream, gradients)
    return _only(needed, gradients)


def _only(needed: Sequence[bool], gradients: Sequence[Tensor | None]) -> Arguments:
    if len(needed) == len(gradients) and all(needed):
        return None, *gradients
    return None, *[x if is_needed else None for x, is_needed in zip_longest(gradients, needed)]


def keepable(tensor: Any) -> Any:
    """Autograd may not keep what was made in inference mode, as by a frozen encoder."""
    return tensor.clone() if tensor is not None and tensor.is_inference() else tensor


def are_plain(upstreams: Arguments) -> bool:
    """Whether the forward's kernels can take them from here, with no graph to record."""
    if torch.is_grad_enabled() or needs_dispatcher(upstreams) or is_transformed():
        return False
    for upstream in upstreams:  # noqa: SIM110, since `any` would take 2% of a small call
        if is_symbolic_zero(upstream):
            return False
    return True


def without_kernels(backward: Backward) -> Outputs:
    if torch.is_grad_enabled() or is_transformed():  # the first is create_graph=True
        return composed(backward)
    return backward.operator(*backward.arguments())


def composed(operation: Operation) -> Outputs:
    """Its outputs, from which any derivative can go on: by kernels, if they can serve here."""
    arguments, count = operation.arguments(), operation.tensor_count
    tensors = arguments[:count]
    if (
        operation.fold is None
        or this_thread.wants_reference
        or needs_dispatcher(() if is_transformed() else tensors)
        or not is_reverse_mode()
        or isinstance(kernels_for(tensors[0], operation.row()), Way)
    ):
        return operation.reference()
    return unpacked(Form(type(operation), arguments[count:]).apply(tensors))


class Form(NamedTuple):
    """An operation less its tensors, which each transform unwraps in turn."""

    kind: Any
    options: Arguments

    def of(self, tensors: Sequence[Any]) -> Any:
        return self.kind.rebuild((*tensors, *self.options))

    def apply(self, tensors: Sequence[Any]) -> Tensors:
        return through_transforms(tensors, self._record, self._batched)

    def _record(self, tensors: Sequence[Any]) -> Tensors:
        operation, kernels = self.of(tensors), None
        if not is_transformed():
            kernels = route(tensors, operation.row())
            if isinstance(kernels, Way) or any(map(is_symbolic_zero, tensors)):
                return as_tuple(operation.reference())
            if not any_requires_grad(*tensors):
                return as_tuple(operation.compute(kernels))
        arguments = (*map(keepable, tensors), *self.options)
        return as_tuple(record((operation, kernels, arguments), *tensors))

    def _batched(self, tensors: Sequence[Any], axes: Sequence[int | None], size: int) -> Tensors:
        """One call if the operation can fold the examples into it, else one for each."""
        named, mapped = dict(zip(self.kind.schema, tensors, strict=False)), {}
        for (name, x), axis in zip(named.items(), axes, strict=True):
            if axis is not None:
                mapped[name] = x.movedim(axis, 0) if axis else x
        if outputs := self.kind.fold(self, named, mapped, size):
            return outputs
        examples = (named | {name: x[i] for name, x in mapped.items()} for i in range(size))
        results = [self.apply([*example.values()]) for example in examples]
        return tuple(map(torch.stack, zip(*results, strict=True)))
