"""What turns a kernel into a PyTorch operation: backends, routing, registration and autograd."""

from .backends import available_backends, backend, kernels_for, use_backend
from .backward import Backward, fill_by_reference
from .dispatch import is_exporting_to_onnx, register, run, run_on
from .nodes import are_plain, without_kernels
from .operation import Gradients, Operation, Outputs, Runner
from .routing import by_reference, route
from .table import FALLBACK, REFERENCE, REGISTERED, VARYING, Kernels, Way

__all__ = [
    "FALLBACK",
    "REFERENCE",
    "REGISTERED",
    "VARYING",
    "Backward",
    "Gradients",
    "Kernels",
    "Operation",
    "Outputs",
    "Runner",
    "Way",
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
    "run_on",
    "use_backend",
    "without_kernels",
]
