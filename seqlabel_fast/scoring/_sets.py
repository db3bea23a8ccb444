"""Spans as sets, which may overlap or nest."""

from collections import Counter
from collections.abc import Iterable

from seqlabel_fast.scoring._coded import Sentences
from seqlabel_fast.scoring._count import score
from seqlabel_fast.scoring._scores import Confusion, Mode, Scores, SpanCounts, Tally

Span = tuple[int, int, str]  # the start, the end that is not included, and the type


def score_spans(
    gold: Iterable[Iterable[Span]],
    predicted: Iterable[Iterable[Span]],
    *,
    tags: tuple[Sentences, Sentences] = ((), ()),
) -> Scores:
    """Score the `(start, end, type)` of each text. Every distinct span counts, on each side.

    Args:
        tags: gold and predicted tags of the same texts, for `tokens` and `accuracy`.

    >>> score_spans([[(0, 9, "ORG"), (0, 4, "LOC")]], [[(0, 9, "ORG")]]).recall
    0.5
    """
    counts = SpanCounts(Counter(), Counter())
    for sides in zip(gold, predicted, strict=True):
        wanted, found = (sorted({(start, end, x) for start, end, x in side}) for side in sides)
        counts.found.update(type_ for *_, type_ in found)
        counts.confusion.update(map(_outcome, wanted, _overlapping(wanted, found)))
        lone = (
            x for x, rivals in zip(found, _overlapping(found, wanted), strict=True) if not rivals
        )
        counts.confusion.update(Confusion("spurious", None, type_) for *_, type_ in lone)
    tokens = score(*tags, raw=True)._tally.tags
    # One label with a prefix says that the counts are of spans.
    return Scores(Tally(Mode(False, None, False), frozenset("B"), tokens, {None: counts}))


def _overlapping(spans: list[Span], others: list[Span]) -> Iterable[list[Span]]:
    """For each span, the others that share a character with it. Both are in order."""
    begun: list[Span] = []
    following = 0
    for start, end, _ in spans:
        while following < len(others) and others[following][0] < end:
            begun.append(others[following])
            following += 1
        begun = [x for x in begun if x[1] > start]
        yield [x for x in begun if x[0] < end]


def _outcome(span: Span, rivals: list[Span]) -> Confusion:
    type_ = span[2]
    if span in rivals:
        return Confusion("correct", type_, type_)
    if same_bounds := [x for x in rivals if x[:2] == span[:2]]:
        return Confusion("wrong_type", type_, same_bounds[0][2])
    if any(x[2] == type_ for x in rivals):
        return Confusion("wrong_boundary", type_, type_)
    return (
        Confusion("wrong_both", type_, rivals[0][2]) if rivals else Confusion("missed", type_, None)
    )
