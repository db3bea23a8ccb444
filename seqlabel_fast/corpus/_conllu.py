"""CoNLL-U and CoNLL-U Plus, which names its own columns. The tokens are the syntactic words."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seqlabel_fast import schemes
from seqlabel_fast.corpus._columns import require_predicted_column
from seqlabel_fast.corpus._document import Sentence
from seqlabel_fast.corpus._format import Column, Format, Need, Request, replaced
from seqlabel_fast.corpus._roles import named_columns
from seqlabel_fast.corpus._rows import is_boundary, mostly, usual_width, words
from seqlabel_fast.corpus._source import BLANKS, Line, shown

_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_DECLARATION = re.compile(r"#\s*global\.columns\s*=(.*\S.*)")
_WORD_NUMBER = re.compile(r"[0-9]+([-.][0-9]+)?")  # also a multiword range or an empty node
_ABSENT = "_"


class _Field(NamedTuple):
    """A column, or with `key` one of its ``key=value`` pairs, which is `default` where absent."""

    place: int
    key: str = ""
    default: str = _ABSENT

    def of(self, rows: Sequence[list[str]]) -> list[str]:
        values = [row[self.place] for row in rows]
        return [_pairs(x).get(self.key, self.default) for x in values] if self.key else values


def numbered_rows(request: Request) -> list[list[str]]:
    """The first rows, if they begin with a word's number as those of Universal Dependencies do."""
    is_plain = request.options.delimiter in (None, "\t") and not request.splitter.quoted
    is_numbered = is_plain and mostly([_WORD_NUMBER.fullmatch(x[0].strip()) for x in request.rows])
    return request.rows if is_numbered else []


def is_conllu(request: Request) -> bool:
    """With a tagger's output added, it is columns like any other."""
    names, width = _declared_names(request), usual_width(numbered_rows(request))
    if names and usual_width(request.rows) > len(names) and width != len(_NAMES):
        return False
    if names and request.need is Need.PREDICTIONS:
        return not (set(names[-2:]).isdisjoint(_NAMES) or named_columns(names, request.need)[-1])
    return bool(names) or width == len(_NAMES) or (request.source.suffix == ".conllu" and width > 3)


class Conllu(Format):
    has_features = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        require_predicted_column(request)
        options = self.options
        names = self.columns = _declared_names(request) or _NAMES
        self._id = names.index("id") if "id" in names else None
        self._sample = [x for x in request.rows if len(x) == len(names)]
        form = "form" if "form" in names else named_columns(names, Need.TOKENS)[0]
        self._token = self._field(options.token_column or form or 1 + (names[0] == "id")).place
        chosen = [options.tag_column or self._default_tag_column()]
        chosen += [options.predicted_column] * (self.need is Need.PREDICTIONS)
        # A tag may join several columns, as upos+feats does.
        parts = [x.split("+") if isinstance(x, str) else [x] for x in chosen if x]
        self._tags = [[self._field(x) for x in each] for each in parts]
        self._features = list(map(self._field, options.feature_columns))
        self._unseen = {x for each in self._tags for x in each if x.key}
        self._has_tags: bool | None = None  # the first sentence decides

    def parse(self) -> Iterator[Sentence]:
        lines: list[int] = []
        rows: list[list[str]] = []
        for number, line, _ in self.source:
            if not line[:1].isalnum() and is_boundary(line):
                if rows:
                    yield self._sentence(lines, rows)
                lines, rows = [], []
            elif fields := self._word(number, line, starts_sentence=not rows):
                lines.append(number)
                rows.append(fields)
        if rows:
            yield self._sentence(lines, rows)
        for place, key, _ in self._unseen:
            cause = f"no word has {shown(key)} in its {self.columns[place].upper()} column"
            raise self.request.error(f"{cause}; choose another with `tag_column=`")

    def retag(self, lines: list[Line], tags: Sequence[str]) -> str:
        (place, key, _), *others = self._tags[0]
        if others:
            raise self.source.error(lines[0][0], "cannot rewrite tags that take several columns")
        fields, text = _split(lines[0][1]), tags[0]
        if key:
            pairs = [x.partition("=") for x in fields[place].strip().split("|")]
            text = "|".join(a + b + (text if a.casefold() == key else c) for a, b, c in pairs)
        return replaced(lines, fields, {place: text})

    def _word(self, number: int, line: str, *, starts_sentence: bool) -> list[str] | None:
        fields, width = _split(line), len(self.columns)
        if line[0] == "#":  # which may also be a token, where that comes first
            is_tagged = not starts_sentence or self.is_likely(fields[-1])
            if self._token or not ("\t" in line or (len(fields) == width and is_tagged)):
                return None
        word = "0" if self._id is None else fields[self._id % len(fields)].strip(" ")
        if not _WORD_NUMBER.fullmatch(word):
            cause = f"expected a word's number, got {shown(word)}; start a title or header with '#'"
            raise self.source.error(number, cause)
        if len(fields) != width:
            cause = f"expected CoNLL-U's {width} columns, got {len(fields)}: {shown(line)}"
            raise self.source.error(number, cause)
        if word == "1" and not starts_sentence:
            raise self.source.error(number, "expected a blank line before a sentence's first word")
        return fields if word.isdigit() else None

    def _sentence(self, lines: list[int], rows: list[list[str]]) -> Sentence:
        if self._has_tags is None:
            self._has_tags = bool(self._tags) and self._holds_tags(self._tags[0][0], lines, rows)
        self._unseen -= {x for x in self._unseen if any(x._replace(default="").of(rows))}
        columns = []
        for first, *others in self._tags if self._has_tags else ():
            tags = first.of(rows)
            # Every word has a UPOS, whereas a treebank may leave out some words' XPOS.
            if self.columns[first.place] == "upos" and _ABSENT in tags:
                raise self.source.error(lines[tags.index(_ABSENT)], "expected a UPOS tag, got '_'")
            for values in (x.of(rows) for x in others):
                tags = [
                    a if b == _ABSENT else f"{a}|{b}" for a, b in zip(tags, values, strict=True)
                ]
            columns.append(tags)
        tokens = [row[self._token].strip(" ") or " " for row in rows]
        return self.assemble(lines, tokens, columns, [x.of(rows) for x in self._features])

    def _default_tag_column(self) -> str | None:
        """A project's own last column of span tags, else the only column that can hold tags."""
        taken = {*_NAMES, self.columns[self._token], *map(str.casefold, self.feature_names)}
        own = [name for name in self.columns if name not in taken]
        spans = [x for x in own if any(map(schemes.type_of, self._field(x).of(self._sample)))]
        choices = (
            spans if spans == [self.columns[-1]] else own + ["upos"] * ("upos" in self.columns)
        )
        if len(choices) > 1 or (not choices and self.need is not Need.TOKENS):
            cause = f"cannot tell which of {shown(choices or self.columns)} holds the tags"
            raise self.request.error(f"{cause}; pass `tag_column=`")
        return choices[0] if choices else None

    def _field(self, column: Column) -> _Field:
        name, _, key = str(column).casefold().partition(":")
        if key and name in ("misc", "feats") and str(column).casefold() not in self.columns:
            return _Field(self._field(name).place, key, "O" if name == "misc" else _ABSENT)
        return _Field(self.request.index_of(column, len(self.columns), self.columns))

    def _holds_tags(self, field: _Field, lines: list[int], rows: list[list[str]]) -> bool:
        name = self.columns[field.place]
        values = field.of(self._sample) if name == "misc" and not field.key else []
        if keys := [key for x in values for key, tag in _pairs(x).items() if schemes.type_of(tag)]:
            cause = f'MISC holds more than tags; for one key, pass `tag_column="misc:{keys[0]}"`'
            raise self.source.error(lines[0], cause)
        # A project's own column may mark only some words.
        if field.key or name not in _NAMES or {*field.of(rows), *values} != {_ABSENT}:
            return True
        if self.need is Need.TOKENS:
            return False
        cause = f"the {name.upper()} column holds only '_'; choose another with `tag_column=`"
        raise self.source.error(lines[0], cause)


def _declared_names(request: Request) -> Sequence[str]:
    matches = (_DECLARATION.match(line) for _, line, _ in request.source.head)
    return next((match[1].casefold().split() for match in matches if match), ())


def _pairs(field: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in reversed(field.split("|")))
    return {key.strip().casefold(): value for key, _, value in pairs}


def _split(line: str) -> list[str]:
    """Editors turn tabs into spaces."""
    return line.rstrip(BLANKS).split("\t") if "\t" in line else words(line)
