"""Runs the cases in fresh processes, one after another.

JAX fixes its thread count and torch its instruction set when they start, so each thread count gets
a process. So does each way of setting malloc, which cannot be undone.
"""

import os
import re
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.results import Run
from benchmarks.suites import named

BUILD = Path(__file__).parents[1] / "build"
PEERS_ON_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # Its cache would hand back loops written for wider vectors, which give wrong results.
    "TORCHINDUCTOR_CACHE_DIR": str(BUILD / "inductor-avx2"),
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


class Process(NamedTuple):
    """What the cases that share one have in common."""

    threads: int
    holds_pages: bool = True
    measures_memory: bool = False


Plan = dict[Process, list[str]]  # the suites that have cases for each


def run_suites(options: Namespace, run: Run) -> Run:
    """The first process looks through all the suites, and finds which others are needed."""
    first = Process(min(options.threads))
    run, plan = _in_a_new_process(options, run, first, named(options.suite))
    for process in sorted(plan.keys() - {first}):
        run, _ = _in_a_new_process(options, run, process, plan[process])
    return run


def _in_a_new_process(*arguments: Any) -> tuple[Run, Plan]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_work, *arguments).result()


def _work(options: Namespace, run: Run, process: Process, suites: list[str]) -> tuple[Run, Plan]:
    _configure(options.device, options.backend, process.threads)
    from benchmarks import worker  # torch reads the environment as it is imported

    return run, worker.measure_share(options, run, process, suites)


def _configure(device: str, backend: str | None, threads: int) -> None:
    os.environ["JAX_PLATFORMS"] = device
    # JAX would otherwise take most of the GPU's memory for itself.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Compiling takes longer than timing, so later runs reuse it, as torch.compile's do.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(BUILD / "jax-cache"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    if backend:
        os.environ["SEQLABEL_FAST_BACKEND"] = backend
    if os.environ.get("SEQLABEL_FAST_BACKEND") == "avx2":
        os.environ.update(PEERS_ON_AVX2)
    if device == "cpu":
        os.environ["OMP_NUM_THREADS"] = os.environ["PJRT_NPROC"] = str(threads)
        # JAX also computes on the calling thread, beside its pool, and only this holds it.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0), key=_preference)[:threads])


def _preference(cpu: int) -> tuple[bool, int]:
    """A core each before any is shared. Hybrid processors number their fast cores first."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.exists() and int(re.split("[,-]", siblings.read_text())[0]) != cpu, cpu
