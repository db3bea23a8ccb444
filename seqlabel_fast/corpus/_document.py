"""What is read: a text with its tokens and spans, and the same as sentences of tagged tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from operator import index
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from seqlabel_fast import schemes

Item = TypeVar("Item")
Record = dict[str, Any]

OVERLAPS = ("longest",)  # which of spans that overlap become tags
NO_TOKEN = "<no token>"  # stands for each word of a file that holds only tags


@dataclass
class Sentence:
    """One or more tokens. Each list has an item a token; `lines` holds their line numbers.

    Attributes:
        features: with `Reader(feature_columns=...)`, a dict for each token from a column's name
            or number, as a string, to its value there.
        record: the record that the sentence came from.
        cut_from: the raw text that it was cut from, if any, and its tokens' starts there.
    """

    tokens: list[str]
    tags: list[str] | None
    predicted: list[str] | None
    lines: list[int]
    features: list[dict[str, Any]] | None = field(default=None, repr=False)
    record: Record | None = field(default=None, repr=False)
    cut_from: tuple[str, list[int]] | None = field(default=None, repr=False, compare=False)


class Entity(NamedTuple):
    """The code points `[start, end)` of a text."""

    start: int
    end: int
    type: str


@dataclass(frozen=True)
class Document:
    """A text and what is known of it. It is immutable.

    Attributes:
        spans, predicted: `(start, end, type)` in code points, sorted, each once. They may overlap.
        tokens: the start and end of each token of each sentence, if the file cuts the text.
        record: the other keys of its record.
        line: where it begins in its file.

    >>> Document("Ana sings", [(0, 3, "PER")]).spans
    (Entity(start=0, end=3, type='PER'),)
    """

    text: str
    spans: Sequence[Entity] = ()
    predicted: Sequence[Entity] | None = None
    tokens: Sequence[Sequence[tuple[int, int]]] | None = None
    record: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    line: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"expected a document's text as a string, got {self.text!r:.60}")
        fields = vars(self)
        fields["spans"] = _entities(self.spans, self.text)
        fields["record"] = MappingProxyType(dict(self.record))
        if self.predicted is not None:
            fields["predicted"] = _entities(self.predicted, self.text)
        if self.tokens is not None:
            fields["tokens"] = tuple(tuple(map(tuple, sentence)) for sentence in self.tokens)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple((vars(self) | {"record": dict(self.record)}).values())

    @classmethod
    def from_sentence(cls, sentence: Sentence, scheme: str | None, are_plain: bool) -> "Document":
        """Its tokens with a space between each two, and the spans that its tags mark."""
        starts = [0, *accumulate(len(token) + 1 for token in sentence.tokens)]
        tokens = tuple((start, after - 1) for start, after in pairwise(starts))

        def marked(tags: list[str]) -> tuple[Entity, ...]:
            found = [] if are_plain else schemes.spans(schemes.with_prefixes(tags, scheme))
            return tuple(Entity(starts[a], starts[b] - 1, type_) for type_, a, b in found)

        predicted = None if sentence.predicted is None else marked(sentence.predicted)
        text, spans = " ".join(sentence.tokens), marked(sentence.tags or [])
        return cls(text, spans, predicted, (tokens,), sentence.record or {}, sentence.lines[0])

    def flat(self, overlaps: str | None = None) -> "Document":
        """With spans that tags can hold. Overlaps are refused, unless `overlaps` is "longest"."""
        if overlaps not in (None, *OVERLAPS):
            raise ValueError(f"unknown overlaps {overlaps!r}: expected {', '.join(OVERLAPS)}")
        pairs = (pair for side in (self.spans, self.predicted or ()) for pair in pairwise(side))
        if (clash := next(((a, b) for a, b in pairs if b.start < a.end), None)) is None:
            return self
        if overlaps is None:
            one, other = (f"{self.text[a:b]!r:.60} ({type_})" for a, b, type_ in clash)
            cause = f"the spans {one} and {other} overlap, which tags cannot hold"
            raise ValueError(f'{cause}; to keep only the longest, pass `overlaps="longest"`')
        predicted = self.predicted and _longest(self.predicted)
        return replace(self, spans=_longest(self.spans), predicted=predicted)

    def sentences(self, overlaps: str | None = None) -> Iterator[Sentence]:
        """With BIO tags. Spans that overlap are refused, unless `overlaps` is ``"longest"``.

        A token is cut at every edge of a span, and no sentence ends inside one. So gold and
        predicted tags mark the same span just when their offsets are equal.
        """
        flat = self.flat(overlaps)
        sides = [x for x in (flat.spans, flat.predicted) if x is not None]
        sentences = with_tokens([self])[0].tokens or ()
        starts = [start for sentence in sentences for start, _ in sentence]
        ends = [end for sentence in sentences for _, end in sentence]
        edges = {edge for side in sides for entity in side for edge in entity[:2]}
        if cuts := [x for x in edges if bisect_left(starts, x) > bisect_right(ends, x)]:
            starts, ends = sorted(starts + cuts), sorted(ends + cuts)
        firsts, record = [bisect_left(starts, x[0][0]) for x in sentences], dict(self.record)
        tokens = list(zip(starts, ends, strict=True))
        words = [self.text[start:end] for start, end in tokens]
        columns = [schemes.tags_of(tokens, side) for side in sides]
        firsts = [x for x in firsts if not any(tags[x].startswith("I") for tags in columns)]
        for first, stop in pairwise([*firsts, len(words)]):
            gold, predicted, *_ = *(tags[first:stop] for tags in columns), None
            lines = [self.line] * (stop - first)
            place = self.text, starts[first:stop]
            yield Sentence(words[first:stop], gold, predicted, lines, None, record, place)


def _entities(spans: Iterable[Any], text: str) -> tuple[Entity, ...]:
    found: dict[Entity, None] = {}
    for span in spans:
        try:
            start, end, type_ = span
            entity = Entity(index(start), index(end), type_)
        except (TypeError, ValueError):
            raise TypeError(f"expected a span as (start, end, type), got {span!r:.60}") from None
        if not (0 <= start < end <= len(text) and isinstance(type_, str)):
            cause = f"expected a span with a type and 0 <= start < end <= {len(text)}"
            raise ValueError(f"{cause}, the text's length, got {span!r:.60}")
        found[entity] = None
    return tuple(sorted(found, key=lambda entity: entity[:2]))


def _longest(entities: Sequence[Entity]) -> list[Entity]:
    """The longest of those that overlap, and of two equally long the first."""
    covered, kept = bytearray(max((x.end for x in entities), default=0)), []
    for entity in sorted(entities, key=lambda x: (x.start - x.end, x.start)):
        start, end, _ = entity
        if not (covered[start] or covered[end - 1]):  # a longer one cannot lie between these
            covered[start:end] = b"\1" * (end - start)
            kept.append(entity)
    return kept


def in_chunks(
    items: Iterable[Item], size_of: Callable[[Item], int], enough: int
) -> Iterator[list[Item]]:
    """Each chunk ends once its sizes add up to `enough`. None is empty."""
    chunk: list[Item] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= enough:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def with_tokens(documents: Sequence[Document]) -> list[Document]:
    """Those that have none are cut by the default rules, which is far faster for many at once."""
    if not (texts := [x.text for x in documents if not x.tokens]):
        return list(documents)
    from seqlabel_fast.segmentation import Segmenter  # slow to import, and few files need it

    cuts = iter(Segmenter().cut(texts).to_lists())
    return [x if x.tokens else replace(x, tokens=next(cuts)) for x in documents]
