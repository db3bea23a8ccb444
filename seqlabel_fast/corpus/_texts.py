"""Raw texts that are yet to be cut into words, each with the other keys of its record."""

from collections.abc import Iterator
from itertools import chain, groupby

from seqlabel_fast.corpus._document import Record
from seqlabel_fast.corpus._records import is_json, json_lines
from seqlabel_fast.corpus._source import File, Line, Source, open_lines, shown

TEXT_FORMATS = ("text", "paragraphs", "jsonl")


def read_texts(file: File, format: str | None, encoding: str) -> Iterator[Record]:
    """Records with a string under ``text``. One line tells the format, so a pipe never waits."""
    with open_lines(file, encoding) as rest:
        head = list(_up_to_content(rest))
        lines = chain(head, rest)
        source = Source(file, lines)
        opening = [line for _, line, _ in head if line.strip()]
        if format == "jsonl" or (format is None and is_json(source.suffix, opening)):
            for number, record in json_lines(source, '; for plain text pass `format="text"`'):
                yield _checked(source, number, record)
        elif format == "paragraphs":
            blocks = groupby((line for _, line, _ in lines), key=lambda line: bool(line.strip()))
            yield from ({"text": "\n".join(block)} for has_text, block in blocks if has_text)
        else:
            yield from ({"text": line} for _, line, _ in lines)


def _up_to_content(lines: Iterator[Line]) -> Iterator[Line]:
    """Brackets alone may open JSON that is laid out over several lines."""
    for line in lines:
        yield line
        if line[1].strip(" \t[{"):
            return


def _checked(source: Source, number: int, record: object) -> Record:
    if not isinstance(record, dict):
        raise source.error(number, f"expected a JSON object on each line, got {shown(record)}")
    if "text" not in record:
        advice = "; `seqlabel tag` reads tokens" if "tokens" in record else ""
        raise source.error(number, f'expected a "text", got the keys {shown(list(record))}{advice}')
    if not isinstance(record["text"], str):
        raise source.error(number, f'expected "text" to be a string, got {shown(record["text"])}')
    return record
