"""A token a line. The layout is told from the first rows, and then held to."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, pairwise
from operator import itemgetter

from seqlabel_fast import schemes

from . import _names
from ._document import Sentence
from ._names import holds_spans, looks_like_tag, matching, mostly
from ._reading import BOUNDARY, ELEMENT, PATTERN_LINES, PROBABILITY, Column, Need, Reading
from ._source import BLANKS, Line, Rows, plain_character, shown, words

COMMENT_MARKS = ("#", ";", "$", "%", "//")
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'* *[=+@-].", re.DOTALL)
_ESCAPED_FORMULA = re.compile(f"^'(?={FORMULA.pattern})", re.DOTALL)
_OUR_HEADER = re.compile(r"sentence,token(,gold)?(,predicted)?")
_METADATA = re.compile(r"#+ ?\w[\w.:-]*( \w+)? =( |$)")  # "# sent_id = 1", "# newdoc id = 2"
_LINE_END = r"[ \t]*\r?\n"
_NUMBER = re.compile(r"([0-9]{1,18})([-.][0-9]+)?")
_PHRASE = re.compile("[BIES]-([NVP][PC]|AD[JV]P)")  # the chunks of English and German
_NEEDS = {2: "a token and a tag", 3: "a token, a gold tag and a predicted tag"}
_CHOOSE = "choose the columns with `token_column=` and `tag_column=`"
# A tag used once stands out where the others are used this often on average. It takes less to
# doubt a line that stands apart, as titles do.
_USUAL_USES, _USUAL_USES_IF_APART = 10, 2
_MANY_ROWS = 30  # so many tokens are not nearly all names


class Columns:
    """Options choose the columns, else `defaults` or their names do, else their places do.

    Attributes:
        token, tags, features: the columns' indices. `tags` has the gold one, then the predicted.
        breaks: the columns that end sentences: by a new id if True, else by a number that falls.
        rivals: the other columns of span labels, which may be the ones that are meant.
    """

    def __init__(self, reading: Reading, defaults: Sequence[Column] = ()) -> None:
        self.reading, self.splitter = reading, reading.splitter
        options, rows = reading.options, reading.rows
        chosen = [options.token_column, options.tag_column, options.predicted_column]
        self.width = reading.usual_width(reading.width + len(reading.feature_names))
        self.header = self._header([*chosen, options.sentence_column, *options.feature_columns])
        self.names = tuple(x.strip().casefold() for x in self.header)
        self.names = self.names or reading.declared[: self.width]
        if self.header and self.splitter.delimiter != " ":
            self.width = len(self.header)
            rows = [(n, x, fields + [""] * (self.width - len(fields))) for n, x, fields in rows]
        if self.width < reading.width:
            cause = f"expected {_NEEDS[reading.width]} separated by {self.splitter}"
            more = ", or give gold and predicted tags as two files" if self.width > 1 else ""
            advice = f"name any other separator with `delimiter=`{more}"
            raise reading.refusal(f"{cause}, got {shown(rows[0][1])}; {advice}")
        rows = list(dropwhile(lambda row: self.header and row[2] != self.header, rows))
        rows = [row for row in rows if len(row[2]) == self.width and row[2] != self.header]
        self.rows = rows = rows or [(1, "", ["_"] * self.width)]
        self.is_regular = bool(self.header) or 3 * len(rows) >= 2 * len(reading.rows)
        self.columns = list(zip(*([x.strip() or x for x in y[2]] for y in rows), strict=True))
        self.features = list(map(self._index, options.feature_columns))
        self.breaks = dict.fromkeys(map(self._index, self._id_columns()), True)
        # Where ids change between neighbouring rows, an empty row means nothing.
        near = [(a[2], b[2]) for a, b in pairwise(rows) if b[0] == a[0] + 1]
        self.ends_at_blanks = all(b[x] in ("", a[x]) for x in self.breaks for a, b in near)
        named = defaults or reading.named_columns(self.names)
        self._place([a or b for a, b in zip(chosen, named, strict=False)])
        self._check()
        # Counted from the end, the tags' columns suit rows of any width.
        self.from_end = any(isinstance(x, int) and x < 0 for x in chosen[1:]) and not self.header
        reading.layout = "csv" if self.splitter.delimiter in (",", ";") else "columns"
        reading.locate = self._locate
        self.is_ours = self.splitter.quoted and bool(_OUR_HEADER.fullmatch(",".join(self.names)))

    def _header(self, chosen: list[Column | None]) -> list[str]:
        rows, is_spaced = [x for *_, x in self.reading.rows], self.splitter.delimiter == " "
        first = next((x for x in rows if len(x) == self.width or (not is_spaced and x[1:])), [])
        names = tuple(field.strip().casefold() for field in first)
        if any(isinstance(column, str) and column.casefold() in names for column in chosen):
            return first
        others = [x for x in rows if x != first]
        if any(map(schemes.is_span_label, first)) or first[-1:] in [x[-1:] for x in others]:
            return []
        has_spans = any(map(holds_spans, zip(*others, strict=False)))
        is_header = _names.are_headings(first) or (has_spans and matching(names[:1], *_names.TOKEN))
        return first if is_header else []

    def _index(self, column: Column) -> int:
        return self.reading.index_of(column, self.width, self.names)

    def _id_columns(self) -> Sequence[Column]:
        """One headed ``sentence`` or ``sent`` may instead hold the words, or sentiments."""
        if chosen := self.reading.options.sentence_column:
            return [chosen]
        for name in matching(self.names, _names.SENTENCE):
            ids = self.columns[self._index(name)]
            are_ids = matching(self.names, *_names.TOKEN) or _numbering(ids)
            if are_ids and not (name == "sent" and self.reading.has_breaks):
                return [name, *matching(self.names, _names.DOCUMENT)]  # each may count from 0
        return []

    def _place(self, wanted: list[Column | None]) -> None:
        """The token takes the first free column that numbers nothing, and the tags the last."""
        reading, columns, self.is_guess = self.reading, self.columns, not any(wanted[1:])
        token, *tags = (None if x is None else self._index(x) for x in wanted)
        tags = [None if x in self.features and not reading.options.tag_column else x for x in tags]
        may_lack = reading.need is Need.TOKENS and not reading.options.tag_column
        if may_lack and tags[0] is not None and not any(columns[tags[0]]):
            tags = [None]
        taken = {token, *tags, *self.features, *self.breaks}
        free = [x for x in range(self.width) if x not in taken and any(columns[x])]
        needed = (token is None) + (not may_lack) * tags.count(None)
        is_split = self.breaks or reading.has_breaks
        while len(free) > needed and free[0] < (self.width - 1 if token is None else token):
            kind, following = _numbering(columns[free[0]]), columns[free[0] + 1]
            if not kind or (token is None and mostly(map(reading.is_tag, following))):
                break
            if token is None and kind != "words":
                cause = f"column {free[0] + 1} may hold the tokens, or number rows or sentences"
                raise reading.refusal(f"{cause}; pass `token_column=` or `sentence_column=`")
            self.breaks |= {} if is_split else {free[0]: kind == "ids"}
            del free[0]
        if token is None:  # Tags in the first column are more often a slip, for `_check` to report.
            token = free[0] if len(free) >= needed and 0 not in tags else 0
        self.token, free = token, [x for x in free if x > token]
        tags = [] if may_lack and tags == [None] and not free else tags
        self.tags = [(free or [self.width - 1]).pop() if x is None else x for x in tags[::-1]][::-1]
        self.first_tags = [PROBABILITY.sub("", x) for y in self.tags[-1:] for x in columns[y]]
        outside = reading.options.outside
        self.has_spans = mostly(x == outside or schemes.is_span_label(x) for x in self.first_tags)
        is_settled = reading.options.tag_column or matching(self.names, *_names.PREDICTED)
        others = {*range(self.width)} - {token, *self.tags, *self.features} if self.tags else ()
        self.rivals = [x for x in others if holds_spans(columns[x]) and not is_settled]

    def _check(self) -> None:
        options, refusal = self.reading.options, self.reading.refusal
        if len(set(self.tags)) < len(self.tags) and not options.predicted_column:
            cause = f"expected gold and predicted tags, got only column {self.tags[0] + 1}"
            raise refusal(f"{cause}; give two files, or `predicted_column=`")
        is_split = self.breaks or self.reading.has_breaks or len(self.reading.rows) < PATTERN_LINES
        if not (self.is_regular or is_split or options.format or self.width == 1):
            raise refusal(
                "the lines look like sentences, in a format that is not known; write each word as "
                'word/TAG with no space inside, or for a token a line pass `format="columns"`'
            )
        used = [x + 1 for x in (self.token, *self.tags, *self.features, *self.breaks)]
        if len(set(used)) < len(used):
            raise refusal(f"expected different columns for each purpose, got {used}; {_CHOOSE}")
        tokens = self.columns[self.token]
        if mostly(not x for x in tokens) or not all(any(self.columns[x]) for x in self.breaks):
            raise refusal(f"the column of the tokens or of the ids is mostly empty; {_CHOOSE}")
        found = " ".join(tokens).split()
        if len(found) > 2 * len(tokens) and not (options.token_column and options.format):
            advice = "if they are tokens, pass `token_column=` and `format=`"
            raise refusal(f"each row would be one token, but they look like sentences; {advice}")
        found = [] if options.token_column else found
        # Gold tags may stand in for the tokens, but no tags take the place of words or of blanks.
        is_shifted = not all(map(any, self.columns[: self.token])) or self.rows[0][1][:1] == "\t"
        is_swapped = len(set(found)) < sum(not looks_like_tag(x) for x in set(self.first_tags))
        is_odd = (is_shifted or is_swapped) and not matching(self.names, *_names.TOKEN)
        are_spans = holds_spans(found) and len(set(found)) > 1
        are_spans &= not (self.has_spans and self.width <= self.reading.width)
        if are_spans or (is_odd and mostly(map(looks_like_tag, found))):
            raise refusal(f"the tokens look like tags, or their column is empty; {_CHOOSE}")
        skipped = {*range(self.token + 1, self.width - 1)} - {*self.tags, *self.features}
        are_names = mostly(x.istitle() and x[2:] for index in skipped for x in self.columns[index])
        is_list = self.has_spans and "O" not in self.first_tags and self.splitter.delimiter == " "
        if self.is_guess and is_list and are_names and not self.rivals:
            cause = f"{shown(self.rows[0][1])} may be a token that holds a space"
            raise refusal(f"{cause}; if so, separate the columns with tabs, or else {_CHOOSE}")
        if self.is_guess and self.rivals and not self.has_spans:
            cause = f"column {self.tags[0] + 1} has plain tags, and column {self.rivals[0] + 1}"
            raise refusal(f"{cause} has span tags; choose one with `tag_column=`")
        if self.is_guess and sum(bool(PROBABILITY.search(x[0])) for x in self.columns[1:]) > 1:
            cause = "several columns hold a tag with its probability"
            raise refusal(f"{cause}; choose with `tag_column=` and `predicted_column=`")

    def __iter__(self) -> Iterator[Sentence]:
        reading, width = self.reading, self.width
        may_be_meant = self.has_spans and reading.need is not Need.PREDICTED_TAGS
        entities = [x for x in self.rivals if not any(map(_PHRASE.fullmatch, self.columns[x]))]
        rivals = {x: Counter[str]() for x in entities if may_be_meant}
        title = self._title()
        for lines, cells in blocks(self._at_breaks(self._rows()) if self.breaks else self._rows()):
            tags = [cells[index::width] for index in self.tags]
            for index, counts in rivals.items():
                counts.update(cells[index::width])
            if title and title in map(str.strip, tags[-1][lines[0] == self.rows[0][0] :]):
                title = None
            features = [map(str.strip, cells[x::width]) for x in self.features]
            yield reading.sentence(lines, cells[self.token :: width], tags, features)
        if title:
            advice = "remove a title or header, or name the tags' column with `tag_column=`"
            raise reading.refusal(f"no other line has the tag {shown(title)}; {advice}")
        for index in (x for x, counts in rivals.items() if _are_entities(counts)):
            cause = f"columns {index + 1} and {self.tags[0] + 1} may hold rival or nested entities"
            raise reading.refusal(f"{cause}; choose one with `tag_column=`")

    def _title(self) -> str | None:
        """A title that passes for a row still ends in a word that is no tag of the other rows."""
        first, *others = self.first_tags or ["O"]
        is_label = self.reading.is_tag(first) or schemes.type_of(first) or self.reading.labels
        if is_label or first in others or not others[1:] or self.header or not self.is_guess:
            return None
        usual = _USUAL_USES_IF_APART if self.rows[1][0] > self.rows[0][0] + 1 else _USUAL_USES
        return first if self._is_word(first) or len(others) >= usual * len(set(others)) else None

    def _rows(self) -> Iterator[Rows]:
        reading, width, plain, is_between = self.reading, self.width, self._plain(), True
        # In a table of words with no blank lines, a row with no word stands for one.
        blanks = (n for n, line, _ in reading.head if not line.strip(" ,;"))
        is_solid = not any(self.rows[0][0] < n < self.rows[-1][0] for n in blanks)
        are_words = self.splitter.quoted and mostly(x[1:] for x in self.columns[self.token])
        gaps = [[], ["", "O"], ["", " O"]] if is_solid and are_words else [[]]
        # Corpora of slots end each sentence with its intent, alone on a line.
        ends = [a for (n, _, a), (following, *_) in pairwise(reading.rows) if following > n + 1]
        has_intents = width > 1 and len(ends) > 1 and not any(x[1:] for x in ends)
        for number, line, fields in self.splitter.rows(reading.lines, reading):
            is_mark = len(fields) == width and fields[0] in ("-X-", "-DOCSTART-")
            if (is_mark and line[:2] != " -") or fields in gaps or BOUNDARY.match(line):
                is_between |= self.ends_at_blanks
                yield (), [], self.ends_at_blanks
            elif has_intents and not (fields[1:] or is_between or reading.next_line().strip()):
                reading.leave_out(f"{reading.name}:{number}", "intents left out")
            elif fields != self.header and not self._is_comment(line, fields, is_between):
                fields = fields if len(fields) == width else self._fitted(number, line, fields)[0]
                is_between = False
                yield [number], self._cleaned(number, fields), False
            while rows := reading.take(plain, self.splitter.delimiter):
                is_between = rows[2]
                yield rows

    def _plain(self) -> re.Pattern[str]:
        """Rows that need none of the care of `_rows`, as nearly all do not."""
        gap = re.escape(self.splitter.delimiter)
        others = gap + '"' * self.splitter.quoted + "'" * self.is_ours
        cells, end = [plain_character(others) + "*"] * self.width, rf"(?<![ \t{gap}])"
        cells[self.token] = rf'(?! |"[,"]){plain_character(others)}+(?<! )'
        if self.splitter.delimiter == " ":
            cells, gap, end = [plain_character(r"\s") + "+"] * self.width, r"[ \t]+", ""
            cells[self.token] = rf'(?!"[,"]){cells[0]}'
        marks = [r'[ \t]|"?-[XD]|</|\[[CS]', gap.join(map(re.escape, self.header))]
        row = rf"(?!{'|'.join(filter(None, marks))}){gap.join(cells)}{end}{_LINE_END}"
        return re.compile(rf"(?![#;$%/<])((?:{row})+)" + f"({_LINE_END})?" * self.ends_at_blanks)

    def _at_breaks(self, found: Iterable[Rows]) -> Iterator[Rows]:
        width, last = self.width, dict[int, str]()
        for lines, fields, is_end in found:
            starts = set()
            for index, is_id in self.breaks.items():
                for at, value in enumerate(map(str.strip, fields[index::width])):
                    if value:
                        before, last[index] = last.get(index, value), value
                        if value != before if is_id else 0 <= _number(value) <= _number(before):
                            starts.add(at)
            for a, b in pairwise([0, *sorted(starts), len(lines)]):
                yield lines[a:b], fields[a * width : b * width], is_end or b < len(lines)

    def _cleaned(self, number: int, fields: list[str]) -> list[str]:
        fields = [_ESCAPED_FORMULA.sub("", x) for x in fields] if self.is_ours else fields
        # Character-level corpora hold the space itself as a token.
        token = fields[self.token] = fields[self.token].strip(" ") or fields[self.token] or " "
        if token in ('","', '""""') and not (self.splitter.quoted or self.reading.options.format):
            advice = 'pass `format="csv"`, or `format="columns"` if it is not'
            raise self.reading.error(number, f"a token looks quoted; {advice}")
        return fields

    def _is_comment(self, line: str, fields: list[str], starts_sentence: bool) -> bool:
        """The marks are also tokens, so a line that ends in a tag is no comment."""
        is_row = len(fields) == self.width
        if (starts_sentence or not is_row) and _METADATA.match(line):
            return True
        if not (starts_sentence and self.tags):
            return False
        if not line.startswith(COMMENT_MARKS):
            return bool(ELEMENT.fullmatch(line))
        if not is_row:
            may_be_row = not words(line)[1:] and (self.token == 0 or fields[1:])
            return not (may_be_row or self._is_tag(words(line)[-1]))
        last, is_marked = fields[self.tags[-1]].strip(), re.match(r"(#+|;+)[ \t]", line)
        is_token = self.token == 0 and " " not in fields[0] and not self._is_word(last)
        return bool(is_marked) and not is_token and not self._is_tag(last)

    def _is_tag(self, field: str) -> bool:
        return self.first_tags.count(field) > 1 or self.reading.may_be_tag(field)

    def _is_word(self, field: str) -> bool:
        """Whether it is plainly unlike the other tags, which are span labels or capitals."""
        others = [tag for tag in self.first_tags if tag != field]
        is_bare = f"B-{field}" in others or re.fullmatch(r"[A-Z][A-Z0-9$_-]*|\W+|o", field)
        return not is_bare and mostly(self.has_spans or x.isupper() for x in others)

    def _fitted(self, number: int, line: str, fields: list[str]) -> tuple[list[str], list[str]]:
        """A row of any width as one of the file's width, and as it is written."""
        width, options = self.width, self.reading.options
        missing = set(range(len(fields), width))
        may_be_empty = set(range(width)) - set(self.tags) if self.header else set(self.features)
        is_padded = missing and missing <= may_be_empty and self.splitter.delimiter != " "
        if len(fields) == width or is_padded:
            return fields + [""] * len(missing), fields
        if width == 1 and options.format and "\t" not in line:
            return [line.strip(BLANKS)], fields
        spaced = words(line)  # typed with spaces among tabs
        if line[0] in BLANKS and len(spaced) == width - 1 and self.token == 0:
            spaced.insert(0, "")
        tags = [spaced[x] for x in self.tags if len(spaced) == width and not options.delimiter]
        if tags and all(map(self._is_tag, tags)):
            return spaced, spaced
        cut = min(self.tags, default=0)
        before = max(x for x in (-1, self.token, *self.features, *self.breaks) if x < cut) + 1
        if self.from_end and len(fields) >= before + width - cut:
            return fields[:before] + [""] * (cut - before) + fields[cut - width :], fields
        last = max(self.token, *self.tags, *self.features, *self.breaks, 0)
        if options.tag_column and fields[last:] and all(map(schemes.is_span_label, fields[last:])):
            return (fields + [""] * width)[:width], fields  # with a tag for each depth of nesting
        first = self.rows[0][0]
        if width == 1:
            advice = 'pass `format="columns"` for a token a line, or else `format="text"`'
        elif self.splitter == ("\t", False) and any(x[:1] == '"' and x[1:] for x in fields):
            advice = 'if a spreadsheet has quoted a cell, pass `format="csv"`'
        elif number < first and self.is_regular and not self._is_tag(words(line)[-1]):
            advice = "if this line is a title, remove it or start it with '# '"
        else:
            advice = (
                "if a token holds a space, separate the columns with tabs; else pass "
                "`tag_column=`, as -1 for each row's last field; for another layout, see `format=`"
            )
        cause = f"expected {width} columns separated by {self.splitter}, as on line {first}"
        raise self.reading.error(number, f"{cause}, got {len(fields)}: {shown(line)}; {advice}")

    def _locate(self, lines: list[Line]) -> list[tuple[int, int]]:
        _, fields = self._fitted(*next(self.splitter.rows(lines, self.reading)))
        shift = (len(fields) - self.width) * self.from_end
        return [last_place(lines, fields[: self.tags[0] + shift + 1])]


def blocks(found: Iterable[Rows]) -> Iterator[tuple[list[int], list[str]]]:
    """Each sentence's line numbers, and its fields end to end."""
    lines, cells = list[int](), list[str]()
    for numbers, fields, is_end in chain(found, [((), [], True)]):
        lines += numbers
        cells += fields
        if is_end and lines:
            yield lines, cells
            lines, cells = [], []


def last_place(lines: list[Line], fields: Sequence[str]) -> tuple[int, int]:
    """The start and end of the last of these fields, with which the lines' text begins."""
    text, start, end = "".join(map(itemgetter(2), lines)), 0, 0
    for field in map(str.strip, fields):
        found = [(text.find(x, end), -len(x)) for x in (field, field.replace('"', '""'))]
        start, length = min(x for x in found if x[0] >= 0)
        end = start - length
    return start, end


def _numbering(column: Sequence[str]) -> str | None:
    """``words`` is 1 2 3 1 2, ``ids`` 7 7 8 8 or s7 on a first row alone, and ``other`` 0 5 11."""
    slack = len(column) // 10  # a slip on one line in ten must not turn numbers into tokens
    if not column[1:] or sum(not re.search("[0-9]", x) for x in column if x) > slack:
        return None
    if 2 * sum(b in ("", a) for a, b in pairwise(column)) >= len(column) - 1:
        return "ids"
    slips = [b for a, b in pairwise(map(_number, column)) if b not in (0, 1, a + 1)]
    if _number(column[0]) in (0, 1) and len(slips) <= slack:
        return "words"
    return "other" if mostly(map(_NUMBER.fullmatch, column)) else None


def _number(field: str) -> int:
    return int(match[1]) if (match := _NUMBER.fullmatch(field)) else -1


def _are_entities(tags: Counter[str]) -> bool:
    """The edges of words are span labels too, but they are marked nearly everywhere."""
    typed = sum(count for tag, count in tags.items() if schemes.type_of(tag.strip()))
    return typed > 1 and not (tags.total() >= _MANY_ROWS and 4 * typed > 3 * tags.total())
