"""A tagger behind a server: beside CRFsuite, and on several threads."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.case import Case, Contender
from benchmarks.taggers import crfsuite
from benchmarks.taggers.accuracy import CRFSUITE
from benchmarks.taggers.corpora import Corpus, corpus_of
from benchmarks.taggers.speed import FULL, QUICK, begun, tagger_case
from seqlabel_fast.taggers import Tagger, train
from seqlabel_fast.taggers._tagger import tagger_of
from seqlabel_fast.taggers._training.examples import Examples

# CRFsuite trains slowly. It gets the smaller model, which can only make it tag faster.
_CRFSUITE_SENTENCES = 1000
_THREADS = 2
_BULK_REPEATS = 4  # of the training text
_SENTENCES_A_CALL = (1, 100)

Text = list[list[str]]


def cases(options: Namespace) -> Iterator[Case]:
    """Taggers behind a server, on the CPU.

    A call goes from lists of words to lists of tags.
    """
    corpus = corpus_of(options)
    text = corpus.text((QUICK if options.quick else FULL).tagged)
    for name in dict.fromkeys(options.serving):
        if name == CRFSUITE:
            yield _latency(corpus, text, options.quick)
            yield from _own_features(corpus, text, options.quick)
            continue
        tagger, own_threads = cache(partial(_tagger, name, corpus)), min(options.threads)
        bulk = partial(_in_bulk, tagger, corpus.train.tokens)
        for place, call in ("`tag`", _tags), ("`annotate`", _annotations):
            yield tagger_case(
                f"One call on two threads, on {corpus}",
                f"`{name}`, {place}",
                {"two": partial(bulk, call, _THREADS), "one": partial(bulk, call, 1)},
                unit="tokens",
                threads=_THREADS,
            )
        for size in _SENTENCES_A_CALL:
            shared = partial(_shared, tagger, text, size, own_threads)
            yield tagger_case(
                f"Python threads that share a tagger, on {corpus}",
                f"`{name}`, {size} a call",
                {"two": partial(shared, _THREADS), "one": partial(shared, 1)},
                unit="tokens",
                threads=_THREADS * own_threads,
            )


def _latency(corpus: Corpus, text: Text, quick: bool) -> Case:
    @cache
    def theirs() -> Any:
        few = Examples(corpus.train[:_CRFSUITE_SENTENCES])
        with TemporaryDirectory() as folder:
            return crfsuite.train(few, Path(folder), quick)

    def one_by_one(tag: Callable[[Any], list[str]], inputs: list[Any] = text) -> Contender:
        check = partial(untagged, text)
        return Contender(lambda: [tag(x) for x in inputs], check=check, count=len(text))

    def ours() -> Contender:
        tag = _tagger("crf", corpus).tag
        return one_by_one(lambda words: tag([words])[0])

    contenders = {
        "`crf`": ours,
        "python-crfsuite": lambda: one_by_one(lambda x: theirs().tag(crfsuite.features(x))),
        "with features ready": lambda: one_by_one(theirs().tag, [*map(crfsuite.features, text)]),
    }
    return tagger_case(f"Beside CRFsuite, on {corpus}", "One sentence", contenders)


def _own_features(corpus: Corpus, text: Text, quick: bool) -> Iterator[Case]:
    """sklearn-crfsuite's `predict` is python-crfsuite's `tag` on each sentence's dicts."""
    few = Examples(corpus.train[:_CRFSUITE_SENTENCES])
    described, count = [*map(crfsuite.dicts, text)], sum(map(len, text))

    @cache
    def trained(is_ours: bool) -> Any:
        with TemporaryDirectory() as folder:
            if not is_ours:
                return crfsuite.train(few, Path(folder), quick, crfsuite.dicts)
            pairs = zip(map(crfsuite.dicts, few.tokens), few.tags, strict=True)
            return train(pairs, out=folder, model="crf", epochs=2, progress=False)

    def timed(is_ours: bool, call: Callable[[Any], Text]) -> Contender:
        tag = trained(is_ours).tag
        return Contender(partial(call, tag), check=partial(untagged, text), count=count)

    theirs = partial(timed, False, lambda tag: [*map(tag, described)])
    for place, call in (
        ("All sentences in a call", lambda tag: tag(described)),
        ("One a call", lambda tag: [tag([x])[0] for x in described]),
    ):
        contenders = {"`crf`": partial(timed, True, call), "python-crfsuite": theirs}
        yield tagger_case(f"On dicts of features, on {corpus}", place, contenders, unit="tokens")


def _tags(tagger: Tagger, text: Text) -> Callable[[], list[Any]]:
    return partial(tagger.tag, text)


def _annotations(tagger: Tagger, text: Text) -> Callable[[], list[Any]]:
    return partial(tagger.annotate, [*map(" ".join, text)])


def _in_bulk(tagger: Callable[[], Tagger], text: Text, call: Any, threads: int) -> Contender:
    many = text * _BULK_REPEATS
    return Contender(
        call(tagger(), many),
        check=lambda results: len(results) != len(many),
        count=sum(map(len, many)),
        threads=threads,
    )


def _shared(
    tagger: Callable[[], Tagger], text: Text, size: int, own_threads: int, threads: int
) -> Contender:
    """Makes each call as many times as the pool has threads."""
    calls = [text[start : start + size] for start in range(0, len(text), size)]
    pool, share = ThreadPoolExecutor(_THREADS), calls * (_THREADS // threads)
    return Contender(
        lambda: [*pool.map(lambda _: [*map(tagger().tag, share)], range(threads))],
        lambda results: [tags for answers in results for answer in answers for tags in answer],
        check=partial(untagged, text * _THREADS),
        count=_THREADS * sum(map(len, text)),
        threads=own_threads,
    )


def untagged(text: Text, tags: Text) -> int:
    """The sentences that lack a tag for each word. Two models need agree on no more."""
    return sum(len(words) != len(own) for words, own in zip(text, tags, strict=True))


def _tagger(name: str, corpus: Corpus) -> Tagger:
    return tagger_of(begun(name, corpus.train, [0], torch.device("cpu")))
