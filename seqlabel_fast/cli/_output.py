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
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, TextIO

import typer

Output = Annotated[
    Path | None,
    typer.Option("--output", metavar="FILE", help="Write here instead of to standard output."),
]

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")


@contextmanager
def open_output(
    path: Path | None = None, encoding: str = "utf-8", newline: str | None = None
) -> Iterator[TextIO]:
    """A file is replaced only on success, so it may also be the input. One named .gz is gzipped."""
    if path is None or is_standard(path):
        with _standard_output() as stream:
            yield stream
    elif is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            yield stream
    else:
        with _replacing(path) as partial, partial.open("wb") as file:
            packed = gzip.GzipFile("", "wb", fileobj=file) if path.suffix == ".gz" else file
            with io.TextIOWrapper(packed, encoding, newline=newline) as text:
                yield text


def is_same_file(file: str, output: Path | None) -> bool:
    """Whether the results would go into this input, by whatever name, link or redirection."""
    try:
        read = os.fstat(sys.stdin.fileno()) if file == "-" else Path(file).stat()
        written = os.fstat(sys.stdout.fileno()) if is_standard(output) else Path(str(output)).stat()
    except (OSError, ValueError, AttributeError):  # absent, closed, or no file at all
        return False
    return stat.S_ISREG(read.st_mode) and os.path.samestat(read, written)


def refuse_same_file(file: str, output: Path | None, content: str) -> None:
    if is_same_file(file, output):
        place = "standard output" if is_standard(output) else output
        raise ValueError(f"{place}: the output would overwrite {content}; choose another file")


def is_standard(output: Path | None) -> bool:
    return output is None or str(output) == "-"


def is_stream(output: Path | None) -> bool:
    """Whether it is written as it stands. Behind /dev/stdout there may be a log that grows."""
    if output is None or is_standard(output) or _DESCRIPTOR.fullmatch(str(output)):
        return True
    return output.exists() and not output.is_file()


def _standard_output() -> AbstractContextManager[TextIO]:
    if sys.stdout is None:
        raise OSError("standard output is closed")
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, sys.stdout silently drops what a full disk takes only part of.
        return open(sys.stdout.fileno(), "w", buffering=1, encoding="utf-8", closefd=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return nullcontext(sys.stdout)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):  # a rename would not ask whether the file may be written
        os.close(os.open(path, os.O_WRONLY))
    target, before = path.resolve(), None
    partial = target.with_name(f".seqlabel-{os.getpid()}.partial")
    # Left to itself, the signal from `timeout` would end the process before any tidying up.
    with suppress(ValueError):  # outside the main thread
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = path
        raise
    finally:
        partial.unlink(missing_ok=True)
        if before is not None:
            signal.signal(signal.SIGTERM, before)
