"""A sentence a line: words with their tags joined on, tags alone, or words alone."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, zip_longest
from typing import Any

from seqlabel_fast import schemes

from ._columns import last_place
from ._document import NO_TOKEN, Sentence
from ._names import are_headings, mostly
from ._reading import NO_LABEL, PATTERN_LINES, Need, Reading
from ._source import BLANKS, WORD, Line, Source, shown, words

_SEPARATORS = "/_|\\:"
_SHARE = 0.75  # of the first words hold the separator; in two columns, one's half may
_USES = 5  # of each tag on average, at the least
_SENTENCE_LENGTH = 12  # characters; a column of longer "tokens" is likely unsegmented text


def inline(reading: Reading) -> Iterator[Sentence]:
    """``Mira/NNP sings/VBZ``, or ``Mira_NNP``."""
    options, separator = reading.options, reading.options.delimiter or _separator(reading) or "/"
    counts = [x.count(separator) for line in reading.first_lines for x in words(line)]
    width = 1 + min(filter(None, counts), default=1)  # a word may hold the separator too
    if not options.format and len(counts) >= PATTERN_LINES and mostly(x >= width for x in counts):
        cause = f"most words hold {separator!r} more than once, as if no space stood between them"
        raise reading.refusal(f'{cause}; separate them with spaces, or pass `format="inline"`')
    if width < reading.width:
        raise reading.refusal("each word has one tag; give gold and predicted as two files")
    tags = [options.tag_column or -1]
    if reading.need is Need.PREDICTIONS:
        tags = [options.tag_column or -2, options.predicted_column or -1]
    chosen = [options.token_column or 1, *tags, *options.feature_columns]
    indices = [reading.index_of(x, width) for x in chosen]

    def fields(number: int, word: str) -> list[str]:
        if len(found := word.rsplit(separator, width - 1)) < width or not all(found):
            example = separator.join(["word", *["TAG"] * (width - 1)])
            raise reading.error(number, f"expected each word as {example}, got {shown(word)}")
        return found

    def locate(lines: list[Line]) -> Iterator[tuple[int, int]]:
        for word in WORD.finditer(lines[0][2].rstrip("\r\n")):
            start, end = last_place([(0, "", word[0])], fields(0, word[0])[: indices[1] + 1])
            yield word.start() + start, word.start() + end

    reading.locate = locate
    for lines, found in _sentences(reading.lines, len(counts) == len(reading.first_lines) > 1):
        rows = list(map(fields, lines, found))
        tokens, *columns = ([row[index] for row in rows] for index in indices)
        yield reading.sentence(lines, tokens, columns[: len(tags)], columns[len(tags) :])


def tags(reading: Reading) -> Iterator[Sentence]:
    """Their words may be in a file of the same shape."""
    if reading.need is Need.PREDICTIONS:
        raise reading.refusal("the file holds only tags; give gold and predicted as two files")
    reading.locate = lambda lines: (x.span() for x in re.finditer(r"[^\s\ufeff]+", lines[0][2]))
    is_column = all(len(words(line)) == 1 for line in reading.first_lines)
    tagged = _sentences(reading.lines, is_column)
    if reading.options.token_file is None:
        yield from (reading.sentence(lines, [NO_TOKEN] * len(x), [x]) for lines, x in tagged)
        return
    other = Source(reading.options.token_file, reading.encoding)
    with other.open():
        both: Any = zip_longest(tagged, _sentences(other.lines, is_column), fillvalue=([], []))
        for (lines, found), (theirs, tokens) in both:
            if len(found) != len(tokens):
                place = f"at {other.name}:{theirs[0]}" if tokens else f"after {other.name} ends"
                cause = f"got {len(found)} tags for the {len(tokens)} words {place}"
                raise reading.error((lines or theirs)[0], cause)
            yield reading.sentence(lines, tokens, [found])


def text(reading: Reading) -> Iterator[Sentence]:
    """Tokens between spaces, or in the format ``chars`` a token a character."""
    if reading.need is not Need.TOKENS:
        raise reading.error(1, "expected tags, but the formats text and chars hold none")
    format = reading.options.format
    for number, line, _ in reading.lines:
        tokens = [x for x in line if x not in BLANKS] if format == "chars" else words(line)
        if format is None and any(len(token.split()) > 1 for token in tokens):
            cause = "a token holds white space other than spaces and tabs"
            raise reading.error(number, f'{cause}; to keep it whole, pass `format="text"`')
        yield Sentence(tokens, None, None, [number] * len(tokens))


def is_inline(reading: Reading) -> bool:
    separator, rows = _separator(reading), list(map(words, reading.first_lines))
    if separator is None or reading.splitter.quoted or reading.splitter.delimiter == "\t":
        return False
    is_list = all(sum(separator in word for word in row) < 2 for row in rows)
    are_pairs = reading.has_breaks and len(rows) > 2 and all(len(row) == 2 for row in rows)
    if is_list and (separator == "|" or reading.options.delimiter):
        return False  # columns, with their delimiter
    if are_pairs or mostly(schemes.is_span_label(row[-1]) for row in rows):
        return False  # columns, with tags such as N_NNP or B_LOC
    # Where tags may be absent, so may these be words such as TCP/IP.
    ends = [word.rpartition(separator)[2] for row in rows for word in row]
    are_tags = mostly(reading.is_tag(x) or (x == x.upper() and not is_list) for x in ends)
    are_tags |= not is_list and len(ends) > _USES * len(set(ends))
    return reading.need is not Need.TOKENS or reading.options.single_tokens or are_tags


def are_tags(reading: Reading) -> bool:
    """Lines of one width may instead be columns of gold and predicted tags."""
    options, rows = reading.options, list(map(words, reading.first_lines))
    if options.token_file or not rows or _is_table(reading):
        return bool(options.token_file)
    found, widths = set().union(*rows) - {options.outside, NO_LABEL}, set(map(len, rows))
    if reading.need is Need.TOKENS:
        if len(found) > 1 and all(map(schemes.type_of, found)) and options.outside in chain(*rows):
            raise reading.refusal("the file holds only tags; give its words with `token_file=`")
        return False
    are_ids = options.labels is not None and all(map(str.isdecimal, found))
    are_types = len(widths) > 1 and mostly(row[0] == options.outside for row in rows)
    # Tokens such as I and O may begin rows, and gold tags may stand in for tokens to be scored.
    are_tokens = reading.width > 2 or not any(schemes.type_of(row[0]) for row in rows)
    is_spelt = are_ids or are_types or all(map(schemes.is_span_label, found))
    if not is_spelt or (widths == {reading.width} and are_tokens):
        return False
    is_pattern = reading.has_breaks or len(rows) >= PATTERN_LINES
    is_regular = is_pattern and len(widths) == 1 and widths != {1}
    if is_regular and not are_ids:
        advice = 'pass `format="tags"` for a sentence a line, or else `format="columns"`'
        raise reading.refusal(f"the tokens look like tags; {advice}")
    return not is_regular


def is_text(reading: Reading) -> bool:
    """Where tags may be absent, lines of words are sentences unless they end in tags."""
    splitter, is_tag, lines = reading.splitter, reading.is_tag, reading.first_lines
    if reading.need is not Need.TOKENS or _is_table(reading) or splitter.delimiter == "\t":
        return False
    ends = [fields[-1] for *_, fields in reading.rows]
    is_csv = splitter.quoted and ends and are_headings(reading.rows[0][2])
    if not lines or is_csv or (splitter.quoted and mostly(map(is_tag, ends))):
        return False
    rows = list(map(words, lines))  # any commas are the text's own
    width, ends = sorted(map(len, rows))[len(rows) // 2], [row[-1] for row in rows]
    if len(ends) >= PATTERN_LINES and all(map(is_tag, ends)):
        return False
    if not mostly(len(row) == width for row in rows):
        return True
    if width == 1:
        is_joined = mostly("|" in x and is_tag(x.rpartition("|")[2]) for x in ends)
        if splitter.quoted or is_joined:
            raise reading.refusal('these may be columns; pass `delimiter=` or `format="text"`')
        if not mostly(len(line) > _SENTENCE_LENGTH for line in lines):
            return False
    elif any(map(is_tag, ends)) or (ends[1:] and all(map(schemes.type_of, ends))):
        # Read as columns, a sentence would lose the words between its first and its last.
        if width == 2 or sum(is_tag(word) for row in rows for word in row[1:]) > 1:
            return False
    else:  # Tags of another kind are numbers or capitals, or make pairs with few ends.
        ends = [x for x in ends if any(map(str.isalnum, x))]
        are_few = width == 2 and len(ends) >= PATTERN_LINES and len(set(ends)) < len(ends)
        if not (are_few or (ends[1:] and all(x.isupper() or x[-1].isdigit() for x in ends))):
            return True
    raise reading.refusal(
        f"cannot tell whether lines such as {shown(lines[0])} are sentences or tokens; "
        'pass `format="text"` or `format="columns"`. For running text, separate its words with '
        'spaces or pass `format="chars"`'
    )


def _is_table(reading: Reading) -> bool:
    """Whether the options or the file's name say that it has columns."""
    options = reading.options
    chosen = options.token_column, options.tag_column, options.sentence_column, options.delimiter
    return any(chosen) or bool(options.feature_columns) or reading.suffix == ".csv"


def _separator(reading: Reading) -> str | None:
    """The one that the most words hold, if nearly all do."""
    found, given = words(" ".join(reading.first_lines)), reading.options.delimiter
    uses = {x: sum(x in word[1:-1] for word in found) for x in ([given] if given else _SEPARATORS)}
    best = max(uses, key=uses.__getitem__)
    return best if uses[best] > _SHARE * len(found) else None


def _sentences(lines: Iterable[Line], is_column: bool) -> Iterator[tuple[list[int], list[str]]]:
    """Each one's words and their lines. One word a line is a column, with blank lines between."""
    rows = ((number, words(line)) for number, line, _ in lines)
    for is_run, group in groupby(rows, lambda row: is_column and len(row[1]) == 1):
        if not is_run:
            yield from (([number] * len(found), found) for number, found in group if found)
        elif run := list(group):
            yield [number for number, _ in run], [word for _, (word,) in run]
