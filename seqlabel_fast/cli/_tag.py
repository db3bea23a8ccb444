"""`seqlabel tag`."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqlabel_fast import corpus, schemes
from seqlabel_fast.cli._input import check_input, size_of
from seqlabel_fast.cli._model import CRF_OVER, MODEL, MODEL_LABELS, MODEL_SCHEME, open_tagger
from seqlabel_fast.cli._options import CHARACTERS, DEVICE, OUTPUT, argument, flag
from seqlabel_fast.cli._output import open_output, refuse_same_file
from seqlabel_fast.cli._reading import FEATURE_COLUMNS, parse_column, parse_columns, with_reader
from seqlabel_fast.cli._views import DIGITS
from seqlabel_fast.corpus import Document, Reader, Record, Sentence, format_of, name_of
from seqlabel_fast.segmentation import into_characters

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Tagger

Tagged = Iterator[tuple[Sentence, Record]]  # each with its further keys, for JSON Lines

_CHUNK_TOKENS = 20_000  # or characters of raw text: read, tagged and written at a time


@with_reader
def tag(
    reader: Reader,
    folder: str = MODEL,
    file: str = argument(
        "FILE", "Labelled, a token a line, or a sentence a line; - is standard input."
    ),
    output: Path | None = OUTPUT,
    as_json: bool = flag("--json", "Write JSON Lines, with spans and confidences."),
    feature_columns: str | None = FEATURE_COLUMNS,
    characters: bool = CHARACTERS,
    device: str = DEVICE,
    model_labels: str | None = MODEL_LABELS,
    model_scheme: str | None = MODEL_SCHEME,
    crf_over: str | None = CRF_OVER,
) -> None:
    """Tag a file. The result for a labelled one is ready for `seqlabel score`."""
    refuse_same_file(file, output, "the input")
    tagger = open_tagger(folder, output, device, model_labels, model_scheme, crf_over)
    format = "jsonl" if as_json else format_of(output)
    if format_of(output) not in (None, format):
        raise ValueError(f"{output}: --json writes JSON Lines; name the output .jsonl")
    columns = _feature_columns(tagger, feature_columns)
    if columns and characters:
        raise ValueError("the model's features belong to whole tokens; leave out --characters")
    reader = replace(reader, scheme=tagger.scheme, feature_columns=columns)
    writer, is_cut = corpus.Writer(format, name_of(file)), characters or reader.format == "chars"
    known = {*tagger.labels, *corpus.names_by_id(reader.labels or ())}
    # Gold tags are only passed on, so they may be spelt in any way, as raw ones are.
    items: Iterator[Any] = reader.read_uncut(file, check=None, known_tags=known, flat=True)
    with open_output(output) as stream:
        for number, chunk in enumerate(corpus.in_chunks(items, size_of, _CHUNK_TOKENS)):
            if isinstance(chunk[0], Document):
                results = _annotated(chunk, tagger, with_details=format == "jsonl")
            else:
                chunk = [_in_characters(x, tagger.scheme) for x in chunk] if characters else chunk
                check_input(chunk, tagger, reader, name_of(file), is_cut, is_first=not number)
                results = _tagged(chunk, tagger, with_details=format == "jsonl")
            stream.write("".join(writer.text([sentence], [more]) for sentence, more in results))
            stream.flush()


def _tagged(chunk: list[Sentence], tagger: "Tagger", *, with_details: bool) -> Tagged:
    tokens = [_tokens(sentence, tagger) for sentence in chunk]
    if not with_details:
        for sentence, tags in zip(chunk, tagger.tag(tokens), strict=True):
            sentence.predicted = tags
            yield sentence, {}
        return
    for sentence, found in zip(chunk, tagger.predict(tokens), strict=True):
        sentence.predicted = found.tags
        spans = [(x.type, x.start, x.stop, x.confidence) for x in found.spans]
        yield sentence, _details(found.confidences, spans)


def _annotated(chunk: list[Document], tagger: "Tagger", *, with_details: bool) -> Tagged:
    """What `annotate` finds. Only then are tokens cut at the gold edges, for tags to mark those."""
    texts, scheme = [x.text for x in chunk], tagger.scheme
    cuts = tagger.segmenter.cut(texts).to_lists()
    for document, found, cut in zip(chunk, tagger.annotate(texts), cuts, strict=True):
        predicted: Any = [(x.start, x.end, x.type) for x in found.entities]
        tokens = found.to_dict()["tokens"] if with_details or scheme is None else []
        starts, entities = [x["start"] for x in tokens], iter(found.entities)
        for sentence in replace(document, predicted=predicted, tokens=cut).sentences():
            details, tags = {}, sentence.predicted or []
            if tokens:
                _, places = sentence.cut_from or ("", [])
                ends = (at + len(word) for at, word in zip(places, sentence.tokens, strict=True))
                own = [tokens[bisect_left(starts, end) - 1] for end in ends]
                spans = [(*x, next(entities).confidence) for x in schemes.spans(tags)]
                details = _details([x["confidence"] for x in own], spans)
            if scheme is None:
                sentence.predicted = [x["tag"] for x in own]
            elif scheme not in ("BIO", "IO"):  # they are in BIO, and IO would merge gold spans
                sentence.tags = schemes.convert(sentence.tags or [], scheme)
                sentence.predicted = schemes.convert(tags, scheme)
            yield sentence, details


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
        cause = f"the model learnt from {len(known)} feature columns"
        raise ValueError(f"{cause}, but --feature-columns names {len(columns)}")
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
    scale = 10**DIGITS  # `round` is four times as fast with no digits
    return {
        "confidences": [round(value * scale) / scale for value in confidences],
        "spans": [
            {"type": type_, "start": start, "stop": stop, "confidence": round(value, DIGITS)}
            for type_, start, stop, value in spans
        ],
    }
