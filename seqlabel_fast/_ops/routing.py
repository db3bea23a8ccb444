"""How a call reaches its result: by the reference, the registered op, or straight to a kernel."""

import threading
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar

from torch import Tensor

from .._torch import is_reverse_mode, is_transformed, needs_dispatcher
from .backends import kernels_for
from .table import REFERENCE, REGISTERED, Kernels, Way

P = ParamSpec("P")
R = TypeVar("R")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.wants_reference = False  # as a class attribute it would break Dynamo's guards


_thread = _Thread()


def route(tensors: Sequence[Tensor | None], row: str) -> Kernels | Way:
    """What the table says for this row, unless the call must meet the dispatcher or a transform.

    The order matters: a transform that met the registered op first would see a zero tangent, and
    a tracer that missed it would record only the allocation of the outputs.
    """
    if _thread.wants_reference or is_transformed():
        return REFERENCE
    if needs_dispatcher(tensors):
        return REGISTERED
    first = tensors[0]
    assert first is not None
    return kernels_for(first, row)


def takes_nodes(tensors: Sequence[Tensor], row: str) -> bool:
    """Whether kernels can serve a call under `torch.func`, or one whose graph is being kept."""
    if _thread.wants_reference or needs_dispatcher(()) or not is_reverse_mode():
        return False
    if not is_transformed() and needs_dispatcher(tensors):
        return False
    return not isinstance(kernels_for(tensors[0], row), Way)


def by_reference(function: Callable[P, R]) -> Callable[P, R]:
    """The same function, with each operation in it routed to its reference."""

    def routed(*arguments: P.args, **keywords: P.kwargs) -> R:
        before, _thread.wants_reference = _thread.wants_reference, True
        try:
            return function(*arguments, **keywords)
        finally:
            _thread.wants_reference = before

    # Dynamo limits its graphs by code object, so each function gets its own.
    routed.__code__ = routed.__code__.replace(co_name=function.__name__)
    return wraps(function)(routed)
