"""Records, whatever holds them: JSON, a table's rows, Parquet, or objects in Python."""

import ast
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, dropwhile, islice, permutations
from typing import Any

from seqlabel_fast.corpus import _rows
from seqlabel_fast.corpus._document import Document, Record, Sentence
from seqlabel_fast.corpus._format import NO_LABEL, Column, Format, Need, Request
from seqlabel_fast.corpus._rows import LIST, mostly, words
from seqlabel_fast.corpus._source import HEAD_ROWS, Line, Source, shown

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SURROGATE = re.compile("[\ud800-\udfff]")
_STRING = r'"(?:[^"\\]|\\.)*"'
_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_PAIR = re.compile(rf"\s*(\[\s*)?\[\s*({_STRING}\s*,\s*(\{{|\[\s*[\[{{\]])|\[\s*{_STRING}\s*[,\]])")
_ARRAY = re.compile(r'\s*(\[\s*(\{|\]|\[\s*("(?:[^"\\]|\\.)*"\s*,\s*[\[{]|\[|$)|$)|\{\s*$)')
_ITEM = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*'|(?<!\w)-?[0-9]+", re.DOTALL)
_BETWEEN = re.compile(r"[\s,]*")
# The keys that may hold each list, in order of preference.
_TOKEN_KEYS = ["tokens", "words", "token|word|text|sentences?"]
_GOLD_KEYS = ["tags", r"gold(_(tag|label)s)?", r"(?!pred)(\w+_)?(tag|label)s?|ner|[ux]?pos"]
_PREDICTED_KEYS = ["predicted", r"pred(ictions?)?|pred(icted)?_(tag|label)s"]
USUAL_KEYS = ("tokens", "tags", "predicted")

Items = Iterable[tuple[int, Any]]


class Records:
    """Each with its line or its number, to be read once, and a look at the first of them.

    Attributes:
        container: ``jsonl``, ``array``, or ``table`` for all that may hold a list as a string.
        class_names: by key, the names of integer tags that came with the records.
        are_pairs: whether they came as spaCy's users write them, a text and its annotations.
    """

    def __init__(self, source: Source, items: Items, container: str, features: Any = None) -> None:
        self._source, self.container, self.are_pairs = source, container, False
        self.class_names = {key: _class_names(x) for key, x in (features or {}).items()}
        records: Iterator[tuple[int, Record]] = ((n, self._record(n, x)) for n, x in items)
        head = list(islice(records, None if container == "array" else HEAD_ROWS))
        records = chain(head, records)
        if container == "table":
            keys = dict.fromkeys(chain.from_iterable(x for _, x in head))
            columns = {key: [x.get(key) for _, x in head] for key in keys}
            lists = [key for key, x in columns.items() if _are_lists(x)]
            joined = () if lists else _joined_columns(columns)
            records = ((n, _decoded(x, lists, joined)) for n, x in records)
            head = list(islice(records, HEAD_ROWS))
            records = chain(head, records)
        self.head, self._records = [record for _, record in head], records

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        return self._records

    def _record(self, number: int, item: Any) -> Record:
        """Values that have no names get them by their kinds and their order."""
        if isinstance(item, Document):
            return {Document: item}  # type: ignore[dict-item]
        if isinstance(item, Mapping):
            return item if type(item) is dict else dict(item)
        if not isinstance(item, list | tuple) or len(item) < 2:
            raise self._source.error(number, f"expected a JSON object or a pair, got {shown(item)}")
        if isinstance(item[0], str) and isinstance(item[1], Mapping):
            self.are_pairs = True
            return {"text": item[0], **item[1]}
        names = USUAL_KEYS if len(item) <= len(USUAL_KEYS) else map(str, range(1, len(item) + 1))
        record = dict(zip(names, item, strict=False))
        if isinstance(item[0], str) and not LIST.fullmatch(item[0]) and "tokens" in record:
            return {"text": record.pop("tokens"), **record}
        return record


def is_json(suffix: str, lines: list[str]) -> bool:
    """Told from a file's first lines that are not blank."""
    opening = "\n".join(lines[:4])
    has_objects = _OBJECT.match(opening) or mostly(list(map(_OBJECT.match, lines)))
    return suffix in JSON_SUFFIXES or bool(has_objects or _PAIR.match(opening))


def json_records(source: Source) -> Records:
    first = source.head[0][1] if source.head else "{}"
    # A line may be a pair of lists, which begins as an array of pairs does.
    if _ARRAY.match(first):
        return Records(source, _json_values(source), "array")
    return Records(source, json_lines(source), "jsonl")


def json_lines(source: Source, advice: str = "") -> Iterator[tuple[int, Any]]:
    for number, line, _ in source:
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = f"expected a JSON object on each line, got {shown(line)}"
                raise source.error(number, f"{cause}: {_fault(error)}{advice}") from None


def _json_values(source: Source) -> Iterator[tuple[int, Any]]:
    """Those of an array, or objects that take several lines each."""
    first = number = source.head[0][0]
    text = "\n".join(line for _, line, _ in source).strip()
    is_array = text.startswith("[")
    position, counted, decoder = int(is_array), 0, json.JSONDecoder()
    while True:
        position += len(next(_BETWEEN.finditer(text, position))[0])
        if len(text) - position == is_array and text.endswith("]" * is_array):
            return
        number += text.count("\n", counted, position)
        counted = position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            number = first - 1 + error.lineno if hasattr(error, "lineno") else number
            raise source.error(number, f"cannot read the JSON: {_fault(error)}") from None
        yield number, value


def _fault(error: Exception) -> str:
    is_syntax = isinstance(error, json.JSONDecodeError)
    return re.sub(r"line \d+ ", "", str(error)) if is_syntax else "too large or too deep"


def table_records(request: Request) -> Records | None:
    """Those of a table that has a whole sentence or text in each row."""
    source, splitter = request.source, request.splitter
    if not request.options.delimiter and mostly(["\t" in line for line in request.lines]):
        # Lists are written by a library, which quotes. Among words a lone quote is a token.
        has_lists = any("\t[" in x or '\t"[' in x for x in request.lines)
        splitter = _rows.Splitter("\t", splitter.quoted or has_lists)
    if splitter.delimiter == " " or not (rows := [x for *_, x in splitter.sample(source)]):
        return None
    first, width = rows[0], max(map(len, rows))
    is_named = _rows.are_headings(first) or not any(_are_tags([x]) for x in first)
    is_headed = is_named and not any(map(LIST.fullmatch, first))
    columns = {i: [x[i] if i < len(x) else "" for x in rows[is_headed:]] for i in range(width)}
    # Rows of one length may be tokens with two fields each, and blank lines show that they are.
    are_tokens = request.has_breaks and len({len(words(x)) for x in request.lines}) == 1
    if any(map(_are_lists, columns.values())):
        are_tokens = any(map(_are_single_tags, columns.values()))
    elif len(_joined_columns(columns)) < max(request.need.width, 2):
        return None
    if are_tokens:
        return None
    found = (
        (n, x + [""] * (width - len(x))) for n, _, x in splitter.rows(source, source) if any(x)
    )
    return Records(source, _headed(source, found, first, width) if is_headed else found, "table")


def _headed(source: Source, rows: Items, header: list[str], width: int) -> Items:
    names = [name.strip() for name in header] + [""] * (width - len(header))
    for number, fields in dropwhile(lambda row: row[1][: len(header)] != header, rows):  # comments
        if len(fields) > width:
            raise source.error(number, f"expected {width} columns, got {len(fields)}")
        if fields[: len(header)] != header:
            yield number, dict(zip(names, fields, strict=True))


def parquet_records(source: Source, stream: Any) -> Records:
    try:
        import pyarrow.parquet
    except ImportError:
        cause = "reading Parquet needs pyarrow: pip install 'seqlabel_fast[parquet]'"
        raise source.error(1, cause) from None

    def rows() -> Iterator[Any]:
        try:
            file = pyarrow.parquet.ParquetFile(
                stream if stream.seekable() else io.BytesIO(stream.read())
            )
            # `datasets` keeps the names of its classes here.
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            yield about.get("info", {}).get("features")
            for batch in file.iter_batches(batch_size=1024):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise source.error(1, f"cannot read the file as Parquet: {error}") from None

    found = rows()
    features = next(found)
    return Records(source, enumerate(found, 1), "table", features)


def python_records(source: Source, items: Any) -> Records:
    """A loop over a data frame would give the names of its columns."""
    if isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
        cause = f"expected a path, a binary stream or records, got a {type(items).__name__}"
        raise TypeError(f"{cause}; of a dataset with several splits, pass one")
    if hasattr(items, "itertuples"):
        frame: Any = items
        is_named = any(isinstance(name, str) for name in frame.columns)
        items = frame.to_dict("records") if is_named else frame.itertuples(index=False, name=None)
        return Records(source, enumerate(items, 1), "table")
    return Records(source, enumerate(items, 1), "table", getattr(items, "features", None))


def _class_names(feature: Any) -> list[str] | None:
    """Those of a list of `datasets.ClassLabel`, as an object or as its JSON."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else None
    fields = feature if isinstance(feature, dict) else getattr(feature, "__dict__", {})
    return _class_names(fields["feature"]) if "feature" in fields else fields.get("names")


def _are_lists(cells: Sequence[Any]) -> bool:
    return mostly(
        [
            isinstance(x, str) and LIST.fullmatch(x.strip())
            for x in cells
            if isinstance(x, str) and x
        ]
    )


def _are_single_tags(cells: Sequence[str]) -> bool:
    return _rows.holds_spans(cells) and not mostly([" " in x for x in cells])


def _are_tags(cells: Sequence[str]) -> bool:
    found = [word for cell in cells for word in words(cell)]
    return mostly([x.isupper() or x.lstrip("-").isdecimal() or x[1:2] == "-" for x in found])


def _joined_columns(columns: Mapping[Any, list[Any]]) -> list[Any]:
    """Those that hold words and as many tags, with spaces between."""
    counts = {
        key: [len(words(x)) for x in cells]
        for key, cells in columns.items()
        if all(isinstance(x, str) for x in cells) and mostly([" " in x.strip() for x in cells])
    }
    pairs = (
        (a, b)
        for a, b in permutations(counts, 2)
        if mostly([x == y for x, y in zip(counts[a], counts[b], strict=True)])
        and _are_tags(columns[b])
    )
    return list(dict.fromkeys(chain.from_iterable(pairs)))


def _decoded(record: Record, lists: Sequence[str], joined: Sequence[str]) -> Record:
    """A cell that cannot be read stays a string, to be refused if it is needed."""
    record = {key: x.tolist() if hasattr(x, "tolist") else x for key, x in record.items()}
    for key, cell in record.items():
        if key in joined and isinstance(cell, str):
            record[key] = words(cell)
        elif key in lists and isinstance(cell, str):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                record[key] = _literal(cell.strip() or "[]")
        elif isinstance(cell, tuple):
            record[key] = list(cell)
    return record


def _literal(cell: str) -> Any:
    with suppress(ValueError):
        return json.loads(cell)
    # NumPy writes no commas, and Python would join such strings into one.
    if re.fullmatch(r"\[([\s,)]|np\.\w+\()*\]", _ITEM.sub("", cell)):
        return [
            x[1:-1] if x[0] == "'" and "\\" not in x else ast.literal_eval(x)
            for x in _ITEM.findall(cell)
        ]
    return ast.literal_eval(cell)


class TokenRecords(Format):
    """A record a sentence, with a list of tokens and lists of tags."""

    has_features = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.can_retag = request.records.container == "jsonl"
        self._keys: list[str] = []  # of the tokens, then of each list of tags, in the first record

    def parse(self) -> Iterator[Sentence]:
        for number, record in self.request.records:
            if not self._keys:
                self._choose_keys(number, record)
            tokens = self._list(number, record, self._keys[0], None, {str})
            if not all(tokens) or SURROGATE.search("".join(tokens)):
                raise self.source.error(number, "expected each token to be a string of characters")
            tags = [self._list(number, record, x, tokens, {str, int}) for x in self._keys[1:]]
            kinds = {str, int, float, bool}
            features = [
                map(str, self._list(number, record, x, tokens, kinds)) for x in self.feature_names
            ]
            sentence = self.assemble([number] * len(tokens), tokens, tags, features)
            sentence.record = record
            yield sentence

    def retag(self, lines: list[Line], tags: Sequence[str]) -> str:
        """Only the items of one list change, so the line keeps its spacing and its escapes."""
        text, key, new = "".join(raw for *_, raw in lines), self._keys[1], iter(tags)
        decoder, position = json.JSONDecoder(), text.find("{") + 1
        if not lines[0][1].lstrip().startswith("{"):
            raise self.source.error(lines[0][0], "cannot rewrite a pair; choose another output")
        name = None
        while name != key:
            name, position = decoder.raw_decode(text, text.index('"', position))
            start = len(text) - len(text[position:].lstrip(": \t"))
            position = decoder.raw_decode(text, start)[1]

        def item(old: re.Match[str]) -> str:
            if old[0].strip('"') == NO_LABEL or json.loads(old[0]) == (tag := next(new)):
                return old[0]
            return json.dumps(tag, ensure_ascii=False)

        return text[:start] + _ITEM.sub(item, text[start:position]) + text[position:]

    def _choose_keys(self, number: int, record: Record) -> None:
        record = {key: x for key, x in record.items() if key not in self.feature_names}
        tags = {
            Need.TAGS: [("tag_column", _GOLD_KEYS + _PREDICTED_KEYS)],
            Need.PREDICTED_TAGS: [("tag_column", _PREDICTED_KEYS + _GOLD_KEYS)],
            Need.PREDICTIONS: [("tag_column", _GOLD_KEYS), ("predicted_column", _PREDICTED_KEYS)],
            Need.TOKENS: [("tag_column", _GOLD_KEYS)],
        }[self.need]
        if self.need is Need.TOKENS and not (
            self.options.tag_column or _keys(record, None, _GOLD_KEYS)
        ):
            tags = []
        for option, patterns in [("token_column", _TOKEN_KEYS), *tags]:
            chosen = getattr(self.options, option)
            found = [key for key in _keys(record, chosen, patterns) if key not in self._keys]
            if len(found) != 1:
                raise self.source.error(
                    number,
                    f"expected one list such as {chosen or USUAL_KEYS[len(self._keys)]!r}, got the "
                    f"keys {shown(found or list(record))}; choose it with `{option}=`",
                )
            self._keys += found
        names = self.request.records.class_names.get(self._keys[:2][-1])
        if self.names is None and names:
            self.names = {str(id_): name for id_, name in enumerate(names)}

    def _list(
        self, number: int, record: Record, key: str, tokens: list[str] | None, kinds: set[type]
    ) -> list[Any]:
        if not isinstance(values := record.get(key), list):
            found = shown(record[key]) if key in record else "no such key"
            raise self.source.error(number, f"expected a list in {shown(key)}, got {found}")
        if tokens is not None and len(values) != len(tokens):
            raise self.source.error(
                number, f"got {len(tokens)} tokens but {len(values)} {shown(key)}"
            )
        if not kinds.issuperset(map(type, values)):
            odd = next(x for x in values if type(x) not in kinds)
            expected = "each token to be a string" if tokens is None else "strings or integers"
            raise self.source.error(
                number, f"expected {expected} in {shown(key)}, got {shown(odd)}"
            )
        return values


def holds_tokens(request: Request) -> bool:
    """Whether one of the first records has its tokens as a list of strings."""
    chosen = request.options.token_column
    lists = (x[key] for x in request.records.head for key in _keys(x, chosen, _TOKEN_KEYS))
    return any(isinstance(x, list) and x and isinstance(x[0], str) for x in lists)


def key_of(record: Record, chosen: Column) -> str:
    """A number that is no key counts the record's keys."""
    if isinstance(chosen, int) and str(chosen) not in record and abs(chosen) <= len(record):
        return list(record)[chosen - (chosen > 0)]
    return str(chosen)


def _keys(record: Record, chosen: Column | None, patterns: Sequence[str]) -> list[str]:
    """The chosen key, or those that hold a list and match the first pattern that any does."""
    if chosen is not None:
        return [key for key in [key_of(record, chosen)] if key in record]
    lists = [key for key, value in record.items() if isinstance(value, list)]
    return list(matching(tuple(lists), *patterns))


@lru_cache(maxsize=1024)
def matching(keys: tuple[str, ...], *patterns: str) -> tuple[str, ...]:
    """Those that match the first pattern that any does."""
    matches = (tuple(x for x in keys if re.fullmatch(y, str(x), re.IGNORECASE)) for y in patterns)
    return next(filter(None, matches), ())
