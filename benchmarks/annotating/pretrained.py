"""Scores and times a Hugging Face token classifier: as a `Tagger`, by argmax and in `pipeline`."""

import random
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import transformers

from benchmarks.annotating.spans import Marks, entities, f1, locate
from benchmarks.case import Case
from benchmarks.results import Figure
from seqlabel_fast import schemes
from seqlabel_fast.corpus import Reader
from seqlabel_fast.taggers import Tagger

STRATEGIES = ("simple", "first", "average", "max")
_BATCH_SIZES = (1, 8)  # of `pipeline`: its default, and one that pads
_TURN = 50  # sentences that each contender is timed on before the next has its turn
_RESAMPLES = 1000
_ARGMAX, _TAG, _ANNOTATE = "Argmax, gold tokens", "`tag`, gold tokens", "`annotate`"
_DECODERS = [_ARGMAX, _TAG, _ANNOTATE, *(f"`pipeline`, {name}" for name in STRATEGIES)]
_TIMED = [_ANNOTATE, *(f"`pipeline`, batch_size={size}" for size in _BATCH_SIZES)]
_COLUMNS = ["F1", "Lead of `annotate`, from", "to", "Ill-formed entities", "of"]


class Answer(NamedTuple):
    """For one text. An entity is ill-formed if its tags break the scheme, or it cuts a word."""

    entities: Marks
    ill_formed: int


def cases(options: Namespace) -> Iterator[Case]:
    """A Hugging Face token classifier: as a `Tagger`, by argmax and in `pipeline`.

    The lead of `annotate` in F1 is the 95% interval of a paired bootstrap over sentences.
    """
    sentences = [(x.tokens, x.tags) for x in Reader().read(options.test)]
    random.Random(0).shuffle(sentences)
    scored, timed = sentences[: options.scored], sentences[: options.timed]
    loaded, case = cache(partial(_load, options.model)), partial(Case, holds_pages=False)

    @cache
    def scores() -> dict[str, list[float]]:
        return _accuracy(*loaded(), scored, dict(x.split("=") for x in options.types.split(",")))

    def score(name: str, column: int) -> Figure:
        return Figure(scores()[name][column])

    for name in _DECODERS if scored else []:
        columns = {label: partial(score, name, index) for index, label in enumerate(_COLUMNS)}
        yield case(f"On {len(scored)} sentences", name, columns, unit="number")
    seconds = cache(lambda: _speed(*loaded(), [" ".join(tokens) for tokens, _ in timed]))
    if timed:
        times = {name: lambda name=name: Figure(seconds()[name]) for name in _TIMED}
        yield case("Time for a sentence", f"{len(timed)} sentences", times)


def _load(model: str) -> tuple[Tagger, Any]:
    tagger = Tagger.from_pretrained(model)
    classifier = tagger._model.classifier
    return tagger, transformers.pipeline(
        "token-classification", classifier.network, tokenizer=classifier.tokenizer, device="cpu"
    )


def _accuracy(
    tagger: Tagger, pipeline: Any, sentences: list[Any], types: Mapping[str, str]
) -> dict[str, list[float]]:
    """Each decoder's `_COLUMNS`."""
    texts = [" ".join(tokens) for tokens, _ in sentences]
    gold = [
        {
            (start, end, types[x])
            for start, end, x in entities(locate(text, tokens), tags)
            if x in types
        }
        for text, (tokens, tags) in zip(texts, sentences, strict=True)
    ]
    answers = {
        **_by_words(tagger, texts, [tokens for tokens, _ in sentences]),
        _ANNOTATE: _annotated(tagger, texts),
        **dict(_by_pipeline(pipeline, texts, tagger.scheme)),
    }
    counted = {
        name: [{x for x in answer.entities if x[2] in types.values()} for answer in found]
        for name, found in answers.items()
    }
    return {
        name: [
            f1(gold, counted[name]),
            *_lead(gold, counted[_ANNOTATE], counted[name]),
            sum(x.ill_formed for x in found),
            sum(len(x.entities) for x in found),
        ]
        for name, found in answers.items()
    }


def _lead(gold: list[Marks], ours: list[Marks], theirs: list[Marks]) -> tuple[float, float]:
    rng, leads = random.Random(0), []
    for _ in range(_RESAMPLES):
        drawn = rng.choices(range(len(gold)), k=len(gold))
        truth, mine, other = ([marks[at] for at in drawn] for marks in (gold, ours, theirs))
        leads.append(f1(truth, mine) - f1(truth, other))
    leads.sort()
    return leads[_RESAMPLES // 40], leads[-_RESAMPLES // 40]


def _answer(text: str, offsets: Any, tags: list[str], found: Marks, scheme: str | None) -> Answer:
    """`tags` are the answer's own, on its words or subwords at `offsets`."""
    stray = set(schemes.spans(tags)) - set(schemes.spans(tags, strict=scheme))
    illegal = {offsets[span.start][0] for span in stray}

    def cuts_a_word(at: int) -> bool:
        return 0 < at < len(text) and text[at - 1 : at + 1].isalnum()

    return Answer(found, sum(a in illegal or cuts_a_word(a) or cuts_a_word(b) for a, b, _ in found))


def _of_tags(text: str, offsets: Any, tags: list[str], scheme: str | None) -> Answer:
    return _answer(text, offsets, tags, entities(offsets, tags), scheme)


def _by_words(tagger: Tagger, texts: list[str], words: list[Any]) -> dict[str, list[Answer]]:
    """Both come from one pass of the network, whose scores a hook keeps."""
    argmax = {}

    def keep(_: Any, inputs: Any, scores: tuple[torch.Tensor, ...]) -> None:
        for sentence, tags in zip(inputs[0], scores[0][0].argmax(2).tolist(), strict=True):
            argmax[tuple(sentence)] = [tagger.labels[tag] for tag in tags[: len(sentence)]]

    with tagger._model.classifier.register_forward_hook(keep):
        best = tagger.tag(words)
    answer, offsets = partial(_of_tags, scheme=tagger.scheme), list(map(locate, texts, words))
    return {
        _ARGMAX: list(map(answer, texts, offsets, (argmax[tuple(x)] for x in words))),
        _TAG: list(map(answer, texts, offsets, best)),
    }


def _annotated(tagger: Tagger, texts: list[str]) -> list[Answer]:
    return [
        _answer(
            result.text,
            [(x.start, x.end) for x in result.tokens],
            [x.tag for x in result.tokens],
            {(x.start, x.end, x.type) for x in result.entities},
            tagger.scheme,
        )
        for result in tagger.annotate(texts)
    ]


def _by_pipeline(
    pipeline: Any, texts: list[str], scheme: str | None
) -> Iterator[tuple[str, list[Answer]]]:
    """The network runs once, and the pipeline's own code aggregates in each way."""
    strategy_of = transformers.pipelines.AggregationStrategy
    postprocess, group = pipeline.postprocess, pipeline.group_entities
    answers: dict[str, list[Answer]] = {name: [] for name in STRATEGIES}
    units: list[Any] = []

    def keep_units(tagged: list[Any]) -> Any:
        units[:] = tagged
        return group(tagged)

    def aggregate(outputs: Any) -> None:
        for name, found in answers.items():
            groups = postprocess(outputs, aggregation_strategy=strategy_of(name))
            marks = {(x["start"], x["end"], x["entity_group"]) for x in groups}
            offsets, tags = [(x["start"], x["end"]) for x in units], [x["entity"] for x in units]
            found.append(_answer(outputs[0]["sentence"], offsets, tags, marks, scheme))

    order = sorted(
        range(len(texts)), key=lambda at: len(pipeline.tokenizer(texts[at])["input_ids"])
    )
    pipeline.postprocess, pipeline.group_entities = aggregate, keep_units
    try:
        pipeline([texts[at] for at in order], batch_size=16)
    finally:
        del pipeline.postprocess, pipeline.group_entities
    for name, found in answers.items():
        by_text = dict(zip(order, found, strict=True))
        yield f"`pipeline`, {name}", [by_text[at] for at in range(len(texts))]


def _speed(tagger: Tagger, pipeline: Any, texts: list[str]) -> dict[str, float]:
    """In one pass, since the runner's repeated calls would take many minutes."""
    pipelines = [
        partial(pipeline, aggregation_strategy="first", batch_size=n) for n in _BATCH_SIZES
    ]
    contenders = dict(zip(_TIMED, [tagger.annotate, *pipelines], strict=True))
    seconds = dict.fromkeys(contenders, 0.0)
    for run in contenders.values():
        run(texts[:2])
    for first in range(0, len(texts), _TURN):
        for name, run in contenders.items():
            start = time.perf_counter()
            run(texts[first : first + _TURN])
            seconds[name] += time.perf_counter() - start
    return {name: total / len(texts) for name, total in seconds.items()}
