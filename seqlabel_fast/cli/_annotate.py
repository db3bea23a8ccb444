"""`seqlabel annotate`."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path

from seqlabel_fast.cli import _bulk, _views
from seqlabel_fast.cli._model import CRF_OVER, MODEL, MODEL_LABELS, MODEL_SCHEME, open_tagger
from seqlabel_fast.cli._options import DEVICE, OUTPUT, argument, flag, option
from seqlabel_fast.cli._output import open_output, refuse_same_file, uninterrupted
from seqlabel_fast.corpus import TEXT_FORMATS, Reader, files_behind, format_of, name_of, read_texts
from seqlabel_fast.scoring import display


def annotate(
    model: str = MODEL,
    file: str = argument(
        "FILE", "A text a line, records, or any file of span data; - is standard input.", "-"
    ),
    output: Path | None = OUTPUT,
    as_json: bool = flag("--json", "Write JSON Lines, as to any file or pipe."),
    as_html: bool = flag("--html", "Write a web page, as to an --output FILE.html."),
    as_text: bool = flag("--text", "Write the text with its entities, as to a terminal."),
    recall: float = option("WEIGHT", "Above 0.5 finds more entities, less precisely.", 0.5),
    no_tokens: bool = flag("--no-tokens", "Write only the entities into JSON Lines."),
    quiet: bool = flag("--quiet -q", "Show no progress."),
    text_key: str | None = option("KEY", "The key or column that holds the text."),
    format: str | None = option("NAME", f"The input's: {', '.join(TEXT_FORMATS)}."),
    encoding: str = option("NAME", "The input's encoding.", "utf-8"),
    device: str = DEVICE,
    model_labels: str | None = MODEL_LABELS,
    model_scheme: str | None = MODEL_SCHEME,
    crf_over: str | None = CRF_OVER,
) -> None:
    """Find the entities in raw text, with their offsets and confidences."""
    if as_json + as_html + as_text > 1:
        raise ValueError("expected at most one of --json, --html and --text")
    Reader(encoding=encoding)  # which refuses one that it does not know
    for name in file, *files_behind(file):
        refuse_same_file(str(name), output, "the input")
    if (named := format_of(output)) not in (None, "jsonl"):
        raise ValueError(f"{output}: annotate cannot write {named}; name it .jsonl or .html")
    tagger = open_tagger(model, output, device, model_labels, model_scheme, crf_over)
    if tagger.has_features:
        raise ValueError(
            f"{model}: the model needs features beside the words, which raw text lacks; "
            "use `seqlabel tag`, or Tagger.annotate with a function that makes them"
        )
    if (plain := tagger.scheme is None) and no_tokens:
        raise ValueError(f"{model}: its tags mark no entities, so --no-tokens would leave nothing")
    tagger.annotate([], recall=recall)  # which refuses a bad one before anything is written
    colours = display.colours_of(tagger.labels if plain else tagger.label_set.types)
    is_page = output is not None and output.suffix.lower() in (".html", ".htm")
    view = _views.View(not no_tokens, plain, colours, text_key)
    show: Callable[..., None] = view.as_json

    def render(chunk: _bulk.Chunk, write: _views.Write) -> None:
        found = tagger.annotate(chunk.texts, recall=recall)
        # gzip is written in Python, where a signal would leave the partial file corrupt.
        with uninterrupted() if output and output.suffix == ".gz" else nullcontext():
            show(chunk.records, found, write)
            stream.flush()

    texts = read_texts(file, format, encoding, text_key)
    with closing(_bulk.in_chunks(texts, is_stdin=file == "-")) as rest:
        chunks = chain([next(rest)], rest)  # a file that cannot be read gets no start of a page
        with open_output(output, keep_partial=True) as stream:
            if as_html or (is_page and not (as_json or as_text)):
                show = view.as_html
                note = f"Dashed: a confidence under {display.DOUBTFUL:.0%}"
                stream.write(_views.page_start(name_of(file), colours, note))
            elif as_text or (stream.isatty() and not as_json):
                show = partial(view.as_text, _views.terminal_codes(colours, stream))
            is_silent = quiet or stream.isatty()
            _bulk.write_in_order(stream, render, chunks if is_silent else _bulk.reporting(chunks))
