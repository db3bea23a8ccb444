"""The table of formats. A file's is the one named, else its suffix's, else its signature's."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus import _columns, _conllu, _lines, _records, _span_records, _standoff
from seqlabel_fast.corpus._document import Document
from seqlabel_fast.corpus._format import Format, Options, Request
from seqlabel_fast.corpus._rows import mostly, usual_width
from seqlabel_fast.corpus._source import Line, Source, is_file, open_bytes, open_lines
from seqlabel_fast.corpus._spans import Documents


def _records_by_shape(request: Request) -> Format:
    options = request.options
    first: dict[str, Any] = next(iter(request.records.head), {})
    if Document in first:  # type: ignore[comparison-overlap]
        return Documents(request)
    if options.format == "label-studio":
        return _span_records.LabelStudio(request)
    if options.format == "spans":
        return _span_records.SpanRecords(request)
    if not _records.holds_tokens(request):
        if _span_records.are_tasks(first):
            return _span_records.LabelStudio(request)
        if _span_records.are_texts(first, options.token_column):
            return _span_records.SpanRecords(request)
    return _records.TokenRecords(request)


def _json(request: Request) -> Format:
    request.records = _records.json_records(request.source)
    return _records_by_shape(request)


def _table(request: Request) -> Format:
    request.records = _records.table_records(request)
    return _records_by_shape(request) if request.records else _columns.Columns(request)


def _is_json(request: Request) -> bool:
    lines = [line for _, line, _ in request.source.head if line.strip()]
    return _records.is_json(request.source.suffix, lines)


def _holds_records(request: Request) -> bool:
    request.records = _records.table_records(request)
    return request.records is not None


def _spans(request: Request) -> Format:
    return (
        _records_by_shape(request)
        if not _is_json(request) and _holds_records(request)
        else _json(request)
    )


def _is_iob2(request: Request) -> bool:
    rows, is_tag = _conllu.numbered_rows(request), schemes.is_span_label
    if request.source.suffix == ".iob2":
        return usual_width(rows) >= 3
    return mostly([len(x) == 5 and is_tag(x[2]) and not is_tag(x[-1]) for x in rows])


def _begins(*signatures: str) -> Callable[[Request], bool]:
    return lambda request: any(x.startswith(signatures) for _, x, _ in request.source.head[:1])


def _unknown(request: Request) -> Format:
    cause = f"cannot read {request.source.head[0][1][:40]!r}, which begins another format"
    raise request.source.error(1, f"{cause}; export one of {', '.join(FORMATS)}")


_READERS: dict[str, Callable[[Request], Format]] = {
    "brat": _standoff.Brat,
    "chars": _lines.Text,
    "columns": _columns.Columns,
    "conllu": _conllu.Conllu,
    "csv": _table,
    "inline": _lines.Inline,
    "iob2": _columns.Iob2,
    "jsonl": _json,
    "label-studio": _json,
    "parquet": _records_by_shape,
    "pubtator": _standoff.PubTator,
    "spans": _spans,
    "tags": _lines.Tags,
    "text": _lines.Text,
    "webanno": _standoff.WebAnno,
}
FORMATS = tuple(_READERS)
# The first that fits is taken, and columns if none does.
_SIGNATURES: list[tuple[Callable[[Request], object], Callable[[Request], Format]]] = [
    (_standoff.is_brat, _standoff.Brat),
    (_is_json, _json),
    (_begins("#FORMAT=WebAnno TSV 3"), _standoff.WebAnno),
    (_begins("#FORMAT=", "<?xml", "<!DOCTYPE", "%PDF-", "{\\rtf"), _unknown),
    (_standoff.is_pubtator, _standoff.PubTator),
    (_conllu.is_conllu, _conllu.Conllu),
    (_is_iob2, _columns.Iob2),
    (lambda request: request.options.token_file or _lines.are_tags(request), _lines.Tags),
    (_holds_records, _records_by_shape),
    (_lines.is_inline, _lines.Inline),
    (_lines.is_text, _lines.Text),
]


@contextmanager
def open_format(
    file: Any, options: Options, *details: Any, record: deque[Line] | None = None
) -> Iterator[Format]:
    """`details` are the rest of a `Request`. Each line that is read goes into `record`."""
    source = Source(file, ())
    request = Request(source, options, *details)
    with ExitStack() as stack:
        if not is_file(file):
            request.records = _records.python_records(source, file)
        elif not (source.path and source.path.is_dir() and options.format in (None, "brat")):
            stream = stack.enter_context(open_bytes(file))
            is_parquet = source.suffix == ".parquet" or stream.peek(5).startswith(b"PAR1\x15")
            if options.format == "parquet" or (is_parquet and options.format in (None, "spans")):
                request.records = _records.parquet_records(source, stream)
            else:
                lines = stack.enter_context(open_lines(stream, options.encoding, source.name))
                request.source = Source(file, lines if record is None else _recorded(lines, record))
        if request.records:
            yield _records_by_shape(request)
        elif options.format:
            yield _READERS[options.format](request)
        else:
            yield next((x for fits, x in _SIGNATURES if fits(request)), _columns.Columns)(request)


def _recorded(lines: Iterable[Line], record: deque[Line]) -> Iterator[Line]:
    for line in lines:
        record.append(line)
        yield line
