"""`seqlabel tag`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqlabel_fast.cli._input import Input
from seqlabel_fast.cli._model import ModelLabels, ModelName, ModelScheme, open_tagger
from seqlabel_fast.cli._output import Output, open_output, refuse_same_file
from seqlabel_fast.cli._reading import FeatureColumns, parse_column, parse_columns, with_reader
from seqlabel_fast.cli._torch import Characters, Device, running_a_model
from seqlabel_fast.corpus import Reader, Record, Sentence, Writer, format_of, in_chunks, name_of
from seqlabel_fast.segmentation import into_characters

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Prediction, Tagger

_CHUNK_TOKENS = 20_000  # read, tagged and written at a time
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
) -> None:
    """Tag a file. The result for a labelled one is ready for `seqlabel score`."""
    refuse_same_file(file, output, "the input")
    tagger = open_tagger(
        folder, labels=model_labels, scheme=model_scheme, device=device, output=output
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
    sentences = source.sentences()
    if characters:
        sentences = (_in_characters(sentence, tagger.scheme) for sentence in sentences)
    with open_output(output) as stream:
        for chunk in in_chunks(sentences, lambda x: len(x.tokens), _CHUNK_TOKENS):
            source.check(chunk)
            tokens = [_tokens(sentence, tagger) for sentence in chunk]
            if format == "jsonl":
                predictions = tagger.predict(tokens)
                tagged = map(_with_tags, chunk, (x.tags for x in predictions))
                stream.write(writer.text(tagged, map(_details, predictions)))
            else:
                stream.write(writer.text(map(_with_tags, chunk, tagger.tag(tokens))))
            stream.flush()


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


def _with_tags(sentence: Sentence, predicted: list[str]) -> Sentence:
    return replace(sentence, predicted=predicted)


def _details(prediction: "Prediction") -> Record:
    return {
        "confidences": [round(value, _DIGITS) for value in prediction.confidences],
        "spans": [
            {**asdict(span), "confidence": round(span.confidence, _DIGITS)}
            for span in prediction.spans
        ],
    }
