"""Join a gold file with a predicted one, and say where they part."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from seqlabel_fast.corpus._document import NO_TOKEN, Document, Sentence
from seqlabel_fast.corpus._format import Format
from seqlabel_fast.corpus._source import CorpusError, shown
from seqlabel_fast.corpus._spans import SpanData


def pair_sentences(gold: Format, predicted: Format) -> Iterator[Sentence]:
    """The gold sentences, with the other file's tags as their `predicted`."""
    names = gold.source.name, predicted.source.name
    for number, (left, right) in enumerate(zip_longest(gold.sentences(), predicted.sentences()), 1):
        if left is None or right is None:
            longer, shorter = names if right is None else names[::-1]
            raise CorpusError(
                f"{_token(longer, left or right, 0)} begins sentence {number}, "
                f"but {shorter} ends after sentence {number - 1}"
            )
        is_free = gold.options.ignore_tokens or NO_TOKEN in (left.tokens[0], right.tokens[0])
        counts = len(left.tokens), len(right.tokens)
        if counts[0] != counts[1] or not (is_free or left.tokens == right.tokens):
            at = next(
                i for i, (a, b) in enumerate(zip_longest(left.tokens, right.tokens)) if a != b
            )
            place = f"{_token(names[0], left, at)} against {_token(names[1], right, at)}"
            if counts[0] == counts[1]:
                advice = "to pair the tags by their places alone, pass `ignore_tokens=True`"
                raise CorpusError(f"the tokens differ, first at {place}; {advice}")
            cause = f"sentence {number} has {counts[0]} gold tokens and {counts[1]} predicted"
            raise CorpusError(f"{cause}; the files part at {place}")
        yield replace(left, predicted=right.tags)


def pair_documents(gold: SpanData, predicted: SpanData) -> Iterator[tuple[str, Document]]:
    """The same for texts, in order. One that is left out of the gold file may be in the other."""
    others = predicted.documents()
    other, guess = next(others, (None, None))
    for draft, document in gold.documents():
        text = draft.text
        is_same = other is not None and other.text.rstrip() == text.rstrip()
        if document is not None:
            if other is None:
                raise CorpusError(f"{draft.place}: {predicted.source.name} ends before this text")
            if not is_same:
                at = len(os.path.commonprefix([text, other.text]))  # noqa: RUF071
                left, right = (shown(x.text[at : at + 30]) for x in (draft, other))
                raise CorpusError(
                    f"{draft.place}: expected the same text at {other.place}, but from "
                    f"character {at} they read {left} and {right}"
                )
            yield draft.place, replace(document, predicted=guess.spans if guess else ())
        if is_same:
            other, guess = next(others, (None, None))
    if other is not None:
        raise CorpusError(f"{other.place}: {gold.source.name} ends before this text")


def _token(name: str, sentence: Sentence, position: int) -> str:
    if position == len(sentence.tokens):
        return f"{name}:{sentence.lines[-1]}: the end of the sentence"
    return f"{name}:{sentence.lines[position]}: {shown(sentence.tokens[position])}"
