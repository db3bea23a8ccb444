"""Scores a trained tagger from the `# text =` lines of a test file, and from its gold tokens."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.annotating.spans import Marks, Offsets, entities, f1, locate
from benchmarks.case import Case
from benchmarks.results import Figure
from seqlabel_fast.corpus import Reader
from seqlabel_fast.segmentation import Segmenter, into_characters
from seqlabel_fast.taggers import Tagger

_TEXT = "# text = "


def cases(options: Namespace) -> Iterator[Case]:
    """A tagger on raw text, and on the gold tokens."""
    for name, score in _scores(options.model, options.test).items():
        yield Case("By character offsets", name, {"F1": partial(Figure, score)}, unit="number")


def _scores(model: str, test: Path) -> dict[str, float]:
    tagger = Tagger.load(model)
    lines = test.read_text(encoding="utf-8").split("\n")
    texts = [line.removeprefix(_TEXT) for line in lines if line.startswith(_TEXT)]
    sentences = [(x.tokens, x.tags) for x in Reader().read(test)]
    if len(texts) != len(sentences):
        raise ValueError(f"{test}: expected a line {_TEXT!r} before each sentence")
    if tagger.by_character:
        sentences = [into_characters(*sentence, tagger.scheme) for sentence in sentences]
    tokens, gold_tags = zip(*sentences, strict=True)
    offsets = list(map(locate, texts, tokens))

    def marks(places: list[Offsets], tags: list[str]) -> Marks:
        if tagger.scheme:
            return entities(places, tags)
        return {(*place, tag) for place, tag in zip(places, tags, strict=True)}

    def from_text(**functions) -> list[Marks]:
        if tagger.scheme:
            found = (x.entities for x in tagger.annotate(texts, **functions))
            return [{(x.start, x.end, x.type) for x in each} for each in found]
        found = (x.tokens for x in tagger.annotate(texts, **functions))
        return [{(x.start, x.end, x.tag) for x in each} for each in found]

    predictions = {
        "Gold tokens": list(map(marks, offsets, tagger.tag(tokens))),
        "Raw text": from_text(),
        "Raw text, default rules": from_text(split_words=Segmenter().tokens),
        "Raw text, split at spaces": from_text(split_words=str.split),
    }
    gold = list(map(marks, offsets, gold_tags))
    return {name: f1(gold, predicted) for name, predicted in predictions.items()}
