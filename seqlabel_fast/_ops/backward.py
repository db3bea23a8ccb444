"""An operation's backward pass, as an operation: so a graph holds it whole, and unrolls no loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._torch import transforms_allowed
from .operation import Gradients, Operation, Outputs, as_tuple
from .signature import Arguments
from .table import Kernels


@dataclass
class Backward(Operation):
    upstreams: tuple[Tensor | None, ...]  # one for each of the forward's differentiable outputs
    kept: tuple[Tensor, ...]
    forward: Operation

    @staticmethod
    def declarations(forward: type[Operation]) -> list[str]:
        upstreams = [f"Tensor? upstream_{name}" for name in forward.differentiable_outputs]
        return [
            *(upstreams if len(upstreams) > 1 else ["Tensor upstream"]),
            *(f"Tensor {name}" for name in forward.kept_outputs),
            *forward.signature.declarations,
        ]

    @classmethod
    def rebuild(cls, forward: type[Operation], arguments: Arguments) -> "Backward":
        first_kept = len(forward.differentiable_outputs)
        first_input = first_kept + len(forward.kept_outputs)
        inputs = forward.signature.rebuild(arguments[first_input:])
        return cls(arguments[:first_kept], arguments[first_kept:first_input], inputs)

    def arguments(self) -> Arguments:
        return (*self.upstreams, *self.kept, *self.forward.arguments())

    @property
    def operator(self) -> Callable[..., Outputs]:  # type: ignore[override]
        return self.forward.backward_operator

    def allocate(self) -> Outputs:
        return _unpacked(self.forward.allocate_gradients())

    def launch(self, kernels: Kernels, outputs: Outputs) -> None:
        self.forward.launch_backward(kernels, as_tuple(outputs), *self.upstreams, *self.kept)

    def row(self) -> str:
        return self.forward.row()

    def fallback(self) -> Outputs:
        return self.forward.fallback_gradients(*self.upstreams, *self.kept)

    def reference(self) -> Outputs:
        return _unpacked(self.reference_to_differentiate())

    def reference_to_differentiate(self) -> Gradients:
        forward, names = self.forward, self.forward.differentiable_inputs
        arguments = forward.arguments()

        def differentiable(inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
            changed = (*map(inputs.get, names), *arguments[len(names) :])
            return forward.signature.rebuild(changed).reference_to_differentiate(*self.kept)

        inputs = {name: x for name, x in zip(names, arguments, strict=False) if x is not None}
        found = pull_back(differentiable, inputs, self.upstreams)
        return tuple(
            found[name].to(like.dtype) if name in found else torch.zeros_like(like)
            for name, like in zip(names, forward.allocate_gradients(), strict=True)
        )


def pull_back(
    function: Callable[[dict[str, Tensor]], tuple[Tensor, ...]],
    inputs: dict[str, Tensor],
    upstreams: tuple[Tensor | None, ...],
) -> dict[str, Tensor]:
    """The gradients of a plain definition by its named inputs."""
    with transforms_allowed():
        outputs, backward = torch.func.vjp(function, inputs)[:2]
        given = tuple(
            torch.zeros_like(output) if upstream is None else upstream.to(output.dtype)
            for output, upstream in zip(outputs, upstreams, strict=True)
        )
        return backward(given)[0]


def _unpacked(gradients: tuple[Tensor, ...]) -> Outputs:
    """As an operator returns them."""
    return gradients if len(gradients) > 1 else gradients[0]
