"""Join a gold file with a predicted one, and say where they part."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from seqlabel_fast.corpus._documents import Document
from seqlabel_fast.corpus._source import CorpusError, CorpusWarning, shown
from seqlabel_fast.corpus._types import NO_TOKEN, Sentence


def pair_sentences(
    gold: Iterable[Sentence], predicted: Iterable[Sentence], names: tuple[str, str]
) -> Iterator[Sentence]:
    """The gold sentences, with the other file's tags as their `predicted`."""
    differing, first_difference = 0, ""
    for number, (left, right) in enumerate(zip_longest(gold, predicted), 1):
        if left is None or right is None:
            longer, shorter = names if right is None else names[::-1]
            earlier = f"; the files first part at {first_difference}" if differing else ""
            raise CorpusError(
                f"{_token(longer, left or right, 0)} begins sentence {number}, "
                f"but {shorter} ends after sentence {number - 1}{earlier}"
            )
        has_words = NO_TOKEN not in (left.tokens[0], right.tokens[0])
        if left.tokens != right.tokens and (has_words or len(left.tokens) != len(right.tokens)):
            pairs = zip_longest(left.tokens, right.tokens)
            positions = [position for position, (a, b) in enumerate(pairs) if a != b]
            place = (
                f"{_token(names[0], left, positions[0])} against "
                f"{_token(names[1], right, positions[0])}"
            )
            first_difference = first_difference or place
            differing += len(positions)
            if len(left.tokens) != len(right.tokens):
                earlier = "" if place == first_difference else f" (first at {first_difference})"
                raise CorpusError(
                    f"sentence {number} has {len(left.tokens)} gold tokens and "
                    f"{len(right.tokens)} predicted; the files part at {place}{earlier}"
                )
        yield replace(left, predicted=right.tags)
    if differing:
        message = f"the tokens' text differs at {first_difference} ({differing} in all)"
        warnings.warn(message, CorpusWarning, stacklevel=2)


def pair_documents(
    gold: Iterable[Document], predicted: Iterable[Document], names: tuple[str, str]
) -> Iterator[Document]:
    """The same for texts, in order. One that is left out of the gold file may be in the other."""
    others = iter(predicted)
    other = next(others, None)
    for document in gold:
        is_same = other is not None and other.text.rstrip() == document.text.rstrip()
        if document.gold is not None:
            if other is None:
                raise CorpusError(f"{document.place}: {names[1]} ends before this text")
            if not is_same:
                at = len(os.path.commonprefix([document.text, other.text]))  # noqa: RUF071
                left, right = (shown(x.text[at : at + 30]) for x in (document, other))
                raise CorpusError(
                    f"{document.place}: expected the same text at {other.place}, but from "
                    f"character {at} they read {left} and {right}"
                )
            yield document._replace(predicted=other.gold or [])
        if is_same:
            other = next(others, None)
    if other is not None:
        raise CorpusError(f"{other.place}: {names[0]} ends before this text")


def _token(name: str, sentence: Sentence, position: int) -> str:
    if position == len(sentence.tokens):
        return f"{name}:{sentence.lines[-1]}: the end of the sentence"
    return f"{name}:{sentence.lines[position]}: {shown(sentence.tokens[position])}"
