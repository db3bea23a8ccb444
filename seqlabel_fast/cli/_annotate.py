"""`seqlabel annotate`."""

import select
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, count
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, TextIO

import typer

from seqlabel_fast.cli import _views
from seqlabel_fast.cli._failures import say
from seqlabel_fast.cli._json import json_lines
from seqlabel_fast.cli._model import CrfOver, ModelLabels, ModelName, ModelScheme, open_tagger
from seqlabel_fast.cli._output import Output, is_stream, open_output, refuse_same_file
from seqlabel_fast.cli._torch import Device, running_a_model
from seqlabel_fast.cli._workers import write_in_order
from seqlabel_fast.corpus import (
    TEXT_FORMATS,
    Document,
    Reader,
    Record,
    format_of,
    name_of,
    read_texts,
)
from seqlabel_fast.scoring import display

Chunk = tuple[list[str], list[Record]]

_CHUNK_SIZE = 250_000  # characters that are read, annotated and written at a time
_RECORD_SIZE = 10  # what a record counts as, so that a chunk of empty texts ends too
_PATIENCE = 0.05  # seconds, with a pipe that has just filled a whole chunk
_FIRST_REPORT, _REPORTS_APART = 3, 15  # seconds


@running_a_model()
def annotate(
    model: ModelName,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A text on each line, or JSON, CSV or Parquet records; - is standard input.",
        ),
    ] = "-",
    output: Output = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write JSON Lines, as to any file or pipe.")
    ] = False,
    as_html: Annotated[
        bool, typer.Option("--html", help="Write a web page, as to an --output FILE.html.")
    ] = False,
    as_text: Annotated[
        bool, typer.Option("--text", help="Write the text with its entities, as to a terminal.")
    ] = False,
    recall: Annotated[
        float, typer.Option(metavar="WEIGHT", help="Above 0.5 finds more entities, less precisely.")
    ] = 0.5,
    no_tokens: Annotated[
        bool, typer.Option("--no-tokens", help="Write only the entities into JSON Lines.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    text_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The key or column that holds the text.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The input's: {', '.join(TEXT_FORMATS)}."),
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The input's encoding.")] = "utf-8",
    device: Device = "cpu",
    model_labels: ModelLabels = None,
    model_scheme: ModelScheme = None,
    crf_over: CrfOver = None,
) -> None:
    """Find the entities in raw text, with their offsets and confidences."""
    if as_json + as_html + as_text > 1:
        raise ValueError("expected at most one of --json, --html and --text")
    Reader(encoding=encoding)  # which refuses one that it does not know
    refuse_same_file(file, output, "the input")
    if (named := format_of(output)) not in (None, "jsonl"):
        raise ValueError(
            f"{output}: annotate cannot write {named}; name the output .jsonl or .html"
        )
    tagger = open_tagger(
        model,
        labels=model_labels,
        scheme=model_scheme,
        crf_over=crf_over,
        device=device,
        output=output,
    )
    if tagger.has_features:
        raise ValueError(
            f"{model}: the model needs features beside the words, which raw text lacks; "
            "use `seqlabel tag`, or Tagger.annotate with a function that makes them"
        )
    if (plain := tagger.scheme is None) and no_tokens:
        raise ValueError(f"{model}: its tags mark no entities, so --no-tokens would leave nothing")
    tagger.annotate([], recall=recall)  # which refuses a bad one before anything is written
    colours = display.colours_of(tagger.labels if plain else tagger.label_set.types)
    texts = read_texts(file, format, encoding, text_key)
    with closing(_in_chunks(texts, file == "-")) as chunks, _keeping_output(output) as stream:
        first = next(chunks)  # a file that cannot be read gets no start of a page
        view: Callable[..., Iterable[str]]
        is_page = output is not None and output.suffix.lower() in (".html", ".htm")
        if as_html or (is_page and not (as_json or as_text)):
            view = partial(_views.as_html, plain=plain, colours=colours, text_key=text_key)
            note = f"Dashed: a confidence under {display.DOUBTFUL:.0%}"
            stream.write(_views.page_start(name_of(file), colours, note))
        elif as_text or (stream.isatty() and not as_json):
            view = partial(
                _views.as_text, plain=plain, codes=_views.terminal_codes(colours, stream)
            )
        else:
            view = partial(json_lines, tokens=not no_tokens)

        def render(chunk: Chunk) -> Iterable[str]:
            texts, records = chunk
            return view(records, tagger.annotate(texts, recall=recall))

        work = chain([first], chunks)
        write_in_order(stream, render, work if quiet or stream.isatty() else _with_progress(work))


def _in_chunks(
    documents: Iterator[Document], is_stdin: bool
) -> Generator[tuple[Chunk, bool], None, None]:
    """With whether its answer may wait. It may not before the end, a bad record or a silent pipe.

    Nor may that of a very long text, which a worker would have to hold whole.
    """
    texts: list[str] = []
    records: list[Record] = []
    size, patience = 0, 0.0
    try:
        for document in documents:
            texts.append(document.text)
            records.append(dict(document.record))
            size += len(document.text) + _RECORD_SIZE
            if (is_silent := is_stdin and _must_wait(patience)) or size >= _CHUNK_SIZE:
                yield (texts, records), not is_silent and size < 4 * _CHUNK_SIZE
                texts, records, size, patience = [], [], 0, 0 if is_silent else _PATIENCE
    except (ValueError, OSError):
        if texts or patience:
            yield (texts, records), False
        raise
    yield (texts, records), False


def _must_wait(seconds: float) -> bool:
    try:
        return not select.select([sys.stdin], [], [], seconds)[0]
    except (OSError, ValueError):  # on Windows, and for a stream in memory
        return sys.stdin.isatty()


def _with_progress(chunks: Iterator[tuple[Chunk, bool]]) -> Iterator[tuple[Chunk, bool]]:
    """In whole lines, which suit a log as well as a terminal."""
    start, due, done = monotonic(), _FIRST_REPORT, 0
    for chunk, may_wait in chunks:
        yield chunk, may_wait
        done += len(chunk[0])
        if (seconds := monotonic() - start) >= due:
            say(f"texts so far: {done:,}, in {seconds:.0f} s")
            due = int(seconds) + _REPORTS_APART


@contextmanager
def _keeping_output(output: Path | None) -> Iterator[TextIO]:
    """After a failure the file is as it was, and what was written lies beside it."""
    with open_output(output) as stream:
        try:
            yield stream
        except BaseException:
            if output is not None and not is_stream(output) and stream.buffer.tell():
                file: Any = getattr(stream.buffer, "fileobj", stream.buffer)  # inside gzip's
                names = (output.resolve().with_name(f"partial-{x}-{output.name}") for x in count(1))
                kept = Path(file.name).rename(next(x for x in names if not x.exists()))
                say(f"what was annotated so far is in {kept}")
            raise
