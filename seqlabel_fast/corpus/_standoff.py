"""Three standard formats of text with spans: brat's, PubTator and WebAnno TSV 3."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ._document import Sentence
from ._reading import Need, Reading
from ._source import BLANKS, CorpusError, Line, Source, shown
from ._spans import CODE_POINTS, EXACT, UTF_16, Draft, Text, Written, in_form, positions, texts

# T1, its type, the start and end of each fragment, and the fragments' text joined by spaces
_BRAT_SPAN = re.compile(r"T\S*\s+(\S+)\s+(\d{1,9}\s+\d{1,9}(?: *; *\d{1,9} +\d{1,9})*)(?:\s(.*))?")
_BRAT_OTHER = re.compile(r"([REAMN]\d\S*|[#*]\S*)\s")  # relations, events, attributes and notes
_PASSAGE = re.compile(r"([^|\s]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"[^\t]+\t(\d{1,12})\t(\d{1,12})\t([^\t]*)\t([^\t]+)(\t.*)?")
_RELATION = re.compile(r"[^\t]+\t[^\d\t][^\t]*(\t[^\t]+){2,3}\t*")  # a type, two concepts, a note
_WEBANNO_ROW = re.compile(r"\d+-\d+(\.\d+)?\t(\d{1,12})-(\d{1,12})\t([^\t]*)\t?(.*)")
_STACKED = re.compile(r"((?:\\.|[^\\|\[])+)(?:\[(\d+)\])?")  # a value, and its annotation's id
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


def brat(reading: Reading) -> Iterator[Text]:
    """A text in NAME.txt and its spans in NAME.ann, or a folder of these."""

    def draft(path: Path) -> Draft:
        if not path.with_suffix(".txt").is_file():
            raise CorpusError(f"{path}:1: expected its text in {path.with_suffix('.txt')}")
        text = "".join(raw for *_, raw in _lines_of(path.with_suffix(".txt"), reading))
        found = [] if reading.need is Need.TEXT else _lines_of(path, reading)
        lines = [(f"{path}:{number}", line) for number, line, _ in found if line.strip(BLANKS)]
        spans = [span for place, line in lines for span in _brat_spans(reading, place, line, text)]
        return Draft(f"{path}:1", text, [spans], {"record": {"id": path.stem}})

    if reading.path is None:
        raise reading.refusal("brat keeps the text beside the .ann file, so name its path")
    if not (paths := _annotation_files(reading.path)):
        raise reading.refusal("expected a file, or a folder that holds brat's .ann files")
    return texts(reading, map(draft, paths), CODE_POINTS)


def _brat_spans(reading: Reading, place: str, line: str, text: str) -> list[Written]:
    """brat also splits a span at each line break, and these fragments are joined again."""
    if not (match := _BRAT_SPAN.fullmatch(line.strip(BLANKS))):
        if _BRAT_OTHER.match(line):
            return []
        cause = f"expected a line such as 'T1\\tPER 0 4\\tMira', got {shown(line)}"
        raise CorpusError(f"{place}: {cause}")
    type_, offsets, quote = match.groups()
    pairs = [(int(start), int(end)) for start, end in map(str.split, offsets.split(";"))]
    found = " ".join(text[start:end] for start, end in pairs)
    if pairs[1:] and quote and found.split() != quote.split():
        cause = f"the span quotes {shown(quote)}, but its offsets give {shown(found)}"
        raise CorpusError(f"{place}: {cause}")
    spans: list[Written] = []
    for start, end in sorted(pairs):
        if spans and not text[spans[-1].end : start].strip():
            start, end = spans[-1].start, max(end, spans.pop().end)
        spans.append(Written(place, start, end, type_, None if pairs[1:] else quote))
    if spans[1:] and not reading.options.split_fragments:
        advice = "to read each of its fragments as a span, pass `split_fragments=True`"
        raise CorpusError(f"{place}: the span {shown(found)} is discontinuous; {advice}")
    return spans


def pubtator(reading: Reading) -> Iterator[Text]:
    """``ID|t|title``, ``ID|a|abstract``, then the mentions. One character joins the passages."""

    def drafts() -> Iterator[Draft]:
        draft, id_ = None, None
        for number, line, _ in reading.lines:
            place, passage = f"{reading.name}:{number}", _PASSAGE.fullmatch(line)
            is_same = line.startswith((f"{id_}|", f"{id_}\t"))
            if passage and (passage[2] == "t" or not is_same):
                yield from filter(None, [draft])
                id_, _, title = passage.groups()
                draft = Draft(place, title, [[]], {"record": {"id": id_}, "line": number})
            elif draft and passage:
                draft = draft._replace(text=f"{draft.text}\n{passage[3]}")
            elif draft and is_same and (mention := _MENTION.fullmatch(line)):
                start, end, quote, type_, _ = mention.groups()
                if reading.need is not Need.TEXT:
                    draft.sides[0].append(Written(place, int(start), int(end), type_, quote))
            elif line.strip(BLANKS) and not (is_same and _RELATION.fullmatch(line)):
                cause = "expected 'ID|t|title', or below it the ID, start, end, text and type"
                raise reading.error(number, f"{cause} between tabs, got {shown(line)}")
        yield from filter(None, [draft])

    return texts(reading, drafts(), CODE_POINTS)


def webanno(reading: Reading) -> Iterator[Text | Sentence]:
    """One text, with its own tokens, and a column for each feature of each layer.

    Offsets count UTF-16 units. The file omits what lay between sentences: here a line break.
    """
    column, layer, feature = _webanno_feature(reading)
    pieces, tokens, spans, offset = list[str](), [], dict[object, Written](), 0
    for _, group in groupby(reading.lines, lambda line: not line[1].strip(BLANKS)):
        lines = [x for x in group if x[1].strip(BLANKS)]
        if pieces and any(line.startswith("#FORMAT=") for _, line, _ in lines):
            raise reading.error(lines[0][0], "expected one text; give each its own file")
        text = "\n".join(_unescaped(x[6:]) for _, x, _ in lines if x.startswith("#Text="))
        table, first, found = positions(text, UTF_16), None, []
        for number, line, _ in (x for x in lines if not x[1].startswith("#")):
            row, place = _WEBANNO_ROW.fullmatch(line), f"{reading.name}:{number}"
            if row is None or len(cells := row[5].split("\t")) <= column:
                cause = "expected a token's number, offsets, text and annotations between tabs"
                raise reading.error(number, f"{cause}, got {shown(line)}")
            first = int(row[2]) if first is None else first
            units = int(row[2]) - first, int(row[3]) - first
            start, end = (table[x] if 0 <= x < len(table) else -1 for x in units)
            if min(start, end) < 0 or text[start:end] not in (row[4], _unescaped(row[4])):
                cause = f"the token {shown(row[4])} is not at its offsets in the #Text= above it"
                raise reading.error(number, cause)
            if not row[1] and start < end:  # else a part of the token before it
                found.append((offset + start, offset + end))
            for value, id_ in (
                _STACKED.findall(cells[column]) if layer and cells[column] != "_" else ()
            ):
                if value == "*" and feature:
                    reading.leave_out(place, "annotations left out, since they have no value")
                    continue
                type_, key = _unescaped(value) if feature else layer, id_ or object()
                span = spans.get(key, Written(place, offset + start, 0, type_))
                spans[key] = span._replace(end=max(span.end, offset + end))
        if found:
            offset += len(text) + 1
            pieces.append(text)
            tokens.append(found)
    draft = Draft(f"{reading.name}:1", "\n".join(pieces), [[*spans.values()]], {"tokens": tokens})
    whole = texts(reading, [draft], EXACT)
    for item in in_form(reading, whole, "tags") if layer == "POS" else whole:
        if isinstance(item, Sentence):  # parts of speech are plain tags
            item.tags = [x[2:] or x for x in item.tags or ()]
        yield item


def _webanno_feature(reading: Reading) -> tuple[int, str, str]:
    """The column of the chosen one, its layer and its name. Layers of spans come first."""
    if reading.need is Need.TEXT:  # any will do
        return 0, "", ""
    layers = [x.strip()[6:].rstrip("|").split("|") for _, x, _ in reading.head if x[:6] == "#T_SP="]
    features = [(x.rpartition(".")[2], name) for x, *names in layers for name in names or [""]]
    names = [".".join(x).strip(".") for x in features]
    chosen = str(reading.options.tag_column or "").casefold()
    fitting = [x for x in names if chosen in ("", x.casefold(), *x.casefold().split("."))]
    usual = "POS.PosValue" if chosen == "pos" else "NamedEntity.value"
    if usual not in fitting and len(fitting) != 1:
        raise reading.refusal(f"choose one of the features {', '.join(names)} with `tag_column=`")
    column = names.index(usual if usual in fitting else fitting[0])
    return column, *features[column]


def _unescaped(text: str) -> str:
    return re.sub(r"\\(->|[\\\[\]|_;*tnrfb])", lambda x: _ESCAPES.get(x[1], x[1]), text)


FORMATS = {"brat": brat, "pubtator": pubtator, "webanno": webanno}


def is_brat(reading: Reading) -> bool:
    """Some corpora keep columns or tags in files named .ann."""
    path, head = reading.path, reading.head
    if path and reading.suffix == ".txt" and path.with_suffix(".ann").is_file():
        if reading.need is Need.TOKENS:
            return False
        head = _lines_of(path.with_suffix(".ann"), reading)
    elif reading.suffix != ".ann":
        return any(re.match(r"T\d+\t\S+ \d+ \d+[\t;]", line) for line in reading.first_lines[:1])
    lines = [line for _, line, _ in head if line.strip(BLANKS)]
    has_spans = any(re.match(r"T\S*\s+\S+\s+\d+\s", line) for line in lines)
    return has_spans or all(map(_BRAT_OTHER.match, lines))


def format_of(head: list[Line]) -> str | None:
    """That of a file which begins with these lines, if it is PubTator or WebAnno."""
    lines = [line for _, line, _ in head if line.strip(BLANKS)]
    if lines and lines[0].startswith("#FORMAT=WebAnno TSV 3"):
        return "webanno"
    opening = "\n".join([x for x in lines if x[0] != "#"][:2])
    return "pubtator" if re.match(r"\d+\|t\||([^|\s]+)\|t\|.*\n\1\|a\|", opening) else None


def files_behind(file: str) -> list[Path]:
    """Those besides itself that reading a file or folder may open."""
    found = [x for x in _annotation_files(Path(file)) if x.suffix == ".ann" and x.is_file()]
    return [path for x in found for path in (x, x.with_suffix(".txt"))]


def _annotation_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(x for x in path.rglob("*.ann") if not x.name.startswith("."))
    return [path.with_suffix(".ann") if path.suffix.lower() == ".txt" else path]


def _lines_of(path: Path, reading: Reading) -> list[Line]:
    with (source := Source(path, reading.encoding)).open():
        return list(source.lines)
