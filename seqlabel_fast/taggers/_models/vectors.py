"""Pretrained word vectors, from word2vec's two formats, plain or gzipped.

Each entry is a word, a space and its numbers. The first line gives the number of entries and their
width. Text may do without it, as GloVe does.
"""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from seqlabel_fast._inputs import warn
from seqlabel_fast.corpus import name_of, open_bytes
from seqlabel_fast.segmentation import MIN_COUNT, countable

from .._features import UNKNOWN, Sentences, Spellings, Vocabulary
from .._spec import Floats

_HEADER = re.compile(rb"\s*(\d{1,9})[ \t]+([1-9]\d{0,5})[ \t]*(?:\r?\n|\r|\Z)")
_NUMBER = re.compile(rb"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # as `surrogateescape` reads such bytes
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1f\udc80-\udcff]")
_BLOCK = 1 << 16  # bytes read at a time, of which the first tell the format
_LONGEST_ENTRY = 1 << 24
# Such files list common words first. Past these, only the training text's common words are kept.
COMMON_WORDS = 100_000
_SCALE = 0.3  # the root mean square that the numbers are brought to, whatever tool made them

Split = Callable[[bytes], list[bytes]]
_lines: Split = partial(bytes.splitlines, keepends=True)
_decoded = partial(bytes.decode, errors="surrogateescape")


def read_vectors(file: str, sentences: Sentences) -> tuple[Vocabulary, Tensor]:
    """The words kept and a row for each; that of unknown words is zero."""
    counts = Counter(chain.from_iterable(countable(sentences)))
    counts |= Counter(word.lower() for word in counts.elements())
    with open_bytes(file) as stream:
        vectors = _read(name_of(file), stream, {x for x in counts if counts[x] >= MIN_COUNT})
    if counts.keys().isdisjoint(vectors):
        raise ValueError(
            f"{name_of(file)}: none of the training words has a vector here, among words such as "
            f"{next(iter(vectors))!r:.60}; choose some of their language, or leave out `vectors=`"
        )
    keys, first = np.unique(Spellings(list(vectors)).cased, return_index=True)
    vocabulary, listed = Vocabulary.fit(keys), list(vectors.values())
    table = np.zeros((len(vocabulary), len(listed[0])), np.float32)
    for row, index in zip(vocabulary.rows(keys), first, strict=True):
        table[row] = listed[index]
    table[UNKNOWN] = 0
    power = np.einsum("ij,ij->", table, table, dtype=np.float64) / table.size
    table *= _SCALE / (np.sqrt(power) or 1)
    return vocabulary, torch.from_numpy(table)


def _read(path: str, stream: BinaryIO, wanted: set[str]) -> dict[str, Floats]:
    """Only the entries that are kept are parsed and checked."""
    start = stream.read(_BLOCK).removeprefix(BOM_UTF8)
    promised, width, first_line, is_binary = 0, 0, 1, False
    if header := _HEADER.match(start):
        promised, width, start = int(header[1]), int(header[2]), start[header.end() :]
        first_line, is_binary = 1 + len(header[0].splitlines()), _is_binary(start, width)
    split = re.compile(rb"(?s)[^ ]* .{%d}|.+" % (4 * width)).findall if is_binary else _lines
    vectors, skipped, numbered, rank = dict[str, Floats](), [], [], 0
    for number, entry in enumerate(_entries(start, stream, split), first_line):
        if entry.isspace():
            continue
        rank, width = rank + 1, width or _width_of(entry)
        if rank > COMMON_WORDS and _decoded(entry.split(None, 1)[0]) not in wanted:
            continue
        place = f"{path}: vector {rank}" if is_binary else f"{path}:{number}"
        words, vector = (_from_binary if is_binary else _from_text)(place, entry, width)
        # Some words have spaces in them, such as ". . .", "Windows 7" and "Web 2.0".
        if len(words) > 1 and _NUMBER.fullmatch(words[-1]):
            numbered.append(_bad_line(place, entry, width))
            if not (header or (words[-1].isdigit() and b"." in entry.split()[-width])):
                raise numbered[-1]
        # word2vec cuts long words in mid-character, and some tools take a space for a word.
        if not (word := _decoded(b" ".join(words))) or _NOT_UTF8.search(word):
            skipped.append(place)
        else:
            vectors.setdefault(word, vector)
    if 2 * len(numbered) > len(vectors):  # no vocabulary is like that, so the width is wrong
        raise numbered[0]
    if rank < promised:
        raise ValueError(
            f"{path}:1: promises {promised} vectors but holds {rank}; copy it again or, if it was "
            "shortened on purpose, correct the count in its first line"
        )
    if not vectors:
        raise ValueError(f"{path}:1: expected word vectors, but there are none")
    if skipped:
        warn(f"{skipped[0]}: skipped a word that is blank or not UTF-8 ({len(skipped)} in all)")
    return vectors


def _entries(rest: bytes, stream: BinaryIO, split: Split) -> Iterator[bytes]:
    """The last part of a block may go on in the next, unless it is too long for an entry."""
    while block := stream.read(_BLOCK):
        entries = split(rest + block)
        rest = entries.pop() if len(entries[-1]) < _LONGEST_ENTRY else b""
        yield from entries
    yield from split(rest)


def _is_binary(start: bytes, width: int) -> bool:
    fields = start.lstrip(b"\r\n").partition(b"\n")[0].split()
    is_line = len(fields) >= width and all(map(_NUMBER.fullmatch, fields[-width:]))
    return not is_line and bool(_NOT_TEXT.search(_decoded(start).partition(" ")[2][: 4 * width]))


def _from_binary(place: str, entry: bytes, width: int) -> tuple[list[bytes], Floats]:
    """Little-endian float32. The original tool ends each with a new line, and gensim does not."""
    word, _, numbers = entry.partition(b" ")
    if len(numbers) != 4 * width:
        raise ValueError(
            f"{place}: expected a word and {width} numbers in binary, but the file is cut short or "
            "of another format"
        )
    if not np.isfinite(vector := np.frombuffer(numbers, "<f4")).all():
        raise ValueError(f"{place}: expected {width} finite numbers in binary")
    return [word.lstrip(b"\n")], vector


def _from_text(place: str, line: bytes, width: int) -> tuple[list[bytes], Floats]:
    """As bytes, since a no-break space and U+0085 are words in published files."""
    fields = line.split()
    with suppress(ValueError), np.errstate(over="ignore"):
        vector = np.array(fields[-width:], np.float32)
        if len(fields) + line[:1].isspace() > width and np.isfinite(vector).all():
            return fields[:-width], vector
    raise _bad_line(place, line, width)


def _width_of(line: bytes) -> int:
    after_word = line.split()[0 if line[:1].isspace() else 1 :]
    return max(len(list(takewhile(_NUMBER.fullmatch, reversed(after_word)))), 1)


def _bad_line(place: str, line: bytes, width: int) -> ValueError:
    if _NOT_TEXT.search(text := _decoded(line).rstrip()):
        return ValueError(
            f"{place}: expected word vectors as UTF-8 text or in word2vec's binary form, plain or "
            "gzipped; unpack any other archive, and of fastText's files take the .vec"
        )
    return ValueError(
        f"{place}: expected a word and a vector of {width} finite numbers, separated by spaces, "
        f"got {text!r:.60}"
    )
