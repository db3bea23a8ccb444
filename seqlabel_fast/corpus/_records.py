"""Records, whatever holds them: JSON, a table's rows, Parquet, or objects in Python."""

import ast
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, dropwhile, islice, permutations
from typing import Any

from . import _names
from ._document import NO_TOKEN, Record, Sentence
from ._names import LIST, holds_spans, looks_like_tag, matching, mostly
from ._reading import Column, Need, Reading
from ._source import HEAD_ROWS, Line, Source, Splitter, shown, words

Items = Iterator[tuple[int, Any]]  # each with its line or its number

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
USUAL_KEYS = ("tokens", "tags", "predicted")
RESHAPE = ". Other shapes, such as spans that count tokens, must first be made into tags or offsets"
SURROGATE = re.compile("[\ud800-\udfff]")
_STRING = r'"(?:[^"\\]|\\.)*"'
_OBJECT = re.compile(r'\s*(\[\s*){0,2}\{\s*"[^"\n]*"\s*:')
_PAIR = re.compile(rf"\s*(\[\s*)?\[\s*({_STRING}\s*,\s*(\{{|\[\s*[\[{{\]])|\[\s*{_STRING}\s*[,\]])")
# A first line that is no whole record. A pair of lists begins as an array of pairs does.
_ARRAY = re.compile(rf"\s*(\[\s*(\{{|\]|\[\s*({_STRING}\s*,\s*[\[{{]|[\[{{]|$)|$)|\{{\s*$)")
_FRAME = re.compile(rf'\s*\{{{_STRING}:\{{"\d+":')  # pandas writes a map for each column
_QUOTED = rf"{_STRING}|'(?:[^'\\]|\\.)*'"
_ITEM = re.compile(rf"{_QUOTED}|(?<!\w)-?[0-9]+", re.DOTALL)
# The end of a value and any gap where a comma belongs; or NumPy's wrapping of a value.
_NUMPY = re.compile(
    rf"({_QUOTED}|[\d\])}}])(\s+(?=[-\w'\"\[({{]))?|(?:array|np\.\w+)(?=\()|,\s*dtype=[^)]*"
)
_BETWEEN = re.compile(r"[\s,:]*")
_TOKEN_KEYS: tuple[str, ...] = (*_names.TOKEN, "sentences?")
_GOLD_KEYS: tuple[str, ...] = ("tags", _names.GOLD, f"{_names.TAG}|{_names.TASK}")


def is_json(source: Source, head: list[Line]) -> bool:
    lines = [line for _, line, _ in head if line.strip()]
    opening = "\n".join(lines[:4])
    is_opening = _OBJECT.match(opening) or _PAIR.match(opening)
    return source.suffix in JSON_SUFFIXES or bool(is_opening) or mostly(map(_OBJECT.match, lines))


def is_array(source: Source) -> bool:
    return any(_ARRAY.match(line) or _FRAME.match(line) for _, line, _ in source.peek(1, str.strip))


def json_items(source: Source, advice: str = "") -> Items:
    """A value a line; or those of an array, or objects that take several lines each."""
    if not is_array(source):
        for number, line, _ in source.lines:
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = f"expected a JSON object on each line, got {shown(line)}: {_fault(error)}"
                raise source.error(number, cause + advice) from None
        return
    text = "\n".join(line for _, line, _ in source.lines).rstrip()
    closing, decoder = "]" * text.lstrip().startswith("["), json.JSONDecoder()
    number, counted, position = 1, 0, text.find("[") + 1 if closing else 0
    while text[(position := _skip(text, position)) : position + 2] != closing:
        number, counted = number + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = f"cannot read the JSON: {_fault(error)}{advice}"
            raise source.error(getattr(error, "lineno", number), cause) from None
        yield from ((number, x) for x in ([value] if closing else _rows_of_frame(value)))


def is_numbered(value: Any) -> bool:
    """A map from numbers, which stands for a list."""
    return isinstance(value, dict) and "".join(map(str, value)).isdecimal()


def _rows_of_frame(value: Any) -> list[Any]:
    """Those of pandas' maps from a row's number to a column's cell. Any other value is one row."""
    columns = list(value.values()) if isinstance(value, dict) else []
    if not (columns and all(map(is_numbered, columns))):
        return [value]
    return [{name: cells.get(row) for name, cells in value.items()} for row in columns[0]]


def _fault(error: Exception) -> str:
    is_syntax = isinstance(error, json.JSONDecodeError)
    return re.sub(r"line \d+ ", "", str(error)) if is_syntax else "too large or too deep"


def _skip(text: str, position: int) -> int:
    return next(_BETWEEN.finditer(text, position)).end()


def table_items(
    source: Source, splitter: Splitter, header: list[str] | None, width: int, every: bool = False
) -> Items:
    """The rows as dicts, or with no header as lists. Lines before the header are comments.

    A name that repeats gains its column's number.
    `every` also keeps the rows of empty cells, and those that repeat the header.
    """
    found = splitter.rows(source.lines, source)
    rows = ((n, x) for n, line, x in found if x or (every and line.strip(" ")))
    names: dict[str, None] = {}
    for place, name in enumerate(map(str.strip, [*(header or ()), *[""] * width][:width]), 1):
        while name in names:
            name = f"{name}.{place}"
        names[name] = None
    gap = " " if header and all(x[:1] == " " for x in header[1:]) else ""  # as in "id, text"
    for at, (number, fields) in enumerate(dropwhile(lambda row: header and row[1] != header, rows)):
        if len(fields) > width:
            cause = f"expected {width} columns, as in the first row, got {len(fields)}"
            raise source.error(number, f"{cause}; if that row is a title, remove it")
        if splitter.delimiter == "\t" and any(
            0 < x.count("\t") == x.count("\n") * (width - 1) for x in fields
        ):
            cause = "a quote here may open a cell of several lines, or be part of the text"
            raise source.error(number, f"{cause}; save the table as CSV or JSON Lines")
        if at > 0 if every else fields != header and any(fields):
            fields[1:] = [x.removeprefix(gap) for x in fields[1:]] + [""] * (width - len(fields))
            yield number, dict(zip(names, fields, strict=False)) if header else fields


def table_of_records(reading: Reading) -> Items | None:
    """The rows of a table that has a whole sentence or text in each."""
    splitter, lines = reading.splitter, reading.first_lines
    # Lists are written by a library, which quotes. Among words a lone quote is a token.
    has_lists = any(re.search(r"""\t"?(\[|\{['"])""", line) for line in lines)
    is_tabbed = mostly("\t" in line for line in lines) or (has_lists and "\t" in lines[0])
    if is_tabbed and not reading.options.delimiter:
        splitter = Splitter("\t", splitter.quoted or has_lists)
    if splitter.delimiter == " " or not (rows := [x for *_, x in reading.sample(splitter)]):
        return None
    first, width = rows[0], max(map(len, rows))
    is_named = _names.are_headings(first) or not any(_are_tags([x]) for x in first)
    is_headed = is_named and not any(map(LIST.fullmatch, first))
    columns = {i: [x[i] if i < len(x) else "" for x in rows[is_headed:]] for i in range(width)}
    if any(map(_are_lists, columns.values())):
        are_tokens = any(holds_spans(x) for x in columns.values() if " " not in "".join(x))
    else:  # Rows of one length may be tokens with two fields each, and blank lines show that.
        are_tokens = reading.has_breaks and len({len(words(x)) for x in lines}) == 1
        are_tokens |= len(_joined_columns(columns)) < max(reading.width, 2)
    header, width = (first, width if first[1:] else 1) if is_headed else (None, width)
    return None if are_tokens else table_items(reading, splitter, header, width)


def is_parquet(source: Source) -> bool:
    has_signature = source.stream and source.stream.peek(5).startswith(b"PAR1\x15")
    return bool(has_signature) or source.suffix == ".parquet"


def parquet_items(source: Source, features: Record) -> Items:
    """Fills in the `features` that `datasets` keeps in the file, with the names of classes."""
    try:
        import pyarrow.parquet
    except ImportError:
        advice = "in the clone's folder, run pip install '.[parquet]'"
        raise source.error(1, f"reading Parquet needs pyarrow: {advice}") from None
    try:
        stream = source.stream if source.stream.seekable() else io.BytesIO(source.stream.read())
        file = pyarrow.parquet.ParquetFile(stream)
        about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features |= about.get("info", {}).get("features") or {}
        batches = file.iter_batches(batch_size=1024)
        yield from enumerate(chain.from_iterable(x.to_pylist() for x in batches), 1)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise source.error(1, f"cannot read the file as Parquet: {error}") from None


def python_items(items: Any) -> Items:
    if hasattr(items, "itertuples"):  # a loop over a data frame would give its columns' names
        is_named = any(isinstance(name, str) for name in items.columns)
        items = items.to_dict("records") if is_named else items.itertuples(index=False, name=None)
    if isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
        cause = f"expected a path, a binary stream or records, got a {type(items).__name__}"
        raise TypeError(f"{cause}; of a dataset with several splits, pass one")
    return enumerate(items, 1)


def ahead(items: Iterable[Any], count: int | None = HEAD_ROWS) -> tuple[list[Any], Iterator[Any]]:
    """The first items, and all of them."""
    head = list(islice(rest := iter(items), count))
    return head, chain(head, rest)


def as_record(source: Source, number: int, item: Any) -> Record:
    """Values that have no names get them by their kinds and their order."""
    if isinstance(item, Mapping):
        return item if type(item) is dict else dict(item)
    if isinstance(item, list) and {*map(type, item)} == {dict}:  # one for each token
        return {key: [x.get(key) for x in item] for key in item[0]}
    if not isinstance(item, list | tuple) or len(item) < 2:
        raise source.error(number, f"expected a JSON object or a pair, got {shown(item)}")
    if isinstance(item[0], str) and isinstance(item[1], Mapping):
        return {"text": item[0], **item[1]}
    first = "text" if isinstance(item[0], str) and not LIST.fullmatch(item[0]) else "tokens"
    names = (first, *USUAL_KEYS[1:]) if len(item) <= 3 else map(str, range(1, len(item) + 1))
    return dict(zip(names, item, strict=False))


def with_lists(records: Items) -> Items:
    """A table holds lists as strings. One that cannot be read stays, to be refused if needed."""
    head, records = ahead(records)
    columns = {key: [x.get(key) for _, x in head] for key in {x: 0 for _, y in head for x in y}}
    lists = [key for key, cells in columns.items() if _are_lists(cells)]
    read, keys = (_literal, lists) if lists else (words, _joined_columns(columns))
    for number, record in records:
        record = {key: _plain(x) for key, x in record.items()}
        for key, cell in record.items():
            if key in keys and isinstance(cell, str):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    record[key] = _plain(read(cell))
        yield number, record


def _plain(value: Any) -> Any:
    """With lists for arrays and tuples, at any depth."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(x) for key, x in value.items()}
    if not isinstance(value, list | tuple):
        return value
    return list(value if value and isinstance(value[0], str | int) else map(_plain, value))


def _are_lists(cells: Sequence[Any]) -> bool:
    return mostly(LIST.fullmatch(x.strip()) for x in cells if isinstance(x, str) and x)


def _are_tags(cells: Sequence[str]) -> bool:
    return mostly(map(looks_like_tag, words(" ".join(cells))))


def _joined_columns(columns: Mapping[Any, list[Any]]) -> set[Any]:
    """Those that hold words and as many tags, with spaces between."""
    counts = {
        key: [len(words(x)) for x in cells]
        for key, cells in columns.items()
        if all(isinstance(x, str) for x in cells) and mostly(" " in x.strip() for x in cells)
    }
    pairs = [x for x in permutations(counts, 2) if _are_tags(columns[x[1]])]
    return {x for a, b in pairs if mostly(map(int.__eq__, counts[a], counts[b])) for x in (a, b)}


def _literal(cell: str) -> Any:
    with suppress(ValueError):
        return json.loads(cell := cell.strip() or "[]")
    # NumPy writes no commas, and Python would join such strings into one.
    if re.fullmatch(r"\[([\s,)]|np\.\w+\()*\]", _ITEM.sub("", cell)):
        items = _ITEM.findall(cell)
        return [x[1:-1] if x[0] == "'" and "\\" not in x else ast.literal_eval(x) for x in items]
    return ast.literal_eval(_NUMPY.sub(lambda x: (x[1] or "") + "," * bool(x[2]), cell))


def holds_tokens(reading: Reading, record: Record) -> bool:
    lists = map(record.get, _keys(record, reading.options.token_column, *_TOKEN_KEYS))
    return any(isinstance(x, list) and x and isinstance(x[0], str) for x in lists)


def token_records(reading: Reading, records: Items) -> Iterator[Sentence]:
    """A record a sentence, with a list of tokens and lists of tags."""
    keys: list[str] = []  # of the tokens, then of each list of tags

    def values(key: str, kinds: set[type]) -> list[Any]:
        if not isinstance(found := record.get(key), list):
            got = shown(record[key]) if key in record else "no such key"
            raise reading.error(number, f"expected a list in {shown(key)}, got {got}")
        if len(found) != (count := len(record[keys[0]])):
            cause = f"got {count} tokens but {len(found)} {shown(key)}"
            raise reading.error(number, cause + RESHAPE * bool({list, dict} & {*map(type, found)}))
        if not kinds.issuperset(map(type, found)):
            odd = next(x for x in found if type(x) not in kinds)
            raise reading.error(number, f"expected strings in {shown(key)}, got {shown(odd)}")
        return found

    def locate(lines: list[Line]) -> Iterator[tuple[int, int]]:
        text, decoder, name = lines[0][2], json.JSONDecoder(), None
        if not lines[0][1].lstrip().startswith("{"):
            raise reading.error(lines[0][0], "cannot rewrite a pair; choose another output")
        start = end = text.index("{") + 1
        while name != keys[1]:
            name, start = decoder.raw_decode(text, _skip(text, end))
            end = decoder.raw_decode(text, _skip(text, start))[1]
        return (item.span() for item in _ITEM.finditer(text, start, end))

    reading.locate = locate if reading.layout == "jsonl" else None
    for number, record in records:
        if reading.need is Need.PREDICTIONS and not (keys[1:] and keys[0] in record):
            record = _with_tokens(reading, record)
        if not keys:
            keys = _chosen_keys(reading, number, record)
            names = _class_names(reading.features.get(keys[:2][-1]))
            if reading.labels is None and names:
                reading.labels = {str(id_): name for id_, name in enumerate(names)}
        tokens = values(keys[0], {str})
        if not all(tokens) or SURROGATE.search("".join(tokens)):
            raise reading.error(number, "expected each token to be a string of characters")
        tags = [values(key, {str, int}) for key in keys[1:]]
        more = [map(str, values(key, {str, int, float, bool})) for key in reading.feature_names]
        sentence = reading.sentence([number] * len(tokens), tokens, tags, more)
        sentence.record = record
        yield sentence


def _with_tokens(reading: Reading, record: Record) -> Record:
    """Gold and predicted tags can be scored with none."""
    if _keys(record, None, *_TOKEN_KEYS) or reading.options.token_column:
        return record
    gold = [record[x] for x in _keys(record, reading.options.tag_column, *_GOLD_KEYS)]
    return (
        {"tokens": [NO_TOKEN] * len(gold[0])} | record if gold and type(gold[0]) is list else record
    )


def _chosen_keys(reading: Reading, number: int, record: Record) -> list[str]:
    record = {key: x for key, x in record.items() if key not in reading.feature_names}
    gold, predicted, keys = _GOLD_KEYS, _names.PREDICTED, list[str]()
    tags = {Need.TAGS: gold + predicted, Need.PREDICTED_TAGS: predicted + gold}
    wanted = {"token_column": _TOKEN_KEYS, "tag_column": tags.get(reading.need, gold)}
    wanted |= {"predicted_column": predicted} if reading.need is Need.PREDICTIONS else {}
    for (option, patterns), usual in zip(wanted.items(), USUAL_KEYS, strict=False):
        chosen = getattr(reading.options, option)
        found = [key for key in _keys(record, chosen, *patterns) if key not in keys]
        if len(found) != 1 and (found or chosen or len(keys) < reading.width):
            got = f"got {len(found)} among {shown(found or list(record))}"
            got += f'; see `{option}=`, or for text with offsets `format="spans"`{RESHAPE}'
            raise reading.error(number, f"expected one list such as {chosen or usual!r}, {got}")
        keys += found
    return keys


def _class_names(feature: Any) -> list[str] | None:
    """Those of a list of `datasets.ClassLabel`, as an object or as its JSON."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else None
    fields = feature if isinstance(feature, dict) else getattr(feature, "__dict__", {})
    return _class_names(fields["feature"]) if "feature" in fields else fields.get("names")


def key_of(record: Record, chosen: Column) -> str:
    """A number that is no key counts the record's keys."""
    if isinstance(chosen, int) and str(chosen) not in record and abs(chosen) <= len(record):
        return list(record)[chosen - (chosen > 0)]
    return str(chosen)


def _keys(record: Record, chosen: Column | None, *patterns: str) -> Sequence[str]:
    """The chosen key, or those of flat lists which match the first pattern that any does."""
    if chosen is not None:
        return [key for key in [key_of(record, chosen)] if key in record]
    lists = (key for key, x in record.items() if isinstance(x, list))
    flat = (key for key in lists if not isinstance(next(iter(record[key]), None), list | dict))
    return matching(tuple(flat), *patterns)
