"""A sentence a line: words with their tags joined on, tags alone, or words alone."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest

from seqlabel_fast import schemes
from seqlabel_fast.corpus._document import NO_TOKEN, Sentence
from seqlabel_fast.corpus._format import NO_LABEL, PROBABILITY, Format, Need, Request, replaced
from seqlabel_fast.corpus._rows import PATTERN_LINES, are_headings, mostly, usual_width, words
from seqlabel_fast.corpus._source import BLANKS, Line, Source, open_lines, shown

Words = tuple[list[int], list[str]]  # the line of each word of a sentence, and the words

_SEPARATORS = "/_|\\"
_SHARE = 0.75  # of the first words hold the separator; in two columns, one's half may
_SENTENCE_LENGTH = 12  # characters; a column of longer "tokens" is likely unsegmented text
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Inline(Format):
    """``Mira/NNP sings/VBZ``, or ``Mira_NNP``."""

    has_features = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        options = self.options
        self._separator = options.delimiter or _separator(request) or _SEPARATORS[0]
        counts = [x.count(self._separator) for line in request.lines for x in words(line)]
        self._width = 1 + min(filter(None, counts), default=1)  # a word may hold the separator too
        self._is_column = len(counts) == len(request.lines) > 1
        columns = [options.token_column or 1, *options.feature_columns]
        if self.need is Need.PREDICTIONS:
            if self._width < self.need.width:
                raise request.error("each word has one tag; give gold and predicted as two files")
            columns += [options.tag_column or -2, options.predicted_column or -1]
        else:
            columns.append(options.tag_column or -1)
        self._indices = [request.index_of(x, self._width) for x in columns]

    def parse(self) -> Iterator[Sentence]:
        count = len(self.feature_names)
        for lines, found in _sentences(self.source, self._is_column):
            rows = list(map(self._fields, lines, found))
            tokens, *columns = ([fields[index] for fields in rows] for index in self._indices)
            yield self.assemble(lines, tokens, columns[count:], columns[:count])

    def retag(self, lines: list[Line], tags: Sequence[str]) -> str:
        fields = [x for word in words(lines[0][1]) for x in self._fields(lines[0][0], word)]
        return _retagged(lines, fields, range(self._indices[-1], len(fields), self._width), tags)

    def _fields(self, number: int, word: str) -> list[str]:
        fields = word.rsplit(self._separator, self._width - 1)
        if len(fields) < self._width or not all(fields):
            example = self._separator.join(["word", *["TAG"] * (self._width - 1)])
            raise self.source.error(number, f"expected each word as {example}, got {shown(word)}")
        return fields


class Tags(Format):
    """Their words may be in a file of the same shape."""

    def parse(self) -> Iterator[Sentence]:
        if self.need is Need.PREDICTIONS:
            raise self.request.error(
                "the file holds only tags; give gold and predicted as two files"
            )
        is_column = all(len(words(line)) == 1 for line in self.request.lines)
        if (file := self.options.token_file) is None:
            for numbers, tags in _sentences(self.source, is_column):
                yield self.assemble(numbers, [NO_TOKEN] * len(tags), [tags])
            return
        with open_lines(file, self.options.encoding) as lines:
            source, other = self.source, Source(file, lines)
            both = zip_longest(
                *(_sentences(x, is_column) for x in (source, other)), fillvalue=([], [])
            )
            for (numbers, tags), (theirs, tokens) in both:
                if not tags:
                    raise other.error(theirs[0], f"{source.name} ends before these words")
                if not tokens:
                    raise source.error(numbers[0], f"{other.name} ends before these tags")
                if len(tags) != len(tokens):
                    cause = f"got {len(tags)} tags for the {len(tokens)} words"
                    raise source.error(numbers[0], f"{cause} at {other.name}:{theirs[0]}")
                yield self.assemble(numbers, tokens, [tags])

    def retag(self, lines: list[Line], tags: Sequence[str]) -> str:
        fields = words(lines[0][1])
        return _retagged(lines, fields, range(len(fields)), tags)


class Text(Format):
    """Tokens parted by spaces, or in the format ``chars`` a token a character."""

    def parse(self) -> Iterator[Sentence]:
        if self.need is not Need.TOKENS:
            raise self.source.error(1, "expected tags, but the formats text and chars hold none")
        format = self.options.format
        for number, line, _ in self.source:
            tokens = [x for x in line if x not in BLANKS] if format == "chars" else words(line)
            if format is None and any(len(token.split()) > 1 for token in tokens):
                cause = "a token holds white space other than spaces and tabs, which part tokens"
                raise self.source.error(number, f'{cause}; to keep it whole, pass `format="text"`')
            yield Sentence(tokens, None, None, [number] * len(tokens))


def is_inline(request: Request) -> bool:
    separator, rows = _separator(request), list(map(words, request.lines))
    if separator is None or request.splitter.quoted or request.splitter.delimiter == "\t":
        return False
    is_list = all(sum(separator in word for word in row) < 2 for row in rows)
    if is_list and (separator == "|" or request.options.delimiter):
        return False  # columns, with their delimiter
    are_pairs = request.has_breaks and len(rows) > 2 and all(len(row) == 2 for row in rows)
    if are_pairs or mostly([schemes.is_span_label(x[-1]) for x in rows]):
        return False  # columns, with tags such as N_NNP or B_LOC
    ends = [word.rpartition(separator)[2] for row in rows for word in row]
    # Where tags may be absent, so may these be words such as TCP/IP.
    are_plain = [not is_list and (x.isupper() or not re.search(r"\w", x)) for x in ends]
    is_tagged = request.need is not Need.TOKENS or request.options.single_tokens
    return is_tagged or mostly(
        [a or request.is_tag(b) for a, b in zip(are_plain, ends, strict=True)]
    )


def are_tags(request: Request) -> bool:
    """Lines of one width may instead be columns of gold and predicted tags."""
    options, rows = request.options, list(map(words, request.lines))
    found = {word for row in rows for word in row} - {options.outside, NO_LABEL}
    widths = set(map(len, rows))
    are_ids = options.labels is not None and all(map(str.isdecimal, found))
    are_names = all(map(schemes.is_span_label, found)) or (
        len(widths) > 1 and mostly([row[0] == options.outside for row in rows])
    )
    if request.is_table or request.need is Need.TOKENS or not (rows and (are_ids or are_names)):
        return False
    if widths == {request.need.width} and not any(schemes.type_of(row[0]) for row in rows):
        return False  # tokens such as I and O
    if request.need is Need.PREDICTIONS and request.has_breaks and widths == {3}:
        return False  # the gold tag stands in for the token
    is_regular = len(widths) == 1 and (request.has_breaks or len(rows) >= PATTERN_LINES)
    if is_regular and are_names and widths != {1}:
        raise request.error(
            "the tokens look like tags; if each line is a sentence's tags pass "
            '`format="tags"`, and if it is a token and its tags `format="columns"`'
        )
    return not is_regular or widths == {1}


def is_text(request: Request) -> bool:
    """Where tags may be absent, lines of words are sentences unless they end in tags."""
    rows, splitter, is_tag = request.rows, request.splitter, request.is_tag
    if (
        request.need is not Need.TOKENS
        or request.is_table
        or not rows
        or splitter.delimiter == "\t"
    ):
        return False
    width, ends = usual_width(rows), [PROBABILITY.sub("", row[-1].strip()) for row in rows]
    if splitter.quoted:
        if are_headings(rows[0]) or mostly(list(map(is_tag, ends))):
            return False
        rows = list(map(words, request.lines))  # the commas are the text's own
        width, ends = usual_width(rows), [row[-1] for row in rows]
        if width == 1:
            raise request.error(
                'commas may part columns here; pass `delimiter=` or `format="text"`'
            )
    if all(map(is_tag, ends)) and len(ends) >= PATTERN_LINES:
        return False
    if (
        mostly([x.rpartition("|")[2] in request.known_tags for x in ends if "|" in x])
        and "|" in ends[0]
    ):
        raise request.error(f"{shown(ends[0])} looks like a token and its tag; pass `delimiter=`")
    if not mostly([len(row) == width for row in rows]):
        return True
    if width == 1:
        if not mostly([len(line) > _SENTENCE_LENGTH for line in request.lines]):
            return False
    elif any(map(is_tag, ends)) or (len(ends) > 1 and all(map(schemes.type_of, ends))):
        # Read as columns, a sentence would lose the words between its first and its last.
        if width == 2 or sum(is_tag(word) for row in rows for word in row[1:]) > 1:
            return False
    elif not request.known_tags or not _end_in_other_tags(rows, width):
        return True
    raise request.error(
        f"cannot tell whether lines such as {shown(request.lines[0])} are sentences or tokens; "
        'pass `format="text"` or `format="columns"`. For running text, part its words with spaces '
        'or pass `format="chars"`'
    )


def _end_in_other_tags(rows: list[list[str]], width: int) -> bool:
    """Whether rows end in numbers or capitals, or are pairs with few ends."""
    ends = [row[-1] for row in rows if len(row) == width and any(map(str.isalnum, row[-1]))]
    if len(ends) > 1 and all(x.isupper() or _NUMBER.fullmatch(x) for x in ends):
        return True
    return width == 2 and len(ends) >= PATTERN_LINES and len(set(ends)) < len(ends)


def _separator(request: Request) -> str | None:
    """The one that the most words hold, if nearly all do."""
    found, given = [x for line in request.lines for x in words(line)], request.options.delimiter
    uses = {x: sum(x in word[1:-1] for word in found) for x in ([given] if given else _SEPARATORS)}
    best = max(uses, key=uses.__getitem__)
    return best if uses[best] > _SHARE * len(found) else None


def _sentences(lines: Iterable[Line], is_column: bool) -> Iterator[Words]:
    """One word a line is a column, whose sentences end at blank lines."""
    rows = ((number, words(line)) for number, line, _ in lines)
    for is_run, group in groupby(rows, lambda row: is_column and len(row[1]) == 1):
        if not is_run:
            yield from (([number] * len(found), found) for number, found in group if found)
        elif run := list(group):
            yield [number for number, _ in run], [word for _, (word,) in run]


def _retagged(lines: list[Line], fields: list[str], places: range, tags: Sequence[str]) -> str:
    labelled = (x for x in places if fields[x] != NO_LABEL)
    return replaced(lines, fields, dict(zip(labelled, tags, strict=True)))
