"""A token a line. The layout is told from the first rows, and then held to."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from seqlabel_fast import schemes
from seqlabel_fast.corpus import _rows
from seqlabel_fast.corpus._document import Sentence
from seqlabel_fast.corpus._format import Column, Format, Need, Request, replaced
from seqlabel_fast.corpus._roles import Numbering, Roles, number_in
from seqlabel_fast.corpus._rows import words
from seqlabel_fast.corpus._source import BLANKS, CorpusError, Line, shown

COMMENT_MARKS = ("#", ";", "$", "%", "//")
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'* *[=+@-].", re.DOTALL)
_OUR_HEADER = re.compile(r"sentence,token(,gold)?(,predicted)?")
_METADATA = re.compile(r"#+ ?\w[\w.:-]*( \w+)? =( |$)")  # "# sent_id = 1", "# newdoc id = 2"
_ODD_STARTS = frozenset(["", *'#;$%/-" \t'])  # of the lines that may be no plain rows
_BREAK = re.compile(r"\r\n?|\n")
_BARE_TAG = re.compile("[A-Z_-]+|o")
_SPREADSHEET_TOKENS = frozenset(['","', '""""'])
_PHRASE = re.compile("[BIES]-([NVP][PC]|AD[JV]P)")  # the chunks of English and German
_WORD_OR_YEAR = re.compile(r"[A-Za-z][a-z]{3,}|\d{4}")
_NEEDS = {2: "a token and a tag", 3: "a token, a gold tag and a predicted tag"}
_IF_A_TITLE = "remove a title or header, or name the tags' column with `tag_column=`"
# A tag used once stands out where the others are used this often on average. It takes less to
# doubt a line that stands apart, as titles do.
_USUAL_USES, _USUAL_USES_IF_APART = 10, 2
_MANY_ROWS = 30  # so many tokens are not nearly all names


class Columns(Format):
    has_features = True

    def __init__(self, request: Request, defaults: Sequence[Column] = ()) -> None:
        super().__init__(request)
        self.splitter, rows = request.splitter, request.sample
        self.width = _rows.usual_width(request.rows, self.need.width + len(self.feature_names))
        self.header = self._find_header()
        names = [name.strip().casefold() for name in self.header]
        if self.header and self.splitter.delimiter != " ":
            self.width = len(self.header)
            rows = [(n, x, fields + [""] * (self.width - len(fields))) for n, x, fields in rows]
        rows = [row for row in rows if len(row[2]) == self.width]
        self._first = rows[0][0] if rows else 1
        if self.width < self.need.width:
            raise request.error(
                f"expected {_NEEDS[self.need.width]} parted by {self.splitter}, got "
                f"{shown(rows[0][2])}; name any other separator with `delimiter=`"
                + (", or give gold and predicted tags as two files" if self.width > 1 else "")
            )
        rows = [row for row in rows if row[2] != self.header]
        if not rows and (odd := [row for row in request.sample if row[2] != self.header]):
            cause = (
                f"expected {self.width} columns parted by {self.splitter}, got {shown(odd[0][1])}"
            )
            raise self.source.error(odd[0][0], cause)
        rows = rows or [(1, "", ["_"] * self.width)]
        self.roles = Roles(request, rows, names, defaults)
        self._is_ours = self.splitter.quoted and bool(_OUR_HEADER.fullmatch(",".join(names)))
        self._is_unsure = self.roles.guesses_tags and not self.header and bool(self.roles.tags)
        self._last_ids: dict[int, str] = {}
        # For each rival: its tagged tokens, and ours that lie outside them.
        self._rivals = {index: [0, 0] for index in self.roles.rivals if self.roles.has_spans}
        if self.need is Need.PREDICTED_TAGS:
            self._rivals = {}

    def _find_header(self) -> list[str]:
        options, rows = self.options, self.request.rows
        spaced = self.splitter.delimiter == " "
        first = next((x for x in rows if len(x) == self.width or (not spaced and x[1:])), [])
        names = [field.strip().casefold() for field in first]
        chosen = [options.token_column, options.tag_column, options.predicted_column]
        chosen += [options.sentence_column, *options.feature_columns]
        if any(isinstance(column, str) and column.casefold() in names for column in chosen):
            return first
        others = [x for x in rows if x != first]
        if (
            not first
            or any(map(schemes.is_span_label, first))
            or first[-1] in [x[-1] for x in others]
        ):
            return []
        has_spans = any(map(_rows.holds_spans, zip(*others, strict=False)))
        is_header = _rows.are_headings(first) or (has_spans and _rows.TOKEN.fullmatch(names[0]))
        return first if is_header else []

    def parse(self) -> Iterator[Sentence]:
        uses: Counter[str] = Counter()
        first = None
        for sentence in map(self._sentence, self._blocks()):
            first = first or (sentence if sentence.tokens else None)
            if self._rivals or (self._is_unsure and first and uses[_first_tag(first)] < 2):
                uses.update(sentence.predicted or sentence.tags or ())
            yield sentence
        if first and self._is_unsure:
            self._check_first_row(first, uses)
        ours = uses.total() - uses["O"]
        for index, (theirs, outside) in self._rivals.items():
            is_everywhere = uses.total() >= _MANY_ROWS and 4 * theirs > 3 * uses.total()
            if theirs > max(ours, 1) and 10 * outside <= ours and not is_everywhere:
                cause = f"column {self.roles.tags[0] + 1} may hold only nested entities"
                advice = "choose one with `tag_column=`"
                raise self.request.error(f"{cause}, since column {index + 1} has more; {advice}")

    def _check_first_row(self, first: Sentence, uses: Counter[str]) -> None:
        """A title that passes for a row still ends in a "tag" that the file never uses again."""
        tag, usual = _first_tag(first), _USUAL_USES if first.tokens[1:] else _USUAL_USES_IF_APART
        is_lone = uses[tag] == 1 and tag != "O" and not schemes.type_of(tag)
        if is_lone and (uses.total() >= usual * len(uses) or _is_unlike(tag, list(uses))):
            cause = f"no other line has the tag {shown(tag)}; {_IF_A_TITLE}"
            raise self.source.error(first.lines[0], cause)

    def _blocks(self) -> Iterator[list[tuple[int, list[str]]]]:
        rows: list[tuple[int, list[str]]] = []
        width, header, breaks = self.width, self.header, self.roles.breaks
        quoted = self.splitter.quoted
        for number, line, fields in self.splitter.rows(self.source, self.source):
            if len(fields) != width or line[:1] in _ODD_STARTS or fields == header:
                if self._is_boundary(line, fields):
                    if rows and not self.roles.parts_by_id:
                        yield rows
                        rows = []
                    continue
                if fields == header or self.is_comment(line, fields, starts_sentence=not rows):
                    continue
                fields, places = self._fit(number, line, fields)
                fields = ["" if place is None else fields[place] for place in places]
            if quoted and (more := len(_BREAK.findall(",".join(fields)))):
                self.heights[number] = 1 + more
            if breaks and self._begins_sentence(fields) and rows:
                yield rows
                rows = []
            rows.append((number, fields))
        if rows:
            yield rows

    def _sentence(self, rows: list[tuple[int, list[str]]]) -> Sentence:
        roles, lines = self.roles, [number for number, _ in rows]
        columns = list(zip(*(fields for _, fields in rows), strict=True))
        if self._is_ours:
            columns = [
                tuple(x.removeprefix("'") if FORMULA.match(x) else x for x in y) for y in columns
            ]
        # Character-level corpora hold the space itself as a token.
        tokens = [x.strip(" ") or x or " " for x in columns[roles.token]]
        is_plain = self.splitter.quoted or self.options.format
        if not is_plain and (quoted := _SPREADSHEET_TOKENS.intersection(tokens)):
            cause = 'a token looks quoted; pass `format="csv"`, or `format="columns"` if it is not'
            raise self.source.error(lines[min(map(tokens.index, quoted))], cause)
        features = [map(str.strip, columns[index]) for index in roles.features]
        for index, counts in list(self._rivals.items()):
            for ours, theirs in zip(columns[roles.tags[0]], columns[index], strict=True):
                counts[0] += bool(schemes.type_of(theirs))
                counts[1] += bool(schemes.type_of(ours)) and not schemes.type_of(theirs)
            if any(map(_PHRASE.fullmatch, columns[index])):
                del self._rivals[index]
        return self.assemble(lines, tokens, [columns[index] for index in roles.tags], features)

    def retag(self, lines: list[Line], tags: Sequence[str]) -> str:
        fields, places = self._fit(*next(self.splitter.rows(lines, self.source)))
        return replaced(lines, fields, {places[self.roles.tags[0]] or 0: tags[0]})

    def _is_boundary(self, line: str, fields: list[str]) -> bool:
        if not fields or _rows.is_boundary(line):
            return True
        is_mark = len(fields) == self.width and fields[0].strip(BLANKS) in ("-X-", "-DOCSTART-")
        return is_mark and not _rows.ESCAPED.match(line)

    def _begins_sentence(self, fields: Sequence[str]) -> bool:
        """An id changes, or the words' numbers start again."""
        begins = False
        for index, kind in self.roles.breaks.items():
            if value := fields[index].strip():
                last, self._last_ids[index] = self._last_ids.get(index, value), value
                is_id = kind is Numbering.SENTENCES
                begins |= value != last if is_id else 0 <= number_in(value) <= number_in(last)
        return begins

    def is_comment(self, line: str, fields: list[str], *, starts_sentence: bool) -> bool:
        """The marks are also tokens, so a line that ends in a tag is no comment."""
        roles, is_row = self.roles, len(fields) == self.width
        if _METADATA.match(line) and (starts_sentence or not is_row):
            return True
        if not (starts_sentence and roles.tags and line.startswith(COMMENT_MARKS)):
            return False
        if not is_row:
            last = words(line)[-1]
            is_word = len(last) == 1 and last in "BIESMLU" and last not in roles.first_tags
            return last != line.strip(BLANKS) and (is_word or not self._is_tag(last))
        last, mark = fields[roles.tags[-1]].strip(), re.match(r"(#+|;+)([ \t])", line)
        if not mark or self.is_likely(last) or f"B-{last}" in roles.first_tags:
            return False
        if roles.token == 0 and mark[2] == self.splitter.delimiter and _BARE_TAG.fullmatch(last):
            return False
        is_pair = "=" in last[1:] and "=" not in "".join(roles.first_tags)  # "# id 7 domain=en"
        is_unlike = mark[2] == " " and (is_pair or _is_unlike(last, roles.first_tags))
        return roles.has_spans or is_unlike or (roles.token > 0 and 0 not in roles.tags)

    def _is_tag(self, field: str) -> bool:
        is_plain = not self.roles.has_spans and self.roles.first_tags.count(field) > 1
        return self.is_likely(field) or is_plain

    def _fit(
        self, number: int, line: str, fields: list[str]
    ) -> tuple[list[str], Sequence[int | None]]:
        """The fields of a row of any width, and the place among them of each column."""
        roles, same, shift = self.roles, range(self.width), len(fields) - self.width
        missing = set(same[len(fields) :])
        may_be_empty = set(same) - {*roles.tags} if self.header else set(roles.features)
        if not shift or (missing and missing <= may_be_empty and self.splitter.delimiter != " "):
            return fields + [""] * len(missing), same
        if self.options.delimiter is None:
            if self.width == 1 and "\t" not in line and self.options.format:
                return [line.strip(BLANKS)], same
            spaced = words(line)  # typed with spaces among tabs
            if line[0] in BLANKS and len(spaced) == self.width - 1 and roles.token == 0:
                spaced.insert(0, "")
            tags = [spaced[index] for index in roles.tags if len(spaced) == self.width]
            if tags and all(map(self._is_tag, tags)):
                return spaced, same
        used = sorted({roles.token, *roles.tags, *roles.features, *roles.breaks})
        places = {index: index + shift * (index in roles.from_end) for index in used}
        order = [-1, *places.values(), len(fields)]
        if self.header or not roles.from_end or order != sorted(set(order)):
            raise self._width_error(number, line, len(fields))
        return fields, [places.get(index) for index in same]

    def _width_error(self, number: int, line: str, width: int) -> CorpusError:
        below = [len(x) == self.width for n, _, x in self.request.sample if n >= self._first]
        is_alone = all(below) and 2 * len(below) > len(self.request.sample)
        if self.width == 1:
            advice = 'pass `format="columns"` for a token a line, or else `format="text"`'
        elif number < self._first and is_alone and not self._is_tag(words(line)[-1]):
            advice = "if this line is a title, remove it or start it with '# '"
        else:
            advice = (
                "if a token holds a space, part the columns with tabs; to skip the fields between "
                'token and tag, pass `tag_column="-1"`; and if these are no columns, `format=`'
            )
        return self.source.error(
            number,
            f"expected {self.width} columns parted by {self.splitter}, as on line {self._first}, "
            f"got {width}: {shown(line)}; {advice}",
        )


class Iob2(Columns):
    """Universal NER: comments, then a number, a token, a tag and other columns."""

    def __init__(self, request: Request) -> None:
        require_predicted_column(request)
        super().__init__(request, (2, 3, -1) if request.need is Need.PREDICTIONS else (2, 3))

    def is_comment(self, line: str, fields: list[str], *, starts_sentence: bool) -> bool:
        return line.startswith("#")


def require_predicted_column(request: Request) -> None:
    if request.need is Need.PREDICTIONS and request.options.predicted_column is None:
        cause = "this format has no predicted tags; give two files, or `predicted_column=`"
        raise request.error(cause)


def _first_tag(sentence: Sentence) -> str:
    return (sentence.predicted or sentence.tags or ["O"])[0]


def _is_unlike(word: str, others: Sequence[str]) -> bool:
    """Whether a word is plainly not of the same kind as these tags."""
    tags = set(others) - {word}
    if others.count(word) > 1 or not schemes.plain_labels([word]):
        return False
    among_spans = all(map(schemes.is_span_label, tags)) and any(map(schemes.type_of, tags))
    among_capitals = len(tags) > 1 and all(tag == tag.upper() for tag in tags)
    return among_spans or (among_capitals and bool(_WORD_OR_YEAR.fullmatch(word)))
