"""What a model may remember of its training text, which can hold people's names and numbers."""

import re
from collections.abc import Iterable, Sequence

# A word, or any part or pair of words, that comes fewer times is stored in no form. A hash would
# not hide it: whoever has the model can hash every name or number that there is.
# At 3, the default model finds names worse by about a point of F1.
MIN_COUNT = 2

_IDENTIFIER = re.compile(r"(?:\d\D*){5}|\w@\w")
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d_]")


def is_identifier(token: str) -> bool:
    """A long number or an e-mail address, which belongs to someone however often it comes."""
    return bool(_IDENTIFIER.search(token))


def countable(sentences: Iterable[Sequence[str]]) -> list[list[str]]:
    """The text in which each identifier comes once, and after that as a blank of its shape."""
    rows = list(map(list, sentences))
    identifiers = set(filter(is_identifier, set().union(*rows)))
    seen: set[str] = set()
    for row in rows:
        for place, token in () if identifiers.isdisjoint(row) else enumerate(row):
            if token in identifiers and token.lower() in seen:
                row[place] = _DIGIT.sub("0", _LETTER.sub("x", token))
            seen.add(token.lower())
    return rows
