"""`seqlabel tag`."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqlabel_fast import schemes
from seqlabel_fast.cli._input import Input
from seqlabel_fast.cli._model import CrfOver, ModelLabels, ModelName, ModelScheme, open_tagger
from seqlabel_fast.cli._output import Output, open_output, refuse_same_file
from seqlabel_fast.cli._reading import FeatureColumns, parse_column, parse_columns, with_reader
from seqlabel_fast.cli._torch import Characters, Device, running_a_model
from seqlabel_fast.corpus import (
    Document,
    Reader,
    Record,
    Sentence,
    Writer,
    format_of,
    in_chunks,
    name_of,
)
from seqlabel_fast.segmentation import into_characters

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Tagger

_CHUNK_TOKENS = 20_000  # or characters of raw text: read, tagged and written at a time
_DIGITS = 4  # of a confidence


@with_reader
@running_a_model()
def tag(
    reader: Reader,
    folder: ModelName,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="Labelled, a token a line, or a sentence a line; - is standard input.",
        ),
    ],
    output: Output = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write JSON Lines, with spans and confidences.")
    ] = False,
    feature_columns: FeatureColumns = None,
    characters: Characters = False,
    device: Device = "cpu",
    model_labels: ModelLabels = None,
    model_scheme: ModelScheme = None,
    crf_over: CrfOver = None,
) -> None:
    """Tag a file. The result for a labelled one is ready for `seqlabel score`."""
    refuse_same_file(file, output, "the input")
    tagger = open_tagger(
        folder,
        labels=model_labels,
        scheme=model_scheme,
        crf_over=crf_over,
        device=device,
        output=output,
    )
    format = "jsonl" if as_json else format_of(output)
    if as_json and format_of(output) not in (None, format):
        raise ValueError(f"{output}: --json writes JSON Lines; name the output .jsonl")
    columns = _feature_columns(tagger, feature_columns)
    if columns and characters:
        raise ValueError("the model's features belong to whole tokens; leave out --characters")
    reader = replace(reader, scheme=tagger.scheme, feature_columns=columns)
    source = Input(reader, file, tagger, characters=characters)
    writer = Writer(format, name_of(file))
    items: Iterator[Any] = source.sentences()  # all sentences, or all documents
    with open_output(output) as stream:
        for chunk in in_chunks(items, _size, _CHUNK_TOKENS):
            if isinstance(chunk[0], Document):
                results = list(_annotated(chunk, tagger))
            else:
                chunk = [_in_characters(x, tagger.scheme) for x in chunk] if characters else chunk
                source.check(chunk)
                results = list(_tagged(chunk, tagger, with_details=format == "jsonl"))
            stream.write(writer.text([x for x, _ in results], [x for _, x in results]))
            stream.flush()


def _size(item: Sentence | Document) -> int:
    return len(item.text if isinstance(item, Document) else item.tokens)


def _tagged(
    chunk: list[Sentence], tagger: "Tagger", *, with_details: bool
) -> Iterator[tuple[Sentence, Record]]:
    tokens = [_tokens(sentence, tagger) for sentence in chunk]
    if not with_details:
        for sentence, tags in zip(chunk, tagger.tag(tokens), strict=True):
            yield replace(sentence, predicted=tags), {}
        return
    for sentence, found in zip(chunk, tagger.predict(tokens), strict=True):
        spans = [(x.type, x.start, x.stop, x.confidence) for x in found.spans]
        yield replace(sentence, predicted=found.tags), _details(found.confidences, spans)


def _annotated(chunk: list[Document], tagger: "Tagger") -> Iterator[tuple[Sentence, Record]]:
    """What `annotate` finds. Only then are tokens cut at the gold edges, for tags to mark those."""
    texts = [x.text for x in chunk]
    cuts = tagger.segmenter.cut(texts).to_lists()
    for document, found, cut in zip(chunk, tagger.annotate(texts), cuts, strict=True):
        predicted: Any = [(x.start, x.end, x.type) for x in found.entities]
        starts, entities = [x.start for x in found.tokens], iter(found.entities)
        for sentence in replace(document, predicted=predicted, tokens=cut).sentences():
            _, places = sentence.cut_from or ("", [])
            lasts = (at + len(word) - 1 for at, word in zip(places, sentence.tokens, strict=True))
            own = [found.tokens[bisect_right(starts, last) - 1] for last in lasts]
            gold, tags = sentence.tags or [], sentence.predicted or []
            spans = [(*x, next(entities).confidence) for x in schemes.spans(tags)]
            if tagger.scheme is None:
                tags = [x.tag for x in own]
            elif tagger.scheme != "IO":  # which would merge gold spans
                gold, tags = (schemes.convert(x, tagger.scheme) for x in (gold, tags))
            details = _details([x.confidence for x in own], spans)
            yield replace(sentence, tags=gold, predicted=tags), details


def _feature_columns(tagger: "Tagger", given: str | None) -> tuple[int | str, ...]:
    """By default those of the training file. Others stand for them, in order."""
    known = tagger.feature_columns
    if tagger.has_features and not known:
        raise ValueError(
            "the model learnt from dicts of features in Python, which no file's columns can "
            "stand for; pass such dicts to Tagger.tag"
        )
    if given is None:
        return tuple(parse_column(name) or name for name in known)
    if len(columns := parse_columns(given)) != len(known):
        raise ValueError(
            f"the model learnt from {len(known)} feature columns, but --feature-columns names "
            f"{len(columns)}"
        )
    return columns


def _in_characters(sentence: Sentence, scheme: str | None) -> Sentence:
    tokens, lines = into_characters(sentence.tokens, list(map(str, sentence.lines)), None)
    tags = sentence.tags and into_characters(sentence.tokens, sentence.tags, scheme)[1]
    return Sentence(tokens, tags, None, list(map(int, lines)), record=sentence.record)


def _tokens(sentence: Sentence, tagger: "Tagger") -> list[Any]:
    if not sentence.features:
        return sentence.tokens
    return [
        {"word": word, **dict(zip(tagger.feature_columns, features.values(), strict=True))}
        for word, features in zip(sentence.tokens, sentence.features, strict=True)
    ]


def _details(confidences: list[float], spans: list[tuple[str, int, int, float]]) -> Record:
    return {
        "confidences": [round(value, _DIGITS) for value in confidences],
        "spans": [
            {"type": type_, "start": start, "stop": stop, "confidence": round(value, _DIGITS)}
            for type_, start, stop, value in spans
        ],
    }
