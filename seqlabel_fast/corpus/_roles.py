"""Which column of a table holds what: as chosen, else as headed, else by its place."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import groupby, pairwise

from seqlabel_fast import schemes
from seqlabel_fast.corpus import _rows
from seqlabel_fast.corpus._format import PROBABILITY, Column, Need, Request
from seqlabel_fast.corpus._rows import Row, holds_spans, mostly

_NUMBER = re.compile(r"([0-9]{1,18})([-.][0-9]+)?")
_CHOOSE = "choose the columns with `token_column=` and `tag_column=`"


class Numbering(Enum):
    WORDS = auto()  # 1 2 3 1 2
    RISING = auto()  # 0 5 11 0 4, as offsets and the indices of a data frame go
    SENTENCES = auto()  # 7 7 7 8 8, or s7 on a sentence's first row alone


class Roles:
    """Found from the first rows below any header, which are of one width.

    Attributes:
        token, tags, features: the columns' indices. `tags` has the gold one, then the predicted.
        from_end: those that the user counted from the end, which suits rows of any width.
        breaks: the columns that part sentences.
        parts_by_id: whether a named one does so with no empty row, which then means nothing.
        guesses_tags: whether neither the user nor a header said where the tags are.
        rivals: other columns of span labels, which may be the ones that are meant.
    """

    def __init__(
        self, request: Request, rows: list[Row], header: list[str], defaults: Sequence[Column]
    ) -> None:
        self._request, self._header = request, header
        options, need = request.options, request.need
        self.columns = list(zip(*([x.strip() or x for x in row[2]] for row in rows), strict=True))
        self._adjacent = [b[0] == a[0] + 1 for a, b in pairwise(rows)]
        self.from_end: set[int] = set()
        self.features = list(map(self._index, options.feature_columns))
        self.breaks = self._sentence_columns()
        self.parts_by_id = any(b not in ("", a) for x in self.breaks for a, b in self._pairs(x))

        chosen = [options.token_column, options.tag_column, options.predicted_column]
        named = defaults or named_columns(header, need)
        wanted = [a or b for a, b in zip(chosen, named, strict=False)]
        token, *tags = (None if x is None else self._index(x) for x in wanted)
        if tags[0] is not None and not options.tag_column:
            is_blank = need is Need.TOKENS and not any(self.columns[tags[0]])
            tags[0] = None if is_blank or tags[0] in self.features else tags[0]
        self.guesses_tags = not any(wanted[1:])
        # Tags in the first column are more often a slip, which `_check` then reports.
        self.token, self.tags = self._place(0 if token is None and 0 in tags else token, tags)
        self.first_tags = self.columns[self.tags[-1]] if self.tags else ()
        self.has_spans = mostly([self._is_span_label(x) for x in self.first_tags])
        others = set(range(len(self.columns))) - {self.token, *self.tags, *self.features}
        is_settled = options.tag_column or named_columns(header, Need.PREDICTIONS)[-1]
        self.rivals = [x for x in others if holds_spans(self.columns[x]) and not is_settled]
        self._check()

    def _is_span_label(self, tag: str) -> bool:
        tag = PROBABILITY.sub("", tag)
        return tag == self._request.options.outside or schemes.is_span_label(tag)

    def _index(self, column: Column) -> int:
        index = self._request.index_of(column, len(self.columns), self._header)
        if isinstance(column, int) and column < 0:
            self.from_end.add(index)
        return index

    def _pairs(self, index: int) -> list[tuple[str, str]]:
        """The values of each two rows that no blank line parts."""
        return [
            x for x, near in zip(pairwise(self.columns[index]), self._adjacent, strict=True) if near
        ]

    def _sentence_columns(self) -> dict[int, Numbering]:
        """One headed ``sentence`` or ``sent`` may instead hold the words, or sentiments."""
        request, header = self._request, self._header
        chosen = request.options.sentence_column
        if not (name := chosen or next(filter(_rows.SENTENCE.fullmatch, header), None)):
            return {}
        if not any(ids := self.columns[self._index(name)]):
            raise request.error(f"the column {name!r} holds no ids")
        runs = [x for x, _ in groupby(filter(None, ids))]
        is_free = not any(map(_rows.TOKEN.fullmatch, header)) and (
            request.has_breaks or len(header) == 2
        )
        are_words = is_free and " " not in "".join(ids) and not all(map(str.isdecimal, runs))
        are_runs = len(set(runs)) == len(runs) < len(ids)
        if not chosen and (are_words or (name == "sent" and request.has_breaks and not are_runs)):
            return {}
        # The sentences of each document may count from 0.
        names = [name, *filter(_rows.DOCUMENT.fullmatch, () if chosen else header)]
        return dict.fromkeys(map(self._index, names), Numbering.SENTENCES)

    def _place(self, token: int | None, tags: list[int | None]) -> tuple[int, list[int]]:
        """The token takes the first free column that numbers nothing, and the tags the last."""
        request, last = self._request, len(self.columns) - 1
        taken = {token, *tags, *self.features, *self.breaks}
        needed = (token is None) + (request.need is not Need.TOKENS) * tags.count(None)
        free = [x for x in range(last + 1) if x not in taken]
        if len(filled := [x for x in free if any(self.columns[x])]) >= needed:
            free = filled
        is_parted = bool(self.breaks) or request.has_breaks
        while len(free) > needed and free[0] < (last if token is None else token):
            column, following = self.columns[free[0]], self.columns[free[0] + 1]
            if token is None and mostly(
                [request.is_tag(x) or schemes.type_of(x) for x in following]
            ):
                break
            kind = _numbering(column, self._pairs(free[0]))
            are_numbers = kind or (column[1:] and mostly(list(map(str.isdecimal, column))))
            if token is None and are_numbers and kind is not Numbering.WORDS:
                cause = f"column {free[0] + 1} may hold the tokens, or number rows or sentences"
                raise request.error(f"{cause}; pass `token_column=` or `sentence_column=`")
            if kind is None:
                break
            self.breaks |= {} if is_parted else {free[0]: kind}
            free.pop(0)
        token = (free or [0])[0] if token is None else token
        free = [index for index in free if index > token]
        if request.need is Need.TOKENS and tags == [None] and not free:
            return token, []
        # With none left, one that `_check` will find taken twice.
        placed = [(free or [last]).pop() if x is None else x for x in reversed(tags)][::-1]
        if self.from_end & set(tags):
            self.from_end |= set(placed) - set(tags)
        return token, placed

    def _check(self) -> None:
        options, error = self._request.options, self._request.error
        if len(set(self.tags)) < len(self.tags) and not options.predicted_column:
            cause = f"expected gold and predicted tags, got only column {self.tags[0] + 1}"
            raise error(f"{cause}; give two files, or `predicted_column=`")
        indices = [self.token, *self.tags, *self.features, *self.breaks]
        if len(set(indices)) < len(indices):
            cause = f"expected different columns for each purpose, got {[i + 1 for i in indices]}"
            raise error(f"{cause}; {_CHOOSE}")
        tokens = self.columns[self.token]
        if mostly([not token for token in tokens]):
            raise error(f"the tokens' column is mostly empty; {_CHOOSE}")
        if options.token_column is None:
            if sum(len(token.split()) for token in tokens) > 2 * len(tokens):
                cause = "each row would be one token, but they look like whole sentences"
                raise error(f"{cause}; if they are tokens, name their column with `token_column=`")
            if self.tags and not self.has_spans and holds_spans(tokens) and len(set(tokens)) > 1:
                raise error(f"the tokens look like tags; {_CHOOSE}")
        if self.tags and self.guesses_tags:
            if self.rivals and not self.has_spans:
                cause = f"column {self.tags[0] + 1} has plain tags, and column {self.rivals[0] + 1}"
                raise error(f"{cause} has span tags; choose one with `tag_column=`")
            if (
                sum(bool(PROBABILITY.search(x[0])) for x in self.columns[-2:])
                == 2
                < len(self.columns)
            ):
                cause = "several columns hold a tag with its probability"
                raise error(f"{cause}; choose with `tag_column=` and `predicted_column=`")


def named_columns(header: Sequence[str], need: Need) -> list[str | None]:
    """Those of the token, of its tag and of the predicted tag, where the header names them."""
    token = next(filter(_rows.TOKEN.fullmatch, header), None)
    predicted = list(filter(_rows.PREDICTED.fullmatch, header))
    # The last of these wins. Beside predictions, a column such as "label" or "ner" is the gold one.
    headings = [_rows.GOLD] if need is Need.PREDICTIONS else [_rows.TAG]
    headings = [_rows.TASK, _rows.TAG, _rows.GOLD] if predicted else headings
    gold = [x for y in headings for x in header if y.fullmatch(x) and x not in predicted]
    if need is Need.PREDICTIONS:
        return [token, [None, *gold][-1], [None, *predicted][-1]]
    return [token, [None, *gold, *(predicted if need is Need.PREDICTED_TAGS else ())][-1]]


def _numbering(column: Sequence[str], pairs: list[tuple[str, str]]) -> Numbering | None:
    if not (column[0] and pairs and _nearly_all([re.search("[0-9]", x) for x in column if x])):
        return None
    repeats = [after in ("", before) for before, after in pairs]
    if _nearly_all(list(map(_NUMBER.fullmatch, column))):
        steps = [(number_in(before), number_in(after)) for before, after in pairs]
        if number_in(column[0]) <= 1 and _nearly_all([b == a + 1 or a != b <= 1 for a, b in steps]):
            return Numbering.WORDS
        if _nearly_all([b >= a or b <= 1 for a, b in steps]):
            return (
                Numbering.RISING if _nearly_all([not x for x in repeats]) else Numbering.SENTENCES
            )
    return Numbering.SENTENCES if 2 * sum(repeats) >= len(pairs) else None


def _nearly_all(answers: Sequence[object]) -> bool:
    """A slip on one line in ten must not turn numbers into tokens."""
    return sum(not answer for answer in answers) <= len(answers) // 10


def number_in(field: str) -> int:
    match = _NUMBER.fullmatch(field)
    return int(match[1]) if match else -1
