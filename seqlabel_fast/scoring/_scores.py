"""Scores that add up over batches, and the rates, reports and tests that follow from them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from seqlabel_fast import schemes
from seqlabel_fast.scoring._spans import OUTCOMES, Confusion, Match, Span, match_sets
from seqlabel_fast.scoring._tags import Reading, Sentences, Tags, as_list, encode_tags

_CONTEXT_TOKENS, _CONTEXT_CHARACTERS = 5, 30  # on each side of an error
_SAMPLES_AT_ONCE = 250  # which bounds the bootstrap's memory


class Mistake(NamedTuple):
    """A wrong span and its rival, if any, in the text or sentence `number`, counted from 0."""

    outcome: str
    number: int
    gold: Span | None
    predicted: Span | None
    gold_context: str
    predicted_context: str


class Comparison(NamedTuple):
    """One F1 less another, the 95% interval of that, and the two-sided p-value of no difference."""

    difference: float
    low: float
    high: float
    p_value: float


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


class Tally(NamedTuple):
    """The batches are kept, since a later one may show that their tags read otherwise."""

    mode: Mode
    labels: frozenset[str]
    batches: tuple[Tags | Match, ...]
    reading: Reading
    counts: tuple[Counter[Any], ...]  # as `Match.tally` gives them

    def matches(self, reading: Reading) -> Iterator[Match]:
        return (x.match(reading) if isinstance(x, Tags) else x for x in self.batches)

    def counted(self, reading: Reading) -> list[tuple[Counter[Any], ...]]:
        is_same = reading == self.reading
        return [self.counts] if is_same else [x.tally() for x in self.matches(reading)]


class Scores(Counts):
    """What `score` returns. `a + b` and `sum(...)` merge batches or ranks exactly.

    Attributes:
        tokens, accuracy: the counted positions, and the share whose tags are equal.
        gold, found, correct, precision, recall, f1: over all spans.
        types: the same six for each type, as `Counts`.
        overlap: the same six, where a span need only overlap one of its type. Each pairs once.
        macro: the unweighted means of the types' rates.
        confusion: the number of spans for each `Confusion`.
        outcomes: their sums for each of `OUTCOMES`.
        ill_formed: the gold spans, always 0, and the predicted ones that strict scoring left out.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        totals, found, confusion = tally.counts
        self.confusion = dict(sorted(confusion.items(), key=lambda item: _rank(*item)))
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        gold: Counter[str] = Counter()
        for entry, number in confusion.items():
            self.outcomes[entry.outcome] += number
            if entry.gold is not None:
                gold[entry.gold] += number
        super().__init__(gold.total(), found.total(), self.outcomes["correct"])
        self.types = {
            name: Counts(gold[name], found[name], confusion[Confusion("correct", name, name)])
            for name in sorted(gold | found)
        }
        self.overlap = Counts(self.gold, self.found, self.correct + totals["overlaps"])
        self.ill_formed = (0, totals["ill_formed"])
        self.tokens, self._equal_tags = totals["tokens"], totals["equal_tags"]
        self.accuracy = _ratio(self._equal_tags, self.tokens)
        rates = [(x.precision, x.recall, x.f1) for x in self.types.values()] or [(0, 0, 0)]
        self.macro = Rates(*map(fmean, zip(*rates, strict=True)))

    def __add__(self, other: "Scores") -> "Scores":
        if not isinstance(other, Scores):
            return NotImplemented
        a, b = self._tally, other._tally
        if a.mode != b.mode:
            raise ValueError(f"expected scores counted in one way, got {a.mode} and {b.mode}")
        reading = _reading(labels := a.labels | b.labels, a.mode)
        columns = zip(*a.counted(reading), *b.counted(reading), strict=True)
        counts = tuple(sum(rest, first) for first, *rest in columns)
        return Scores(Tally(a.mode, labels, a.batches + b.batches, reading, counts))

    def __radd__(self, other: Literal[0]) -> "Scores":
        return self if other == 0 else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scores) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return f"Scores(tokens={self.tokens}, accuracy={self.accuracy:.4f}, f1={self.f1:.4f})"

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON's types.

        >>> score([["B-X", "B-X"]], [["B-X", "O"]]).to_dict()["types"]["X"]["recall"]
        0.5
        """
        return {
            "tokens": self.tokens,
            "accuracy": self.accuracy,
            **_counts_dict(self),
            "overlap": _counts_dict(self.overlap),
            "macro": self.macro._asdict(),
            "types": {name: _counts_dict(counts) for name, counts in self.types.items()},
            "outcomes": dict(self.outcomes),
            "confusion": [{**key._asdict(), "count": n} for key, n in self.confusion.items()],
        }

    def report(self) -> str:
        """The lines that conlleval prints. Spans that came with no tags have no accuracy.

        >>> score([["B-X", "B-X"]], [["B-X", "O"]]).report().splitlines()[0]
        'processed 2 tokens with 2 phrases; found: 1 phrases; correct: 1.'
        """
        lines = [
            f"processed {self.tokens} tokens with {self.gold} phrases; "
            f"found: {self.found} phrases; correct: {self.correct}."
        ]
        if self.tokens or self.types:
            accuracy = f"accuracy: {_ratio(100 * self._equal_tags, self.tokens):6.2f}%; "
            lines.append(accuracy * bool(self.tokens) + _percentages(self))
        lines += [f"{name:>17}: {_percentages(x)}  {x.found}" for name, x in self.types.items()]
        return "\n".join(lines) + "\n"

    def errors(self, texts: Iterable[Any]) -> list[Mistake]:
        """Every wrong span of either side, in order, with its context.

        Args:
            texts: all that were scored. For tags, each sentence's counted tokens; for character
                spans, each string, or an object with it as its `text`.

        >>> [x] = score([["B-X", "I-X"]], [["B-X", "O"]]).errors([["New", "York"]])
        >>> x.outcome, x.gold_context, x.predicted_context
        ('wrong_boundary', '[New York X]', '[New X] York')
        """
        texts = [getattr(x, "text", x) for x in as_list(texts)]
        if len(texts) != (expected := sum(len(x.offsets) - 1 for x in self._tally.batches)):
            raise ValueError(f"expected the {expected} texts that were scored, got {len(texts)}")
        found, first = [], 0
        matches = self._tally.matches(self._tally.reading)
        for batch, match in zip(self._tally.batches, matches, strict=True):
            for outcome, at, gold, predicted in match.errors():
                text, length = texts[first + at], match.offsets[at + 1] - match.offsets[at]
                if isinstance(batch, Tags) and (isinstance(text, str) or len(text) != length):
                    raise ValueError(
                        f"expected sentence {first + at} (from 0) as a list of its {length} "
                        f"counted tokens, got {text!r:.60}"
                    )
                contexts = _contexts(text, [gold, predicted])
                found.append(Mistake(outcome, first + at, gold, predicted, *contexts))
            first += len(match.offsets) - 1
        return found

    def bootstrap(self, other: "Scores", *, samples: int = 10_000, seed: int = 0) -> Comparison:
        """This F1 less that of another system on the same gold, by a paired bootstrap over texts.

        >>> gold = [["B-X"]] * 50
        >>> score(gold, gold).bootstrap(score(gold, [["B-X"], ["O"]] * 25)).p_value < 0.01
        True
        """
        ours, theirs = (
            np.vstack([x.by_text() for x in tally.matches(tally.reading)])
            for tally in (self._tally, other._tally)
        )
        if not np.array_equal(ours[:, 0], theirs[:, 0]):
            raise ValueError("expected both systems to be scored on the same gold, in one order")
        if samples < 1 or not len(ours):
            raise ValueError(f"expected texts and samples, got {len(ours)} and {samples}")
        # Texts with equal counts are one row, so a sample's cost does not grow with their number.
        rows, counts = np.unique(np.hstack([ours, theirs]), axis=0, return_counts=True)
        random, shares = np.random.default_rng(seed), counts / len(ours)
        sizes = np.diff([*range(0, samples, _SAMPLES_AT_ONCE), samples])
        sums = np.vstack([random.multinomial(len(ours), shares, size) @ rows for size in sizes])
        gold, found, correct = sums.reshape(samples, 2, 3).T
        leads = np.subtract(*(2 * correct / np.maximum(gold + found, 1)))
        p_value = 2 * (min((leads <= 0).sum(), (leads >= 0).sum()) + 1) / (samples + 1)
        # Resampling overrates a few texts: k that differ all favour one side once in 2 ** (k - 1).
        least = 2 * 0.5 ** int((ours != theirs).any(axis=1).sum())
        low, high = np.quantile(leads, [0.025, 0.975]).tolist()
        return Comparison(self.f1 - other.f1, low, high, min(max(float(p_value), least), 1.0))


def score(
    gold: Sentences,
    predicted: Sentences,
    labels: Sequence[str] | None = None,
    *,
    mask: Sentences | None = None,
    strict: bool = False,
    scheme: str | None = None,
    raw: bool = False,
) -> Scores:
    """Score predicted tags or annotations. The scores of several batches add up with `+`.

    Args:
        gold: a list of tags for each sentence, or a batch-first (B, T) tensor or array.
            Tags are strings, or ids into `labels`. The id -100 drops a position.
        predicted: the same; or only the counted positions, as `CRF.decode` returns them.
            Or what `Tagger.annotate` returns, and then `gold` is as for `score_spans`.
        labels: the names of the ids.
        mask: shaped like `gold`; zero drops a position.
        strict: count only the predicted spans that are well formed in the scheme, and refuse gold
            ones that are not. By default a stray ``I-X`` opens a span, as in conlleval.
        scheme: one of `schemes.SCHEMES`; by default told from all the labels. With ``"IO"``,
            types need no prefix.
        raw: score each token as a span of its own, whose type is its whole tag. Plain tags, such
            as parts of speech, are scored so without it.

    >>> scores = score([["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "I-PER", "O", "O"]])
    >>> scores.accuracy, scores.precision, scores.recall
    (0.75, 1.0, 0.5)
    """
    if raw and scheme is not None:
        raise ValueError(f"raw tags have no scheme, got {scheme!r}; pass only one of the two")
    mode = Mode(bool(strict), scheme if scheme is None else schemes.scheme_name(scheme), bool(raw))
    gold, predicted = as_list(gold), as_list(predicted)
    if any(hasattr(x, "text") for x in (*gold[:1], *predicted[:1])):
        if raw or labels is not None or mask is not None:
            raise TypeError("`labels`, `mask` and `raw` are for tags, but got texts with spans")
        return _scores(match_sets(gold, predicted, Counter()), mode)
    if labels is not None:
        schemes.check_label_list(labels)
        labels = list(map(str, labels))
    tags = encode_tags(gold, predicted, labels, mask)
    has_outside = not (tags.gold.all() and tags.predicted.all())
    return _scores(tags, mode, [*(labels or ()), *tags.labels[not has_outside :]])


def score_spans(
    gold: Iterable[Any], predicted: Iterable[Any], *, tags: tuple[Sentences, Sentences] = ((), ())
) -> Scores:
    """Score the spans of each text, which may overlap. Every distinct span counts, on each side.

    Args:
        gold, predicted: for each text a `Document`, an `Annotation`, or a list of spans, each
            a `(start, end, type)` or an object with those three.
        tags: gold and predicted tags of the same texts, for `tokens` and `accuracy`.

    >>> score_spans([[(0, 9, "ORG"), (0, 4, "LOC")]], [[(0, 9, "ORG")]]).recall
    0.5
    """
    totals = encode_tags(*tags, None, None).totals()
    return _scores(match_sets(list(gold), list(predicted), totals), Mode(False, None, False))


def _scores(batch: Tags | Match, mode: Mode, labels: Sequence[str] = ()) -> Scores:
    reading = _reading(labels, mode)
    match = batch.match(reading) if isinstance(batch, Tags) else batch
    return Scores(Tally(mode, frozenset(labels), (batch,), reading, match.tally()))


def _reading(labels: Iterable[str], mode: Mode) -> Reading:
    labels = sorted(labels)
    # Where no scheme is asked for, conlleval's reading takes any mixture of prefixes.
    if not any(mode) and schemes.marks_spans(labels):
        schemes.check_spelling(labels)
        return Reading()
    scheme = schemes.LabelSet.resolve(labels, mode.scheme, raw=mode.raw).scheme
    bare_types = scheme == "IO" and schemes.are_bare_types(labels)
    return Reading(scheme is None, bare_types, scheme if mode.strict else None)


def _contexts(text: Sequence[str], spans: Sequence[Span | None]) -> Iterator[str]:
    """The same stretch of a string or of tokens for each side, on one line, its span bracketed."""
    glue, width = ("", _CONTEXT_CHARACTERS) if isinstance(text, str) else (" ", _CONTEXT_TOKENS)
    low = max(0, min(x.start for x in spans if x) - width)
    high = max(x.end for x in spans if x) + width
    for span in spans:
        parts = list(text[low:high])
        if span:
            inner = f"{glue.join(text[span.start : span.end])} {span.type}".rstrip()
            parts[span.start - low : span.end - low] = [f"[{inner}]"]
        line = " ".join(glue.join(parts).split())
        yield "\u2026 " * (low > 0) + line + " \u2026" * (high < len(text))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _rank(entry: Confusion, number: int) -> tuple[int, int, str, str]:
    return OUTCOMES.index(entry.outcome), -number, entry.gold or "", entry.predicted or ""


def _counts_dict(counts: Counts) -> dict[str, float]:
    names = ("gold", "found", "correct", *Rates._fields)
    return {name: getattr(counts, name) for name in names}


def _percentages(counts: Counts) -> str:
    # In conlleval's order of operations, so that a figure half way between two rounds alike.
    precision = _ratio(100 * counts.correct, counts.found)
    recall = _ratio(100 * counts.correct, counts.gold)
    f1 = _ratio(2 * precision * recall, precision + recall)
    return f"precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"
