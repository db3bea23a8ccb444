"""What `recall=` trades, and how far confidences can be believed, on a test file."""

from argparse import Namespace
from collections.abc import Iterator
from functools import cache, partial
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.annotating.spans import entities, locate
from benchmarks.case import Case
from benchmarks.results import Figure
from benchmarks.taggers.corpora import corpus_of
from seqlabel_fast import taggers
from seqlabel_fast.taggers._training.development import calibrate, calibration_error

_RECALLS = (0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_RATES = [
    f"{rate} of {unit}" for unit in ("entities", "tokens") for rate in ("Precision", "Recall")
]
_ERRORS = ("Temperature", "Error before", "Error after")


def cases(options: Namespace) -> Iterator[Case]:
    """Precision against recall, and the calibration of entities' confidences.

    In percent, on the test file's tokens. An entity is right with its exact edges and type, and a
    token if it lies in any entity, as for redaction. The temperature is from the development file.
    """
    corpus = corpus_of(options)
    if corpus.test is None or corpus.dev is None:
        raise ValueError("expected a training file, --dev and --test")
    words, tags = corpus.test.tokens, corpus.test.tags
    texts = [*map(" ".join, words)]
    offsets = [*map(locate, texts, words)]
    gold = {(n, *x) for n, marks in enumerate(map(entities, offsets, tags)) for x in marks}

    @cache
    def tagger(name: str) -> taggers.Tagger:
        train, dev = (zip(x.tokens, x.tags, strict=True) for x in (corpus.train, corpus.dev))
        with TemporaryDirectory() as out:
            epochs = 2 if options.quick else None
            return taggers.train(train, dev=dev, out=out, model=name, epochs=epochs, progress=False)

    def found(name: str, recall: float) -> dict[tuple[int, int, int, str], float]:
        results = tagger(name).annotate(
            texts, split_words=str.split, split_sentences=lambda x: [x], recall=recall
        )
        numbered = ((n, x) for n, result in enumerate(results) for x in result.entities)
        return {(n, x.start, x.end, x.type): x.confidence for n, x in numbered}

    def covered(marks: set[tuple[int, int, int, str]]) -> set[tuple[int, int]]:
        return {(n, x) for n, start, end, _ in marks for x, _ in offsets[n] if start <= x < end}

    @cache
    def rates(name: str, recall: float) -> list[float]:
        ours = {*found(name, recall)}
        pairs = (ours, gold), (covered(ours), covered(gold))
        return [100 * len(a & b) / max(len(x), 1) for a, b in pairs for x in (a, b)]

    @cache
    def errors(name: str) -> list[float]:
        ours, before = found(name, 0.5), calibrate(tagger(name), corpus.test).before
        after = calibration_error(np.array([*ours.values()]), np.array([x in gold for x in ours]))
        return [tagger(name)._model.spec.temperature, 100 * before, 100 * after]

    def case(title: str, place: str, labels, measure) -> Case:
        figures = {x: lambda at=at: Figure(measure()[at]) for at, x in enumerate(labels)}
        return Case(f"{title} on {corpus}", place, figures, unit="number", holds_pages=False)

    for name in ["crf"] if options.quick else ["crf", "bilstm-crf"]:
        for recall in _RECALLS:
            yield case(f"`{name}`", f"`recall={recall}`", _RATES, partial(rates, name, recall))
        yield case("Calibration", f"`{name}`", _ERRORS, partial(errors, name))
