"""What an operation must say about itself."""

from collections.abc import Callable
from math import isfinite
from typing import Any, ClassVar, Literal

from torch import Tensor

from .._torch import below_autograd
from .signature import Arguments, Signature
from .table import REGISTERED, Kernels, Way

Outputs = Any  # a tensor, or a tuple of them
Gradients = tuple[Tensor, ...]
Runner = Kernels | Literal[Way.REGISTERED]  # what can compute an operation inside a node


class Operation:
    """One call of a kernel. A subclass is a dataclass of its arguments, marked with `register`.

    Its schema, fake kernel, backward operator and autograd node follow from the fields and from
    the attributes and methods below. `run` carries it out.
    """

    outputs: ClassVar[tuple[str, ...]] = ("result",)
    differentiable_outputs: ClassVar[tuple[str, ...]] = ("result",)
    # The outputs that the backward kernel reads, in their order.
    kept_outputs: ClassVar[tuple[str, ...]] = ()
    # The leading tensors, whose gradients that kernel gives. For any other the reference runs.
    differentiable_inputs: ClassVar[tuple[str, ...]] = ()

    # Which of those want a gradient, where autograd calls the backward kernel directly. The others'
    # may then be None.
    needed: tuple[bool, ...] | None = None
    # Without one, the class defines `backward_operator` itself.
    has_backward_kernel: ClassVar[bool] = True

    # Set by `register`.
    name: ClassVar[str]
    signature: ClassVar[Signature]
    operator: ClassVar[Callable[..., Outputs]]
    backward_operator: ClassVar[Callable[..., Outputs]]

    def row(self) -> str:
        """In the table of what runs where."""
        return self.name

    def allocate(self) -> Outputs:
        """The empty outputs. This is also the fake kernel."""
        raise NotImplementedError

    def launch(self, kernels: Kernels, outputs: Any) -> None:
        """Fill the outputs."""
        raise NotImplementedError

    def allocate_gradients(self) -> Gradients:
        """An empty gradient for each differentiable input, even for one that is None."""
        raise NotImplementedError

    def launch_backward(self, *arguments: Any, **named: Any) -> None:
        """Takes the kernels, the gradients to fill, the upstream gradients and the kept outputs.

        Where there are several upstream gradients, any may be None.
        """
        raise NotImplementedError

    def precomputes_gradients(self, kernels: Kernels) -> bool:
        """Whether the one output costs less together with its gradients than apart."""
        return False

    def compute_with_gradients(self, kernels: Kernels) -> tuple[Tensor, Gradients]:
        raise NotImplementedError

    @staticmethod
    def rescale(kernels: Kernels, upstream: Tensor, gradients: Gradients) -> Gradients:
        """Applies the upstream gradient to those of `compute_with_gradients`, in place."""
        raise NotImplementedError

    def reference(self) -> Outputs:
        """The definition of the outputs, in differentiable PyTorch."""
        raise NotImplementedError

    def reference_to_differentiate(self, *kept: Any, **named: Any) -> tuple[Tensor, ...]:
        """The differentiable outputs by their definition, given the kept ones."""
        return self.select_differentiable(as_tuple(self.reference()))

    def compose(self, call: "Operation") -> Outputs:
        """This call or its `Backward`, under `torch.func` or where the latter keeps its graph."""
        return call.reference()

    def fallback(self) -> Outputs:
        """The outputs in tuned, differentiable PyTorch, where the table promises that."""
        raise NotImplementedError

    def fallback_gradients(self, *upstreams_and_kept: Any) -> Outputs:
        """What the registered backward gives there."""
        raise NotImplementedError

    @classmethod
    def keeps_workspace(cls) -> bool:
        """Whether the kept outputs are no results, and serve only the backward kernel."""
        are_results = set(cls.kept_outputs) & set(cls.differentiable_outputs)
        return bool(cls.kept_outputs) and cls.has_backward_kernel and not are_results

    def for_onnx(self) -> Outputs:
        """The outputs in operators that ONNX has, where they can be had for any length."""
        return self.operator(*self.arguments())

    def arguments(self) -> Arguments:
        """In the order of the schema."""
        return self.signature.flatten(self)

    def compute(self, kernels: Runner) -> Outputs:
        """The outputs, with no autograd."""
        if kernels is REGISTERED:
            with below_autograd():
                return self.operator(*self.arguments())
        outputs = self.allocate()
        self.launch(kernels, outputs)
        return outputs

    @classmethod
    def sort_outputs(cls, ctx: Any, outputs: Outputs) -> list[Tensor]:
        """Tells a node which outputs have no gradient, and gives those that it must keep."""
        kept, constants = [], []
        for name, output in zip(cls.outputs, as_tuple(outputs), strict=False):
            if name in cls.kept_outputs:
                kept.append(output)
            if name not in cls.differentiable_outputs:
                constants.append(output)
        ctx.mark_non_differentiable(*constants)
        return kept

    @classmethod
    def select_differentiable(cls, each: tuple[Any, ...]) -> tuple[Any, ...]:
        """From one item for each output, those of the differentiable ones."""
        selected: tuple[Any, ...] = ()
        for name in cls.differentiable_outputs:
            selected += (each[cls.outputs.index(name)],)
        return selected


def scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    """What the kernel `rescale` does, in PyTorch: zeros stay zero, whatever the factor."""
    return gradient.where(gradient == 0, gradient * factor)


def rescale(factor: Tensor, gradients: Gradients) -> None:
    """The same in place, for a fallback. Only on the CPU is the factor read without a wait."""
    is_finite = factor.is_cpu and isfinite(factor)
    for gradient in gradients:
        if not is_finite:
            is_zero = gradient == 0
            gradient.mul_(factor).masked_fill_(is_zero, 0)
        elif factor != 1:
            gradient.mul_(factor)


def as_tuple(outputs: Outputs) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)
