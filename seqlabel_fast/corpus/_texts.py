"""Raw texts to be annotated: lines, paragraphs, or those of any records or span data."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from . import _annotations, _records, _standoff
from ._document import Record
from ._formats import unwrapped
from ._names import TEXT, matching
from ._reader import Reader
from ._reading import Need, Reading
from ._source import EXCEL_LINE, File, Splitter, shown
from ._spans import Text

TEXT_FORMATS = ("text", "paragraphs", "jsonl", "csv", "tsv", "parquet", *_standoff.FORMATS)
_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".ann": "brat"}


class RawText(NamedTuple):
    text: str
    record: Record  # whole, with the text and any spans as the file has them


def read_texts(
    file: File, format: str | None = None, encoding: str = "utf-8", text_key: str | None = None
) -> Iterator[RawText]:
    if format not in (None, *TEXT_FORMATS):
        raise ValueError(f"unknown format {format!r}: expected one of {', '.join(TEXT_FORMATS)}")
    options, key = Reader(encoding=encoding, token_column=text_key), text_key
    reading = Reading(file, options, Need.TEXT, None)
    with reading.open():
        for at, (number, item) in enumerate(_text_records(reading, format)):
            record = _records.as_record(reading, number, item)
            if key is None:
                key = found[0] if len(found := matching(tuple(record), *TEXT)) == 1 else "text"
            # Spark writes a null by leaving out its key. Another text's key shows a mixed file.
            is_missing = key not in record and (not at or matching(tuple(record), *TEXT))
            if is_missing or not isinstance(text := record.get(key), str | None):
                got = shown(record[key]) if key in record else f"the keys {shown(list(record))}"
                advice = "`seqlabel tag` reads tokens" if "tokens" in record else "see `text_key=`"
                raise reading.error(number, f"expected text in {key!r}, got {got}; {advice}")
            yield RawText(text or "", record)


def _text_records(reading: Reading, format: str | None) -> _records.Items:
    format = "brat" if reading.is_folder else format
    if format == "parquet" or (format is None and _records.is_parquet(reading)):
        return _records.parquet_items(reading, {})
    # One line tells the format, so that no pipe waits. Brackets alone may open JSON.
    head = reading.peek(1, lambda line: line.strip(" \t[{") and not EXCEL_LINE.fullmatch(line))
    format = format or _standoff.format_of(head) or _SUFFIXES.get(reading.suffix)
    if format in _standoff.FORMATS:
        found = (x.document for x in _standoff.FORMATS[format](reading) if isinstance(x, Text))
        return ((x.line, {**x.record, "text": x.text}) for x in found)
    if format == "jsonl" or (format is None and _records.is_json(reading, head)):
        items = _records.json_items(reading, '; for plain text pass `format="text"`')
        return ((n, x) for n, item in unwrapped(reading, items) for x in _of_json(reading, n, item))
    if format in ("csv", "tsv") and head:
        marks = re.sub(r'"[^"]*"', "", "".join(line for _, line, _ in head))
        splitter = Splitter("\t" if format == "tsv" else max(",;\t", key=marks.count), quoted=True)
        header = next((x for *_, x in splitter.rows(head, reading) if x), [])
        return _records.table_items(reading, splitter, header, len(header), every=True)
    if format == "paragraphs":
        groups = groupby(reading.lines, lambda line: bool(line[1].strip()))
        blocks = (list(lines) for has_text, lines in groups if has_text)
        return ((x[0][0], {"text": "\n".join(line for _, line, _ in x)}) for x in blocks)
    return ((number, {"text": line}) for number, line, _ in reading.lines)


def _of_json(reading: Reading, number: int, item: Any) -> list[Any]:
    """A string is a text, and so is each in a file's array. Of a task, only the data count."""
    if type(item) is dict:
        is_task = _annotations.is_full_task(item) and reading.options.token_column not in item
        return [{"id": item.get("id"), **item["data"]} if is_task else item]
    if type(item) is list and all(type(x) is str for x in item):
        if reading.suffix != ".json":
            advice = "write a string or an object a line, or name a file of one array .json"
            raise reading.error(number, f"a list of strings may be texts or tokens; {advice}")
        return [{"text": x} for x in item]
    return [{"text": item} if type(item) is str else item]
