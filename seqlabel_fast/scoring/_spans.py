"""What all scoring comes down to: two sets of spans, and what lies in only one of them."""

from collections import Counter
from collections.abc import Iterator
from operator import index
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]

OUTCOMES = ("correct", "wrong_type", "wrong_boundary", "wrong_both", "missed", "spurious")
_WRONG_TYPE, _WRONG_BOUNDARY, _WRONG_BOTH, _MISSED, _SPURIOUS = range(1, 6)
_TEXT_SIZE = 1 << 32  # the positions that are set aside for a text of unknown length


class Span(NamedTuple):
    """The characters or the tokens `[start, end)`."""

    start: int
    end: int
    type: str


class Confusion(NamedTuple):
    """One of `OUTCOMES`, and the types involved: None on the side that has no span."""

    outcome: str
    gold: str | None
    predicted: str | None


class Spans(NamedTuple):
    """In order of their starts, in texts that are laid end to end. They may overlap."""

    start: Codes
    end: Codes
    type: Codes


class Match(NamedTuple):
    """The spans that both sides have, and those that only `gold` or only `predicted` has."""

    types: list[str]
    offsets: Codes  # where each text begins, and where the last ends
    correct: Spans
    gold: Spans
    predicted: Spans
    totals: Counter[str]  # of tokens, equal_tags and ill_formed

    def tally(self) -> tuple[Counter[str], Counter[str], Counter[Confusion]]:
        """The totals, the predicted spans of each type, and the confusion table."""
        pairs = self._pairs()
        (outcome, rival), (own, _) = self._outcomes(*pairs)
        correct, names = self._by_type(self.correct.type), [*self.types, None]
        rival_type = np.append(self.predicted.type, len(self.types))[rival]
        rows, counts = distinct(outcome, self.gold.type, rival_type, return_counts=True)
        confusion = Counter({Confusion("correct", x, x): n for x, n in correct.items()})
        for (kind, gold, predicted), number in zip(rows, counts.tolist(), strict=True):
            confusion[Confusion(OUTCOMES[kind], names[gold], names[predicted])] = number
        for name, number in self._by_type(self.predicted.type[own == _SPURIOUS]).items():
            confusion[Confusion("spurious", None, name)] = number
        totals = self.totals + Counter(overlaps=_overlaps(*pairs))
        return totals, correct + self._by_type(self.predicted.type), confusion

    def errors(self) -> Iterator[tuple[str, int, Span | None, Span | None]]:
        """Each wrong span with its nearest rival, in order: the outcome, the text, and the two."""
        gold, predicted = (np.transpose(x).tolist() for x in self._outcomes(*self._pairs()))
        found = {(kind, i, j) for i, (kind, j) in enumerate(gold)}
        found |= {(kind, i, j) for j, (kind, i) in enumerate(predicted)}
        left, right = ([*self._located(spans), None] for spans in (self.gold, self.predicted))
        for kind, i, j in sorted(found, key=lambda x: (left[x[1]] or right[x[2]], x)):
            text, _ = left[i] or right[j] or (0, None)
            gold_span, predicted_span = (x and x[1] for x in (left[i], right[j]))
            yield OUTCOMES[kind], text, gold_span, predicted_span

    def by_text(self) -> Codes:
        """(texts, 3): the gold, the predicted and the correct spans of each."""
        sides = (self.gold, self.predicted, self.correct)
        gold, predicted, correct = (np.diff(np.searchsorted(x.start, self.offsets)) for x in sides)
        return np.stack([gold + correct, predicted + correct, correct], axis=1)

    def _pairs(self) -> tuple[Codes, Codes, Codes]:
        """Each wrong gold span and wrong predicted one that overlap, and the outcome they make."""
        gold, predicted = self.gold, self.predicted
        first, second = _starts_within(gold, predicted, "left")
        i, j = np.hstack([(first, second), _starts_within(predicted, gold, "right")[::-1]])
        same_bounds = (gold.start[i] == predicted.start[j]) & (gold.end[i] == predicted.end[j])
        other_bounds = np.where(gold.type[i] == predicted.type[j], _WRONG_BOUNDARY, _WRONG_BOTH)
        return i, j, np.where(same_bounds, _WRONG_TYPE, other_bounds)

    def _outcomes(self, i: Codes, j: Codes, outcome: Codes) -> Iterator[tuple[Codes, Codes]]:
        """On each side, each span's best outcome and its first rival with that one, or -1."""
        size = len(self.gold.start) + len(self.predicted.start) + 1
        for spans, own, rival, alone in (
            (self.gold, i, j, _MISSED),
            (self.predicted, j, i, _SPURIOUS),
        ):
            best = np.full(len(spans.start), alone * size)
            np.minimum.at(best, own, outcome * size + rival + 1)
            yield best // size, best % size - 1

    def _by_type(self, types: Codes) -> Counter[str]:
        return Counter({self.types[x]: n for x, n in enumerate(np.bincount(types).tolist()) if n})

    def _located(self, spans: Spans) -> Iterator[tuple[int, Span]]:
        texts = np.searchsorted(self.offsets, spans.start, "right") - 1
        columns = texts, spans.start - self.offsets[texts], spans.end - self.offsets[texts]
        for text, start, end, code in np.transpose([*columns, spans.type]).tolist():
            yield text, Span(start, end, self.types[code])


def match_sets(gold: list[Any], predicted: list[Any], totals: Counter[str]) -> Match:
    """Each text is its spans, or an object with a `text` and its `entities` or `spans`."""
    if len(gold) != len(predicted):
        raise ValueError(f"gold has {len(gold)} texts but predicted has {len(predicted)}")
    types: dict[str, int] = {}
    rows: tuple[list[tuple[int, int, int]], ...] = ([], [], [])
    for number, sides in enumerate(zip(gold, predicted, strict=True)):
        try:
            wanted, found = _sets(*sides)
        except (TypeError, ValueError) as error:
            raise type(error)(f"text {number} (from 0): {error}") from None
        at = number * _TEXT_SIZE
        for own, spans in zip(rows, (wanted & found, wanted - found, found - wanted), strict=True):
            own += [(at + a, at + b, types.setdefault(x, len(types))) for a, b, x in sorted(spans)]
    correct, missed, extra = (Spans(*np.array(x, np.int64).reshape(-1, 3).T) for x in rows)
    return Match([*types], np.arange(len(gold) + 1) * _TEXT_SIZE, correct, missed, extra, totals)


def distinct(*columns: Codes, **extra: Any) -> tuple[list[list[int]], Codes]:
    """The distinct rows, and the one more result that `extra` asks of `np.unique`."""
    shape = tuple(int(column.max(initial=0)) + 1 for column in columns)
    rows, second = np.unique(np.ravel_multi_index(columns, shape), **extra)
    return np.transpose(np.unravel_index(rows, shape)).tolist(), second


def _sets(gold: Any, predicted: Any) -> Iterator[set[tuple[int, int, str]]]:
    texts = {x.text.rstrip() for x in (gold, predicted) if hasattr(x, "text")}
    if len(texts) > 1:
        raise ValueError(f"gold is {gold.text!r:.60} but predicted is {predicted.text!r:.60}")
    text = getattr(gold, "text", getattr(predicted, "text", None))
    for side, names in (gold, ["spans"]), (predicted, ["predicted", "spans"]):
        own = (getattr(side, name, None) for name in ["entities", *names])
        yield {_checked(x, text) for x in next((x for x in own if x is not None), side)}


def _checked(span: Any, text: str | None) -> tuple[int, int, str]:
    """Without the spaces at its edges, as the readers give it."""
    try:
        start, end, name = (span.start, span.end, span.type) if hasattr(span, "end") else span
        start, end = index(start), index(end)
    except (TypeError, ValueError):
        raise TypeError(f"expected a span as (start, end, type), got {span!r:.60}") from None
    if not 0 <= start <= end <= (_TEXT_SIZE - 1 if text is None else len(text)):
        raise ValueError(f"expected a span's start and end in order and in its text, got {span}")
    if text and (inner := text[start:end].strip()):
        start = text.index(inner, start)
        end = start + len(inner)
    return start, end, name


def _starts_within(spans: Spans, others: Spans, side: Any) -> tuple[Codes, Codes]:
    """Pairs of a span and another that starts inside it; on the "right" side, not at its start."""
    first = np.searchsorted(others.start, spans.start, side)
    counts = np.maximum(np.searchsorted(others.start, spans.end) - first, 0)
    own = np.repeat(np.arange(len(counts)), counts)
    return own, np.arange(len(own)) + (first + counts - np.cumsum(counts))[own]


def _overlaps(i: Codes, j: Codes, outcome: Codes) -> int:
    """Spans of one type pair off in order, so that one long span cannot stand for many."""
    gold, predicted = set(), set()
    for left, right in sorted(np.transpose([i, j])[outcome == _WRONG_BOUNDARY].tolist()):
        if left not in gold and right not in predicted:
            gold.add(left)
            predicted.add(right)
    return len(gold)
