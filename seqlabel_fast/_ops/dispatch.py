"""Runs an operation, and registers it with PyTorch for the calls that cannot go straight there."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from .._inputs import check_dense
from .._torch import any_requires_grad, is_transformed
from .backends import kernels_for, route
from .nodes import composed, keepable, record
from .operation import Arguments, Declined, Kind, Operation, Outputs, as_tuple, described
from .table import FALLBACK, REFERENCE, REGISTERED, Way


def run(operation: Operation) -> Outputs:
    """The operation's outputs, with their gradients tracked."""
    arguments = operation.arguments()
    way = route(arguments[: operation.tensor_count], operation.row())
    if type(way) is not Way:
        return _track(operation, way, arguments)
    if way is REGISTERED:
        return operation.by_operator()
    if way is FALLBACK:
        with suppress(Declined):
            return _track(operation, operation.fallback, arguments)
    return composed(operation) if is_transformed() else operation.reference()


def _track(operation: Operation, kernels: Any, arguments: Arguments) -> Outputs:
    wanted = operation.differentiable_outputs and torch.is_grad_enabled()
    if not (wanted and any_requires_grad(*arguments)):
        return operation.compute(kernels)
    count = len(operation.differentiable_inputs)
    if any_requires_grad(*arguments[count:]):
        return operation.reference()
    if arguments[0].is_inference():
        arguments = (keepable(arguments[0]), *arguments[1:])
    return record((operation, kernels, arguments), *arguments[:count])


def register(name: str, plain: Any = None, backward: Any = None) -> Callable[[Kind], Kind]:
    """Makes an `Operation`, which `plain` defines, the operator `namespace::name`.

    Its backward pass becomes the operator `name_backward`, unless a function is given for that.
    """

    def decorate(kind: Kind) -> Kind:
        described(kind).name = name.partition("::")[2]
        _define(name, kind)
        if plain:
            kind.plain = staticmethod(plain)
        if backward:
            kind.backward.operator = staticmethod(backward)
        elif kind.differentiable_inputs:
            _define(f"{name}_backward", kind.backward)
        return kind

    return decorate


def _define(name: str, kind: type[Operation]) -> None:
    def with_autograd(*arguments: object) -> Outputs:
        operation = kind.rebuild(arguments)
        if is_transformed():
            return operation.reference()
        return _track(operation, REGISTERED, arguments)

    def on_any_device(*arguments: object) -> Outputs:
        for key, argument in zip(kind.schema, arguments, strict=True):
            if isinstance(argument, Tensor):
                check_dense(key, argument)
        operation = kind.rebuild(arguments)
        way = kernels_for(next(x for x in arguments if isinstance(x, Tensor)), operation.row())
        if way is not REFERENCE and way is not REGISTERED:
            with suppress(Declined):
                return operation.compute(kind.fallback if way is FALLBACK else way)
        outputs = operation.allocate()  # with the strides that the fake kernel promised
        for output, value in zip(as_tuple(outputs), as_tuple(operation.reference()), strict=True):
            output.copy_(value)
        return outputs

    def without_values(*arguments: object) -> Outputs:
        outputs = kind.rebuild(arguments).allocate()
        has_meta = any(isinstance(x, Tensor) and x.is_meta for x in arguments)
        if has_meta and not all(x.is_meta for x in as_tuple(outputs)):  # they would pass as real
            raise RuntimeError("Expected all tensors to be on the same device, but some are meta")
        return outputs

    declarations = ", ".join(f"{hint} {key}" for key, hint in kind.schema.items())
    schema = f"({declarations}) -> ({', '.join(['Tensor'] * len(kind.outputs))})"
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, "default", on_any_device)
    torch.library.impl(name, "Autograd", with_autograd)
    torch.library.register_fake(name, without_values)
    namespace, short_name = name.split("::")
    kind.operator = getattr(getattr(torch.ops, namespace), short_name).default
