"""Counts that add up over batches, and the rates and reports that follow from them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

from seqlabel_fast import schemes

OUTCOMES = ("correct", "wrong_type", "wrong_boundary", "wrong_both", "missed", "spurious")
BARE_TYPES = "bare types"


class Confusion(NamedTuple):
    """One of `OUTCOMES`, and the types involved: None on the side that has no span."""

    outcome: str
    gold: str | None
    predicted: str | None


class Rates(NamedTuple):
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Counts:
    """Numbers of spans: in gold, predicted, and in both. A rate over no spans is 0."""

    gold: int
    found: int
    correct: int

    @property
    def precision(self) -> float:
        return _ratio(self.correct, self.found)

    @property
    def recall(self) -> float:
        return _ratio(self.correct, self.gold)

    @property
    def f1(self) -> float:
        return _ratio(2 * self.correct, self.gold + self.found)


class Mode(NamedTuple):
    strict: bool
    scheme: str | None
    raw: bool


class SpanCounts(NamedTuple):
    found: Counter[str]
    confusion: Counter[Confusion]


class Tally(NamedTuple):
    """All that scores depend on, kept so that the scheme can be settled after the last batch."""

    mode: Mode
    labels: frozenset[str]
    tags: Counter[tuple[str, str]]  # (gold, predicted)
    spans: dict[str | None, SpanCounts]  # by the scheme that they are strict in, or BARE_TYPES


class Scores(Counts):
    """What `score` returns. `a + b` and `sum(...)` merge batches or ranks exactly.

    Attributes:
        tokens, accuracy: the counted positions, and the share whose tags are equal.
        gold, found, correct, precision, recall, f1: over all spans.
        types: the same six for each type, as `Counts`.
        macro: the unweighted means of the types' rates.
        confusion: the number of spans for each `Confusion`.
        outcomes: their sums for each of `OUTCOMES`.
        ill_formed: the gold and the predicted spans that strict scoring left out.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        lenient, (found, confusion) = _readings(tally)
        gold = _gold_types(confusion)
        self.types = {
            name: Counts(gold[name], found[name], confusion[Confusion("correct", name, name)])
            for name in sorted(gold | found)
        }
        self.confusion = dict(sorted(confusion.items(), key=lambda item: _rank(*item)))
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        for entry, number in confusion.items():
            self.outcomes[entry.outcome] += number
        super().__init__(gold.total(), found.total(), self.outcomes["correct"])
        self.ill_formed = (
            _gold_types(lenient.confusion).total() - self.gold,
            lenient.found.total() - self.found,
        )
        self.tokens = tally.tags.total()
        self._equal_tags = sum(number for (a, b), number in tally.tags.items() if a == b)
        self.accuracy = _ratio(self._equal_tags, self.tokens)
        rates = [(x.precision, x.recall, x.f1) for x in self.types.values()] or [(0, 0, 0)]
        self.macro = Rates(*map(fmean, zip(*rates, strict=True)))

    def __add__(self, other: "Scores") -> "Scores":
        if not isinstance(other, Scores):
            return NotImplemented
        return Scores(_merge(self._tally, other._tally))

    def __radd__(self, other: Literal[0]) -> "Scores":
        return self if other == 0 else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scores) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return f"Scores(tokens={self.tokens}, accuracy={self.accuracy:.4f}, f1={self.f1:.4f})"

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON's types.

        >>> from seqlabel_fast.scoring import score
        >>> score([["B-X", "B-X"]], [["B-X", "O"]]).to_dict()["types"]["X"]["recall"]
        0.5
        """
        return {
            "tokens": self.tokens,
            "accuracy": self.accuracy,
            **_counts_dict(self),
            "macro": self.macro._asdict(),
            "types": {name: _counts_dict(counts) for name, counts in self.types.items()},
            "outcomes": dict(self.outcomes),
            "confusion": [{**key._asdict(), "count": n} for key, n in self.confusion.items()],
        }

    def report(self) -> str:
        """The lines that conlleval prints.

        >>> from seqlabel_fast.scoring import score
        >>> score([["B-X", "B-X"]], [["B-X", "O"]]).report().splitlines()[0]
        'processed 2 tokens with 2 phrases; found: 1 phrases; correct: 1.'
        """
        lines = [
            f"processed {self.tokens} tokens with {self.gold} phrases; "
            f"found: {self.found} phrases; correct: {self.correct}."
        ]
        if self.tokens:
            accuracy = 100 * self._equal_tags / self.tokens
            lines.append(f"accuracy: {accuracy:6.2f}%; {_percentages(self)}")
        lines += [f"{name:>17}: {_percentages(x)}  {x.found}" for name, x in self.types.items()]
        return "\n".join(lines) + "\n"


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _rank(entry: Confusion, number: int) -> tuple[int, int, str, str]:
    return OUTCOMES.index(entry.outcome), -number, entry.gold or "", entry.predicted or ""


def _gold_types(confusion: Counter[Confusion]) -> Counter[str]:
    gold: Counter[str] = Counter()
    for entry, number in confusion.items():
        if entry.gold is not None:
            gold[entry.gold] += number
    return gold


def _readings(tally: Tally) -> tuple[SpanCounts, SpanCounts]:
    """The spans as conlleval reads them, and as the mode does."""
    strict, scheme, raw = tally.mode
    labels = sorted(tally.labels)
    # Where no scheme is asked for, conlleval's reading takes any mixture of prefixes.
    if raw or strict or scheme or not schemes.marks_spans(labels):
        scheme = schemes.LabelSet.resolve(labels, scheme, raw=raw).scheme
    else:
        schemes.check_spelling(labels)
        return tally.spans[None], tally.spans[None]
    if scheme is None:
        counts = _tokens_as_spans(tally.tags.items())
        return counts, counts
    if scheme == "IO" and schemes.are_bare_types(labels):
        return tally.spans[BARE_TYPES], tally.spans[BARE_TYPES]
    return tally.spans[None], tally.spans[scheme if strict else None]


def _tokens_as_spans(tags: Iterable[tuple[tuple[str, str], int]]) -> SpanCounts:
    counts = SpanCounts(Counter(), Counter())
    for (gold, predicted), number in tags:
        if predicted != "O":
            counts.found[predicted] += number
        if "O" not in (gold, predicted):
            outcome = "correct" if gold == predicted else "wrong_type"
            counts.confusion[Confusion(outcome, gold, predicted)] = number
        elif gold != "O":
            counts.confusion[Confusion("missed", gold, None)] = number
        elif predicted != "O":
            counts.confusion[Confusion("spurious", None, predicted)] = number
    return counts


def _merge(a: Tally, b: Tally) -> Tally:
    if a.mode != b.mode:
        raise ValueError(f"expected scores counted in one way, got {a.mode} and {b.mode}")
    spans = {
        scheme: SpanCounts(found + b.spans[scheme].found, confusion + b.spans[scheme].confusion)
        for scheme, (found, confusion) in a.spans.items()
        if scheme in b.spans
    }
    return Tally(a.mode, a.labels | b.labels, a.tags + b.tags, spans)


def _counts_dict(counts: Counts) -> dict[str, float]:
    names = ("gold", "found", "correct", *Rates._fields)
    return {name: getattr(counts, name) for name in names}


def _percentages(counts: Counts) -> str:
    # In conlleval's order of operations, so that a figure half way between two rounds alike.
    precision = _ratio(100 * counts.correct, counts.found)
    recall = _ratio(100 * counts.correct, counts.gold)
    f1 = _ratio(2 * precision * recall, precision + recall)
    return f"precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"
