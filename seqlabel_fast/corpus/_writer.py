"""The one way out, into columns, CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from typing import Any

from seqlabel_fast.corpus._columns import COMMENT_MARKS, FORMULA
from seqlabel_fast.corpus._document import Record, Sentence
from seqlabel_fast.corpus._records import JSON_SUFFIXES, USUAL_KEYS
from seqlabel_fast.corpus._source import CorpusError, shown, suffix_of
from seqlabel_fast.corpus._span_records import is_prediction

_WRITABLE = ("columns", "csv", "jsonl")
_SUFFIXES = {
    **dict.fromkeys(JSON_SUFFIXES, "jsonl"),
    **{".csv": "csv", ".conllu": "conllu", ".parquet": "parquet", ".ann": "brat"},
}
_LOOKS_LIKE_MARK = re.compile(f' *"?-(X|DOCSTART)-|({"|".join(map(re.escape, COMMENT_MARKS))}).* ')
_NOT_IN_A_COLUMN = re.compile(r"[\t\r\n\0]")
# What JSON leaves as it is, though it steers a terminal, ends a line, or does not fit in UTF-8.
_ESCAPED = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Writer:
    """Gives the text of one file in pieces. `source` names the sentences' own file, for errors."""

    def __init__(self, format: str | None, source: str) -> None:
        if format not in (None, *_WRITABLE):
            cause = f"cannot write the format {format!r}: expected {', '.join(_WRITABLE)}"
            raise ValueError(f"{cause}; give the output another name")
        self._format, self._source = format, source
        self._count = 0
        self._last: Record | None = None

    def text(self, sentences: Iterable[Sentence], more: Iterable[Record] = repeat({})) -> str:
        """JSON Lines get `more` keys for each sentence."""
        if self._format == "jsonl":
            return "".join(map(self._json, sentences, more))
        return "".join(map(self._csv if self._format == "csv" else self._columns, sentences))

    def _json(self, sentence: Sentence, more: Record) -> str:
        """Of the sentences of one text, the first has its keys and the others its id."""
        record = sentence.record or {}
        if record is self._last:
            record = {key: record[key] for key in record.keys() & {"id"}}
        self._last = sentence.record
        lists = zip(USUAL_KEYS, (sentence.tokens, sentence.tags, sentence.predicted), strict=True)
        ours = {key: x for key, x in lists if x}
        others = {key: x for key, x in record.items() if key not in ours or x != ours[key]}
        return json_line(ours | _with_keys(others, ours | more)) + "\n"

    def _csv(self, sentence: Sentence) -> str:
        self._refuse(sentence, re.compile("\0"))
        named = {"token": sentence.tokens, "gold": sentence.tags, "predicted": sentence.predicted}
        columns = {name: column for name, column in named.items() if column}
        self._count += 1
        rows: list[list[object]] = [["sentence", *columns]] if self._count == 1 else []
        for row in zip(*columns.values(), strict=True):
            rows.append([self._count, *(f"'{x}" if FORMULA.match(x) else x for x in row)])
        text = io.StringIO()
        quoting: Any = csv.QUOTE_ALL if "\r" in "".join(sentence.tokens) else csv.QUOTE_MINIMAL
        csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
        return text.getvalue()

    def _columns(self, sentence: Sentence) -> str:
        """With tabs. A space before it keeps a token from passing for a mark or a comment."""
        self._refuse(sentence, _NOT_IN_A_COLUMN)
        tokens = [f" {x.lstrip(' ')}" if _LOOKS_LIKE_MARK.match(x) else x for x in sentence.tokens]
        columns = filter(None, [tokens, sentence.tags, sentence.predicted])
        return "\n".join(map("\t".join, zip(*columns, strict=True))) + "\n\n"

    def _refuse(self, sentence: Sentence, unwritable: re.Pattern[str]) -> None:
        if unwritable.search("".join(sentence.tokens)):
            at = next(i for i, x in enumerate(sentence.tokens) if unwritable.search(x))
            raise CorpusError(
                f"{self._source}:{sentence.lines[at]}: the token {shown(sentence.tokens[at])} "
                "cannot stand in a column; write JSON Lines, to a file named .jsonl"
            )


def format_of(path: Path | None) -> str | None:
    """The format that a file of this name is expected to be written in."""
    return _SUFFIXES.get(suffix_of(path))


def json_line(record: Record) -> str:
    text = json.dumps(record, ensure_ascii=False, default=str)
    return _ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def with_annotation(record: Record, entities: list[Record], tokens: list[Record]) -> Record:
    """What `annotate` writes. It replaces nothing but its own earlier predictions."""
    new = {"entities": entities, "tokens": tokens}
    return record | new if is_prediction(record) else _with_keys(record, new)


def _with_keys(record: Record, new: Record) -> Record:
    """A value that would be replaced moves to a free key, as ``spans`` does to ``input_spans``."""
    merged = record | new
    for key in filter(record.__contains__, new):
        moved = key
        while moved in merged:
            moved = f"input_{moved}"
        merged[moved] = record[key]
    return merged
