"""What `annotate` reads, in pieces."""

import select
import sys
from collections.abc import Generator

from seqlabel_fast.corpus import Record, read_texts

_CHUNK_CHARACTERS = 50_000  # read, annotated and written at a time


def read_chunks(
    file: str, format: str | None, encoding: str
) -> Generator[list[Record], None, None]:
    """A chunk also ends where standard input must be waited for, so that no answer is late."""
    chunk: list[Record] = []
    size = 0
    for document in read_texts(file, format, encoding):
        record = {**document.record, "text": document.text}
        chunk.append(record)
        size += len(record["text"]) + 1
        if size >= _CHUNK_CHARACTERS or (file == "-" and _must_wait()):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _must_wait() -> bool:
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError):  # on Windows, and for a stream in memory
        return sys.stdin.isatty()
