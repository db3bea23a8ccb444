"""Raw texts that are yet to be cut into words, each with its record."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

from seqlabel_fast.corpus._document import Document
from seqlabel_fast.corpus._records import (
    _ARRAY,
    _json_values,
    is_json,
    json_lines,
    matching,
    parquet_records,
)
from seqlabel_fast.corpus._rows import Splitter, find_splitter
from seqlabel_fast.corpus._source import File, Line, Source, open_bytes, open_lines, shown

TEXT_FORMATS = ("text", "paragraphs", "jsonl", "csv", "tsv", "parquet")


def read_texts(
    file: File, format: str | None = None, encoding: str = "utf-8", text_key: str | None = None
) -> Iterator[Document]:
    """Each `record` is whole, its text included. One line tells the format, so no pipe waits."""
    if format not in (None, *TEXT_FORMATS):
        raise ValueError(f"unknown format {format!r}: expected one of {', '.join(TEXT_FORMATS)}")
    source, key = Source(file, ()), text_key
    for number, record in _records(file, format, encoding):
        if not isinstance(record, dict):
            raise source.error(number, f"expected a JSON object, got {shown(record)}")
        found = () if key else matching(tuple(record), "text", r"(\w+_)?(text|content|sentence)")
        key = key or (found[0] if len(found) == 1 else "text")
        if key not in record or not isinstance(record[key], str | None):
            got = shown(record[key]) if key in record else f"the keys {shown(list(record))}"
            advice = "`seqlabel tag` reads tokens" if "tokens" in record else "see `text_key=`"
            raise source.error(number, f"expected text in {key!r}, got {got}; {advice}")
        yield Document(record[key] or "", record=record, line=number)


def _records(file: File, format: str | None, encoding: str) -> Iterator[tuple[int, Any]]:
    source = Source(file, ())
    format = format or {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"}.get(source.suffix)
    with open_bytes(file) as stream:
        if format == "parquet" or (not format and stream.peek(5).startswith(b"PAR1\x15")):
            yield from parquet_records(source, stream)
            return
        with open_lines(stream, encoding, source.name) as rest:
            head = list(_up_to_content(rest))
            lines = chain(head, rest)
            source = Source(file, lines)
            opening = [line for _, line, _ in head if line.strip()]
            if format == "jsonl" or (format is None and is_json(source.suffix, opening)):
                if opening and _ARRAY.match(opening[0]):
                    yield from _json_values(source)
                else:
                    yield from json_lines(source, '; for plain text pass `format="text"`')
            elif format in ("csv", "tsv"):
                splitter = find_splitter(source, "\t" if format == "tsv" else None, True)
                splitter = splitter if splitter.quoted else Splitter(",", True)
                names = None
                for number, _, fields in splitter.rows(source, source):
                    if names and len(fields) > len(names):
                        raise source.error(number, f"expected {len(names)} columns")
                    if names:
                        yield number, dict(zip(names, fields + [""] * len(names), strict=False))
                    names = names or fields
            elif format == "paragraphs":
                for has_text, group in groupby(lines, key=lambda line: bool(line[1].strip())):
                    if has_text:
                        block = list(group)
                        yield block[0][0], {"text": "\n".join(line for _, line, _ in block)}
            else:
                yield from ((number, {"text": line}) for number, line, _ in lines)


def _up_to_content(lines: Iterator[Line]) -> Iterator[Line]:
    """Brackets alone may open JSON that is laid out over several lines."""
    for line in lines:
        yield line
        if line[1].strip(" \t[{"):
            return
