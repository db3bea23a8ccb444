"""What every format takes and gives, and how a written tag is read."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import compress
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus import _rows
from seqlabel_fast.corpus._document import Sentence
from seqlabel_fast.corpus._source import CorpusError, CorpusWarning, File, Line, Source, shown

Column = int | str
Check = Callable[[Collection[str]], object]

NO_LABEL = "-100"
PROBABILITY = re.compile(r"(?<=.)/[01]\.[0-9]+$")  # which CRF++ adds to a tag
_ID = re.compile(f"[0-9]{{1,9}}|{NO_LABEL}")
_PREFIX_LAST = re.compile(r"(.+)[-_]([BIESMLU])")


class Need(Enum):
    """What a file must hold."""

    TOKENS = auto()
    TAGS = auto()  # the gold ones, where a header or keys tell them from predicted ones
    PREDICTED_TAGS = auto()  # there the predicted ones
    PREDICTIONS = auto()  # both

    @property
    def width(self) -> int:
        """The number of columns that it takes."""
        return {Need.TOKENS: 1, Need.PREDICTIONS: 3}.get(self, 2)


@dataclass(frozen=True, kw_only=True)
class Options:
    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    token_column: Column | None = None
    tag_column: Column | None = None
    predicted_column: Column | None = None
    sentence_column: Column | None = None
    feature_columns: Sequence[Column] = ()
    token_file: File | None = None
    scheme: str | None = None
    labels: Sequence[str] | Mapping[Any, Any] | None = None
    outside: str = "O"
    single_tokens: bool = False
    offsets: str | None = None
    annotator: str | None = None
    overlaps: str | None = None
    ignore_tokens: bool = False


@dataclass
class Request:
    """A file, what is wanted from it, and the first rows that its layout is told from."""

    source: Source
    options: Options
    need: Need
    check: Check | None
    known_tags: Collection[str] = ()
    records: Any = None  # the `Records` that it holds, if it holds any

    @cached_property
    def lines(self) -> list[str]:
        return [line for _, line, _ in _rows.Splitter(" ").sample(self.source)]

    @cached_property
    def splitter(self) -> _rows.Splitter:
        return _rows.find_splitter(
            self.source, self.options.delimiter, self.options.format == "csv"
        )

    @cached_property
    def sample(self) -> list[_rows.Row]:
        return self.splitter.sample(self.source)

    @cached_property
    def rows(self) -> list[list[str]]:
        return [fields for *_, fields in self.sample]

    @cached_property
    def has_breaks(self) -> bool:
        """Whether blank lines or marks stand between the first rows."""
        first, last = (self.sample[0][0], self.sample[-1][0]) if self.sample else (0, 0)
        return any(first < n < last and _rows.is_boundary(x) for n, x, _ in self.source.head)

    @property
    def is_table(self) -> bool:
        """Whether the options or the file's name say that it has columns."""
        options = self.options
        columns = options.token_column, options.tag_column, options.sentence_column
        chosen = any(columns) or options.feature_columns or options.delimiter
        return bool(chosen) or self.source.suffix == ".csv"

    def is_tag(self, word: str) -> bool:
        """Sentences too end in ".", a tag of the Penn Treebank."""
        is_known = word in self.known_tags and any(map(str.isalnum, word))
        return is_known or word == self.options.outside or _rows.is_tag(word)

    def error(self, cause: str) -> CorpusError:
        return self.source.error(self.sample[0][0] if self.sample else 1, cause)

    def index_of(self, column: Column, width: int, names: Sequence[str] = ()) -> int:
        """Where a column that the user chose lies, counting from 0."""
        if isinstance(column, int) and abs(column) <= width:
            return column - 1 if column > 0 else column + width
        if isinstance(column, str) and column.casefold() in names:
            return names.index(column.casefold())
        choices = f"a number from 1 to {width}" + (f" or one of {shown(names)}" if names else "")
        raise self.error(f"there is no column {column!r}: expected {choices}")


def check_spelling(tags: Collection[str]) -> None:
    """Refuse the likes of ``Q-PER`` and ``B-`` among span labels. Plain tags may be anything."""
    if schemes.marks_spans(tags):
        schemes.check_spelling(tags)


def names_by_id(labels: Sequence[str] | Mapping[Any, Any]) -> dict[str, str]:
    """From a list in the order of the ids, an id2label map or a label2id map."""
    if not isinstance(labels, Mapping):
        schemes.check_label_list(labels)
        return {str(id_): name for id_, name in enumerate(labels)}
    for pairs in (labels.items(), [(id_, name) for name, id_ in labels.items()]):
        names = {str(id_): name for id_, name in pairs if isinstance(name, str)}
        if labels and len(names) == len(labels) and all(map(_ID.fullmatch, names)):
            return {id_: name for id_, name in names.items() if id_ != NO_LABEL}
    raise ValueError(f"expected a map between labels and distinct ids, got {shown(labels)}")


class Format:
    """One file being read."""

    has_features = False
    can_retag = True  # whether other tags can take the place of the file's own

    def __init__(self, request: Request) -> None:
        self.request = request
        self.source, self.options, self.need = request.source, request.options, request.need
        self.feature_names = list(map(str, self.options.feature_columns))
        if self.feature_names and not self.has_features:
            raise request.error("expected a file with columns, since `feature_columns=` names some")
        labels = self.options.labels
        self.names = None if labels is None else names_by_id(labels)
        self.tags: dict[Any, str] = {}  # by how they are written
        self._first_lines: dict[str, int] = {}
        # Tags that are not checked are raw, unless they are for a model of spans.
        is_raw = request.check is None and not schemes.marks_spans(request.known_tags)
        self._prefix_is_last = False if is_raw else None
        self.heights: dict[int, int] = {}  # of the rows that take several lines, by their first
        self._losses: Counter[str] = Counter()
        self._first_losses: dict[str, str] = {}

    def parse(self) -> Iterator[Sentence]:
        raise NotImplementedError

    def retag(self, lines: list[Line], tags: Sequence[str]) -> str:
        """The text of these lines, with other tags in the row or record that begins them."""
        raise NotImplementedError

    def sentences(self) -> Iterator[Sentence]:
        is_empty = True
        for sentence in self.parse():
            if sentence.tokens:
                is_empty = False
                yield sentence
        if is_empty and self.need is not Need.TOKENS:
            raise self.source.error(1, "expected tagged sentences, but there are none")
        if self._first_lines and self.request.check:
            self._check_tags(self.request.check)
        self.report_losses()

    def lose(self, place: str, what: str, number: int = 1) -> None:
        if number:
            self._losses[what] += number
            self._first_losses.setdefault(what, place)

    def report_losses(self) -> None:
        while self._losses:
            what, number = self._losses.popitem()
            message = f"{self._first_losses[what]}: {what}: {number}"
            warnings.warn(message, CorpusWarning, stacklevel=2)

    def assemble(
        self,
        lines: list[int],
        tokens: list[str],
        columns: Sequence[Sequence[Any]],
        features: Sequence[Iterable[str]] = (),
    ) -> Sentence:
        """From none, one or two columns of tags as they are written, and those of the features."""
        try:
            tags = [list(map(self.tags.__getitem__, column)) for column in columns]
        except KeyError:
            self._learn(columns, lines)
            tags = [list(map(self.tags.__getitem__, column)) for column in columns]
        rows = None
        if features:
            rows = [
                dict(zip(self.feature_names, x, strict=True)) for x in zip(*features, strict=True)
            ]
        if tags and "" in tags[0]:  # positions with no label
            lists: list[Any] = [tokens, lines, rows or (), *tags]
            tokens, lines, rows, *tags = (list(compress(x, tags[0])) for x in lists)
        gold, predicted, *_ = *tags, None, None
        if predicted and "" in predicted:
            raise self.source.error(lines[predicted.index("")], "expected a prediction, got -100")
        return Sentence(tokens, gold, predicted, lines, rows or None)

    def is_likely(self, text: str) -> bool:
        """Whether this is a tag on its own evidence, where its line leaves that in doubt."""
        tag = PROBABILITY.sub("", text)
        is_known = text in self.tags or tag in (self.options.outside, "0")
        return is_known or schemes.is_span_label(tag) or bool(_PREFIX_LAST.fullmatch(tag))

    def _learn(self, columns: Sequence[Sequence[Any]], lines: list[int]) -> None:
        new: dict[Any, tuple[str, int]] = {}
        for number, *row in zip(lines, *columns, strict=True):
            for written in row:
                if written not in self.tags and written not in new:
                    new[written] = self._spelt(written, number), number
        seen = {tag for tag, _ in new.values()} | {"O"}.intersection(self._first_lines)
        if self._prefix_is_last is None and (typed := seen - {"O", ""}):
            fits = all(_PREFIX_LAST.fullmatch(x) and not schemes.has_prefix(x) for x in typed)
            self._prefix_is_last = fits and any(x == "O" or x.endswith("B") for x in seen)
        for written, (tag, number) in new.items():
            if self._prefix_is_last and (parts := _PREFIX_LAST.fullmatch(tag)):
                tag = f"{parts[2]}-{parts[1]}"
            elif self.options.single_tokens and tag and not schemes.type_of(tag):
                tag = "O" if tag in ("O", "o") else f"B-{tag}"
                [tag] = schemes.convert([tag], self.options.scheme or "BIO")
            self.tags[written] = tag
            if tag:
                self._first_lines.setdefault(tag, number)

    def _spelt(self, written: str | int, number: int) -> str:
        """Empty for a position that has no label."""
        tag = PROBABILITY.sub("", str(written).strip())
        if tag == NO_LABEL:
            return ""
        if isinstance(written, int) or (self.names is not None and tag.isdecimal()):
            if self.names is None:
                cause = f"got the integer tag {tag:.20} and no label list; give one with `labels=`"
                raise self.source.error(number, cause)
            if tag not in self.names:
                ids = sorted(map(int, self.names)) or [0]
                cause = f"expected a tag from {ids[0]} to {ids[-1]}, as in `labels=`, got {tag:.20}"
                raise self.source.error(number, cause)
            tag = self.names[tag]
        if not schemes.is_visible(tag) or (len(tag) > 2 and tag[0] == tag[-1] == '"'):
            cause = f"expected a tag of visible characters without quotes, got {shown(written)}"
            raise self.source.error(number, cause)
        if " " in tag and (tag.startswith("O ") or any(map(_rows.is_tag, tag.split()[1:]))):
            cause = f"expected one tag, got {shown(tag)}; part the columns alike on every line"
            raise self.source.error(number, cause)
        return "O" if tag == self.options.outside else tag

    def _check_tags(self, check: Check) -> None:
        """As a set, since what one of them means depends on the others."""
        tags = self._first_lines
        try:
            check(tags)
            if schemes.marks_spans(tags) and (plain := schemes.plain_labels(tags)):
                cause = f"expected a prefix on {schemes.listed(plain)}, as the other tags have"
                advice = "add it, or name a tag that stands for O with `outside=`"
                raise schemes.LabelError(f"{cause}; {advice}", plain)
        except schemes.LabelError as error:
            number = min((tags[tag] for tag in error.labels if tag in tags), default=1)
            raise self.source.error(number, str(error)) from None


def replaced(lines: list[Line], fields: Iterable[str], tags: Mapping[int, str]) -> str:
    """The text of the lines, which begins with `fields`, with a new tag at each index of `tags`."""
    text, pieces, copied, stop = "".join(raw for *_, raw in lines), [], 0, 0
    for index, field in zip(range(max(tags) + 1), fields, strict=False):
        field = field.strip()
        found = [(text.find(x, stop), -len(x)) for x in (field, field.replace('"', '""'))]
        start, length = min(x for x in found if x[0] >= 0)
        stop = start - length
        if index in tags:
            pieces += [text[copied:start], tags[index], *PROBABILITY.findall(field)]
            copied = stop
    return "".join([*pieces, text[copied:]])
