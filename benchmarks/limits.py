"""What the machine can do at best: its rate of float32 multiply-adds."""

import ctypes
import os
import shlex
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import seqlabel_fast as sf
from benchmarks.case import wait_for_torch
from benchmarks.results import Figure
from benchmarks.timing import Task, measure

PEAK = "at the peak"  # Its ratio to our time is our share of the peak.
VECTOR_LANES = {"avx512": 16, "avx2": 8, "baseline": 4}
ISA_FLAGS = {"avx512": ["-mavx512f"], "avx2": ["-mavx2", "-mfma"]}
# Some 10 ms, beside which starting the threads costs little.
STEPS = 4_000_000
GPU_MATRIX_SIDE = 8192


def at_the_peak(multiply_adds: float, device: str) -> Figure:
    """The time that so many would take on the present number of threads."""
    return Figure(multiply_adds / _peak(device, torch.get_num_threads()))


@cache
def _peak(device: str, threads: int) -> float:
    if device == "cpu":
        return _cpu_multiply_adds(sf.backend(), threads)
    matrix = torch.randn(GPU_MATRIX_SIDE, GPU_MATRIX_SIDE, device=device)
    return _best_rate(GPU_MATRIX_SIDE**3, lambda: matrix @ matrix)


def _best_rate(work: int, call: Callable[[], object]) -> float:
    wait_for_torch(call())
    # Noise can only lower a rate, and a limit that is too low would flatter the kernels.
    return work / min(measure({"limit": Task(call, wait_for_torch)})["limit"].samples)


def _cpu_multiply_adds(backend: str, threads: int) -> float:
    """From a loop in C, since even a tuned matrix product stays short of the peak."""
    loop = _compile(backend).multiply_adds
    loop.argtypes = [ctypes.c_long, ctypes.c_float, ctypes.POINTER(ctypes.c_float)]
    loop.restype = ctypes.c_long
    with ThreadPoolExecutor(threads) as pool:

        def on_every_thread() -> int:
            return sum(pool.map(lambda _: loop(STEPS, 0.5, ctypes.c_float()), range(threads)))

        return _best_rate(on_every_thread(), on_every_thread)


def _compile(backend: str) -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-O2", "-ffp-contract=fast", "-shared", "-fPIC", *ISA_FLAGS.get(backend, [])]
    lanes = VECTOR_LANES.get(backend, VECTOR_LANES["baseline"])
    source = Path(__file__).with_name("multiply_adds.c")
    with TemporaryDirectory() as folder:
        library = f"{folder}/multiply_adds.so"
        command = [*compiler, *flags, f"-DLANES={lanes}", "-x", "c", str(source), "-o", library]
        subprocess.run(command, check=True)
        return ctypes.CDLL(library)
