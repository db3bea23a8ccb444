"""Keeps PyTorch's idle threads from spinning on cores that other programs need.

After each parallel step GNU OpenMP's threads spin for milliseconds, and on a busy machine the
thread that they wait for gets no core meanwhile. `OMP_WAIT_POLICY` ends that, but is read only as
torch is imported. What remains is a rule in libgomp's manual, under GOMP_SPINCOUNT: while there are
more OpenMP threads than CPUs, each spins just 100 times. So a few more are started, to sleep.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import torch

_MAX_SPARE_TEAMS = 3  # a program that needs more leaves most CPUs to others already
_PARALLEL_SIZE = 1 << 16  # elements: over the size at which torch shares a step among threads


@contextmanager
def yielding_threads() -> Iterator[None]:
    """The work is split as before, so its results are the same."""
    done = Event()

    def hold_a_team() -> None:
        torch.ones(_PARALLEL_SIZE, device="cpu")  # OpenMP keeps its team until this thread ends
        done.wait()

    with ExitStack() as stack:
        for _ in range(_spare_teams()):
            holder = Thread(target=hold_a_team, name="seqlabel-idle", daemon=True)
            holder.start()
            stack.callback(holder.join)
            stack.callback(done.set)
        yield


def _spare_teams() -> int:
    """libgomp counts the first thread, and those that it has added to each team."""
    added = torch.get_num_threads() - 1
    if sys.platform != "linux" or not added or "OMP_WAIT_POLICY" in os.environ:
        return 0
    needed = (len(os.sched_getaffinity(0)) - 1) // added
    return needed if needed <= _MAX_SPARE_TEAMS else 0
