"""How every command ends when it cannot finish: one line on standard error, and a status."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

# As a shell reports a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
# The library names its keywords as `tag_column=`, `format="text"` or `resume=True`.
_KEYWORD = re.compile(r'`([a-z_]+)=(?:True|"([\w:+.-]+)")?`')
# As CUDA, PyTorch and this package, the C library, C++ and the dynamic loader put it.
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|Cannot allocate memory|bad[_ ]alloc"
    r"|failed to map segment"
)


@contextmanager
def one_line_failures(**flags: str) -> Iterator[None]:
    """A command reports bad input by raising `ValueError` or `OSError`, and doubts by warning.

    `flags` has the flag of each keyword whose flag goes by another name.
    """
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", **flags)
            yield
        if sys.stdout is not None:
            sys.stdout.flush()  # a full disk shows only now
    except KeyboardInterrupt:
        _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        _fail("the output pipe was closed before the end", _PIPE_CLOSED)
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        _fail(message, **flags)


def say(message: str, **flags: str) -> None:
    """Write one line to standard error, with no control character that a file may have held."""

    def as_flag(keyword: re.Match[str]) -> str:
        name, value = keyword.groups("")
        return f"{flags.get(name, '--' + name.replace('_', '-'))} {value}".strip()

    message = _KEYWORD.sub(as_flag, message)
    line = "".join(x if x.isprintable() else repr(x)[1:-1] for x in message.replace("\n", " "))
    if sys.stderr is not None:  # a closed stream is None, which `print` takes for standard output
        with suppress(OSError):
            print(f"seqlabel: {line}", file=sys.stderr, flush=True)


def _message(error: Exception) -> str | None:
    """None for a fault of ours, which keeps its traceback."""
    first: BaseException = error
    while first.__context__ is not None:  # a lack of memory may hide behind a file's error
        first = first.__context__
    may_quote_text = isinstance(first, ValueError)
    is_native = not may_quote_text and _NO_MEMORY.search(str(first))
    if is_native or isinstance(first, MemoryError) or isinstance(error, MemoryError):
        return "out of memory"
    # An install for serving leaves these two out.
    if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "filelock"):
        return (
            "this needs PyTorch, which is not installed; in the clone's folder, run pip install ."
        )
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, OSError | ValueError) else None


def _fail(message: str, status: int = 1, /, **flags: str) -> NoReturn:
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        # Python would flush again as it exits, and print that failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    say(f"error: {message}", **flags)
    raise SystemExit(status)
