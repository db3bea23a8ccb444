"""Refuses what may be batch-first input to a CRF that is time-first only by default."""

from collections import deque
from threading import Lock

import torch
from torch import Tensor

from .._inputs import (
    IGNORED_TAG,
    checks_before_launch,
    has_values,
    layout_message,
    may_be_transposed,
)
from .._ops import Way, is_exporting_to_onnx, kernels_for
from .._torch import is_transformed, needs_dispatcher


def checked_layout(values: Tensor) -> Tensor:
    """A (T, B) mask of flags, or int64 tags, to use from here on."""
    if has_values(values):
        _look(values)
    elif is_transformed():
        if values.is_cpu and not needs_dispatcher(()):
            _judge(values, "This input")
    elif not is_exporting_to_onnx():  # which has no way to raise
        return _in_a_graph(values)
    return values


@torch.library.custom_op("seqlabel_fast::checked_layout", mutates_args=())
def _in_a_graph(values: Tensor) -> Tensor:
    """A copy, since a graph would drop an operator whose result nothing uses."""
    _look(values)
    return values.clone()


_in_a_graph.register_fake(lambda values: torch.empty_like(values))


def _look(values: Tensor) -> None:
    if values.is_cpu:
        _check(values, "This input")
    elif not values.is_cuda:  # there the fallback waits anyway
        _check(values.cpu(), "This input")
    elif not torch.cuda.is_current_stream_capturing():
        downloads.add(values)


def _check(on_host: Tensor, which: str) -> None:
    kernels = kernels_for(on_host)
    if isinstance(kernels, Way) or not kernels.is_right_padded(on_host):
        _judge(on_host, which)


def _judge(values: Tensor, which: str) -> None:
    counted = values != (IGNORED_TAG if values.dtype is torch.int64 else 0)
    if torch.func.debug_unwrap(may_be_transposed(counted)).any():  # vmap forbids a branch on values
        raise ValueError(layout_message(f"{which} of shape {tuple(values.shape)}"))


class Downloads:
    """Masks and tags on their way from a GPU. Each is checked by the first call after it arrives.

    Only the first of all is waited for, and after a refusal each until one passes.
    """

    def __init__(self) -> None:
        self._queue: deque[tuple[Tensor, torch.cuda.Event]] = deque()
        self._lock = Lock()
        self._waits = True

    def add(self, values: Tensor) -> None:
        if self._waits or checks_before_launch():
            _check(values.cpu(), "This input")
            self._waits = False
            return
        self.check_arrived()
        on_host = values.to("cpu", non_blocking=True)  # which PyTorch puts in pinned memory
        self._queue.append((on_host, torch.cuda.current_stream(values.device).record_event()))

    def check_arrived(self) -> None:
        with self._lock:
            try:
                while self._queue and self._queue[0][1].query():
                    _check(self._queue.popleft()[0], "This or an earlier call's input")
            except ValueError:
                self._queue.clear()
                self._waits = True
                raise


downloads = Downloads()
