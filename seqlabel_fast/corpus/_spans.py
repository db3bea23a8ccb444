"""What the formats of text with character spans share: how their offsets count."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, NamedTuple

from seqlabel_fast import schemes

from ._document import Document, Entity, Sentence, in_chunks, with_tokens
from ._reading import Reading
from ._records import ahead
from ._source import CorpusError, shown

CODE_POINTS, UTF_16 = "code-points", "utf-16"
EXACT = "exact"  # counted here in code points, whatever the options say
_UNITS = (CODE_POINTS, UTF_16, "graphemes")
OFFSETS = (*_UNITS, *(f"{unit}+inclusive" for unit in _UNITS))
_NAME_THEM = f"name how they count with `offsets=`: {', '.join(_UNITS)}, each also with +inclusive"
_VISIBLE = re.compile(
    r"[^\s\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
_CHUNK = 20_000  # characters that are cut at once
_FEW_CUTS = 5  # more spans than these that cut a word, and than a quarter, suggest other offsets

Bounds = list[tuple[int, int]]


class Written(NamedTuple):
    """A span as its file has it, unchecked. `place` is ``file:line``.

    `quote` must be its text. Any of `strings` may be, and if it has no type, the other one is that.
    """

    place: str
    start: Any
    end: Any
    type: Any
    quote: Any = None
    strings: Sequence[str] = ()


class Draft(NamedTuple):
    """A text with its gold spans, and perhaps predicted ones. With no `sides` it is left out."""

    place: str
    text: str
    sides: Sequence[list[Written]]
    details: dict[str, Any]  # the other fields of its `Document`


class Text(NamedTuple):
    """One that is not kept still tells which text of a file of predictions to pass over."""

    place: str
    document: Document
    is_kept: bool


def in_form(reading: Reading, items: Iterable[Any], form: str) -> Iterator[Any]:
    """Texts become documents that are ``whole`` or ``flat``, or else sentences with ``tags``."""
    first, items = ahead(items, 1)
    if not (first and isinstance(first[0], Text)):
        yield from items
        return
    for chunk in in_chunks((x for x in items if x.is_kept), lambda x: len(x.document.text), _CHUNK):
        documents = [x.document for x in chunk]
        documents = with_tokens(documents) if form == "tags" else documents
        for (place, *_), document in zip(chunk, documents, strict=True):
            try:
                document = document if form == "whole" else document.flat(reading.options.overlaps)
                yield from (
                    _in_scheme(document, reading.options.scheme) if form == "tags" else [document]
                )
            except ValueError as error:
                raise CorpusError(f"{place}: {error}") from None


def _in_scheme(document: Document, scheme: str | None) -> Iterator[Sentence]:
    for sentence in document.sentences():
        for tags in filter(None, (sentence.tags, sentence.predicted) if scheme else ()):
            tags[:] = schemes.convert_losslessly(tags, str(scheme))
        yield sentence


def texts(reading: Reading, drafts: Iterable[Draft], *units: str | None) -> Iterator[Text]:
    """`units` tells how the tool of each side is known to count."""
    if len(units) < reading.width - 1:
        raise reading.refusal("this format holds no predictions; give two files")
    sides = [_Offsets(reading, unit) for unit in units]
    head, drafts = ahead(drafts)
    for draft in head:  # a later text may show how the first one counts
        for side, spans in zip(sides, draft.sides, strict=False):
            side.fitting(draft.text, spans)
            side.types.update(x.type for x in spans if isinstance(x.type, str))
    for place, text, written, details in drafts:
        found = [side.entities(text, spans) for side, spans in zip(sides, written, strict=False)]
        yield Text(place, Document(text, *found, **details), bool(found))  # type: ignore[arg-type]
    for side in sides:
        cut, total = side.cuts.total() - side.cuts["whole"], side.cuts.total()
        may_be_inclusive = not side.unit and 2 * side.cuts["one short"] > total
        if may_be_inclusive or cut > max(_FEW_CUTS, total // 4):
            cause = f"{cut} of {total} spans begin or end inside a word, as if they were misread"
            raise reading.error(1, f"{cause}; {_NAME_THEM}")


class _Offsets:
    """The ways of counting that fit all of a file's gold or predicted spans so far."""

    def __init__(self, reading: Reading, unit: str | None) -> None:
        self.reading, self.unit = reading, unit
        self.named = CODE_POINTS if unit == EXACT else reading.options.offsets
        self.ways: Sequence[str] = [self.named] if self.named else OFFSETS
        self.cuts: Counter[str] = Counter()  # the unquoted spans, by how they fit words
        self.types: set[str] = set()  # those of the first texts

    def fitting(self, text: str, spans: list[Written]) -> dict[str, Bounds]:
        """The spans' code points, by each way that fits the text and gives the most quotes."""
        results: dict[object, Bounds | str] = {}  # in most texts all units are alike
        found = {}
        for way in self.ways:
            key = positions(text, way.partition("+")[0]) if spans else (), "+" in way
            if key not in results:
                results[key] = _bounds(text, spans, *key)
            if isinstance(result := results[key], list):
                found[way] = result
        if not found:
            raise CorpusError(next(iter(results.values())))
        if len(results) > 1 and any(span.strings[span.type is None :] for span in spans):
            strings = [span.strings for span in spans]
            quotes = {
                way: sum(map(_is_quoted, (text[a:b] for a, b in bounds), strings))
                for way, bounds in found.items()
            }
            found = {way: x for way, x in found.items() if quotes[way] == max(quotes.values())}
        self.ways = list(found)
        return found

    def _decided(self, text: str, spans: list[Written]) -> Bounds:
        """By the tool's unit, unless another alone gives whole words; else by code points, if they
        alone do. Ends are exclusive unless the file shows otherwise."""
        found = self.fitting(text, spans)
        found = {way: x for way, x in found.items() if way in _UNITS} or found
        way = self.unit if self.unit and self.unit in found else next(iter(found))
        for rival, others in [x for x in found.items() if x[1] != found[way]]:
            index = next(i for i, x in enumerate(others) if x != found[way][i])
            ours, theirs = (text[slice(*x[index])] for x in (found[way], others))
            is_whole, is_other = (all(_is_whole(text, *x) for x in y) for y in (found[way], others))
            if way == self.unit and (is_whole or not is_other):
                continue
            if way == CODE_POINTS and is_whole and not is_other:
                del found[rival]
            elif not _is_quoted(ours, [theirs]):
                cause = f"a span is {shown(ours)} in {way} and {shown(theirs)} in {rival}"
                raise CorpusError(f"{spans[index].place}: {cause}; {_NAME_THEM}")
        self.ways = list(found)  # what is read by them is not taken back
        return found[way]

    def entities(self, text: str, spans: list[Written]) -> list[Entity]:
        entities = []
        bounds = self._decided(text, spans) if spans else []
        for span, (start, end) in zip(spans, bounds, strict=True):
            covered = text[start:end]
            if not (self.named or span.quote is not None or _is_quoted(covered, span.strings)):
                edges = covered[:1] + text[end : end + 1]
                if (start == end and not self.unit) or any(map(unicodedata.combining, edges)):
                    cause = f"the span at {start} is empty, or splits a letter from its accent"
                    raise CorpusError(f"{span.place}: {cause}; {_NAME_THEM}")
                self.cuts[_fit(text, start, end)] += 1
            if _VISIBLE.search(covered):
                start, end = end - len(covered.lstrip()), start + len(covered.rstrip())
                entities.append(Entity(start, end, self._type(span, covered)))
            else:
                self.reading.leave_out(span.place, "spans left out, which hold only white space")
        return _joined(text, entities) if self._has_tags else entities

    @cached_property
    def _has_tags(self) -> bool:
        """Whether the types are tags: B-DRUG and I-DRUG are, but not B-cell and E-selectin."""
        types = [schemes.type_of(x) for x in self.types - {"O"}]
        return self.unit != EXACT and all(types) and len(set(types)) < len(types)

    def _type(self, span: Written, covered: str) -> str:
        type_ = span.type
        if type_ is None and span.strings:
            others = [x for x in span.strings if not _is_quoted(covered, [x])] or span.strings[:1]
            type_ = others[0] if len(others) == 1 else others
        if type(type_) is int:
            type_ = (self.reading.labels or {}).get(str(type_), type_)
        if type_ == "" and self.unit == EXACT:  # from tags that are a prefix alone
            return ""
        if not isinstance(type_, str) or not schemes.is_visible(type_.strip()):
            advice = "; name integer types with `labels=`" if type(type_) is int else ""
            raise CorpusError(f"{span.place}: expected a span's type, got {shown(type_)}{advice}")
        return type_.strip()


def _joined(text: str, tagged: list[Entity]) -> list[Entity]:
    joined, previous = list[Entity](), "O"
    for start, end, tag in sorted(tagged):
        if schemes.continues(previous, tag) and not text[joined[-1].end : start].strip():
            start, end = joined[-1].start, max(end, joined.pop().end)
        if tag != "O":
            joined.append(Entity(start, end, schemes.type_of(tag) or tag))
        previous = tag
    return joined


def positions(text: str, unit: str) -> Sequence[int]:
    """The code point at each offset in this unit, or -1 in the middle of one."""
    if unit == UTF_16 and not text.isascii() and max(text) > "\uffff":
        units = ((i, -1) if x > "\uffff" else (i,) for i, x in enumerate(text))
        return (*chain.from_iterable(units), len(text))
    if unit == "graphemes" and ("\r" in text or not text.isascii()):
        import unicode_segmentation_rs

        if len(found := unicode_segmentation_rs.graphemes(text, True)) < len(text):
            return (0, *accumulate(map(len, found)))
    return range(len(text) + 1)


def _is_quoted(covered: str, quotes: Sequence[str]) -> bool:
    """Tools quote a line break as a space or as a backslash and an n, and a quote as a space."""
    if not quotes or covered in quotes:
        return bool(quotes)
    first, *others = (x.replace("\\n", " ").replace('"', " ").split() for x in (covered, *quotes))
    return first in others


def _fit(text: str, start: int, end: int) -> str:
    if _cuts(text, start):
        return "cut"
    return "whole" if not _cuts(text, end) else "cut" if _cuts(text, end + 1) else "one short"


def _cuts(text: str, edge: int) -> bool:
    """Whether the edge is between two letters of a script that has capitals, and so spaces."""
    a, b = text[edge - 1 : edge], text[edge : edge + 1]
    return a.lower() != a.upper() and b.lower() != b.upper()


def _is_whole(text: str, start: int, end: int) -> bool:
    pairs = [text[edge - 1 : edge + 1] for edge in (start, end) if 0 < edge < len(text)]
    is_inside = any(all(unicodedata.category(x)[0] in "LMN" for x in pair) for pair in pairs)
    return start < end and text[start:end] == text[start:end].strip() and not is_inside


def _bounds(text: str, spans: list[Written], table: Sequence[int], inclusive: bool) -> Bounds | str:
    """The spans' code points by one way of counting, or why it does not fit."""
    bounds = []
    for place, start, end, _, quote, _ in spans:
        if type(start) is not int or type(end) is not int:
            # A data frame turns whole numbers into floats.
            if not all(type(x) in (int, float) and x % 1 == 0 for x in (start, end)):
                return f"{place}: expected integer offsets, got {shown((start, end))}"
            start, end = int(start), int(end)
        is_inside = 0 <= start <= end < len(table) - inclusive
        a, b = (table[start], table[end + inclusive]) if is_inside else (-1, -1)
        if a < 0 or b < 0:
            cause = f"expected offsets with 0 <= start <= end <= {len(text)}, the text's length, "
            cause += f"got {shown((start, end))}"
        elif quote is not None and not _is_quoted(text[a:b], [str(quote)]):
            cause = f"the span quotes {shown(quote)}, but its offsets give {shown(text[a:b])}"
        else:
            bounds.append((a, b))
            continue
        if text.startswith("\ufeff") or "\r" in text[:end]:
            cause += "; offsets count each CR and a byte-order mark, so it may have been saved anew"
        return f"{place}: {cause}"
    return bounds
