"""What turns a kernel into a PyTorch operation: backends, routing, registration and autograd."""

from .backends import available_backends, backend, kernels_for, use_backend
from .backward import Backward, pull_back
from .dispatch import is_exporting_to_onnx, register, run, run_on
from .nodes import are_plain, without_kernels
from .operation import Gradients, Operation, Outputs, Runner, as_tuple, rescale, scaled
from .routing import by_reference, route, takes_nodes
from .signature import Signature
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
    "Signature",
    "Way",
    "are_plain",
    "as_tuple",
    "available_backends",
    "backend",
    "by_reference",
    "is_exporting_to_onnx",
    "kernels_for",
    "pull_back",
    "register",
    "rescale",
    "route",
    "run",
    "run_on",
    "scaled",
    "takes_nodes",
    "use_backend",
    "without_kernels",
]
