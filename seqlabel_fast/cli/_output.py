"""Where results go: standard output, or a file that appears whole or not at all."""

import gzip
import io
import os
import re
import shutil
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

from seqlabel_fast.cli._failures import say

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")


def open_output(
    path: Path | None = None, *, encoding: str | None = None, keep_partial: bool = False
) -> AbstractContextManager[TextIO]:
    """A file is replaced only on success, so it may also be the input. One named .gz is gzipped.

    It has UTF-8 and the system's line endings, or else the `encoding` and the endings it is given.
    With `keep_partial`, what was written before a failure is left beside it.
    """
    if path is not None and is_stream(path):
        return path.open("a", encoding="utf-8")
    if path is not None:
        return _replacing(path, encoding, keep_partial)
    if sys.stdout is None:
        raise OSError("standard output is closed")
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, sys.stdout silently drops what a full disk takes only part of.
        return open(sys.stdout.fileno(), "w", buffering=1, encoding="utf-8", closefd=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return nullcontext(sys.stdout)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect after it."""
    received: list[int] = []
    with ExitStack() as stack:
        with suppress(ValueError):  # outside the main thread
            for number in signal.SIGINT, signal.SIGTERM:
                handler = signal.signal(number, lambda x, _: received.append(x))
                stack.callback(signal.signal, number, handler)
        yield
    if received:
        signal.raise_signal(received[0])


def is_stream(output: Path | None) -> bool:
    """Whether it is written as it stands. Behind /dev/stdout there may be a log that grows."""
    if output is None or _DESCRIPTOR.fullmatch(str(output)):
        return True
    return output.exists() and not output.is_file()


def is_same_file(file: str, output: Path | None) -> bool:
    """Whether the results would go into this input, by whatever name, link or redirection."""
    try:
        read = os.fstat(sys.stdin.fileno()) if file == "-" else Path(file).stat()
        written = output.stat() if output else os.fstat(sys.stdout.fileno())
    except (OSError, ValueError, AttributeError):  # absent, closed, or no file at all
        return False
    return stat.S_ISREG(read.st_mode) and os.path.samestat(read, written)


def refuse_same_file(file: str | None, output: Path | None, content: str) -> None:
    if file and is_same_file(file, output):
        place = output or "standard output"
        raise ValueError(f"{place}: the output would overwrite {content}; choose another file")


@contextmanager
def _replacing(path: Path, encoding: str | None, keep_partial: bool) -> Iterator[TextIO]:
    with suppress(FileNotFoundError):  # a rename would not ask whether the file may be written
        os.close(os.open(path, os.O_WRONLY))
    target, handler = path.resolve(), None
    partial = target.with_name(f".seqlabel-{os.getpid()}.partial")
    # Left to itself, the signal from `timeout` would end the process before any tidying up.
    with suppress(ValueError):  # outside the main thread
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with partial.open("wb") as file:
            packed = gzip.GzipFile("", "wb", fileobj=file) if path.suffix == ".gz" else file
            newline = "" if encoding else None
            with io.TextIOWrapper(packed, encoding or "utf-8", newline=newline) as text:
                yield text
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = path
        raise
    finally:
        if keep_partial and partial.exists() and partial.stat().st_size:
            names = (target.with_name(f"partial-{x}-{path.name}") for x in count(1))
            kept = partial.rename(next(x for x in names if not x.exists()))
            say(f"what was annotated so far is in {kept}")
        partial.unlink(missing_ok=True)
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)
