"""`seqlabel annotate`."""

from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from seqlabel_fast.cli._model import ModelLabels, ModelName, ModelScheme, open_tagger
from seqlabel_fast.cli._output import Output, open_output, refuse_same_file
from seqlabel_fast.cli._texts import read_chunks
from seqlabel_fast.cli._torch import Device, running_a_model
from seqlabel_fast.cli._views import VIEWS
from seqlabel_fast.corpus import TEXT_FORMATS, Reader, format_of, name_of


@running_a_model()
def annotate(
    model: ModelName,
    file: Annotated[
        str,
        typer.Argument(
            metavar="[FILE]",
            help='A text on each line, or JSON Lines with a "text"; - is standard input.',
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
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The input's: {', '.join(TEXT_FORMATS)}."),
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The input's encoding.")] = "utf-8",
    device: Device = "cpu",
    model_labels: ModelLabels = None,
    model_scheme: ModelScheme = None,
) -> None:
    """Find the entities in raw text, with their offsets and confidences."""
    flags = {"jsonl": as_json, "html": as_html, "terminal": as_text}
    if sum(flags.values()) > 1:
        raise ValueError("expected at most one of --json, --html and --text")
    if format not in (None, *TEXT_FORMATS):
        raise ValueError(f"unknown format {format!r}: expected one of {', '.join(TEXT_FORMATS)}")
    Reader(encoding=encoding)  # which refuses one that it does not know
    refuse_same_file(file, output, "the input")
    if (named := format_of(output)) not in (None, "jsonl"):
        raise ValueError(
            f"{output}: annotate cannot write {named}; name the output .jsonl or .html"
        )
    tagger = open_tagger(
        model, labels=model_labels, scheme=model_scheme, device=device, output=output
    )
    if tagger.has_features:
        raise ValueError(
            f"{model}: the model needs features beside the words, which raw text lacks; "
            "use `seqlabel tag`, or Tagger.annotate with a function that makes them"
        )
    with closing(read_chunks(file, format, encoding)) as chunks, open_output(output) as stream:
        kind = next(filter(flags.get, flags), None) or _kind_for(output, stream.isatty())
        view = VIEWS[kind](tagger, stream, Path(name_of(file)).name)
        first = list(islice(chunks, 1))  # a file that cannot be read gets no start of a page
        stream.write(view.opening)
        for records in chain(first, chunks):
            annotations = tagger.annotate([record["text"] for record in records])
            stream.writelines(map(view.show, records, annotations))
            stream.flush()
        stream.write(view.closing)


def _kind_for(output: Path | None, is_terminal: bool) -> str:
    if output is not None and output.suffix.lower() in (".html", ".htm"):
        return "html"
    return "terminal" if is_terminal else "jsonl"
