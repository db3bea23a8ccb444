"""One file being read: what is wanted of it, its first rows, and what its tags mean.

A format is a function from a `Reading` to its sentences, or to its texts with spans.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate, compress
from typing import Any

from seqlabel_fast import schemes

from . import _names
from ._document import Sentence
from ._names import LIST, is_label, mostly
from ._source import BLANKS, EXCEL_LINE, CorpusError, Line, Row, Source, Splitter, shown, words

Column = int | str
Check = Callable[[Collection[str]], object]

NO_LABEL = "-100"
PROBABILITY = re.compile(r"(?<=.)/[01]\.[0-9]+$")  # which CRF++ adds to a tag
PATTERN_LINES = 5  # fewer may be alike by chance, as in their number of words
# A blank line, a closing element, BERT's marks as their own tags, or CoNLL's. -X- is also what
# exports put in the second column. Between tabs, a space makes a mark a token.
BOUNDARY = re.compile(
    r"(</\w+>)?[ \t]*$|(\[(CLS|SEP)\])([ \t,]+\2)+[ \t,]*$"
    r'|(?! "?-[^\t]*\t)([ \t]*"?-DOCSTART-|"?-X-)(?=[ \t,;|"]|$)'
)
ELEMENT = re.compile(r"<\w[^<>]*>[ \t]*")  # which opens a sentence or a text
_PREFIX_LAST = re.compile(r"(.+)[-_]([BIESMLU])")


class CorpusWarning(UserWarning):
    """Something in a file that was rightly left out. The message is ``file:line: cause``."""


class Need(Enum):
    """What a file must hold."""

    TEXT = auto()
    TOKENS = auto()
    TAGS = auto()  # the gold ones, where a header or keys tell them from predicted ones
    PREDICTED_TAGS = auto()  # there the predicted ones
    PREDICTIONS = auto()  # both


class Reading(Source):
    """`options` is the `Reader`. `known_tags` are those of the model that will tag the file.

    Attributes:
        width: the number of columns that `need` takes.
        labels: the names of integer tags, by their ids as strings.
        layout: what holds the rows or records, such as ``csv``, ``jsonl``, ``array`` or ``table``.
        locate: if other tags can replace the file's, finds those of the row that some lines hold.
        features: those of a dataset's columns, which may name its integer tags.
    """

    def __init__(
        self, file: Any, options: Any, need: Need, check: Check | None, known: Collection[str] = ()
    ) -> None:
        super().__init__(file, options.encoding)
        self.options, self.need, self.check, self.known_tags = options, need, check, known
        self.width = {Need.TEXT: 1, Need.TOKENS: 1, Need.PREDICTIONS: 3}.get(need, 2)
        self.labels = None if options.labels is None else names_by_id(options.labels)
        self.feature_names = list(map(str, options.feature_columns))
        self.layout, self.features = "table", getattr(file, "features", None) or {}
        self.locate: Callable[[list[Line]], Iterable[tuple[int, int]]] | None = None
        self._tags: dict[Any, str] = {}  # by how they are written
        self.respelt: set[str] = set()  # the tags that are not always written as they are read
        self._first_lines: dict[str, int] = {}
        # Tags that are not checked are raw, unless they are for a model of spans.
        self._may_mark_spans = bool(check or schemes.marks_spans(known))
        self._respell: Callable[[str], str] | None = None if self._may_mark_spans else str
        self._losses: dict[str, tuple[str, int]] = {}

    def sample(self, splitter: Splitter) -> list[Row]:
        """The first rows. Those that start like a comment count only if all do."""
        rows: list[Row] = []
        head = self.head
        with suppress(CorpusError):  # the first lines may end inside quotes
            rows.extend(splitter.rows(head, self))
        rows = [row for row in rows if row[2] and not BOUNDARY.match(row[1])]
        plain = (x for x in rows if not (x[1].startswith(("#", "; ")) or ELEMENT.fullmatch(x[1])))
        return list(plain) or rows

    @cached_property
    def first_lines(self) -> list[str]:
        return [line.rstrip(BLANKS) for _, line, _ in self.sample(Splitter(" "))]

    @cached_property
    def rows(self) -> list[Row]:
        return self.sample(self.splitter)

    @cached_property
    def has_breaks(self) -> bool:
        """Whether blank lines or marks stand between the first rows."""
        first, last = (self.rows[0][0], self.rows[-1][0]) if self.rows else (0, 0)
        return any(first < n < last and BOUNDARY.match(line) for n, line, _ in self.head)

    @cached_property
    def splitter(self) -> Splitter:
        """As the user, Excel's first line or a header says. Else tabs, commas or spaces."""
        lines, delimiter = self.first_lines, self.options.delimiter
        is_csv = self.options.format == "csv"
        if delimiter is None:
            if lines and (named := EXCEL_LINE.fullmatch(lines[0])):
                return Splitter(named[1], quoted=named[1] in ",;|\t")
            samples = {x: [row[2] for row in self.sample(Splitter(x, True))] for x in ";,"}
            is_named = is_csv or self.suffix == ".csv"
            firsts = {x: rows[0] for x, rows in samples.items() if rows}
            if lines and " " not in lines[0].rpartition("\t")[2]:
                firsts["\t"] = lines[0].split("\t")
            headed = [x for x, first in firsts.items() if _names.are_headings(first)]
            fitting = [x for x in samples if mostly(_is_csv(y, is_named) for y in samples[x])]
            delimiter = [*headed, *"\t" * _has_tabs(lines), *fitting, " "][0]
        # A lone quote is a common token, so between tabs only exports are read with CSV's rules.
        is_export = delimiter == "\t" and mostly(x.endswith('"') for x in lines)
        is_export |= is_csv and delimiter in ("\t", " ")
        return Splitter(delimiter, quoted=delimiter in (",", ";") or is_export)

    @cached_property
    def declared(self) -> tuple[str, ...]:
        """The columns' names, where a comment gives them as in CoNLL-U Plus."""
        found = (re.match(r"#\s*global\.columns\s*=(.*)", line) for _, line, _ in self.head)
        return next((tuple(match[1].casefold().split()) for match in found if match), ())

    def usual_width(self, needed: int = 1) -> int:
        """The commonest number of fields, among those of at least `needed` if there are any."""
        widths = Counter(len(fields) for *_, fields in self.rows)
        return max(widths, key=lambda width: (width >= needed, widths[width]), default=needed)

    def named_columns(self, names: tuple[str, ...]) -> list[str | None]:
        """Those of the token and of each tag that is needed, where a header names them."""
        token, predicted = (_names.matching(names, *x) for x in (_names.TOKEN, _names.PREDICTED))
        # Beside predictions, a column such as "ner" is the gold one. Without, "tag" may be either.
        others = [_names.TAG, _names.TASK] if predicted else [_names.TAG] * (self.width < 3)
        gold = _names.matching(names, _names.GOLD, *others)
        tags = {Need.PREDICTIONS: [gold, predicted], Need.PREDICTED_TAGS: [predicted or gold]}
        return [x[-1] if x else None for x in (token[:1], *tags.get(self.need, [gold]))]

    def refusal(self, cause: str) -> CorpusError:
        """Of the file as a whole."""
        return self.error(self.rows[0][0] if self.rows else 1, cause)

    def index_of(self, column: Column, width: int, names: Sequence[str] = ()) -> int:
        """Where a column that the user chose lies, counting from 0."""
        if isinstance(column, int) and abs(column) <= width:
            return column - 1 if column > 0 else column + width
        if isinstance(column, str) and column.casefold() in names:
            return names.index(column.casefold())
        choices = f"a number from 1 to {width}" + (f" or one of {shown(names)}" if names else "")
        raise self.refusal(f"there is no column {column!r}: expected {choices}")

    def is_tag(self, word: str) -> bool:
        """A span label or one of the model's. Sentences too end in "." and in "E-mail"."""
        word = PROBABILITY.sub("", word.strip())
        is_known = word in self.known_tags and any(map(str.isalnum, word))
        return is_known or word == self.options.outside or is_label(word)

    def may_be_tag(self, field: str) -> bool:
        """One that the file has used, or a span label however it is spelt."""
        tag = PROBABILITY.sub("", field)
        is_known = field in self._tags or tag in ("O", "0", self.options.outside)
        return is_known or bool(schemes.type_of(tag) or _PREFIX_LAST.fullmatch(tag))

    def sentence(
        self,
        lines: list[int],
        tokens: list[str],
        columns: Sequence[Sequence[Any]],
        features: Sequence[Iterable[str]] = (),
    ) -> Sentence:
        """From none, one or two columns of tags as they are written, and those of the features."""
        try:
            tags: list[Any] = [list(map(self._tags.__getitem__, column)) for column in columns]
        except KeyError:
            self._learn(columns, lines)
            return self.sentence(lines, tokens, columns, features)
        seen, names, rows = self._first_lines, self.feature_names, list[dict[str, str]]()
        if "I" in seen and "O" in seen and "B" not in seen and self._may_mark_spans:
            tags = [list(accumulate(column, _continued)) for column in tags]
            self.respelt.update(*tags)
        if features:
            rows = [dict(zip(names, x, strict=True)) for x in zip(*features, strict=True)]
        if "" in self.respelt and tags:  # some positions have no label
            lists: list[Any] = [tokens, lines, rows, *tags]
            tokens, lines, rows, *tags = (list(compress(x, tags[0])) for x in lists)
            if "" in tags[-1]:
                raise self.error(lines[tags[-1].index("")], "expected a prediction, got -100")
        tags += None, None
        return Sentence(tokens, tags[0], tags[1], lines, rows or None)

    def leave_out(self, place: str, what: str, number: int = 1) -> None:
        first, total = self._losses.get(what, (place, 0))
        self._losses[what] = first, total + number

    def finish(self) -> None:
        """Tags are judged as a set, since what one of them means depends on the others."""
        try:
            if (tags := self._first_lines) and self.check:
                self.check(tags)
                schemes.check_prefixes(tags)
        except schemes.LabelError as error:
            number = min((tags[tag] for tag in error.labels if tag in tags), default=1)
            raise self.error(number, str(error)) from None
        for what, (place, total) in self._losses.items():
            warnings.warn(f"{place}: {what}: {total}", CorpusWarning, stacklevel=2)

    def _learn(self, columns: Sequence[Sequence[Any]], lines: list[int]) -> None:
        new: dict[Any, tuple[str, int]] = {}
        for number, *row in zip(lines, *columns, strict=True):
            for written in row:
                if written not in self._tags and written not in new:
                    new[written] = self._spelt(written, number), number
        seen = {tag for tag, _ in new.values()} | {"O"}.intersection(self._first_lines)
        if self._respell is None and (typed := seen - {"O", "o", ""}):
            self._respell = str if typed & {*self.known_tags} else _respelling(typed, "O" in seen)
        for written, (tag, number) in new.items():
            tag = (self._respell or str)(tag)
            if self.options.single_tokens and tag and not schemes.type_of(tag):
                tag = "O" if tag in ("O", "o") else f"B-{tag}"
                [tag] = schemes.convert([tag], self.options.scheme or "BIO")
            self._tags[written] = tag
            self.respelt |= {tag} - {written}
            if tag:
                self._first_lines.setdefault(tag, number)

    def _spelt(self, written: str | int, number: int) -> str:
        """Empty for a position that has no label."""
        tag = PROBABILITY.sub("", str(written).strip())
        if tag == NO_LABEL:
            return ""
        if isinstance(written, int) or (self.labels is not None and tag.isdecimal()):
            if not self.labels or tag not in self.labels:
                ids = sorted(map(int, self.labels or ()))
                given = f"has the ids from {ids[0]} to {ids[-1]}" if ids else "must name it"
                raise self.error(number, f"got the integer tag {tag:.20}, but `labels=` {given}")
            tag = self.labels[tag]
        if not schemes.is_visible(tag) or (len(tag) > 2 and tag[0] == tag[-1] == '"'):
            cause = f"expected a tag of visible characters without quotes, got {shown(written)}"
            raise self.error(number, cause)
        if ", " in tag and LIST.fullmatch(tag):
            raise self.error(number, f"expected one tag, got the list {shown(tag)}; see `format=`")
        if " " in tag and (tag.startswith("O ") or any(map(is_label, tag.split()[1:]))):
            cause = f"expected one tag, got {shown(tag)}; separate the columns alike on every line"
            raise self.error(number, cause)
        return "O" if tag == self.options.outside else tag


def check_spelling(tags: Collection[str]) -> None:
    """Refuse the likes of ``Q-PER`` and ``B-`` among span labels. Plain tags may be anything."""
    if schemes.marks_spans(tags):
        schemes.check_spelling(tags)


def _respelling(first: set[str], has_outside: bool) -> Callable[[str], str]:
    """What makes ``B-PER`` of ``PER-B`` or ``b-PER``, if a file's first labels are all so."""
    if all(re.match("[bi]-.", x) for x in first):
        return lambda x: x[0].swapcase() + x[1:] if x[1:2] == "-" else x
    fits = all(_PREFIX_LAST.fullmatch(x) and not schemes.has_prefix(x) for x in first)
    if fits and (has_outside or any(x.endswith("B") for x in first)):
        return lambda x: f"{parts[2]}-{parts[1]}" if (parts := _PREFIX_LAST.fullmatch(x)) else x
    return str


def _continued(previous: str, tag: str) -> str:
    """Korean corpora give the type only once, as in ``B_PS I``."""
    return tag + previous[1:] if tag == "I" and previous[:2] in ("B-", "B_", "I-", "I_") else tag


def names_by_id(labels: Sequence[str] | Mapping[Any, Any]) -> dict[str, str]:
    """From a list in the order of the ids, an id2label map or a label2id map."""
    if not isinstance(labels, Mapping):
        schemes.check_label_list(labels)
        return {str(id_): name for id_, name in enumerate(labels)}
    for pairs in (labels.items(), [(id_, name) for name, id_ in labels.items()]):
        names = {str(id_): name for id_, name in pairs if isinstance(name, str)}
        if len(names) == len(labels) > 0 and all(x == NO_LABEL or x.isdecimal() for x in names):
            return {id_: name for id_, name in names.items() if id_ != NO_LABEL}
    raise ValueError(f"expected a map between labels and distinct ids, got {shown(labels)}")


def _is_csv(fields: list[str], is_named: bool) -> bool:
    """Spaces may separate the fields instead, unless they hold a whole sentence's tags."""
    has_spaces = any(" " in x.removeprefix(" ") for x in fields)
    has_lists = any(map(LIST.fullmatch, fields)) or all(map(is_label, words(fields[-1])))
    is_comma = fields[0] == "" and fields[-1].startswith(" ")  # the token, as in ", O"
    return len(fields) > 1 and (is_named or not has_spaces or (has_lists and not is_comma))


def _has_tabs(lines: Sequence[str]) -> bool:
    """A token may hold a space, so tabs win unless blanks of any kind split every row alike."""
    tabbed = [[x.strip(" ") for x in row.split("\t")] for row in lines if "\t" in row.lstrip("\t")]
    is_regular = len({len(words(line)) for line in lines}) == 1
    if is_regular and len(set(map(len, tabbed))) > 1 and any("\t\t" in x for x in lines):
        return False  # runs of tabs only line the columns up
    is_pattern = is_regular and len(tabbed) >= PATTERN_LINES
    spaced = [" " in "".join(fields if is_pattern else fields[-1:]) for fields in tabbed]
    return 2 * len(tabbed) >= len(lines) and not all(spaced)
