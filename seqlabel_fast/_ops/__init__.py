"""What turns a kernel into a PyTorch operation: backends, routing, registration and autograd."""

from .backends import available_backends, backend, by_reference, kernels_for, route, use_backend
from .dispatch import register, run
from .nodes import Form, are_plain, composed, keepable, without_kernels
from .operation import (
    Backward,
    Declined,
    Derivatives,
    Gradients,
    Operation,
    Outputs,
    as_tuple,
    described,
)
from .table import FALLBACK, REFERENCE, REGISTERED, VARYING, Kernels, Way, row_for
