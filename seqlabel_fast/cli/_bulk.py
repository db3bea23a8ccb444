"""Texts in chunks, and processes that annotate them and in turn write to one stream.

Threads would wait for the GIL, and sending the results back would cost a third as much as making
them. So the workers are forked, and each writes to the file itself.
"""

import gc
import io
import os
import select
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, NamedTuple, TextIO

from seqlabel_fast.cli._failures import say
from seqlabel_fast.cli._views import Write
from seqlabel_fast.corpus import RawText, Record

_CHUNK_SIZE = 250_000  # characters that are read, annotated and written at a time
_RECORD_SIZE = 10  # what a record counts as, so that a chunk of empty texts ends too
_PATIENCE = 0.05  # seconds, with a pipe that has just filled a whole chunk
_FIRST_REPORT, _REPORTS_APART = 3, 15  # seconds
_MOST_WORKERS = 16  # more would wait for the one process that reads


class Chunk(NamedTuple):
    texts: list[str]
    records: list[Record]
    may_wait: bool = False  # to be written; not before the end, a bad record or a silent pipe


Render = Callable[[Chunk, Write], None]  # which flushes the stream when it has written


def in_chunks(texts: Iterator[RawText], is_stdin: bool) -> Generator[Chunk, None, None]:
    """At least one, unless the first record is bad."""
    chunk, size, patience = Chunk([], []), 0, 0.0
    try:
        for text, record in texts:
            chunk.texts.append(text)
            chunk.records.append(record)
            size += len(text) + _RECORD_SIZE
            if (is_silent := is_stdin and _must_wait(patience)) or size >= _CHUNK_SIZE:
                yield chunk._replace(may_wait=not is_silent)
                chunk, size, patience = Chunk([], []), 0, 0 if is_silent else _PATIENCE
    except (ValueError, OSError):
        if chunk.texts or patience:
            yield chunk
        raise
    yield chunk


def reporting(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Progress comes in whole lines, which suit a log as well as a terminal."""
    start, due, done = monotonic(), _FIRST_REPORT, 0
    for chunk in chunks:
        yield chunk
        done += len(chunk.texts)
        if (seconds := monotonic() - start) >= due:
            say(f"texts so far: {done:,}, in {seconds:.0f} s")
            due = int(seconds) + _REPORTS_APART


def write_in_order(stream: TextIO, render: Render, chunks: Iterator[Chunk]) -> None:
    # Once glibc has freed so large a block it keeps smaller ones, where else each chunk would fault
    # its memory in again. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(31 << 20)
    stream.flush()
    buffer = getattr(stream, "buffer", None)  # which a stream in memory lacks
    write: Write = buffer.write if buffer else lambda piece: stream.write(piece.decode())
    cores = _usable_cores(buffer)
    busy: deque[Any] = deque()
    idle: list[Any] = []

    def finish_all_but(count: int) -> None:
        while len(busy) > count:
            _finish(busy[0])
            idle.append(busy.popleft())

    with ExitStack() as stack:
        for chunk in chunks:
            # A short run needs no worker, and one would hold a very long text's answer whole.
            is_long = sum(map(len, chunk.texts)) > 4 * _CHUNK_SIZE
            if cores > 1 and (chunk.may_wait or busy) and not is_long:
                finish_all_but(cores - 1)
                busy.append(idle.pop() if idle else _start(stream, render, stack))
                with suppress(OSError):  # which its turn will show
                    busy[-1].send(chunk)
                finish_all_but(len(busy) if chunk.may_wait else 0)
            else:
                finish_all_but(0)
                render(chunk, write)


def _must_wait(seconds: float) -> bool:
    try:
        return not select.select([sys.stdin], [], [], seconds)[0]
    except (OSError, ValueError):  # on Windows, and for a stream in memory
        return sys.stdin.isatty()


def _usable_cores(buffer: object) -> int:
    """PyTorch cannot be forked and has threads of its own, and gzip needs a single writer."""
    from seqlabel_fast.taggers import cpu_kernels, thread_count

    can_fork = sys.platform == "linux" and "torch" not in sys.modules and cpu_kernels()
    can_share = can_fork and isinstance(buffer, io.BufferedWriter)
    return min(thread_count(), _MOST_WORKERS) if can_share else 1


def _start(stream: TextIO, render: Render, stack: ExitStack) -> Any:
    from multiprocessing import get_context  # which a short run need not wait for

    def work() -> None:
        """It ends once the other end of its pipe is closed, so it cannot outlive the command."""
        ours.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.environ["OMP_NUM_THREADS"] = "1"
        gc.freeze()  # a collection would write to the inherited objects, and so copy their pages
        try:
            while True:
                pieces: list[bytes] = []
                render(theirs.recv(), pieces.append)
                theirs.recv()  # its turn
                stream.buffer.writelines(pieces)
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
