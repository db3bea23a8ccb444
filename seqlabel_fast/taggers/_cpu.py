"""The kernels and the threads on which a tagger runs. Neither needs PyTorch."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import chain, islice
from threading import main_thread
from typing import Any, TypeVar

Result = TypeVar("Result")


def cpu_kernels() -> Any:
    """Those of the backend in use, or None where PyTorch and NumPy stand in for them."""
    # `use_backend` can have been called only if its module, which imports torch, is loaded.
    return _finder("seqlabel_fast._ops" in sys.modules)()


@cache
def _finder(with_torch: bool) -> Callable[[], Any]:
    if with_torch:
        from ._devices import table_kernels

        return table_kernels
    offered = import_module("_seqlabel_fast").cpu_backends() if find_spec("_seqlabel_fast") else []
    by_name = {x.name: x for x in offered} | {"fallback": None, "reference": None}
    chosen = by_name.get(os.environ.get("SEQLABEL_FAST_BACKEND"), next(iter(offered), None))
    return lambda: chosen


def in_threads(jobs: Iterator[Callable[[], Result]]) -> list[Result]:
    """The results in order. This thread draws the next jobs while others do the earlier ones."""
    first = list(islice(jobs, 2))
    # A pool takes no work once the main thread has ended, as it may have in a server.
    if len(first) < 2 or (threads := thread_count()) < 2 or not main_thread().is_alive():
        return [job() for job in chain(first, jobs)]
    from concurrent.futures import ThreadPoolExecutor  # which a short run need not wait for

    pool, futures = ThreadPoolExecutor(threads, "seqlabel-tagger"), []
    try:
        for job in chain(first, jobs):
            futures.append(pool.submit(job))
            if len(futures) > 4 * threads:  # so that few jobs hold their input at a time
                futures[-4 * threads - 1].result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


def thread_count() -> int:
    """PyTorch's if it is loaded, and else what its own would be."""
    if of_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return of_torch()
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(given)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
