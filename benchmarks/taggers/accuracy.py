"""Whole runs with default settings, scored on the test file, beside CRFsuite."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

from benchmarks.case import Case, UnfitError
from benchmarks.results import Figure
from benchmarks.taggers import crfsuite
from benchmarks.taggers.corpora import Corpus, corpus_of
from seqlabel_fast import taggers
from seqlabel_fast.scoring import score
from seqlabel_fast.taggers._features import Sentences

CRFSUITE = "CRFsuite"

Tag = Callable[[Sentences], list[list[str]]]
_UNITS = {"Accuracy": "number", "F1": "number", "Training": "seconds", "Tagging": "tokens"}


def cases(options: Namespace) -> Iterator[Case]:
    """Whole runs, scored on the test file.

    Each figure is the mean over the seeds. Times go from sentences in memory to a saved model, and
    on to tags.
    """
    corpus, device = corpus_of(options), torch.device(options.device)

    @cache
    def runs(name: str) -> list[dict[str, float]]:
        return [*measure_runs(name, corpus, device, options.seeds, options.quick)]

    def mean(name: str, measure: str) -> Figure:
        samples = [run[measure] for run in runs(name)]
        return Figure(fmean(samples), samples=samples)

    # A row holds one model, so that each is saved before the next one trains.
    for name in dict.fromkeys(options.accuracy):
        for measure, unit in _UNITS.items():
            contenders = {measure: partial(mean, name, measure)}
            yield Case(f"{measure} on {corpus}", name, contenders, unit=unit, holds_pages=False)


def measure_runs(
    name: str, corpus: Corpus, device: torch.device, seeds: Sequence[int], quick: bool
) -> Iterator[dict[str, float]]:
    if corpus.test is None:
        raise UnfitError("needs --test")
    if name == CRFSUITE:
        seeds = seeds[:1]  # L-BFGS draws nothing at random
    for seed in seeds:
        with TemporaryDirectory() as folder:
            start = perf_counter()
            if name == CRFSUITE:
                tag = _train_crfsuite(corpus, Path(folder), quick)
            else:
                tag = taggers.train(
                    [(x.tokens, x.tags) for x in corpus.train],
                    dev=corpus.dev and [(x.tokens, x.tags) for x in corpus.dev],
                    out=folder,
                    model=name,
                    seed=seed,
                    device=device,
                    epochs=2 if quick else None,
                    progress=False,
                ).tag
            trained = perf_counter()
            predicted = tag(corpus.test.tokens)
            tagged = perf_counter()
        scores = score(corpus.test.tags, predicted)
        yield {
            "Accuracy": 100 * scores.accuracy,
            "F1": 100 * scores.f1,
            "Training": trained - start,
            "Tagging": (tagged - trained) / scores.tokens,
        }


def _train_crfsuite(corpus: Corpus, folder: Path, quick: bool) -> Tag:
    tagger = crfsuite.train(corpus.train, folder, quick)
    return lambda sentences: [tagger.tag(crfsuite.features(tokens)) for tokens in sentences]
