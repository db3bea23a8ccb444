"""From a file to its numbered lines, and from lines to rows of fields."""

import codecs
import csv
import gzip
import io
import os
import re
import reprlib
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

File = str | os.PathLike[str] | BinaryIO
Line = tuple[int, str, str]  # its number, its text, and the text with its mark and its ending
Row = tuple[int, str, list[str]]  # the number and the text of its first line, and its fields
# Their lines' numbers, their fields end to end, and whether a sentence ends after them.
Rows = tuple[Sequence[int], list[str], bool]

BLANKS = " \t"  # U+3000 and NBSP are tokens in real corpora, so they separate nothing
WORD = re.compile(f"[^{BLANKS}]+")
words = WORD.findall
EXCEL_LINE = re.compile(r'"?sep=(.)"?[,;]*')
HEAD_ROWS = 100  # enough to show a file's layout, and little enough to stream
_QUOTED_TEXT = re.compile(r'(^|[,;\t])"([^,;\t][^\t]*)?$')  # a cell that takes more lines
_BARE_QUOTES = re.compile(r'(^|\t)"[^"\t]+"[^"\t]')  # as in: "Hello" she said
_HEAD_CHARACTERS = 1 << 20
_BLOCK_BYTES = 1 << 16
_MAX_LINE_BYTES = 16 << 20
_MAX_ARRAY_BYTES = 256 << 20  # Label Studio exports a whole project as one line
_ARRAY = re.compile(r"\ufeff?\[[\[{]")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a bad byte is decoded as one of these surrogates
# Files joined end to end keep their byte-order marks. One that is a whole field is a token.
_INNER_BOM = re.compile(r"\ufeff(?<![^\r\n].)(?=[^ \t,;|\r\n])")


class CorpusError(ValueError):
    """A file that cannot be read as asked. The message is ``file:line: cause``."""


class Source:
    """A file's lines, to be read once while it is open, and a look at the first of them."""

    def __init__(self, file: Any, encoding: str) -> None:
        self.file, self.encoding, self.name = file, encoding, name_of(file)
        self.suffix = suffix_of(self.name)
        self.path = Path(file) if isinstance(file, str | os.PathLike) and file != "-" else None
        self.is_folder = bool(self.path and self.path.is_dir())
        self.heights: dict[int, int] = {}  # of the rows that take several lines, by their first
        self.stream: Any = None  # its bytes, for a format that has no lines
        self.lines = self._lines()
        self._blocks: Iterator[str] = iter(())
        self._text, self._at, self._count = "", 0, 0  # a block, the place in it, and the lines read

    @contextmanager
    def open(self, seen: deque[str] | None = None) -> Iterator[None]:
        """The text that is read goes into `seen`. Records and brat's folders have none."""
        if not is_file(self.file) or self.is_folder:
            yield
            return
        with open_bytes(self.file) as self.stream:
            self._blocks = self._decoded(seen)
            yield

    def peek(self, count: int, is_counted: Callable[[str], object]) -> list[Line]:
        """The first lines, until `count` of them are counted. `lines` gives them again."""
        head, characters = [], 0
        for line in self._lines():
            head.append(line)
            count, characters = count - bool(is_counted(line[1])), characters + len(line[2])
            if not count or characters >= _HEAD_CHARACTERS:
                break
        self._text = "".join(raw for *_, raw in head) + self._text[self._at :]
        self._at, self._count = 0, self._count - len(head)
        return head

    def next_line(self) -> str:
        return "".join(line for _, line, _ in self.peek(1, lambda _: True))

    def take(self, pattern: re.Pattern[str], delimiter: str) -> Rows | None:
        """In bulk, the next lines that match. What follows the first group is a blank line."""
        if not (found := pattern.match(self._text, self._at)):
            return None
        text, is_end = found[1], found.end(1) < found.end()
        lines = range(self._count + 1, self._count + 1 + text.count("\n"))
        self._at, self._count = found.end(), lines[-1] + is_end
        if delimiter == " ":
            return lines, text.split(), is_end
        rows = map(str.rstrip, text[:-1].split("\n"), repeat(BLANKS + "\r"))
        return lines, delimiter.join(rows).split(delimiter), is_end

    @cached_property
    def head(self) -> list[Line]:
        is_open, is_table = False, self.suffix in (".csv", ".tsv")

        def ends_row(line: str) -> bool:
            nonlocal is_open
            if is_table and line.count('"') % 2:
                is_open = not is_open and bool(_QUOTED_TEXT.search(line))
            return not is_open and bool(line.strip(BLANKS)) and line[0] != "#"

        return self.peek(HEAD_ROWS, ends_row)

    def error(self, number: int, cause: str) -> CorpusError:
        return CorpusError(f"{self.name}:{number}: {cause}")

    def _decoded(self, seen: deque[str] | None) -> Iterator[str]:
        """Blocks of whole lines. Each has what has arrived, so that no pipe waits."""
        # An error would cost the good lines that were decoded in one block with the bad one.
        codec = codecs.getincrementaldecoder(self.encoding)("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(codec, translate=False)
        begun, size, data = list[str](), 0, b"any"
        while data:
            try:
                text = decoder.decode(data := self.stream.read1(_BLOCK_BYTES), final=not data)
            except UnicodeDecodeError as error:
                number = self._count + 1 + error.object.count(b"\n", 0, error.start)
                raise self._bad_byte(number, error.object[error.start]) from None
            except UnicodeError as error:
                raise self._not_text(self._count + 1, f"'{error}'") from None
            size += len(text.partition("\n")[0].partition("\r")[0].encode(errors="replace"))
            is_array = not self._count and _ARRAY.match("".join([*begun[:2], text[:3]]))
            if size > (limit := _MAX_ARRAY_BYTES if is_array else _MAX_LINE_BYTES):
                raise self.error(self._count + 1, f"the line is over the limit of {limit >> 20} MB")
            if (end := max(map(text.rfind, "\r\n")) + 1) or not data:
                block = "".join([*begun, text[:end] if data else text])
                begun, size = [], len(text[end:].encode(errors="replace"))
                if seen is not None:
                    seen.append(block)
                yield block
            begun.append(text[end:])

    def _lines(self) -> Iterator[Line]:
        while True:
            if self._at >= len(self._text):
                self._text, self._at = next(self._blocks, ""), 0
                if not self._text:
                    return
            text, at, number = self._text, self._at, self._count + 1
            end = text.find("\n", at)
            line = text[at : end if end >= 0 else None].partition("\r")[0]
            end = at + len(line)
            self._at, self._count = end + 1 + text.startswith("\r\n", end), number
            if "\0" in line or not line.isascii():
                if bad := _NOT_TEXT.search(line):
                    raise self._bad_byte(number, ord(bad[0]) & 0xFF)
                line = unmarked(number, line) if line[0] == "\ufeff" else line
            yield number, line, text[at : self._at]

    def _bad_byte(self, number: int, byte: int) -> CorpusError:
        if byte == 0:
            return self._not_text(number, "a NUL character", "remove it, or ")
        return self._not_text(number, f"the byte 0x{byte:02x}")

    def _not_text(self, number: int, found: str, cure: str = "") -> CorpusError:
        advice = f"{cure}name its encoding with `encoding=` (such as cp1252, utf-16 or gb18030)"
        return self.error(number, f"expected {self.encoding} text, got {found}; {advice}")


class Splitter(NamedTuple):
    """Splits a row at each delimiter, or with `" "` at each run of spaces and tabs."""

    delimiter: str
    quoted: bool = False

    def __str__(self) -> str:
        return {" ": "spaces", "\t": "tabs"}.get(self.delimiter, repr(self.delimiter))

    def rows(self, lines: Iterable[Line], source: Source) -> Iterator[Row]:
        if self.quoted:
            return self._quoted_rows(lines, source)
        if (delimiter := self.delimiter) == " ":
            return ((number, line, words(line)) for number, line, _ in lines)
        return ((number, x, x.rstrip(BLANKS).split(delimiter)) for number, x, _ in lines)

    def _quoted_rows(self, lines: Iterable[Line], source: Source) -> Iterator[Row]:
        begun: list[tuple[int, str]] = []
        # A script that joins fields with commas leaves the token " as it is.
        lone_quote = re.compile(f'^([^"]*{self.delimiter}|)"(?={self.delimiter}[^"]*$)')

        def feed() -> Iterator[str]:
            for number, line, raw in lines:
                if begun:
                    if lines is source.lines:  # and no sample
                        source.heights[begun[0][0]] = number - begun[0][0] + 1
                    yield raw
                elif not EXCEL_LINE.fullmatch(line):
                    begun.append((number, line))
                    text = lone_quote.sub(r'\1""""', line) if '"' in line else line
                    if self.delimiter == "\t" and _BARE_QUOTES.search(line.rstrip(BLANKS)):
                        text = '"' + line.replace('"', '""').replace("\t", '"\t"') + '"'
                    is_open = text.count('"') % 2
                    yield text + raw[len(raw.rstrip("\r\n")) :] if is_open else text.rstrip(BLANKS)

        csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE_BYTES))
        try:
            for fields in csv.reader(feed(), delimiter=self.delimiter, strict=True):
                while fields and not fields[-1].strip(BLANKS):  # a spreadsheet pads short rows
                    fields.pop()
                yield *begun.pop(), fields
        except csv.Error as error:
            cause = f'cannot read this row as CSV: {error}; a quote inside quotes is written ""'
            raise source.error(begun[0][0], cause) from None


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


def unmarked(number: int, text: str) -> str:
    """A file's line or block of this number, from 1, without its byte-order marks."""
    return _INNER_BOM.sub("", text.removeprefix("\ufeff") if number == 1 else text)


def plain_character(others: str) -> str:
    """The pattern of one that `Source.take` may pass over, other than those in this class."""
    return rf"[^{others}\r\n\0\ufeff\udc80-\udcff]"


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
