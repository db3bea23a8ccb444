"""CoNLL-U, and CoNLL-U Plus, which names its own columns. The tokens are the syntactic words."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from seqlabel_fast import schemes

from ._columns import Columns, blocks, last_place
from ._document import Sentence
from ._names import mostly
from ._reading import BOUNDARY, Column, Need, Reading
from ._source import BLANKS, Line, Rows, plain_character, shown, words

_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_NUMBER = re.compile(r"[0-9]+([-.][0-9]+)?")  # also a multiword range or an empty node


def conllu(reading: Reading) -> Iterator[Sentence]:
    options, names = reading.options, reading.declared or _NAMES
    sample = [fields for *_, fields in reading.rows if len(fields) == len(names)]

    def field(column: Column) -> tuple[int, str]:
        """Its place, and the key if it is one of that column's ``key=value`` pairs."""
        name, _, key = str(column).casefold().partition(":")
        if key and name in ("misc", "feats") and f"{name}:{key}" not in names:
            return field(name)[0], key
        return reading.index_of(column, len(names), names), ""

    def values(cells: list[str], place: int, key: str = "") -> list[str]:
        column = cells[place :: len(names)]
        if not key:
            return column
        if any(found := list(map(_pair(key).search, column))):
            unseen.discard((place, key))
        return [x[1] if x else "O" if names[place] == "misc" else "_" for x in found]

    def locate(lines: list[Line]) -> list[tuple[int, int]]:
        (place, key), *others = tags[0]
        if others:
            raise reading.error(lines[0][0], "cannot rewrite tags that take several columns")
        start, end = last_place(lines, _split(lines[0][1])[: place + 1])
        pairs = _pair(key).finditer(lines[0][2][start:end]) if key else None
        return [(start + x.start(1), start + x.end(1)) for x in pairs] if pairs else [(start, end)]

    word, gold, *predicted = reading.named_columns(names)
    token, _ = field(options.token_column or word or 1 + (names[0] == "id"))
    chosen = [options.tag_column or gold or _default_tags(reading, names, token, sample)]
    chosen += [_predicted_column(reading, x) for x in predicted]
    # A tag may join several columns, as upos+feats does.
    tags = [[field(y) for y in (x.split("+") if isinstance(x, str) else [x])] for x in chosen if x]
    features = list(map(field, options.feature_columns))
    unseen = {x for parts in tags for x in parts if x[1]}
    for place, key in tags[0][:1] if tags else ():
        seen, name = " ".join({row[place] for row in sample}), names[place]
        if name == "misc" and not key and (pair := re.search(r"(\w+)=[BIESMLU][-_]", seen)):
            advice = f'for one key, pass `tag_column="misc:{pair[1].casefold()}"`'
            raise reading.refusal(f"MISC holds more than tags; {advice}")
        if seen == "_" and name in _NAMES and not key:  # others may mark only some words
            if reading.need is not Need.TOKENS:
                raise reading.refusal(f"{name.upper()} holds only '_'; see `tag_column=`")
            tags = []
    reading.layout, reading.locate = "conllu", locate
    for lines, cells in blocks(_rows(reading, names, token)):
        columns = []
        for first, *others in tags:
            column = values(cells, *first)
            # Every word has a UPOS, whereas a treebank may leave out some words' XPOS.
            if names[first[0]] == "upos" and "_" in column:
                raise reading.error(lines[column.index("_")], "expected a UPOS tag, got '_'")
            for more in (values(cells, *x) for x in others):
                column = [a if b == "_" else f"{a}|{b}" for a, b in zip(column, more, strict=True)]
            columns.append(column)
        tokens = values(cells, token)
        yield reading.sentence(lines, tokens, columns, [values(cells, *x) for x in features])
    for place, key in unseen:
        cause = f"no word has {shown(key)} in its {names[place].upper()} column"
        raise reading.refusal(f"{cause}; choose another with `tag_column=`")


def iob2(reading: Reading) -> Columns:
    """Universal NER: a number, the token, its tag, and two more columns."""
    return Columns(reading, [2, 3, _predicted_column(reading)] if reading.width > 2 else [2, 3])


def is_conllu(reading: Reading) -> bool:
    """With no ids, or with a tagger's output added, it is columns like any other."""
    if names := reading.declared:
        return "id" in names and reading.usual_width() <= len(names)
    width = _numbered_width(reading)
    return width == len(_NAMES) or (reading.suffix == ".conllu" and width > 3)


def is_iob2(reading: Reading) -> bool:
    is_tag = schemes.is_span_label
    fits = (len(x) == 5 and is_tag(x[2]) and not is_tag(x[-1]) for *_, x in reading.rows)
    return _numbered_width(reading) >= 3 and (reading.suffix == ".iob2" or mostly(fits))


def _rows(reading: Reading, names: Sequence[str], token: int) -> Iterator[Rows]:
    width, id_, is_between = len(names), reading.index_of("id", len(names), names), True
    cells = [plain_character(r"\t") + "+"] * width
    cells[token], cells[id_] = f"(?! ){cells[token]}(?<! )", "(?:[2-9]|[0-9]{2,})"
    plain = re.compile(r"((?:{}(?<! )\r?\n)+)(\r?\n)?".format(r"\t".join(cells)))
    for number, line, _ in reading.lines:
        if id_ == 0 and line[:1] == "#":
            continue
        fields = _split(line)
        word = fields[id_].strip(" ") if len(fields) == width else ""
        if word.isdigit() and (word != "1" or is_between):
            fields[token], is_between = fields[token].strip(" ") or " ", False
            yield [number], fields, False
        elif BOUNDARY.match(line):
            is_between = True
            yield (), [], True
        elif word == "1":
            raise reading.error(number, "expected a blank line before a sentence's first word")
        elif line[0] != "#" and not _WORD_NUMBER.fullmatch(word):
            cause = f"expected CoNLL-U's {width} columns with a word's number, got {shown(line)}"
            raise reading.error(number, f"{cause}; start a title or header with '#'")
        if rows := reading.take(plain, "\t"):
            is_between = rows[2]
            yield rows


def _default_tags(
    reading: Reading, names: Sequence[str], token: int, sample: list[list[str]]
) -> str | None:
    """A project's own last column of span tags, else the only column that can hold tags."""
    taken = {*_NAMES, names[token], *map(str.casefold, reading.feature_names)}
    own = [name for name in names if name not in taken]
    spans = [x for x in own if any(schemes.type_of(row[names.index(x)]) for row in sample)]
    choices = spans if spans == [names[-1]] else own + ["upos"] * ("upos" in names)
    if len(choices) > 1 or (not choices and reading.need is not Need.TOKENS):
        cause = f"cannot tell which of {shown(choices or names)} holds the tags"
        raise reading.refusal(f"{cause}; pass `tag_column=`")
    return choices[0] if choices else None


def _predicted_column(reading: Reading, named: str | None = None) -> Column:
    if not (column := reading.options.predicted_column or named):
        raise reading.refusal("there are no predicted tags; give two files, or `predicted_column=`")
    return column


def _numbered_width(reading: Reading) -> int:
    """That of the first rows if they begin with a word's number, as in Universal Dependencies."""
    is_plain = reading.options.delimiter in (None, "\t") and not reading.splitter.quoted
    is_numbered = mostly(_WORD_NUMBER.fullmatch(x[0].strip()) for *_, x in reading.rows)
    return reading.usual_width() if is_plain and is_numbered else 0


@cache
def _pair(key: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|\|) *{re.escape(key)}=([^|]*)", re.IGNORECASE)


def _split(line: str) -> list[str]:
    """Editors turn tabs into spaces."""
    return line.rstrip(BLANKS).split("\t") if "\t" in line else words(line)
