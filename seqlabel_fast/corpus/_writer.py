"""The one way out: new columns, CSV or JSON Lines, or a file's own lines with other tags."""

import csv
import io
import json
import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

from ._columns import COMMENT_MARKS, FORMULA
from ._document import NO_TOKEN, Record, Sentence
from ._formats import parse
from ._reading import NO_LABEL, PROBABILITY, Reading
from ._records import JSON_SUFFIXES, USUAL_KEYS
from ._source import CorpusError, Line, shown, suffix_of, unmarked
from ._spans import in_form

Change = Callable[[list[str]], list[str]]

_WRITABLE = ("columns", "csv", "jsonl")
_TABLES = ("columns", "csv", "conllu")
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
        return json_line(ours | with_room(others, ours | more) | more) + "\n"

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
        tokens = sentence.tokens
        if " " in (joined := "".join(tokens)) or "-X-" in joined or "-DOCSTART-" in joined:
            tokens = [f" {x.lstrip(' ')}" if _LOOKS_LIKE_MARK.match(x) else x for x in tokens]
        columns = filter(None, [tokens, sentence.tags, sentence.predicted])
        return "\n".join(map("\t".join, zip(*columns, strict=True))) + "\n\n"

    def _refuse(self, sentence: Sentence, unwritable: re.Pattern[str]) -> None:
        if unwritable.search("".join(sentence.tokens)):
            at = next(i for i, x in enumerate(sentence.tokens) if unwritable.search(x))
            raise CorpusError(
                f"{self._source}:{sentence.lines[at]}: the token {shown(sentence.tokens[at])} "
                "cannot stand in a column; write JSON Lines, to a file named .jsonl"
            )


def rewritten(
    reading: Reading, change: Change, format: str | None, *, in_place: bool = False
) -> Iterator[str]:
    """The file's text in pieces. Unless `in_place`, with no byte-order marks and with LF."""
    seen, writer, copied = deque[str](), None, 0
    blocks = enumerate(iter(lambda: seen.popleft() if seen else None, None), 1)
    texts = (
        io.StringIO(x, "") if in_place else io.StringIO(unmarked(n, x), None) for n, x in blocks
    )
    lines = chain.from_iterable(texts)

    def take(last: int) -> Iterator[str]:
        nonlocal copied
        first, copied = copied, max(copied, last)
        return islice(lines, copied - first)

    for sentence in in_form(reading, parse(reading, seen), "tags"):
        tags = change(list(old := sentence.tags or []))
        if reading.locate and format in (None, reading.layout):
            numbers, pieces = sentence.lines, list[str]()
            is_same = tags == old and reading.respelt.isdisjoint(old)
            rows = () if is_same else zip(numbers, old, tags, strict=True)
            for number in {n: 0 for n, a, b in rows if a != b or a in reading.respelt}:
                pieces += take(number - 1)
                own = enumerate(take(number - 1 + reading.heights.pop(number, 1)), number)
                row = [(n, unmarked(n, x.rstrip("\r\n")), x) for n, x in own]
                new = tags[bisect_left(numbers, number) : bisect_right(numbers, number)]
                pieces.append(_retagged(row, reading.locate(row), new, reading.layout == "jsonl"))
            yield "".join([*pieces, *take(numbers[-1] - 1)])
            continue
        if in_place:
            raise reading.refusal("tokens and tags cannot replace this file; choose another output")
        if sentence.tokens[0] == NO_TOKEN:
            raise reading.refusal("the file holds only tags; pass `token_file=`")
        if not writer and (more := _other_columns(reading, sentence, format)) > 0:
            what = "another format keeps only the tokens and their tags; columns left out"
            reading.leave_out(f"{reading.name}:1", what, more)
        seen.clear()
        writer = writer or Writer(format, reading.name)
        yield writer.text([replace(sentence, tags=tags)])
    yield "".join(() if writer else lines)


def _other_columns(reading: Reading, first: Sentence, format: str | None) -> int:
    """Those beside the tokens and the tags, which this format does not keep."""
    if reading.layout in _TABLES:
        return reading.usual_width() - 2
    is_lost = reading.layout == "table" and not first.cut_from and format != "jsonl"
    return len(first.record or ()) - 2 if is_lost else 0


def _retagged(
    lines: list[Line], places: Iterable[tuple[int, int]], tags: list[str], is_json: bool
) -> str:
    text, pieces, copied = "".join(map(itemgetter(2), lines)), [], 0
    labelled = (x for x in places if text[slice(*x)].strip('"') != NO_LABEL)
    for (start, end), tag in zip(labelled, tags, strict=False):
        old = text[start:end]
        new = tag + "".join(PROBABILITY.findall(old.strip('"')))
        if is_json:  # one that stays keeps its escapes
            new = old if json.loads(old) == new else json.dumps(new, ensure_ascii=False)
        pieces += [text[copied:start], new]
        copied = end
    return "".join([*pieces, text[copied:]])


def format_of(path: Path | None) -> str | None:
    """The format that a file of this name is expected to be written in."""
    return _SUFFIXES.get(suffix_of(path))


def json_line(record: Record) -> str:
    try:
        text = json.dumps(record, ensure_ascii=False, default=str, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity, so they become null, as pandas writes them
        return json_line(json.loads(json.dumps(record, default=str), parse_constant=lambda _: None))
    return _ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def with_room(record: Record, keys: Iterable[str]) -> Record:
    """A value under one of these keys moves to a free one, as ``spans`` does to ``input_spans``."""
    record = dict(record)
    for key in filter(record.__contains__, keys):
        moved = key
        while moved in record:
            moved = f"input_{moved}"
        record[moved] = record.pop(key)
    return record
