"""Runs an operation, and registers it with PyTorch for the calls that cannot go straight there."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from .._inputs import check_dense
from .._torch import any_requires_grad, is_exporting, is_transformed
from .backends import available_backends, kernels_for
from .backward import Backward
from .nodes import defer_gradients, precompute_gradients
from .operation import Operation, Outputs, Runner, as_tuple
from .routing import route
from .signature import Arguments, Signature
from .table import FALLBACK, REFERENCE, REGISTERED, Way

Kind = TypeVar("Kind", bound=type[Operation])


def run(operation: Operation) -> Outputs:
    """The operation's outputs, with their gradients tracked."""
    signature = operation.signature
    arguments = signature.flatten(operation)
    way = route(arguments[: signature.tensor_count], operation.row())
    if way is REFERENCE:
        return operation.compose(operation) if is_transformed() else operation.reference()
    if way is REGISTERED:
        return operation.for_onnx() if is_exporting_to_onnx() else operation.operator(*arguments)
    return operation.fallback() if way is FALLBACK else run_on(operation, way, arguments)


def run_on(operation: Operation, kernels: Runner, arguments: Arguments) -> Outputs:
    """The same on these kernels, for which a fallback's module may stand in."""
    wanted = operation.differentiable_outputs and torch.is_grad_enabled()
    if not (wanted and any_requires_grad(*arguments)):
        return operation.compute(kernels)
    count = len(operation.differentiable_inputs)
    if any_requires_grad(*arguments[count:]):
        return operation.reference()
    first, *others = arguments
    if first.is_inference():  # a frozen encoder's output, which autograd may not keep
        arguments = (first.clone(), *others)
    precomputes = kernels is not REGISTERED and operation.precomputes_gradients(kernels)
    node = precompute_gradients if precomputes else defer_gradients
    return node((operation, kernels, arguments), *arguments[:count])


def is_exporting_to_onnx() -> bool:
    """The cheap questions come first, since `torch.onnx` is slow to import."""
    capturing = is_exporting() or torch.jit.is_tracing()
    return capturing and torch.onnx.is_in_onnx_export()


def register(name: str) -> Callable[[Kind], Kind]:
    """Makes a dataclass of `Operation` the operator `namespace::name`, and its `name_backward`."""

    def decorate(kind: Kind) -> Kind:
        signature = kind.signature = Signature(kind)
        kind.name = name.partition("::")[2]
        inputs = kind.differentiable_inputs
        if signature.tensor_names[: len(inputs)] != inputs:
            raise TypeError(f"{kind.__name__} must list its differentiable inputs first")
        kind.operator = _define(name, signature.declarations, len(kind.outputs), signature.rebuild)
        if inputs and kind.has_backward_kernel:
            declarations, rebuild = Backward.declarations(kind), partial(Backward.rebuild, kind)
            kind.backward_operator = _define(f"{name}_backward", declarations, len(inputs), rebuild)
        return kind

    return decorate


def _keep_for_kernels(operation: Operation, outputs: Outputs, device: torch.device) -> None:
    """The fallback fills no workspace. If it is only forced, a kernel may yet run the backward."""
    if available_backends(device)[0] != FALLBACK.value:
        each = zip(operation.outputs, outputs, operation.reference(), strict=True)
        for name, output, value in each:
            if name in operation.kept_outputs:
                output.copy_(value)


def _define(
    name: str, declarations: list[str], output_count: int, rebuild: Callable[[Arguments], Operation]
) -> Callable[..., Outputs]:
    names = [declaration.split()[-1] for declaration in declarations]

    def with_autograd(*arguments: object) -> Outputs:
        operation = rebuild(arguments)
        if is_transformed():
            return operation.reference()
        return run_on(operation, REGISTERED, arguments)

    def on_any_device(*arguments: object) -> Outputs:
        for argument_name, argument in zip(names, arguments, strict=True):
            if isinstance(argument, torch.Tensor):
                check_dense(argument_name, argument)
        operation = rebuild(arguments)
        first = next(x for x in arguments if isinstance(x, torch.Tensor))
        way = kernels_for(first, operation.row())
        if not isinstance(way, Way):
            outputs = operation.compute(way)
        else:
            values = operation.reference() if way is REFERENCE else operation.fallback()
            outputs = operation.allocate()  # with the strides that the fake kernel promised
            for output, value in zip(as_tuple(outputs), as_tuple(values), strict=True):
                output.copy_(value)
        if way is FALLBACK and operation.keeps_workspace():
            _keep_for_kernels(operation, outputs, first.device)
        return outputs

    def without_values(*arguments: object) -> Outputs:
        outputs = rebuild(arguments).allocate()
        has_meta = any(isinstance(x, torch.Tensor) and x.is_meta for x in arguments)
        if has_meta and not all(x.is_meta for x in as_tuple(outputs)):  # they would pass as real
            raise RuntimeError("Expected all tensors to be on the same device, but some are meta")
        return outputs

    returns = "Tensor" if output_count == 1 else f"({', '.join(['Tensor'] * output_count)})"
    schema = f"({', '.join(declarations)}) -> {returns}"
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, "default", on_any_device)
    torch.library.impl(name, "Autograd", with_autograd)
    torch.library.register_fake(name, without_values)
    namespace, short_name = name.split("::")
    return getattr(getattr(torch.ops, namespace), short_name).default
