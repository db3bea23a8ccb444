"""The table of formats. A file's is the one named, else its suffix's, else its signature's."""

import re
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from . import _annotations, _conllu, _lines, _records, _standoff
from ._columns import Columns
from ._document import Document, Sentence
from ._reading import Need, Reading
from ._source import HEAD_ROWS, is_file, shown
from ._spans import Text

Items = Iterable[Sentence | Text]
Format = Callable[[Reading], Items]

# The last two are Python, as in spaCy's examples, and what Git LFS leaves in a file's place.
_FOREIGN = re.compile(
    r"#FORMAT=|<\?xml|<!DOCTYPE|%PDF-|\{\\rtf|(\w+ ?= ?)?\[\(['\"]|version https://git-lfs"
)


def _by_shape(reading: Reading, items: _records.Items) -> Items:
    first, items = _records.ahead(unwrapped(reading, items), 1)
    format, layout = reading.options.format, reading.layout
    if not first or isinstance(item := first[0][1], Document):
        return _annotations.documents(reading, ((f"{reading.name}:{n}", n, x) for n, x in items))
    records: _records.Items = ((n, _records.as_record(reading, n, x)) for n, x in items)
    records = _records.with_lists(records) if layout == "table" else records
    # An array is in memory anyway. It may be all on one line, so its records go by number too.
    found, records = _records.ahead(records, None if layout == "array" else HEAD_ROWS)
    head, place = [x for _, x in found], "{}:{}: record {}" if layout == "array" else "{}:{}"
    placed = ((place.format(reading.name, n, i), n, x) for i, (n, x) in enumerate(records, 1))
    if format not in ("spans", "label-studio"):
        has_tokens = any(_records.holds_tokens(reading, x) for x in head)
        format = None if has_tokens else _annotations.format_of(head[0], reading)
    if format == "spans":
        is_spacy = isinstance(item, list | tuple) and isinstance(item[1], dict)
        return _annotations.span_records(reading, head, placed, is_spacy)
    if format == "label-studio":
        return _annotations.label_studio(reading, head, placed)
    return _records.token_records(reading, records)


def unwrapped(reading: Reading, items: _records.Items) -> _records.Items:
    """Objects that only wrap one list of records, as the first does, stand for those."""
    first, items = _records.ahead(items, 1)
    paths = [x for _, y in first if isinstance(y, dict) for x in _paths_to_records(reading, y)]
    if len(paths) != 1:
        yield from items
        return
    reading.layout = "array"
    for number, item in items:
        for key in paths[0]:
            item = item.get(key) if isinstance(item, dict) else None
        if (found := _listed(item)) is None:
            keys = shown(".".join(paths[0]))
            raise reading.error(number, f"expected a list of records in {keys}")
        yield from ((number, x) for x in found if x)


def _paths_to_records(reading: Reading, item: Any, depth: int = 3) -> Iterator[list[str]]:
    """The keys that lead to each list of records, in an object that is not one itself."""

    def is_record(x: Any) -> bool:
        if isinstance(x, list) and list(map(type, x)) == [str, dict]:
            x = _records.as_record(reading, 1, x)
        has_spans = isinstance(x, dict) and _annotations.holds_text(x) and _annotations.span_keys(x)
        return bool(has_spans) or (isinstance(x, dict) and _records.holds_tokens(reading, x))

    is_outer = isinstance(item, dict) and reading.options.token_column not in item
    if (found := _listed(item)) is not None:
        if any(map(is_record, found)):
            yield []
    elif depth and is_outer and not (_annotations.holds_text(item) or is_record(item)):
        for key, value in item.items():
            yield from ([key, *keys] for keys in _paths_to_records(reading, value, depth - 1))


def _listed(value: Any) -> list[Any] | None:
    if _records.is_numbered(value):
        return list(value.values())
    return value if isinstance(value, list) else None


def _json(reading: Reading) -> Items:
    reading.layout = "array" if _records.is_array(reading) else "jsonl"
    return _by_shape(reading, _records.json_items(reading))


def _parquet(reading: Reading) -> Items:
    reading.head = []  # it has no lines for a refusal to point at
    return _by_shape(reading, _records.parquet_items(reading, reading.features))


def _table(reading: Reading) -> Items:
    items = _records.table_of_records(reading)
    return _by_shape(reading, items) if items else Columns(reading)


def _is_foreign(reading: Reading) -> bool:
    return any(_FOREIGN.match(line) for _, line, _ in reading.peek(1, str.strip))


def _unknown(reading: Reading) -> Items:
    cause = f"cannot read {shown(reading.peek(1, str.strip)[-1][1])}, which begins another format"
    raise reading.error(1, f"{cause}; export one of {', '.join(FORMATS)}")


_FORMATS: dict[str, Format] = {
    **_standoff.FORMATS,
    "chars": _lines.text,
    "columns": Columns,
    "conllu": _conllu.conllu,
    "csv": _table,
    "inline": _lines.inline,
    "iob2": _conllu.iob2,
    "jsonl": _json,
    "label-studio": _json,
    "parquet": _parquet,
    "spans": lambda reading: _detected(reading, (_parquet, _json, _table), _json),
    "tags": _lines.tags,
    "text": _lines.text,
}
FORMATS = tuple(sorted(_FORMATS))
# The first that fits is taken, and columns if none does.
_SIGNATURES: list[tuple[Callable[[Reading], object], Format]] = [
    (_records.is_parquet, _parquet),
    (_standoff.is_brat, _standoff.brat),
    (lambda reading: _records.is_json(reading, reading.head), _json),
    (lambda reading: _standoff.format_of(reading.head) == "webanno", _standoff.webanno),
    (lambda reading: _standoff.format_of(reading.head) == "pubtator", _standoff.pubtator),
    (_is_foreign, _unknown),
    (_conllu.is_conllu, _conllu.conllu),
    (_conllu.is_iob2, _conllu.iob2),
    (_lines.are_tags, _lines.tags),
    (_records.table_of_records, _table),
    (_lines.is_inline, _lines.inline),
    (_lines.is_text, _lines.text),
]


def _detected(reading: Reading, among: Container[Format], default: Format) -> Items:
    return next((x for fits, x in _SIGNATURES if x in among and fits(reading)), default)(reading)


def parse(reading: Reading, seen: deque[str] | None = None) -> Iterator[Sentence | Text]:
    """The file's sentences or its texts. The text that is read goes into `seen`."""
    file, format = reading.file, "brat" if reading.is_folder else reading.options.format
    with reading.open(seen):
        if not is_file(file):
            items = _by_shape(reading, _records.python_items(file))
        elif format:
            items = _FORMATS[format](reading)
        else:
            items = _detected(reading, [x for _, x in _SIGNATURES], Columns)
        is_empty = True
        for item in items:
            if isinstance(item, Text) or item.tokens:
                if reading.feature_names and not getattr(item, "features", None):
                    raise reading.refusal("expected columns, since `feature_columns=` names some")
                is_empty = is_empty and isinstance(item, Text) and not item.is_kept
                yield item
    if is_empty and reading.need is not Need.TOKENS:
        raise reading.error(1, "expected tagged sentences or annotated texts, but there are none")
    reading.finish()
