"""The most memory that one call needs beyond its inputs, its results included."""

import ctypes
import gc
import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.case import UnfitError

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
M_ARENA_MAX = -8
HAS_GLIBC = platform.libc_ver()[0] == "glibc"


def hold_freed_pages(*, one_arena: bool) -> None:
    """Stops malloc from giving pages back, for good. One arena may slow threads down."""
    if HAS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        libc.mallopt(M_MMAP_MAX, 0)
        if one_arena:  # The arenas of other threads ignore the first two.
            libc.mallopt(M_ARENA_MAX, 1)


def peak_bytes(call: Callable[[], Any], warm_up: Callable[[], Any], device: str) -> tuple[Any, int]:
    """The call's results and its peak. On the CPU, `hold_freed_pages` in one arena first.

    A kernel may keep its workspace for the calling thread, where an earlier call would hide it.
    So the call runs on a new thread, and `warm_up` should be a tiny problem.
    """
    with ThreadPoolExecutor(1) as thread:
        thread.submit(warm_up).result()
        gc.collect()
        return thread.submit(_cuda_peak if device == "cuda" else _process_peak, call).result()


def _cuda_peak(call: Callable[[], Any]) -> tuple[Any, int]:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return call(), torch.cuda.max_memory_allocated() - before


def _process_peak(call: Callable[[], Any]) -> tuple[Any, int]:
    """Counts the pages that the call touches, since torch's profiler misses a kernel's workspace.

    Linux's own high-water mark is too coarse for small calls. So malloc gives back every free page
    before the call and none during it, which leaves the peak resident afterwards.
    """
    if not HAS_GLIBC:
        raise UnfitError("needs glibc")
    ctypes.CDLL(None).malloc_trim(0)
    before = _resident_bytes()
    return call(), max(0, _resident_bytes() - before)


def _resident_bytes() -> int:
    rollup = Path("/proc/self/smaps_rollup").read_text()
    return 1024 * int(re.findall(r"Anonymous:\s+(\d+) kB", rollup)[0])
