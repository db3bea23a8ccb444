"""Three standard formats of text with spans: brat's, PubTator and WebAnno TSV 3."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from seqlabel_fast.corpus._document import Sentence
from seqlabel_fast.corpus._format import Need, Request
from seqlabel_fast.corpus._source import BLANKS, CorpusError, Line, Source, open_lines, shown
from seqlabel_fast.corpus._spans import (
    CODE_POINTS,
    UTF_16,
    Draft,
    Side,
    SpanData,
    Written,
    positions,
)

# T1, its type, the start and end of each fragment, and the fragments' text joined by spaces
_BRAT_SPAN = re.compile(
    r"T\S*\s+(\S+) +(\d{1,12} +\d{1,12}(?: *; *\d{1,12} +\d{1,12})*)(?:\s(.*))?"
)
_BRAT_OTHER = re.compile(r"([REAMN]\d\S*|[#*]\S*)\s")  # relations, events, attributes and notes
_PASSAGE = re.compile(r"([^|\s]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"([^\t]+)\t(\d{1,12})\t(\d{1,12})\t([^\t]*)\t([^\t]+)(\t.*)?")
_RELATION = re.compile(r"[^\t]+\t[^\d\t][^\t]*(\t[^\t]+){2,3}\t*")  # a type, two concepts, a note
_WEBANNO_ROW = re.compile(r"\d+-\d+(\.\d+)?\t(\d{1,12})-(\d{1,12})\t([^\t]*)\t?(.*)")
_STACKED = re.compile(r"((?:\\.|[^\\|\[])+)(?:\[(\d+)\])?")  # a value, and its annotation's id
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


class _Standoff(SpanData):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if self.need is Need.PREDICTIONS:
            raise request.error("this format holds no predictions; give two files")


class Brat(_Standoff):
    """A text in NAME.txt and its spans in NAME.ann, or a folder of these."""

    def drafts(self) -> Iterator[Draft]:
        if self.source.path is None:
            raise self.request.error("brat keeps the text beside the .ann file, so name its path")
        if not (paths := annotation_files(self.source.path)):
            raise self.request.error("expected a file, or a folder that holds brat's .ann files")
        for path in paths:
            if not path.with_suffix(".txt").is_file():
                raise CorpusError(f"{path}:1: expected its text in {path.with_suffix('.txt')}")
            with open_lines(path.with_suffix(".txt"), self.options.encoding) as lines:
                text = "".join(raw for *_, raw in lines)
            with open_lines(path, self.options.encoding) as lines:
                spans = [x for n, line, _ in lines for x in self._spans(f"{path}:{n}", line, text)]
            yield Draft(text, f"{path}:1", [Side(spans, CODE_POINTS)], {"id": path.stem})

    def _spans(self, place: str, line: str, text: str) -> list[Written]:
        """brat also parts a span at each line break, and these fragments are joined again."""
        if not (match := _BRAT_SPAN.fullmatch(line.strip(BLANKS))):
            if line.strip(BLANKS) and not _BRAT_OTHER.match(line):
                cause = f"expected a line such as 'T1\\tPER 0 4\\tMira', got {shown(line)}"
                raise CorpusError(f"{place}: {cause}")
            return []
        type_, offsets, quote = match.groups()
        pairs = [(int(start), int(end)) for start, end in map(str.split, offsets.split(";"))]
        found = " ".join(text[start:end] for start, end in pairs)
        if pairs[1:] and quote and max(pairs)[1] <= len(text) and found.split() != quote.split():
            raise CorpusError(
                f"{place}: the span quotes {shown(quote)}, but its offsets give {shown(found)}"
            )
        spans: list[Written] = []
        for start, end in sorted(pairs):
            if spans and not text[spans[-1].end : start].strip():
                start, end = spans[-1].start, max(end, spans.pop().end)
            spans.append(Written(place, start, end, type_, None if pairs[1:] else quote))
        self.lose(
            place, "discontinuous spans, whose fragments are read as a span each", len(spans) > 1
        )
        return spans


class PubTator(_Standoff):
    """``ID|t|title``, ``ID|a|abstract``, then the mentions. One character parts the passages."""

    def drafts(self) -> Iterator[Draft]:
        lines = (line for line in self.source if line[1].strip(BLANKS))
        for id_, group in groupby(lines, lambda x: re.split(r"[|\t]", x[1], maxsplit=1)[0]):
            passages: list[str] = []
            spans: list[Written] = []
            first = 0
            for number, line, _ in group:
                if passage := _PASSAGE.fullmatch(line):
                    if passage[2] == "t" and passages:  # the same article again
                        yield self._draft(id_, first, passages, spans)
                        passages, spans = [], []
                    first = first if passages else number
                    passages.append(passage[3])
                elif passages and (mention := _MENTION.fullmatch(line)):
                    _, start, end, quote, type_, _ = mention.groups()
                    spans.append(
                        Written(f"{self.source.name}:{number}", int(start), int(end), type_, quote)
                    )
                elif not (passages and _RELATION.fullmatch(line)):
                    cause = "expected 'ID|t|title', or below it the ID, start, end, text and type"
                    raise self.source.error(number, f"{cause} between tabs, got {shown(line)}")
            yield self._draft(id_, first, passages, spans)

    def _draft(self, id_: str, line: int, passages: list[str], spans: list[Written]) -> Draft:
        place, sides = f"{self.source.name}:{line}", [Side(spans, CODE_POINTS)]
        return Draft("\n".join(passages), place, sides, {"id": id_}, line)


class WebAnno(_Standoff):
    """One text, with its own tokens, and a column for each feature of each layer.

    Offsets count UTF-16 units. The file omits what lay between sentences: here a line break.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        features = []
        for _, line, _ in self.source.head:
            if line.startswith("#T_SP="):  # layers of spans come before all others
                layer, *names = line.strip().removeprefix("#T_SP=").rstrip("|").split("|")
                features += [(layer.rpartition(".")[2], name) for name in names or [""]]
        names = [f"{layer}.{name}".strip(".") for layer, name in features]
        chosen = str(self.options.tag_column or "").casefold()
        fitting = [
            i for i, x in enumerate(names) if chosen in ("", x.casefold(), *x.casefold().split("."))
        ]
        usual = [
            i
            for i in fitting
            if names[i] == ("POS.PosValue" if chosen == "pos" else "NamedEntity.value")
        ]
        if len(fitting := usual or fitting) != 1:
            raise request.error(f"choose one of the features {', '.join(names)} with `tag_column=`")
        self._column = fitting[0]
        self._layer, self._feature = features[self._column]

    def drafts(self) -> Iterator[Draft]:
        texts: list[str] = []
        tokens, offset = [], 0
        spans: dict[object, Written] = {}
        for _, group in groupby(self.source, lambda line: not line[1].strip(BLANKS)):
            lines = [x for x in group if x[1].strip(BLANKS)]
            if texts and any(line.startswith("#FORMAT=") for _, line, _ in lines):
                raise self.source.error(lines[0][0], "expected one text; give each its own file")
            text = "\n".join(_unescaped(x[6:]) for _, x, _ in lines if x.startswith("#Text="))
            if rows := [line for line in lines if not line[1].startswith("#")]:
                tokens.append(tuple(self._tokens(rows, text, offset, spans)))
                texts.append(text)
                offset += len(text) + 1
        place, sides = f"{self.source.name}:1", [Side(list(spans.values()), is_exact=True)]
        yield Draft("\n".join(texts), place, sides, {}, tokens=tuple(filter(None, tokens)))

    def parse(self) -> Iterator[Sentence]:
        for sentence in super().parse():
            if self._layer == "POS":  # whose annotations are plain tags
                sentence.tags = [x[2:] or x for x in sentence.tags or ()]
            yield sentence

    def _tokens(
        self, rows: list[Line], text: str, offset: int, spans: dict[object, Written]
    ) -> Iterator[tuple[int, int]]:
        """Those of one sentence, whose annotations go into `spans`."""
        table, first = positions(text, UTF_16), None
        for number, line, _ in rows:
            row = _WEBANNO_ROW.fullmatch(line)
            if row is None or len(cells := row[5].split("\t")) <= self._column:
                cause = "expected a token's number, offsets, text and annotations between tabs"
                raise self.source.error(number, f"{cause}, got {shown(line)}")
            first = int(row[2]) if first is None else first
            start, end = (
                table[x] if 0 <= x < len(table) else -1
                for x in (int(row[2]) - first, int(row[3]) - first)
            )
            if min(start, end) < 0 or text[start:end] not in (row[4], _unescaped(row[4])):
                cause = f"the token {shown(row[4])} is not at its offsets in the #Text= above it"
                raise self.source.error(number, cause)
            if not row[1] and start < end:  # else a part of the token before it
                yield offset + start, offset + end
            place, cell = f"{self.source.name}:{number}", cells[self._column]
            for value, id_ in _STACKED.findall(cell) if cell != "_" else ():
                if value == "*" and self._feature:
                    self.lose(place, "tokens whose annotation has no value, and is left out")
                    continue
                type_, key = _unescaped(value) if self._feature else self._layer, id_ or object()
                span = spans.get(key, Written(place, offset + start, 0, type_))
                spans[key] = span._replace(end=max(span.end, offset + end))


def _unescaped(text: str) -> str:
    return re.sub(r"\\(->|[\\\[\]|_;*tnrfb])", lambda x: _ESCAPES.get(x[1], x[1]), text)


def is_brat(request: Request) -> bool:
    """Some corpora keep columns or tags in files named .ann."""
    source, path = request.source, request.source.path
    if path and source.suffix == ".txt" and request.need is not Need.TOKENS:
        if not path.with_suffix(".ann").is_file():
            return False
        with open_lines(path.with_suffix(".ann"), request.options.encoding) as lines:
            head = Source(path, lines).head
    elif source.suffix == ".ann" or (path and path.is_dir()):
        head = source.head
    else:
        return any(re.match(r"T\d+\t\S+ \d+ \d+[\t;]", line) for line in request.lines[:1])
    found = [line for _, line, _ in head if line.strip(BLANKS)]
    return any(re.match(r"T\S*\s+\S+ +\d+\s", x) for x in found) or all(
        map(_BRAT_OTHER.match, found)
    )


def is_pubtator(request: Request) -> bool:
    first, second, *_ = *map(_PASSAGE.fullmatch, request.lines[:2]), None, None
    return bool(
        first and first[2] == "t" and (first[1].isdecimal() or (second and second[1] == first[1]))
    )


def annotation_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(x for x in path.rglob("*.ann") if not x.name.startswith("."))
    return [path.with_suffix(".ann") if path.suffix.lower() == ".txt" else path]
