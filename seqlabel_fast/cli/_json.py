"""Annotations as JSON Lines, straight from their arrays.

A dict for each token, and its encoding, would take three times as long as finding the entities.
So a token is five strings, and all but its text are looked up for many tokens at once.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from seqlabel_fast.corpus import Record, json_line

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Annotation

_LABELS = {"entities": "type", "tokens": "tag"}
_SCALE = 10_000  # a confidence has four digits, and offsets up to this are looked up too
_AT_ONCE = 8192  # tokens, which stay in the cache however long their text is
_OPENING = '{"text": "'


def json_lines(
    records: Sequence[Record], annotations: Sequence["Annotation"], tokens: bool
) -> Iterator[str]:
    """Each record with its `entities` and perhaps `tokens`, as `Annotation.to_dict` has them."""
    keys = ["entities", "tokens"] if tokens else ["entities"]
    mark = os.urandom(16).hex()  # between the records, so that one call encodes them all
    marked = [x for record in records for x in (_with_room(record, keys), mark)]
    heads = iter(json_line({"": ["", *marked]}).removeprefix('{"": [""').split(f'}}, "{mark}"'))
    for arrays, group in groupby(annotations, lambda x: x._arrays):
        texts = [x.text for x in group]
        lists = [_lists(arrays, texts, key) for key in keys]
        for _ in texts:
            line = next(heads)[2:]
            for parts in lists:
                while (line := line + next(parts))[-1] != "]":
                    yield line
                    line = ""
            yield line + "}\n"


def without_predictions(record: Record) -> Record:
    """Those of an earlier run. An empty list may be gold, unless more of the record is ours."""
    own = {}
    for key, label in _LABELS.items():
        items, fields = record.get(key), {"text", "start", "end", label, "confidence"}
        if isinstance(items, list) and all(isinstance(x, dict) and {*x} == fields for x in items):
            own[key] = items
    is_earlier_run = len(own) == 2 or "input_entities" in record or any(own.values())
    return {key: x for key, x in record.items() if not (is_earlier_run and key in own)}


def _with_room(record: Record, keys: list[str]) -> Record:
    """A value that would be replaced moves to a free key, such as ``input_entities``."""
    if "entities" in record or "tokens" in record:
        record = without_predictions(record)
        for key in filter(record.__contains__, keys):
            moved = key
            while moved in record:
                moved = f"input_{moved}"
            record[moved] = record.pop(key)
    return record


def _lists(arrays: Any, texts: list[str], key: str) -> Iterator[str]:
    """`, "key": [...]` for each text, in one or more parts. Only its last ends in a bracket."""
    found, cuts, bounds, labels = arrays.decoded, arrays._cuts, arrays._bounds, arrays.labels
    columns = cuts.starts, cuts.ends, found.tags, found.confidences
    if key == "entities":
        first, last, labels = found.starts, found.stops - 1, arrays.kinds
        columns = cuts.starts[first], cuts.ends[last], found.tags[first], found.span_confidences
        bounds = first.searchsorted(bounds)
    named = np.array([f', "{_LABELS[key]}": "{_quoted(x or "")}"' for x in labels], object)
    text, bases = "".join(texts), np.cumsum([0, *map(len, texts)])

    def strings(at: int) -> list[str]:
        starts, ends, tags, confidences = (x[at : at + _AT_ONCE] for x in columns)
        base = np.repeat(bases[:-1], np.diff(bounds.clip(at, at + len(tags))))
        edges = zip((starts + base).tolist(), (ends + base).tolist(), strict=True)
        parts = [""] * (5 * len(tags))
        parts[0::5] = [
            x if (x := text[a:b]).isprintable() and '"' not in x and "\\" not in x else _quoted(x)
            for a, b in edges
        ]
        parts[1::5] = _spelt('", "start": {}', starts)
        parts[2::5] = _spelt(', "end": {}', ends)
        parts[3::5] = named[tags].tolist()
        rounded = np.rint(confidences.astype(float) * _SCALE).astype(int)
        parts[4::5] = _spelt(', "confidence": {}}}, {' + _OPENING, rounded, _SCALE)
        return parts

    at, parts, opening = -_AT_ONCE, [""], f', "{key}": ['
    for start, stop in pairwise(bounds.tolist()):
        part = opening + _OPENING * (start < stop)
        while start < stop:
            if start >= at + _AT_ONCE:
                yield part
                part, at, parts = "", start, strings(start)
            part += "".join(parts[5 * (start - at) : 5 * (stop - at)])
            start = at + _AT_ONCE
        yield part.removesuffix(f", {_OPENING}") + "]"


@lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    return json_line({"": text})[6:-2]


def _spelt(template: str, numbers: Any, scale: int = 1) -> list[str]:
    if numbers.max() > _SCALE:
        return list(map(template.format, numbers.tolist()))
    return _table(template, scale)[numbers].tolist()


@cache
def _table(template: str, scale: int) -> Any:
    numbers = np.arange(_SCALE + 1)
    return np.array(
        [*map(template.format, (numbers / scale if scale > 1 else numbers).tolist())], object
    )
