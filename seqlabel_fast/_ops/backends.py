"""Which kernels serve which device, and whether a call may go straight to them."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor

from .._inputs import warn
from .._torch import ALLOWS_KERNELS, P, R, is_transformed, library_file, needs_dispatcher
from .table import ANY, FALLBACK, REFERENCE, REGISTERED, Kernels, Way, ways_of

_CPU = torch.device("cpu")

_NO_EXTENSION = (
    "the compiled extension is not installed. Run `pip install .` in the source folder, with "
    "SEQLABEL_FAST_REFERENCE_ONLY unset"
)
_NEW_TORCH = (
    "the kernels cannot work with this PyTorch ({}). Upgrade seqlabel_fast, or use an older PyTorch"
)


def _load_extension() -> tuple[Any, str]:
    """The module, or None and the reason."""
    try:
        import _seqlabel_fast
    except ModuleNotFoundError:
        return None, _NO_EXTENSION
    if not ALLOWS_KERNELS:
        return None, _NEW_TORCH.format("names that they need have gone")
    try:
        library = ctypes.CDLL(library_file())
        functions = (library.torch_parallel_for, library.torch_get_num_threads)
        addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        exchange = Tensor.__dlpack_c_exchange_api__
        _seqlabel_fast.connect(Tensor, exchange, *addresses, torch.OutOfMemoryError)
    except (AttributeError, ImportError, OSError, ValueError) as error:
        return None, _NEW_TORCH.format(error)
    return _seqlabel_fast, ""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.wants_reference = False  # as a class attribute it would break Dynamo's guards


this_thread = _Thread()
_extension, _why_no_extension = _load_extension()
_forced: str | None = None
_chosen: dict[torch.device, dict[str, Kernels | Way]] = {}
_warned: set[str] = set()


@cache
def _offer(device: torch.device) -> tuple[dict[str, Kernels], str]:
    """The kernels that can run on a device, best first, and the reason if there are none.

    A fault that may pass, such as a full card, raises instead, so the next call asks again.
    """
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        return {}, "there are kernels only for CPUs and NVIDIA's GPUs. The results are the same"
    if _extension is None:
        return {}, _why_no_extension
    if device.type == "cpu":
        return {kernels.name: kernels for kernels in _extension.cpu_backends()}, ""
    # Switching back from this device, CUDA would make a context on the last one; PyTorch does not.
    index = device.index or 0
    with torch.cuda.device(index) if index < torch.cuda.device_count() else nullcontext():
        reason = _extension.why_cuda_is_unavailable(index)
    return ({}, reason) if reason else ({"cuda": _extension.cuda_backend()}, "")


def _choose(device: torch.device) -> tuple[str, Kernels | Way]:
    offered, reason = _offer(device)
    if _forced == device.type == "cuda" and not offered:
        raise ValueError(f"seqlabel_fast cannot use the backend 'cuda' on {device}: {reason}")
    ways: dict[str, Kernels | Way] = {**offered, "fallback": FALLBACK, "reference": REFERENCE}
    name = _forced if _forced in ways else next(iter(ways))
    return name, ways[name]


def kernels_for(tensor: Tensor, row: str = ANY) -> Kernels | Way:
    """What runs this row of the table on a tensor's device. For meta that is the fake kernel."""
    device = _CPU if tensor.is_cpu else tensor.device  # which takes long to make and to compare
    try:
        return _chosen[device][row]
    except KeyError:
        if device.type == "meta":
            return REGISTERED
        name, own = _choose(device)
        ways = _chosen[device] = ways_of(name, own)
    if own is FALLBACK and _forced != name and device.type not in _warned:
        _warned.add(device.type)
        place = f"{device} (ROCm)" if device.type == "cuda" and torch.version.hip else device
        fact = f"seqlabel_fast runs its fallback, in pure PyTorch, on {place}"
        warn(f"{fact}, and not its faster kernels, because {_offer(device)[1]}.", RuntimeWarning)
    return ways[row]


def route(tensors: Sequence[Any], row: str) -> Kernels | Way:
    """What the table says for this row, unless the call must meet the dispatcher or a transform.

    The order matters: a transform that met the registered op first would see a zero tangent, and
    a tracer that missed it would record only the allocation of the outputs.
    """
    if this_thread.wants_reference or is_transformed():
        return REFERENCE
    return REGISTERED if needs_dispatcher(tensors) else kernels_for(tensors[0], row)


def by_reference(function: Callable[P, R]) -> Callable[P, R]:
    """The same function, with each operation in it routed to its reference."""

    def routed(*arguments: P.args, **keywords: P.kwargs) -> R:
        before, this_thread.wants_reference = this_thread.wants_reference, True
        try:
            return function(*arguments, **keywords)
        finally:
            this_thread.wants_reference = before

    # Dynamo limits its graphs by code object, so each function gets its own.
    routed.__code__ = routed.__code__.replace(co_name=function.__name__)
    return wraps(function)(routed)


def _resolve(device: torch.device | str) -> torch.device:
    device = torch.device(device)
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def backend(device: torch.device | str = "cpu") -> str:
    """The kernels in use on a device: `avx512`, `avx2`, `baseline` or `cuda`.

    It is `fallback` where pure PyTorch runs in their place, and `reference` if that is forced.

    Example:
        >>> backend("mps")
        'fallback'
    """
    return _choose(_resolve(device))[0]


def available_backends(device: torch.device | str = "cpu") -> list[str]:
    """The backends that can run on a device, fastest first.

    Example:
        >>> available_backends()[-2:]
        ['fallback', 'reference']
    """
    return [*_offer(_resolve(device))[0], FALLBACK.value, REFERENCE.value]


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force a backend, in all threads, as the variable `SEQLABEL_FAST_BACKEND` does.

    Devices of another kind keep their own. `reference` is the plain definitions, and `fallback`
    the faster pure PyTorch that a device without kernels runs.

    Example:
        >>> with use_backend("reference"):
        ...     backend()
        'reference'
    """
    previous = _forced
    _force(_checked(name))
    try:
        yield
    finally:
        _force(previous)


def _checked(name: str, asker: str = "seqlabel_fast") -> str:
    device = _resolve("cuda" if name == "cuda" else "cpu")
    if name not in available_backends(device):
        reason = _offer(device)[1] or f"this machine offers {', '.join(available_backends())}"
        raise ValueError(f"{asker} cannot use the backend {name!r}: {reason}")
    return name


def _force(name: str | None) -> None:
    global _forced
    _forced = name
    _chosen.clear()


if _requested := os.environ.get("SEQLABEL_FAST_BACKEND"):
    # Asking a GPU now would start CUDA in each process before it has chosen its device, or forked.
    _can_wait = _requested == "cuda" and hasattr(_extension, "cuda_backend")
    _force(_requested if _can_wait else _checked(_requested, "SEQLABEL_FAST_BACKEND"))
