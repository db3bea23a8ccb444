"""What turns a kernel into a PyTorch operation: backends, routing, registration and autograd."""

from .backends import REFERENCE, Kernels, available_backends, backend, kernels_for, use_backend
from .backward import Backward, fill_by_reference
from .dispatch import is_exporting_to_onnx, register, run
from .nodes import are_plain, without_kernels
from .operation import REGISTERED, Gradients, Operation, Outputs
from .routing import by_reference, route

__all__ = [
    "REFERENCE",
    "REGISTERED",
    "Backward",
    "Gradients",
    "Kernels",
    "Operation",
    "Outputs",
    "are_plain",
    "available_backends",
    "backend",
    "by_reference",
    "fill_by_reference",
    "is_exporting_to_onnx",
    "kernels_for",
    "register",
    "route",
    "run",
    "use_backend",
    "without_kernels",
]
