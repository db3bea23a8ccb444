"""What the formats of text with character spans share: how offsets count, and what is left out."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from seqlabel_fast import schemes
from seqlabel_fast.corpus._document import Document, Entity, Record, Sentence
from seqlabel_fast.corpus._format import Format, Request
from seqlabel_fast.corpus._source import HEAD_ROWS, CorpusError, shown

CODE_POINTS, UTF_16 = "code-points", "utf-16"
_UNITS = (CODE_POINTS, UTF_16, "graphemes")
OFFSETS = (*_UNITS, *(f"{unit}+inclusive" for unit in _UNITS))
_NAME_THEM = f"name how they count with `offsets=`: {', '.join(_UNITS)}, each also with +inclusive"
_VISIBLE = re.compile(
    r"[^\s\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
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


class Side(NamedTuple):
    """Gold or predicted spans, and how their tool is known to count."""

    spans: list[Written]
    unit: str | None = None
    is_exact: bool = False  # whether we counted them in code points, whatever the options say


class Draft(NamedTuple):
    """A text whose spans are yet to be checked. With no sides, it is left out."""

    text: str
    place: str
    sides: Sequence[Side]
    record: Record
    line: int = 1
    tokens: Any = None


class SpanData(Format):
    can_retag = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        named = self.options.offsets
        # For each side, the ways of counting that fit all its spans so far.
        self._readings: dict[int, list[str]] = defaultdict(lambda: [named] if named else [*OFFSETS])
        self._types: set[str] = set()  # those that have been checked
        self._unconfirmed: Counter[bool] = Counter()  # spans, by whether they cut a word

    def drafts(self) -> Iterator[Draft]:
        raise NotImplementedError

    def documents(self) -> Iterator[tuple[Draft, Document | None]]:
        drafts = self.drafts()
        head = list(islice(drafts, HEAD_ROWS))
        for draft in head:  # a later text may show how the first one counts
            for index, side in enumerate(draft.sides):
                self._fitting(draft.text, side, index)
        for draft in chain(head, drafts):
            sides = [self._entities(draft, x, index) for index, x in enumerate(draft.sides)]
            spans, predicted, *_ = *sides, None, None
            document = Document(
                draft.text, spans or (), predicted, draft.tokens, draft.record, draft.line
            )
            yield draft, document if sides else None
        cuts = self._unconfirmed[True]
        if cuts > max(_FEW_CUTS, self._unconfirmed.total() // 4):
            cause = f"{cuts} spans begin or end inside a word, as if their offsets were misread"
            raise self.source.error(1, f"{cause}; {_NAME_THEM}")

    def parse(self) -> Iterator[Sentence]:
        for draft, document in self.documents():
            yield from self.tagged(draft.place, document) if document else ()

    def flat(self, place: str, document: Document) -> Document:
        try:
            return document.flat(self.options.overlaps)
        except ValueError as error:
            raise CorpusError(f"{place}: {error}") from None

    def tagged(self, place: str, document: Document) -> Iterator[Sentence]:
        for sentence in self.flat(place, document).sentences():
            for tags in (
                filter(None, (sentence.tags, sentence.predicted)) if self.options.scheme else ()
            ):
                before = len(schemes.spans(tags))
                tags[:] = schemes.convert(tags, self.options.scheme or "BIO")
                lost = before - len(schemes.spans(tags))
                self.lose(place, "spans merged, since IO cannot part neighbours of one type", lost)
            yield sentence

    def _fitting(self, text: str, side: Side, index: int) -> dict[str, Bounds]:
        """The spans' code points, by each reading that fits the text and the quotes."""
        readings = [CODE_POINTS] if side.is_exact else self._readings[index]
        if not side.spans:
            return {readings[0]: []}
        found = {}
        results: dict[object, Bounds | str] = {}  # in most texts all units are alike
        for reading in readings:
            unit, _, inclusive = reading.partition("+")
            table = positions(text, unit)
            key = inclusive, isinstance(table, range) or unit
            if key not in results:
                results[key] = _bounds(text, side.spans, table, bool(inclusive))
            if isinstance(result := results[key], list):
                found[reading] = result
        if not found:
            raise CorpusError(next(iter(results.values())))
        if any(span.strings[span.type is None :] for span in side.spans):
            # Any other string that one reading gives is the span's quote.
            quotes = {
                reading: sum(
                    _is_quoted(text[a:b], x.strings)
                    for x, (a, b) in zip(side.spans, y, strict=True)
                )
                for reading, y in found.items()
            }
            found = {x: y for x, y in found.items() if quotes[x] == max(quotes.values())}
        readings[:] = found
        return found

    def _decided(self, draft: Draft, side: Side, index: int) -> Bounds:
        """By the tool's unit, unless another alone gives whole words; else by code points, if they
        alone do. Ends are exclusive unless the file shows otherwise."""
        text, found = draft.text, self._fitting(draft.text, side, index)
        found = {x: y for x, y in found.items() if x in _UNITS} or found
        if side.spans and not side.is_exact:
            self._readings[index] = list(found)  # and what is read by them is not taken back
        reading = side.unit if side.unit in found else next(iter(found))
        bounds = found[reading]
        for rival, others in found.items():
            if others == bounds:
                continue
            pairs = (
                (text[slice(*a)], text[slice(*b)])
                for a, b in zip(bounds, others, strict=True)
                if a != b
            )
            ours, theirs = next(pairs)
            is_whole, is_other = (all(_is_whole(text, *x) for x in y) for y in (bounds, others))
            if reading == side.unit and (is_whole or not is_other):
                continue
            if reading == CODE_POINTS and is_whole and not is_other:
                self._readings[index].remove(rival)
            elif not _is_quoted(ours, [theirs]):
                cause = f"a span is {shown(ours)} in {reading} and {shown(theirs)} in {rival}"
                raise CorpusError(f"{draft.place}: {cause}; {_NAME_THEM}")
        return bounds

    def _entities(self, draft: Draft, side: Side, index: int) -> tuple[Entity, ...]:
        text, is_sure = draft.text, self.options.offsets or side.is_exact
        entities: dict[Entity, None] = {}
        for span, (start, end) in zip(side.spans, self._decided(draft, side, index), strict=True):
            covered = text[start:end]
            if not (is_sure or span.quote is not None or _is_quoted(covered, span.strings)):
                edges = covered[:1] + text[end : end + 1]
                if (start == end and not side.unit) or any(map(unicodedata.combining, edges)):
                    cause = f"the span at {start} is empty, or parts a letter from its accent"
                    raise CorpusError(f"{span.place}: {cause}; {_NAME_THEM}")
                self._unconfirmed[_cuts(text, start) or _cuts(text, end)] += 1
            if _VISIBLE.search(covered):
                start, end = end - len(covered.lstrip()), start + len(covered.rstrip())
                entities[Entity(start, end, self._type(span, covered))] = None
            else:
                self.lose(span.place, "spans left out, since they hold only white space")
        return tuple(sorted(entities, key=lambda entity: entity[:2]))

    def _type(self, span: Written, covered: str) -> str:
        type_ = span.type
        if type(type_) is str and type_ in self._types:
            return type_
        if type_ is None and span.strings:
            others = [x for x in span.strings if not _is_quoted(covered, [x])] or span.strings[:1]
            type_ = others[0] if len(others) == 1 else others
        if type(type_) is int:
            type_ = (self.names or {}).get(str(type_), type_)
        if not isinstance(type_, str) or not schemes.is_visible(type_.strip()):
            advice = "; name integer types with `labels=`" if type(type_) is int else ""
            raise CorpusError(f"{span.place}: expected a span's type, got {shown(type_)}{advice}")
        self._types.add(type_.strip())
        return type_.strip()


class Documents(SpanData):
    def drafts(self) -> Iterator[Draft]:
        for number, record in self.request.records:
            place, x = f"{self.source.name}:{number}", record.get(Document)
            if x is None:
                raise CorpusError(f"{place}: expected a Document like the first")
            sides = [x.spans] + [x.predicted] * (x.predicted is not None)
            found = [Side([Written(place, *y) for y in side], is_exact=True) for side in sides]
            yield Draft(x.text, place, found, x.record, x.line, x.tokens)


def positions(text: str, unit: str) -> Sequence[int]:
    """The code point at each offset in this unit, or -1 in the middle of one."""
    if unit == UTF_16 and not text.isascii() and max(text) > "\uffff":
        units = ((i, -1) if x > "\uffff" else (i,) for i, x in enumerate(text))
        return [*chain.from_iterable(units), len(text)]
    if unit == "graphemes" and ("\r" in text or not text.isascii()):
        import unicode_segmentation_rs

        return [0, *accumulate(map(len, unicode_segmentation_rs.graphemes(text, True)))]
    return range(len(text) + 1)


def _is_quoted(covered: str, quotes: Sequence[str]) -> bool:
    """Tools quote a line break as a space or as a backslash and an n, and a quote as a space."""
    if not quotes or covered in quotes:
        return bool(quotes)
    first, *others = (x.replace("\\n", " ").replace('"', " ").split() for x in (covered, *quotes))
    return first in others


def _cuts(text: str, edge: int) -> bool:
    """Whether the edge parts two letters of a script that has capitals, and so spaces."""
    a, b = text[edge - 1 : edge], text[edge : edge + 1]
    return a.lower() != a.upper() and b.lower() != b.upper()


def _is_whole(text: str, start: int, end: int) -> bool:
    pairs = [text[edge - 1 : edge + 1] for edge in (start, end) if 0 < edge < len(text)]
    is_inside = any(all(unicodedata.category(x)[0] in "LMN" for x in pair) for pair in pairs)
    return start < end and text[start:end] == text[start:end].strip() and not is_inside


def _bounds(text: str, spans: list[Written], table: Sequence[int], inclusive: bool) -> Bounds | str:
    """The spans' code points by one reading, or why it does not fit."""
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
