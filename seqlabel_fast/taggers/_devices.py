"""Where a PyTorch model runs: its device, its precision and its threads."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread
from typing import Any

import torch

from seqlabel_fast._ops import kernels_for

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_CPU_BACKENDS = ("avx512", "avx2", "baseline")
_ON_CPU = torch.empty(0, device="cpu")  # where features are found, wherever the weights are
_MAX_SPARE_TEAMS = 3  # a program that needs more leaves most CPUs to others already
_WATCHED_SECONDS, _CONTENDED = 0.25, 25  # a thread that shares its core loses it every few ms
_PARALLEL_SIZE = 1 << 16  # elements: over the size at which torch shares a step among threads


def usable_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(f"cannot use the device {str(name)!r}: {cause}") from None
    return device


def table_kernels(tensor: torch.Tensor = _ON_CPU) -> Any:
    """The extension's code for features and tables, which only the CPU's own backends have."""
    kernels = kernels_for(tensor) if tensor.is_cpu else None
    return kernels if getattr(kernels, "name", None) in _CPU_BACKENDS else None


def autocast(device: torch.device, precision: str) -> torch.autocast:
    enabled = precision != "fp32"
    # Inside a caller's autocast, the cache would keep the first step's weights for ever.
    return torch.autocast(
        device.type, PRECISIONS[precision] if enabled else None, enabled, cache_enabled=False
    )


@contextmanager
def tagging_defaults(device: torch.device) -> Iterator[None]:
    """Set aside the caller's autocast and default device. Both are the thread's own."""
    with ExitStack() as stack:
        for kind in {"cpu", device.type}:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def training_defaults(device: torch.device) -> Iterator[None]:
    """Also the caller's gradient mode and generator, and the dtype that new layers would take."""
    dtype, rng = torch.get_default_dtype(), torch.random.fork_rng(devices=[])
    torch.set_default_dtype(torch.float32)
    try:
        with tagging_defaults(device), torch.inference_mode(False), torch.enable_grad(), rng:
            yield
    finally:
        torch.set_default_dtype(dtype)


@contextmanager
def yielding_threads() -> Iterator[None]:
    """Keep PyTorch's idle threads from spinning on cores that other programs need.

    After each parallel step GNU OpenMP's threads spin for milliseconds, and on a busy machine the
    thread that they wait for gets no core meanwhile. `OMP_WAIT_POLICY` ends that, but is read only
    as torch is imported. What remains is a rule in libgomp's manual, under GOMP_SPINCOUNT: while
    there are more OpenMP threads than CPUs, each spins just 100 times. So a few more are started,
    to sleep. The work is split as before, so its results are the same. That slows a run which has
    the machine to itself by a fifth, so they start only once other programs take its cores.
    """
    done = Event()

    def hold_a_team() -> None:
        before = _preemptions()
        while not done.wait(_WATCHED_SECONDS) and (now := _preemptions()) - before < _CONTENDED:
            before = now
        if not done.is_set():
            torch.ones(_PARALLEL_SIZE, device="cpu")  # OpenMP keeps its team until this thread ends
            done.wait()

    with ExitStack() as stack:
        for _ in range(_spare_teams()):
            holder = Thread(target=hold_a_team, name="seqlabel-idle", daemon=True)
            holder.start()
            stack.callback(holder.join)
            stack.callback(done.set)
        yield


def _preemptions() -> int:
    import resource  # which Windows lacks

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def _spare_teams() -> int:
    """libgomp counts the first thread, and those that it has added to each team."""
    added = torch.get_num_threads() - 1
    if sys.platform != "linux" or not added or "OMP_WAIT_POLICY" in os.environ:
        return 0
    needed = (len(os.sched_getaffinity(0)) - 1) // added
    return needed if needed <= _MAX_SPARE_TEAMS else 0
