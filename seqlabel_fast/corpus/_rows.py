"""How lines part into fields, and what a header's names mean."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from seqlabel_fast import schemes
from seqlabel_fast.corpus._source import BLANKS, MAX_LINE_BYTES, CorpusError, Line, Source

Row = tuple[int, str, list[str]]  # the number and the text of its first line, and its fields

WORD = re.compile(f"[^{BLANKS}]+")
words = WORD.findall
PATTERN_LINES = 5  # fewer may be alike by chance, as in their number of words
# A list or a dict as JSON, Python or NumPy writes it.
LIST = re.compile(r"""\[\s*(\]|(['"\[{(]|-?\d|np\.).*\])|\{['"].*\]\}+""", re.DOTALL)
_CSV_DELIMITERS = (";", ",")
_EXCEL = re.compile(r'"?sep=(.)"?[,;]*')
# -X- is also what exports put in the second column, after a token such as a quote or a space.
_BOUNDARY = re.compile(r'([ \t]*"?-DOCSTART-|"?-X-)(?=[ \t,;|"]|$)|[ \t]*$')
ESCAPED = re.compile(r' "?-[^\t]*\t')  # between tabs, one space before a mark makes it a token

TOKEN = re.compile(r"(token|word|form|text|char|character)s?")
TAG = re.compile(r"(\w+[ _-])?(tag|label|prediction)s?|gold|pred|predicted")
GOLD = re.compile(r"(gold|true).*")
PREDICTED = re.compile(r"(pred(icted|ictions?)?|guess(ed)?)([ _-].*)?")
TASK = re.compile(r"[ux]?pos|ner?|iob2?|bio|chunk|entity")  # these may be tags too
_ID = r"[ _.-]?(id|idx|index|no|nr|num|number|#)?"
SENTENCE, DOCUMENT = re.compile(f"sent(ence)?{_ID}"), re.compile(f"doc(ument)?{_ID}")


class Splitter(NamedTuple):
    """Parts a row at each delimiter, or with `" "` at each run of spaces and tabs."""

    delimiter: str
    quoted: bool = False

    def __str__(self) -> str:
        return {" ": "spaces", "\t": "tabs"}.get(self.delimiter, repr(self.delimiter))

    def rows(self, lines: Iterable[Line], source: Source) -> Iterator[Row]:
        if self.quoted:
            return self._quoted_rows(lines, source)
        if (delimiter := self.delimiter) == " ":
            return ((number, line, words(line)) for number, line, _ in lines)
        return ((number, x, x.rstrip(BLANKS).split(delimiter)) for number, x, _ in lines)

    def sample(self, source: Source) -> list[Row]:
        """The first rows. Those that start like a comment count only if all do."""
        head = source.head
        rows: list[Row] = []
        with suppress(CorpusError):  # the first lines may end inside quotes
            rows.extend(self.rows(head, source))
        rows = [row for row in rows if row[2] and not is_boundary(row[1])]
        return [row for row in rows if not row[1].startswith(("#", "; "))] or rows

    def _quoted_rows(self, lines: Iterable[Line], source: Source) -> Iterator[Row]:
        begun: list[tuple[int, str]] = []
        lone_quote = re.compile(f'(?<![^{self.delimiter}])"(?={self.delimiter}[^"]*$)')

        def feed() -> Iterator[str]:
            for number, line, raw in lines:
                if not begun and not _EXCEL.fullmatch(line):
                    begun.append((number, line))
                    # A script that joins fields with commas leaves the token " as it is.
                    text = lone_quote.sub('""""', line) if line.count('"') == 1 else line
                    is_open = text.count('"') % 2
                    yield text + raw[len(raw.rstrip("\r\n")) :] if is_open else text.rstrip(BLANKS)
                elif begun:
                    yield raw

        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        try:
            for fields in csv.reader(feed(), delimiter=self.delimiter, strict=True):
                while fields and not fields[-1].strip(BLANKS):  # a spreadsheet pads short rows
                    fields.pop()
                yield *begun.pop(), fields
        except csv.Error as error:
            cause = f'cannot read this row as CSV: {error}; a quote inside quotes is written ""'
            raise source.error(begun[0][0], cause) from None


def find_splitter(source: Source, delimiter: str | None, is_csv: bool) -> Splitter:
    """As the user, Excel's first line or a header says. Else tabs, commas or spaces."""
    lines = [line.rstrip(BLANKS) for _, line, _ in Splitter(" ").sample(source)]
    if lines and delimiter is None and (named := _EXCEL.fullmatch(lines[0])):
        return Splitter(named[1], quoted=named[1] in ",;|\t")
    samples = {x: Splitter(x, True).sample(source) for x in _CSV_DELIMITERS if delimiter is None}
    for each, rows in samples.items():
        if rows and len(rows[0][2]) > 1 and are_headings(rows[0][2]):
            return Splitter(each, quoted=True)
    if delimiter is None and _has_tabs(lines):
        delimiter = "\t"
    for each, rows in samples.items():
        if not delimiter and mostly(
            [_is_csv(x, is_csv or source.suffix == ".csv") for *_, x in rows]
        ):
            delimiter = each
    # A lone quote is a common token, so between tabs only exports are read with CSV's rules.
    is_export = delimiter == "\t" and (is_csv or mostly([x.endswith('"') for x in lines]))
    return Splitter(delimiter or " ", quoted=delimiter in _CSV_DELIMITERS or is_export)


def _is_csv(fields: list[str], is_named: bool) -> bool:
    """Spaces may part the row instead, unless it holds a whole sentence's tags."""
    has_spaces = any(" " in x.removeprefix(" ") for x in fields)
    has_lists = any(map(LIST.fullmatch, fields)) or all(map(is_tag, words(fields[-1])))
    return len(fields) > 1 and (is_named or not has_spaces or (has_lists and fields[0] != ""))


def _has_tabs(lines: Sequence[str]) -> bool:
    """A space may lie inside a token, so tabs win unless blanks of any kind part every row."""
    tabbed = [[x.strip(" ") for x in row.split("\t")] for row in lines if "\t" in row.lstrip("\t")]
    is_regular = len({len(words(line)) for line in lines}) == 1
    if is_regular and len(set(map(len, tabbed))) > 1 and any("\t\t" in x for x in lines):
        return False  # runs of tabs only line the columns up
    is_pattern = is_regular and len(tabbed) >= PATTERN_LINES
    spaced = [" " in "".join(fields if is_pattern else fields[-1:]) for fields in tabbed]
    return 2 * len(tabbed) >= len(lines) and not all(spaced)


def is_boundary(line: str) -> bool:
    return _BOUNDARY.match(line) is not None and not ESCAPED.match(line)


def is_tag(word: str) -> bool:
    """On its own evidence. Sentences too end in "E-mail" or "I-95"."""
    return word == "O" or schemes.type_of(word).isupper()


def holds_spans(column: Sequence[str]) -> bool:
    return mostly([field == "O" or schemes.type_of(field) for field in column])


def are_headings(fields: Sequence[str]) -> bool:
    names = [field.strip().casefold() for field in fields]
    if any(map(TOKEN.fullmatch, names)):
        has_ids = "id" in names[:-1] or any(map(SENTENCE.fullmatch, names))
        return has_ids or any(map(TAG.fullmatch, names)) or bool(TASK.fullmatch(names[-1]))
    return len(names) > 1 and bool(TAG.fullmatch(names[-1]))


def mostly(answers: Sequence[object]) -> bool:
    return 2 * sum(map(bool, answers)) > len(answers)


def usual_width(rows: Iterable[Sequence[str]], needed: int = 1) -> int:
    """The commonest number of fields, among those of at least `needed` if there are any."""
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (width >= needed, widths[width]), default=needed)
