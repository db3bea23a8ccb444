"""The sentences to measure on: a user's files, or generated ones."""

import random
from argparse import Namespace
from functools import cache
from itertools import accumulate
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

from benchmarks.tables import escape
from seqlabel_fast.corpus import Reader
from seqlabel_fast.taggers._training.examples import Example, Examples
from seqlabel_fast.taggers._training.sources import collect

_SENTENCES, _QUICK_SENTENCES = 4000, 64  # of generated text
_WORDS = 20_000
_AMBIGUITY = 0.1  # the share of tokens whose tag follows from the tag before, not from the word


class Corpus(NamedTuple):
    name: str
    train: Examples
    dev: Examples | None
    test: Examples | None

    def __str__(self) -> str:
        tokens = sum(map(len, self.train.tokens))
        tags = {tag for tags in self.train.tags for tag in tags}
        return f"{escape(self.name)}: {tokens:,} training tokens, {len(tags)} tags"

    def text(self, count: int) -> list[list[str]]:
        """Sentences to tag."""
        return (self.test or self.dev or self.train).tokens[:count]


def corpus_of(options: Namespace) -> Corpus:
    if options.train is None:
        return generate(_QUICK_SENTENCES if options.quick else _SENTENCES, options.tags)
    return read(options.train, options.dev, options.test, options.tag_column)


@cache
def read(train: Path, dev: Path | None, test: Path | None, tag_column: str | None) -> Corpus:
    is_number = tag_column is not None and tag_column.lstrip("-").isdecimal()
    reader = Reader(tag_column=int(tag_column or 0) if is_number else tag_column)
    others = (path and collect(reader.read(path), "labelled").sentences for path in (dev, test))
    return Corpus(train.name, collect(reader.read(train), "training").sentences, *others)


@cache
def generate(num_sentences: int, num_tags: int) -> Corpus:
    """Words of Zipf's frequencies whose last two letters decide their usual tag."""
    rng = random.Random(0)
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 10))) for _ in range(_WORDS)]
    weights = list(accumulate(1 / rank for rank in range(1, _WORDS + 1)))

    def sentences(count: int) -> Examples:
        examples = Examples()
        for _ in range(count):
            tokens = rng.choices(words, cum_weights=weights, k=rng.randint(3, 40))
            ids = [0]
            for token in tokens:
                ids.append(ids[-1] + 1 if rng.random() < _AMBIGUITY else int(token[-2:], 36))
            examples.append(Example(tokens, [f"T{id_ % num_tags}" for id_ in ids[1:]]))
        return examples

    held_out = max(1, num_sentences // 8)
    return Corpus("generated", *map(sentences, (num_sentences, held_out, held_out)))
