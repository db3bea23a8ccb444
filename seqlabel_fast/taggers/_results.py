"""What `Tagger.predict` and `Tagger.annotate` give. Their lists are made when first read."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from seqlabel_fast.segmentation import Cuts

from ._decoding import Decoded, Decoder
from ._spec import Indices

_SHOWN_CHARACTERS, _SHOWN_ENTITIES = 40, 3  # in a repr

# A tag or a span's type, its confidence, and its edges: characters in a text, and else tokens.
Row = tuple[str, float, int, int]


class Arrays:
    """The results of many sentences or texts. Item i has the tokens from `bounds[i]` on."""

    decoded: Decoded  # set later, so that the results can be made while other threads work on it

    def __init__(self, decoder: Decoder, bounds: Indices, cuts: Cuts | None = None) -> None:
        self.labels, self.kinds = decoder.labels, decoder.kinds
        self._bounds, self._cuts = bounds, cuts

    def part(self, item: int) -> slice:
        return slice(*self._bounds[item : item + 2].tolist())

    def tokens(self, item: int, digits: int | None) -> Iterable[Row]:
        part, found, cuts = self.part(item), self.decoded, cast(Cuts, self._cuts)
        confidences = found.confidences[part].astype(float)
        rounded = confidences if digits is None else confidences.round(digits)
        columns = self.labels[found.tags[part]], rounded, cuts.starts[part], cuts.ends[part]
        return zip(*(x.tolist() for x in columns), strict=True)

    def spans(self, item: int) -> list[Row]:
        spans, bounds = self._spans
        return spans[bounds[item] : bounds[item + 1]]

    @cached_property
    def _spans(self) -> tuple[list[Any], list[int]]:
        """Spans are few, so all are listed at once."""
        tags, _, starts, stops, confidences, _ = self.decoded
        if cuts := self._cuts:
            edges = cuts.starts[starts], cuts.ends[stops - 1]
        else:
            bases = self._bounds[self._bounds.searchsorted(starts, "right") - 1]
            edges = starts - bases, stops - bases
        columns = (x.tolist() for x in (self.kinds[tags[starts]], confidences, *edges))
        return list(zip(*columns, strict=True)), starts.searchsorted(self._bounds).tolist()


Result = TypeVar("Result", bound="_Lazy")


class _Place:
    __slots__ = ("__dict__", "__weakref__", "_arrays", "_item")
    _arrays: Arrays
    _item: int


class _Lazy(_Place):
    """A dataclass that may hold its place in `Arrays` instead of its fields, until one is read."""

    _made = vars(_Place)["__dict__"]  # the fields so far

    @classmethod
    def _of(cls: type[Result], arrays: Arrays, item: int, **known: Any) -> Result:
        result = cls.__new__(cls)
        object.__setattr__(result, "_arrays", arrays)
        object.__setattr__(result, "_item", item)
        result._made.update(known)
        return result

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self.__dataclass_fields__:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return self._made.setdefault(name, getattr(self, f"_make_{name}")())

        @property
        def __dict__(self) -> dict[str, Any]:
            """With every field, since `vars` and encoders such as orjson look nowhere else."""
            if hasattr(self, "_arrays"):
                self.__getstate__()
            return self._made

        def __getstate__(self) -> dict[str, Any]:
            return {x.name: getattr(self, x.name) for x in fields(self)}


@dataclass(frozen=True, kw_only=True)
class PredictedSpan:
    """The tokens `[start, stop)`, and the probability that all their tags are right."""

    type: str
    start: int
    stop: int
    confidence: float


@dataclass(frozen=True, kw_only=True)
class Prediction(_Lazy):
    """A sentence's tags, the probability of each, and their spans. Plain tags have no spans.

    `probabilities` is None unless asked for, and then has for each token those of all tags.
    """

    tags: list[str]
    confidences: list[float]
    spans: list[PredictedSpan]
    # A plain default would be an attribute of the class, and so never be made.
    probabilities: list[dict[str, float]] | None = field(default_factory=lambda: None, repr=False)

    def _make_tags(self) -> list[str]:
        arrays = self._arrays
        return arrays.labels[arrays.decoded.tags[arrays.part(self._item)]].tolist()

    def _make_confidences(self) -> list[float]:
        return self._arrays.decoded.confidences[self._arrays.part(self._item)].tolist()

    def _make_spans(self) -> list[PredictedSpan]:
        return [
            PredictedSpan(type=kind, start=start, stop=stop, confidence=confidence)
            for kind, confidence, start, stop in self._arrays.spans(self._item)
        ]

    def _make_probabilities(self) -> list[dict[str, float]] | None:
        if (marginals := self._arrays.decoded.marginals) is None:
            return None
        labels, rows = self._arrays.labels.tolist(), marginals[self._arrays.part(self._item)]
        return [dict(zip(labels, row, strict=True)) for row in rows.tolist()]


@dataclass(frozen=True, kw_only=True, slots=True)
class TaggedToken:
    """The characters `[start, end)` of a text, their tag, and its probability."""

    text: str
    start: int
    end: int
    tag: str
    confidence: float


@dataclass(frozen=True, kw_only=True, slots=True)
class Entity:
    """The characters `[start, end)`, and the probability that just these are one of this type."""

    text: str
    start: int
    end: int
    type: str
    confidence: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Annotation(_Lazy):
    """A text with its tokens and entities, in order. Plain tags have no entities."""

    text: str
    tokens: list[TaggedToken]
    entities: list[Entity]

    def to_dict(self, *, tokens: bool = True, digits: int | None = None) -> dict[str, Any]:
        """Its `text`, `entities` and `tokens` as JSON data, far faster than from the objects.

        Args:
            tokens: whether to have the tokens, which take most of the time and room.
            digits: of each confidence; by default all.

        Example:
            >>> Annotation(text="Hi", tokens=[], entities=[]).to_dict(tokens=False)
            {'text': 'Hi', 'entities': []}
        """
        found = {"text": self.text, "entities": self._dicts("entities", digits)}
        return {**found, "tokens": self._dicts("tokens", digits)} if tokens else found

    def __repr__(self) -> str:
        entities = [f"{x['text']!r:.30} {x['type']}" for x in self._dicts("entities")]
        shown = ", ".join(entities[:_SHOWN_ENTITIES] + ["..."] * (len(entities) > _SHOWN_ENTITIES))
        text = self.text[:_SHOWN_CHARACTERS] + "..." * (len(self.text) > _SHOWN_CHARACTERS)
        return f"Annotation({text!r}, entities=[{shown}])"

    def _repr_html_(self) -> str:
        from seqlabel_fast.scoring import highlighted

        # With all the model's types, each has one colour in every text.
        types = filter(None, self._arrays.kinds) if hasattr(self, "_arrays") else ()
        return highlighted(self.text, self.entities, types=types)

    def _dicts(self, name: str, digits: int | None = None) -> list[dict[str, Any]]:
        text, key = self.text, "tag" if name == "tokens" else "type"
        if name in self._made:  # the caller may have made or changed them
            dicts = [{field: getattr(x, field) for field in x.__slots__} for x in self._made[name]]
        else:
            arrays, item = self._arrays, self._item
            rows = arrays.tokens(item, digits) if key == "tag" else arrays.spans(item)
            dicts = [
                {"text": text[start:end], "start": start, "end": end, key: label, "confidence": x}
                for label, x, start, end in rows
            ]
            if key == "tag":  # which are rounded already
                return dicts
        for each in dicts if digits is not None else ():
            each["confidence"] = round(each["confidence"], digits)
        return dicts

    def _make_tokens(self) -> list[TaggedToken]:
        return [TaggedToken(**x) for x in self._dicts("tokens")]

    def _make_entities(self) -> list[Entity]:
        return [Entity(**x) for x in self._dicts("entities")]
