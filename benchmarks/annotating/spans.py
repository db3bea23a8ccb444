"""Scores by character offsets, which can be compared whatever the tokens were."""

from collections.abc import Iterable, Sequence

from seqlabel_fast import schemes
from seqlabel_fast.scoring import score_spans

Offsets = tuple[int, int]
Marks = set[tuple[int, int, str]]  # of one text: start, end, and a type or a plain tag


def locate(text: str, tokens: Sequence[str]) -> list[Offsets]:
    offsets, end = [], 0
    for token in tokens:
        start = text.find(token, end)
        if start < 0 or text[end:start].strip():  # as in French, whose du is the words de le
            raise ValueError(f"the token {token!r} is not next in the text {text!r:.60}")
        end = start + len(token)
        offsets.append((start, end))
    return offsets


def entities(offsets: Sequence[Offsets], tags: Sequence[str]) -> Marks:
    return {(offsets[x.start][0], offsets[x.stop - 1][1], x.type) for x in schemes.spans(tags)}


def f1(gold: Iterable[Marks], predicted: Iterable[Marks]) -> float:
    """In percent. Of tagged tokens, it is the accuracy wherever both sides have the same tokens."""
    return 100 * score_spans(gold, predicted).f1
