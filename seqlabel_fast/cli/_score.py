"""`seqlabel score`."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Annotated

import typer

from seqlabel_fast import schemes, scoring
from seqlabel_fast.cli._output import open_output
from seqlabel_fast.cli._reading import parse_column, reading_option, with_reader
from seqlabel_fast.corpus import Document, Reader, Sentence, check_spelling, in_chunks, name_of

_BATCH_TOKENS = 50_000  # enough to hide a call's fixed cost, and little to hold in memory

Tags = list[list[str]]


@with_reader
def score(
    reader: Reader,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="Lines of 'token gold predicted', or the gold file of two; - is standard input.",
        ),
    ],
    predicted: Annotated[
        str | None, typer.Argument(metavar="PREDICTED", help="The predicted file of two.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Count only spans that are well formed.")
    ] = False,
    scheme: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{', '.join(schemes.SCHEMES)}; by default detected."),
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", "-r", help="Score each token as a span of its own.")
    ] = False,
    outside: Annotated[
        str, typer.Option("--outside", "-o", metavar="TAG", help="A tag to read as O.")
    ] = "O",
    details: Annotated[
        bool, typer.Option("--details", help="Add macro averages and the confusion table.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    predicted_column: Annotated[
        str | None,
        reading_option(metavar="COLUMN", help="The predicted tags; --tag-column has the gold."),
    ] = None,
    ignore_tokens: Annotated[
        bool,
        typer.Option("--ignore-tokens", help="Pair two files' tags though their tokens differ."),
    ] = False,
) -> None:
    """Print conlleval's report: token accuracy, and entity precision, recall and F1.

    Files of text with character spans are compared by their offsets.
    """
    reader = replace(
        reader,
        outside=outside,
        predicted_column=parse_column(predicted_column),
        scheme=scheme,
        ignore_tokens=ignore_tokens,
    )
    count = partial(scoring.score, strict=strict, scheme=scheme, raw=raw)
    check = partial(schemes.detect_scheme, scheme=scheme) if strict or scheme else check_spelling
    nothing = count([], [])  # which checks the options before any file is read
    items = reader.read_scored(file, predicted, check=None if raw else check)
    chunks = in_chunks(items, _size, _BATCH_TOKENS)
    try:
        parts = (_score(chunk, count, raw) for chunk in chunks)
        scores = reduce(add, parts, next(parts, nothing))
    except schemes.LabelError:
        deque(items, maxlen=0)  # at its end the reader finds the same fault, with its line
        raise
    if ill_formed := scores.ill_formed[0]:
        raise ValueError(
            f"{name_of(file)}: --strict would leave out {ill_formed} ill-formed gold spans; "
            "repair them with `seqlabel convert`, or name their scheme with --scheme"
        )
    with open_output() as stream:
        if as_json:
            print(json.dumps(scores.to_dict(), ensure_ascii=False), file=stream)
        else:
            stream.write(scores.report() + (_details(scores) if details else ""))


def _size(item: Sentence | Document) -> int:
    return len(item.text if isinstance(item, Document) else item.tokens)


def _score(
    chunk: list[Sentence | Document], count: Callable[[Tags, Tags], scoring.Scores], raw: bool
) -> scoring.Scores:
    documents = [x for x in chunk if isinstance(x, Document)]
    sentences = [
        x for y in chunk for x in (y.sentences("longest") if isinstance(y, Document) else [y])
    ]
    tags = [x.tags or [] for x in sentences], [x.predicted or [] for x in sentences]
    if raw or not documents:
        return count(*tags)
    spans = [x.spans for x in documents], [x.predicted or () for x in documents]
    return scoring.score_spans(*spans, tags=tags)


def _details(scores: scoring.Scores) -> str:
    precision, recall, f1 = (100 * rate for rate in scores.macro)
    lines = [
        f"{'macro average':>17}: precision: {precision:6.2f}%; recall: {recall:6.2f}%; "
        f"FB1: {f1:6.2f}"
    ]
    for outcome, total in scores.outcomes.items():
        lines += ["", f"{outcome.replace('_', ' ')}: {total}"]
        lines += [
            f"{number:>9}  {' -> '.join(dict.fromkeys(x for x in types if x))}".rstrip()
            for (kind, *types), number in scores.confusion.items()
            if kind == outcome
        ]
    return "\n".join(lines) + "\n"
