"""What a model may remember of its training text, which can hold people's names and numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from ._pieces import unaccented

# A word, or any part or pair of words, that comes fewer times is stored in no form. A hash would
# not hide it: whoever has the model can hash every name or number that there is.
# At 3, the default model finds names worse by about a point of F1.
MIN_COUNT = 2

_IDENTIFIER = re.compile(r"(?:\d\D*){5}|\w@\w")
_SYMBOL = re.compile(r"[^\w.,:/@()'\u2019+-]")  # not what parts a number, a name or an address
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d_]")


def is_identifier(token: str) -> bool:
    """A long number or an e-mail address, which belongs to someone however often it comes."""
    return bool(_IDENTIFIER.search(token))


def shape_betrays(token: str, count: int) -> bool:
    """A shape keeps every mark, and so spells much of a rare password, or all of a row of emoji."""
    if count >= MIN_COUNT or len(token) < 2 or token.isalnum():
        return False
    return not any(map(str.isalnum, token)) or len(_SYMBOL.findall(unaccented(token))) > 1


def countable(sentences: Iterable[Sequence[str]]) -> list[list[str]]:
    """The text in which each identifier comes once, and after that as a blank of its shape.

    A token that even its shape would give away is a blank of no shape.
    """
    rows = list(map(list, sentences))
    counts = Counter(chain.from_iterable(rows))
    if betrayed := {token for token, count in counts.items() if shape_betrays(token, count)}:
        rows = [["x" if token in betrayed else token for token in row] for row in rows]
    identifiers = set(filter(is_identifier, counts))
    seen: set[str] = set()
    for row in rows:
        for place, token in () if identifiers.isdisjoint(row) else enumerate(row):
            if token in identifiers and token.lower() in seen:
                row[place] = _DIGIT.sub("0", _LETTER.sub("x", token))
            seen.add(token.lower())
    return rows
