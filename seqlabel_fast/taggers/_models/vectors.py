"""Pretrained word vectors, from word2vec's two formats, plain or gzipped.

Each entry is a word, a space and its numbers. The first line gives the number of entries and their
width. Text may do without it, as GloVe does.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count, takewhile
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqlabel_fast._inputs import warn
from seqlabel_fast.corpus import name_of, open_bytes
from seqlabel_fast.segmentation import MIN_COUNT, countable

from .._features import UNKNOWN, Sentences, Spellings, Vocabulary

Vector = NDArray[np.float32]
IsWanted = Callable[[int, str], bool]  # of an entry's rank from 1, and its word

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,9})[ \t]+([1-9]\d{0,5})[ \t]*(?:\r?\n|\r|\Z)")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # as `surrogateescape` reads such bytes
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1f\udc80-\udcff]")
_BLOCK = 1 << 16  # bytes read at a time, of which the first tell the format
_LONGEST_LINE = 1 << 24
# Such files list common words first. Past these, only the training text's common words are kept.
COMMON_WORDS = 100_000
_SCALE = 0.3  # the root mean square that the numbers are brought to, whatever tool made them


def read_vectors(file: str, sentences: Sentences) -> tuple[Vocabulary, Tensor]:
    """The words kept and a row for each; that of unknown words is zero."""
    path = name_of(file)
    counts = Counter(chain.from_iterable(countable(sentences)))
    counts |= Counter(word.lower() for word in counts.elements())
    wanted = {word for word, count in counts.items() if count >= MIN_COUNT}
    vectors: dict[str, Vector] = {}
    for word, vector in _read_word2vec(file, lambda rank, x: rank <= COMMON_WORDS or x in wanted):
        vectors.setdefault(word, vector)
    if not vectors:
        raise ValueError(f"{path}:1: expected word vectors, but there are none")
    if counts.keys().isdisjoint(vectors):
        raise ValueError(
            f"{path}: none of the training words has a vector here, among words such as "
            f"{next(iter(vectors))!r:.60}; choose some of their language, or leave out `vectors=`"
        )
    keys, first = np.unique(Spellings(list(vectors)).cased, return_index=True)
    vocabulary = Vocabulary.fit(keys)
    listed = list(vectors.values())
    table = np.zeros((len(vocabulary), len(listed[0])), np.float32)
    for row, index in zip(vocabulary.rows(keys), first, strict=True):
        table[row] = listed[index]
    table[UNKNOWN] = 0
    power = np.einsum("ij,ij->", table, table, dtype=np.float64) / table.size
    table *= _SCALE / (np.sqrt(power) or 1)
    return vocabulary, torch.from_numpy(table)


class _Entry(NamedTuple):
    place: str
    word: str
    vector: Vector


def _read_word2vec(file: str, is_wanted: IsWanted) -> Iterator[tuple[str, Vector]]:
    """Only the wanted entries are parsed and checked."""
    path, skipped, found = name_of(file), [], 0
    with _unpacked(file) as stream:
        header = _HEADER.match(stream.peek(_BLOCK))
        promised, width = map(int, header.groups()) if header else (0, 0)
        is_binary = header is not None and _is_binary(header.string[header.end() :], width)
        first_line = 1 + len(stream.read(header.end() if header else 0).splitlines())
        if is_binary:
            entries = _binary_entries(path, stream, width, is_wanted)
        else:
            entries = _text_entries(path, _lines(stream, first_line), width, is_wanted)
        for entry in entries:
            found += 1
            if entry is None:
                continue
            # word2vec cuts long words in mid-character, and some tools take a space for a word.
            if not entry.word or _NOT_UTF8.search(entry.word):
                skipped.append(entry.place)
            else:
                yield entry.word, entry.vector
    if found < promised:
        raise ValueError(
            f"{path}:1: promises {promised} vectors but holds {found}; copy it again or, if it was "
            "shortened on purpose, correct the count in its first line"
        )
    if skipped:
        warn(f"{skipped[0]}: skipped a word that is blank or not UTF-8 ({len(skipped)} in all)")


@contextmanager
def _unpacked(file: str) -> Iterator[io.BufferedReader]:
    """A stream whose `peek` gives a whole block, even from a pipe."""
    with open_bytes(file) as source:
        stream = io.BufferedReader(source, _BLOCK)
        try:
            yield stream
        finally:
            stream.detach()  # or it would close standard input


def _is_binary(beginning: bytes, width: int) -> bool:
    text = beginning.decode(errors="surrogateescape").lstrip("\r\n")
    fields = text.partition("\n")[0].split()
    is_entry = len(fields) >= width and all(map(_NUMBER.fullmatch, fields[-width:]))
    return not is_entry and bool(_NOT_TEXT.search(text.partition(" ")[2][: 4 * width]))


def _binary_entries(
    path: str, stream: io.BufferedReader, width: int, is_wanted: IsWanted
) -> Iterator[_Entry | None]:
    """Little-endian float32. The original tool ends each with a new line, and gensim does not."""
    data, start = b"", 0
    for rank in count(1):
        while (space := data.find(b" ", start)) < 0 or space + 1 + 4 * width > len(data):
            more = stream.read(_BLOCK) if len(data) - start < _LONGEST_LINE else b""
            if not more and not data[start:].strip():
                return
            if not more:
                raise ValueError(
                    f"{path}: vector {rank}: expected a word and {width} numbers in binary, but "
                    "the file is cut short or of another format"
                )
            data, start = data[start:] + more, 0
        word = data[start:space].lstrip(b"\n").decode(errors="surrogateescape")
        start = space + 1 + 4 * width
        if not is_wanted(rank, word):
            yield None
            continue
        vector = np.frombuffer(data, "<f4", width, space + 1).astype(np.float32)
        if not np.isfinite(vector).all():
            raise ValueError(f"{path}: vector {rank}: expected {width} finite numbers in binary")
        yield _Entry(f"{path}: vector {rank}", word, vector)


def _lines(stream: io.BufferedReader, first: int) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
    try:
        for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), first):
            if line := line.replace("\t", " ").rstrip(" \n"):
                yield number, line
    finally:
        with suppress(ValueError):  # after an error, the stream may have gone first
            text.detach()


def _text_entries(
    path: str, lines: Iterable[tuple[int, str]], width: int, is_wanted: IsWanted
) -> Iterator[_Entry | None]:
    has_header, parsed, numbered = bool(width), 0, []
    for rank, (number, line) in enumerate(lines, 1):
        width = width or _width_of(line)
        if not is_wanted(rank, line.lstrip(" ").partition(" ")[0]):
            yield None
            continue
        # Some words have spaces in them, such as ". . .", "Windows 7" and "Web 2.0".
        fields = _fields(line)
        words, vector = fields[:-width], _vector(fields[-width:])
        fits = bool(words) or (line.startswith(" ") and len(fields) == width)
        if len(words) > 1 and _NUMBER.fullmatch(words[-1]):
            numbered.append((number, line[:100]))
            fits = has_header or (words[-1].isdecimal() and "." in fields[-width])
        if vector is None or not fits:
            raise _bad_line(path, number, line, width)
        parsed += 1
        yield _Entry(f"{path}:{number}", " ".join(words), vector)
    if 2 * len(numbered) > parsed:  # no vocabulary is like that, so the width is wrong
        raise _bad_line(path, *numbered[0], width)


def _fields(line: str) -> list[str]:
    """Not `line.split()`: a no-break space and U+0085 are words in published files."""
    return list(filter(None, line.split(" ")))


def _width_of(line: str) -> int:
    after_word = _fields(line)[0 if line.startswith(" ") else 1 :]
    return max(len(list(takewhile(_NUMBER.fullmatch, reversed(after_word)))), 1)


def _vector(numbers: list[str]) -> Vector | None:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(numbers, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None


def _bad_line(path: str, number: int, line: str, width: int) -> ValueError:
    if _NOT_TEXT.search(line):
        return ValueError(
            f"{path}:{number}: expected word vectors as UTF-8 text or in word2vec's binary form, "
            "plain or gzipped; unpack any other archive, and of fastText's files take the .vec"
        )
    return ValueError(
        f"{path}:{number}: expected a word and a vector of {width} finite numbers, separated "
        f"by spaces, got {line!r:.60}"
    )
