"""The numbered lines of a file, and errors that point into it."""

import gzip
import io
import os
import re
import reprlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, BinaryIO

MAX_LINE_BYTES = 16 << 20
_MAX_ARRAY_CHARACTERS = 256 << 20  # Label Studio exports a whole project as one line
HEAD_ROWS = 100  # enough to show a file's layout, and little enough to stream
_HEAD_CHARACTERS = 1 << 20
# Files joined end to end keep their byte-order marks. One that is a whole field is a token.
_INNER_BOM = re.compile(r"\ufeff[^ \t,;|]")

BLANKS = " \t"  # U+3000 and NBSP are tokens in real corpora, so they part nothing

File = str | os.PathLike[str] | BinaryIO
Line = tuple[int, str, str]  # its number, its text, and the text with its mark and its ending


class CorpusError(ValueError):
    """A file that cannot be read as asked. The message is ``file:line: cause``."""


class CorpusWarning(UserWarning):
    """Something in a file that was left out. The message is ``file:line: cause``."""


class Source:
    """Lines to be read once, and a look at the first of them."""

    def __init__(self, file: object, lines: Iterable[Line]) -> None:
        self.name, self.suffix = name_of(file), suffix_of(name_of(file))
        self.path = Path(file) if isinstance(file, str | os.PathLike) and file != "-" else None
        self._lines: Iterator[Line] = dropwhile(lambda line: not line[1].strip(BLANKS), lines)

    def __iter__(self) -> Iterator[Line]:
        return self._lines

    @cached_property
    def head(self) -> list[Line]:
        """The first lines, which iteration gives again."""
        head = []
        rows = characters = 0
        for line in self._lines:
            head.append(line)
            rows += bool(line[1]) and not line[1].startswith("#")
            characters += len(line[2])
            if rows >= HEAD_ROWS or characters >= _HEAD_CHARACTERS:
                break
        self._lines = chain(head, self._lines)
        return head

    def error(self, number: int, cause: str) -> CorpusError:
        return CorpusError(f"{self.name}:{number}: {cause}")


def shown(value: object) -> str:
    """A value from a file, escaped and cut short for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = 60
    return shortener.repr(value)


def is_file(file: object) -> bool:
    return isinstance(file, str | os.PathLike) or callable(getattr(file, "read", None))


def name_of(file: object) -> str:
    if isinstance(file, str | os.PathLike):
        return "<stdin>" if file == "-" else os.fspath(file)
    return str(getattr(file, "name", "<stream>")) if is_file(file) else "<records>"


def suffix_of(name: object) -> str:
    return Path(str(name).lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(file: File) -> Iterator[Any]:
    """A buffered stream, unpacked if it is gzipped. Only a file that it opened is closed."""
    with ExitStack() as stack:
        stream: Any = file
        if file == "-":
            if sys.stdin is None:
                raise OSError("standard input is closed")
            stream = sys.stdin.buffer
        elif isinstance(file, str | os.PathLike):
            stream = stack.enter_context(Path(file).open("rb"))
        elif isinstance(file, io.TextIOBase):
            raise TypeError("expected a path or a binary stream, got a text stream; open with 'rb'")
        if not hasattr(stream, "peek"):
            buffered = stream = io.BufferedReader(stream)
            stack.callback(lambda: buffered.closed or buffered.detach())
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.open(stream))
        try:
            yield stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            cause = f"the gzip file is cut short or damaged ({error}); copy it again"
            raise CorpusError(f"{name_of(file)}: {cause}") from None


@contextmanager
def open_lines(file: File, encoding: str, name: str | None = None) -> Iterator[Iterator[Line]]:
    with open_bytes(file) as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        try:
            yield _numbered(text, name or name_of(file))
        finally:
            if not text.closed:
                text.detach()


def _numbered(text: io.TextIOWrapper, name: str) -> Iterator[Line]:
    number = 0
    try:
        for number, raw in enumerate(iter(partial(text.readline, MAX_LINE_BYTES + 2), ""), 1):
            # A character takes at most 4 bytes, so few lines need to be measured.
            if len(raw) > MAX_LINE_BYTES // 4:
                raw = _long_line(text, raw, number, name)
            line = raw.rstrip("\r\n")
            if "\0" in line:
                raise _not_text(f"{name}:{number}", text.encoding, "a NUL character")
            if line[:1] == "\ufeff" and (number == 1 or _INNER_BOM.match(line)):
                line = line[1:]
            yield number, line, raw
    except UnicodeDecodeError as error:
        # The block that failed begins in the line after the last one read.
        number += 1 + error.object.count(b"\n", 0, error.start)
        byte = f"the byte 0x{error.object[error.start]:02x}"
        raise _not_text(f"{name}:{number}", text.encoding, byte) from None
    except UnicodeError as error:
        raise _not_text(f"{name}:{number + 1}", text.encoding, f"'{error}'") from None


def _long_line(text: io.TextIOWrapper, line: str, number: int, name: str) -> str:
    if number == 1 and line.lstrip("\ufeff").startswith(("[{", "[[")):
        if not line.endswith(("\r", "\n")):
            line += text.readline(_MAX_ARRAY_CHARACTERS + 1 - len(line))
        if len(line) > _MAX_ARRAY_CHARACTERS:
            raise CorpusError(f"{name}:1: the JSON array is over the limit of 256 MB for one line")
    elif len(line.rstrip("\r\n").encode()) > MAX_LINE_BYTES:
        raise CorpusError(f"{name}:{number}: the line is over the limit of 16 MB")
    return line


def _not_text(place: str, encoding: str, found: str) -> CorpusError:
    return CorpusError(
        f"{place}: expected {encoding} text, got {found}; if this is a text file, name its "
        "encoding with `encoding=` (such as cp1252, utf-16 or gb18030)"
    )
