"""Text with character spans, and its sentences of tagged tokens."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from seqlabel_fast import schemes
from seqlabel_fast.corpus._source import CorpusWarning, shown
from seqlabel_fast.corpus._types import Sentence

if TYPE_CHECKING:
    from seqlabel_fast.segmentation import Segmenter


class Entity(NamedTuple):
    """The characters `[start, end)` of a text."""

    start: int
    end: int
    type: str


class Document(NamedTuple):
    """Entities are in order and do not overlap. `gold` is None for a text that is left out."""

    text: str
    gold: list[Entity] | None
    predicted: list[Entity] | None
    place: str  # for messages
    line: int
    record: dict[str, Any]  # its other keys


def sentences_of(document: Document, scheme: str | None) -> Iterator[Sentence]:
    """A token is cut at every edge of an entity, and no sentence ends inside one.

    So gold and predicted tags mark the same span just when their offsets are equal.
    """
    sides = [x for x in (document.gold, document.predicted) if x is not None]
    edges = sorted({edge for side in sides for entity in side for edge in entity[:2]})
    tokens: list[tuple[int, int]] = []
    firsts = []
    for sentence in _segmenter().split(document.text):
        firsts.append(len(tokens))
        for start, end in sentence:
            inner = edges[bisect_right(edges, start) : bisect_left(edges, end)]
            tokens += pairwise([start, *inner, end])
    starts = [start for start, _ in tokens]
    columns = [_tags(document, side, starts) for side in sides]
    firsts = [x for x in firsts if not any(tags[x].startswith("I-") for tags in columns)]
    for first, stop in pairwise([*firsts, len(tokens)]):
        gold, predicted, *_ = *(_in(scheme, x[first:stop], document) for x in columns), None
        words = [document.text[start:end] for start, end in tokens[first:stop]]
        yield Sentence(words, gold, predicted, [document.line] * len(words), record=document.record)


def _tags(document: Document, entities: list[Entity], starts: list[int]) -> list[str]:
    tags = ["O"] * len(starts)
    for start, end, type_ in entities:
        first, stop = bisect_left(starts, start), bisect_left(starts, end)
        if first == stop:
            _warn(document, f"left out the span {shown(document.text[start:end])}, which is blank")
        else:
            tags[first:stop] = [f"B-{type_}"] + [f"I-{type_}"] * (stop - first - 1)
    return tags


def _in(scheme: str | None, tags: list[str], document: Document) -> list[str]:
    if scheme is None:
        return tags
    converted = schemes.convert(tags, scheme)
    if len(schemes.spans(converted)) < len(schemes.spans(tags)):
        _warn(document, "IO cannot part neighbours of one type, so they were merged")
    return converted


def _warn(document: Document, cause: str) -> None:
    warnings.warn(f"{document.place}: {cause}", CorpusWarning, stacklevel=3)


@cache
def _segmenter() -> "Segmenter":
    from seqlabel_fast.segmentation import Segmenter  # slow to import, and few files need it

    return Segmenter()
