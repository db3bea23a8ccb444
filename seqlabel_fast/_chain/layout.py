"""Catches what may be batch-first input to a CRF that is time-first only by default.

Both pass the same shape checks, so it is told by its padding.
"""

from collections import deque
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from .._inputs import IGNORED_TAG, checks_before_launch
from .._ops import Way, kernels_for
from .._torch import is_exporting, is_exporting_to_onnx, is_transformed, needs_dispatcher

_has_seen_a_gpu = False
# Masks and tags on their way from a GPU, each with the event of its arrival.
_downloads: deque[tuple[Tensor, Any]] = deque()
_reading_downloads = Lock()


def read_layout(tags: Any, mask: Any, may_wait: bool) -> tuple[Any, Any, Tensor | None]:
    """Takes (T, B) int64 tags and a mask of flags, or None, and gives them to use from here on.

    The wrong layout raises, except in a graph for a GPU. There the last result says whether it is
    wrong, and the caller then gives NaN.
    """
    given = [mask] if tags is None else [tags] if mask is None else [mask, tags]
    if given[0] is None:
        return tags, mask, None
    if not (needs_dispatcher(given) or is_transformed() or given[0].is_meta):
        if _has_looked(given, may_wait):
            return tags, mask, None
    elif is_exporting_to_onnx():  # whose graph the slices would tie to sizes above 2
        return tags, mask, None
    elif not is_transformed() and (given[0].is_cpu or is_exporting()):
        tags, mask = (x if x is None else _in_a_graph(x) for x in (tags, mask))
        return tags, mask, None
    is_wrong = may_be_transposed(torch.stack([*map(counted_by, given)])).any()
    if is_transformed() and is_wrong.is_cpu and not needs_dispatcher(()):
        _refuse(torch.func.debug_unwrap(is_wrong), given[0])  # vmap forbids a branch on values
        return tags, mask, None
    return tags, mask, is_wrong


def _has_looked(given: list[Tensor], may_wait: bool) -> bool:
    """A GPU is waited for until one call has passed, and after that its masks are copied.

    Deciding on the card would take twenty launches, and could not give the cause.
    """
    global _has_seen_a_gpu
    if is_on_a_gpu := _is_on_a_gpu(given[0]):
        if torch.cuda.is_current_stream_capturing():
            return False
        _check_downloads()
        if _has_seen_a_gpu and not (may_wait or checks_before_launch()):
            for values in given:
                on_host = values.to("cpu", non_blocking=True)  # which PyTorch puts in pinned memory
                _downloads.append(
                    (on_host, torch.cuda.current_stream(values.device).record_event())
                )
            return True
    for values in given:
        _check_on_host(values.cpu())
    _has_seen_a_gpu |= is_on_a_gpu
    return True


def _check_on_host(values: Tensor) -> None:
    kernels = kernels_for(values)
    if isinstance(kernels, Way) or not kernels.is_right_padded(values):
        check_layout(values)


def _check_downloads() -> None:
    """Those that have arrived. After a refusal, calls wait again until one passes."""
    global _has_seen_a_gpu
    with _reading_downloads:
        try:
            while _downloads and _downloads[0][1].query():
                _check_on_host(_downloads.popleft()[0])
        except ValueError as error:
            _downloads.clear()
            _has_seen_a_gpu = False
            raise ValueError(f"{error} That input was an earlier call's.") from None


def _is_on_a_gpu(values: Tensor) -> bool:
    """On other devices the fallback waits anyway."""
    return values.is_cuda


@torch.library.custom_op("seqlabel_fast::checked_layout", mutates_args=())
def _in_a_graph(values: Tensor) -> Tensor:
    """A copy, since a graph would drop an operator whose result nothing uses."""
    _has_looked([values], may_wait=True)
    return values.clone()


_in_a_graph.register_fake(lambda values: torch.empty_like(values))


def counted_by(values: Tensor, ignored: int = IGNORED_TAG) -> Tensor:
    return values != ignored if values.dtype == torch.int64 else values.to(torch.bool)


def may_be_transposed(counted: Tensor) -> Tensor:
    """Of (..., T, B) booleans: whether a sequence starts late, or the holes are padding along B.

    They are if one sequence is full, and along B the flags only rise or only fall.
    """
    each, before, after = [-2, -1], counted[..., :-1], counted[..., 1:]
    has_holes = (counted[..., 1:, :] > counted[..., :-1, :]).any(each)
    goes_both_ways = (after > before).any(each) & (after < before).any(each)
    is_padded_along_batch = has_holes & counted.all(-2).any(-1) & ~goes_both_ways
    return is_padded_along_batch | ~counted[..., :1, :].all(each)


def check_layout(values: Tensor) -> None:
    _refuse(may_be_transposed(counted_by(values)), values)


def _refuse(is_wrong: Tensor, values: Tensor) -> None:
    """The message starts as pytorch-crf's does."""
    if is_wrong.any():
        raise ValueError(
            "mask of the first timestep must all be on, no tag there may be -100, and padding must "
            "lie along time, unless the CRF is told its layout. This input of shape "
            f"({values.shape[0]}, {values.shape[1]}) does not fit the default, which is (time, "
            "batch, tags). If it is (batch, time, tags), make the CRF with batch_first=True. If it "
            "is time-first, batch_first=False allows any mask."
        )
