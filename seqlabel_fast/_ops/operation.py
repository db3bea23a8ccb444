"""What an operation must say about itself, and the backward operation that follows from that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar, get_type_hints

import torch
from torch import SymInt, Tensor

from .._torch import below_autograd, transforms_allowed
from .table import REGISTERED, Kernels

Arguments = tuple[Any, ...]  # flat, in the order of a schema: tensors or None, then options
Outputs = Any  # a tensor, or a tuple of them
Gradients = tuple[Tensor, ...]
Derivatives = tuple[Callable[[], Tensor], Gradients]  # the first is seldom needed
Kind = TypeVar("Kind", bound=type["Operation"])

_TENSORS: dict[object, str] = {Tensor: "Tensor", Tensor | None: "Tensor?"}
_TYPES = _TENSORS | {bool: "bool", int: "int", int | SymInt: "SymInt", float: "float", str: "str"}


class Declined(Exception):
    """A fallback leaves this call to the reference."""


class Operation:
    """One call of a kernel: a dataclass of its arguments, the first a `NamedTuple` of several.

    Its schema, fake kernel, backward operator and autograd node follow from the fields and from
    the attributes and methods below. `run` carries it out.
    """

    outputs: ClassVar[tuple[str, ...]] = ("result",)
    differentiable_outputs: ClassVar[tuple[str, ...]] = ("result",)
    kept_outputs: ClassVar[tuple[str, ...]] = ()  # which the backward kernel reads
    # The leading tensors, whose gradients that kernel gives. For any other the reference runs.
    differentiable_inputs: ClassVar[tuple[str, ...]] = ()
    # Which of those want one, where autograd calls the kernel directly. The others' may be None.
    needed: tuple[bool, ...] | None = None
    # PyTorch code that stands in for the kernels where the table says so.
    fallback: ClassVar[Any] = None
    # The rule for `vmap`. Without one, the reference serves `torch.func` and double backward.
    fold: ClassVar[Callable[..., Any] | None] = None

    # Set by `described` and `register`.
    name: ClassVar[str]
    plain: ClassVar[Any]  # the reference, as a function of the fields
    group: ClassVar[Any]
    first_field: ClassVar[str]
    other_fields: ClassVar[list[str]]
    schema: ClassVar[dict[str, str]]
    tensor_count: ClassVar[int]
    backward: ClassVar[type["Backward"]]
    operator: ClassVar[Callable[..., Outputs]]

    def row(self) -> str:
        """In the table of what runs where."""
        return self.name

    def allocate(self) -> Outputs:
        """The empty outputs. This is also the fake kernel."""
        raise NotImplementedError

    def launch(self, kernels: Kernels, outputs: Any) -> None:
        raise NotImplementedError

    def allocate_gradients(self) -> Gradients:
        """An empty gradient for each differentiable input, even for one that is None."""
        raise NotImplementedError

    def launch_backward(self, *arguments: Any, **named: Any) -> None:
        """Takes the kernels, the gradients to fill, the upstream gradients and the kept outputs."""
        raise NotImplementedError

    def with_gradients(self, kernels: Kernels) -> tuple[Tensor, Gradients] | None:
        """The one output and gradients that only need scaling, if that costs less than apart."""
        return None

    def reference(self) -> Outputs:
        """The outputs in plain, differentiable PyTorch."""
        return self.plain(*(getattr(self, name) for name in (self.first_field, *self.other_fields)))

    def definition(self, *kept: Any, **named: Any) -> Gradients:
        """Of those, the differentiable ones, for which the kept ones may save work."""
        each = zip(self.outputs, as_tuple(self.reference()), strict=True)
        return tuple(x for name, x in each if name in self.differentiable_outputs)

    def second_derivatives(self, backward: "Backward", direction: Gradients) -> Derivatives | None:
        """Those of the output and of its gradients along a direction, or None for the reference."""
        return None

    def arguments(self) -> Arguments:
        arguments = getattr(self, self.first_field)[:]
        for name in self.other_fields:
            arguments += (getattr(self, name),)
        return arguments

    @classmethod
    def rebuild(cls, arguments: Arguments) -> Any:
        size = len(cls.group._fields)
        return cls(cls.group(*arguments[:size]), *arguments[size:])  # type: ignore[call-arg]

    def by_operator(self) -> Outputs:
        """The outputs, with autograd, for a call that must meet the dispatcher."""
        return self.operator(*self.arguments())

    def compute(self, kernels: Any) -> Outputs:
        """The outputs, with no autograd, by these kernels or by the REGISTERED operator."""
        if kernels is REGISTERED:
            with below_autograd():
                return self.operator(*self.arguments())
        outputs = self.allocate()
        self.launch(kernels, outputs)
        return outputs

    def differentiate(self, upstreams: Arguments, kept: Gradients, needed: Sequence[bool]) -> Any:
        """The gradient of each needed argument, by the definition."""
        arguments = self.arguments()

        def with_changes(changed: dict[int, Tensor]) -> Gradients:
            mixed = tuple(changed.get(index, x) for index, x in enumerate(arguments))
            return self.rebuild(mixed).definition(*kept)

        with transforms_allowed():
            inputs = {index: arguments[index] for index, wanted in enumerate(needed) if wanted}
            outputs, backward = torch.func.vjp(with_changes, inputs)[:2]
            each = zip(outputs, upstreams, strict=True)
            given = [torch.zeros_like(x) if u is None else u.to(x.dtype) for x, u in each]
            [found] = backward(tuple(given))
        return [found.get(index) for index in range(len(needed))]


@dataclass
class Backward(Operation):
    """A backward pass as an operation, so that a graph holds it whole and unrolls no loop."""

    upstreams: Arguments  # for each differentiable output; if there are several, any may be None
    kept: Gradients
    forward: Operation

    of: ClassVar[type[Operation]]

    def arguments(self) -> Arguments:
        return (*self.upstreams, *self.kept, *self.forward.arguments())

    @classmethod
    def rebuild(cls, arguments: Arguments) -> Any:
        kept = len(cls.of.differentiable_outputs)
        inputs = kept + len(cls.of.kept_outputs)
        return cls(arguments[:kept], arguments[kept:inputs], cls.of.rebuild(arguments[inputs:]))

    def row(self) -> str:
        return self.forward.row()

    def allocate(self) -> Outputs:
        return unpacked(self.forward.allocate_gradients())

    def launch(self, kernels: Kernels, outputs: Outputs) -> None:
        self.forward.launch_backward(kernels, as_tuple(outputs), *self.upstreams, *self.kept)

    def reference(self) -> Outputs:
        empty = self.forward.allocate_gradients()
        needed = [x is not None for x in self.forward.arguments()[: len(empty)]]
        found = self.forward.differentiate(self.upstreams, self.kept, needed)
        each = zip(found, empty, strict=True)
        return unpacked(tuple(like.zero_() if x is None else x.to(like.dtype) for x, like in each))

    def differentiate(self, upstreams: Arguments, kept: Gradients, needed: Sequence[bool]) -> Any:
        if not any(needed[1 + len(self.kept) + len(upstreams) :]):
            each = zip(upstreams, self.forward.allocate_gradients(), strict=True)
            direction = tuple(like.zero_() if x is None else x for x, like in each)
            if found := self.forward.second_derivatives(self, direction):
                slope, curvature = found
                return slope() if needed[0] else None, *[None] * len(self.kept), *curvature
        return super().differentiate(upstreams, kept, needed)


def described(kind: Kind) -> Kind:
    """Reads an operation's schema from its fields, and gives it its `Backward`."""
    hints = get_type_hints(kind)
    first, *others = (field.name for field in fields(kind))  # type: ignore[arg-type]
    kind.first_field, kind.other_fields, kind.group = first, others, hints[first]
    types = get_type_hints(kind.group) | {name: hints[name] for name in others}
    kind.schema = {name: _TYPES[hint] for name, hint in types.items()}
    kind.tensor_count = sum(hint in _TENSORS for hint in types.values())
    if any(hint in _TENSORS for hint in [*types.values()][kind.tensor_count :]):
        raise TypeError(f"{kind.__name__} must list its tensors before its options")
    upstreams = {f"upstream_{name}": "Tensor?" for name in kind.differentiable_outputs}
    own = upstreams if len(upstreams) > 1 else {"upstream": "Tensor"}
    own |= dict.fromkeys(kind.kept_outputs, "Tensor")

    class Its(Backward):
        of, fold, fallback = kind, kind.fold, kind.fallback
        outputs = differentiable_outputs = kind.differentiable_inputs
        schema, tensor_count = own | kind.schema, len(own) + kind.tensor_count

    kind.backward = Its
    return kind


def as_tuple(outputs: Outputs) -> Gradients:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def unpacked(outputs: Gradients) -> Outputs:
    """As an operator returns them."""
    return outputs if len(outputs) > 1 else outputs[0]
