"""Processes that take chunks of work, and in turn write their results to one stream.

Threads would wait for the GIL, and sending the results back would cost a third as much as making
them. So the workers are forked, and each writes to the file itself.
"""

import io
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, TextIO, TypeVar

Chunk = TypeVar("Chunk")

_MOST = 16  # more would wait for the one process that reads


def write_in_order(
    stream: TextIO, render: Callable[[Chunk], Iterable[str]], chunks: Iterable[tuple[Chunk, bool]]
) -> None:
    """Each chunk says whether it may be left to a worker. After any other, all is written."""
    # Once glibc has freed so large a block it keeps smaller ones, where else each chunk would fault
    # its memory in again. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(31 << 20)
    busy: deque[Any] = deque()
    idle: list[Any] = []
    count = 0  # the first chunk is done here, so that the workers inherit warm caches
    with ExitStack() as stack:
        for chunk, may_wait in chunks:
            is_shared = may_wait and count > 1
            # One more than the cores, since one is often waiting for its turn.
            while len(busy) > (count if is_shared else 0):
                _finish(busy[0])
                idle.append(busy.popleft())
            if is_shared:
                busy.append(idle.pop() if idle else _start(stream, render, stack))
                with suppress(OSError):  # which its turn will show
                    busy[-1].send(chunk)
            else:
                stream.writelines(render(chunk))
                stream.flush()
                count = _usable_cores(stream)


def _usable_cores(stream: TextIO) -> int:
    """PyTorch cannot be forked and has threads of its own, and gzip needs a single writer."""
    is_file = isinstance(getattr(stream, "buffer", None), io.BufferedWriter)
    if sys.platform != "linux" or "torch" in sys.modules or not is_file:
        return 1
    from seqlabel_fast.taggers import thread_count

    return min(thread_count(), _MOST)


def _start(stream: TextIO, render: Callable[[Any], Iterable[str]], stack: ExitStack) -> Any:
    from multiprocessing import get_context  # which a short run need not wait for

    def work() -> None:
        """It ends once the other end of its pipe is closed, so it cannot outlive the command."""
        ours.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.environ["OMP_NUM_THREADS"] = "1"
        try:
            while True:
                lines = list(render(theirs.recv()))
                theirs.recv()  # its turn
                stream.writelines(lines)
                stream.flush()
                theirs.send(None)
        except Exception as failure:
            with suppress(OSError):
                theirs.send(failure)
            os._exit(1)  # without another attempt to flush

    context = get_context("fork")
    ours, theirs = context.Pipe()
    with theirs:
        (process := context.Process(target=work)).start()
    stack.callback(process.join)
    return stack.enter_context(ours)


def _finish(worker: Any) -> None:
    """Gives it its turn, and waits until it has written. One that has failed has said why."""
    with suppress(OSError):
        worker.send(None)
    try:
        failure = worker.recv()
    except (EOFError, OSError):
        failure = OSError("a worker process was killed, perhaps for lack of memory")
    if failure:
        raise failure
