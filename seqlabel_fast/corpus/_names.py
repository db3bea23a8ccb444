"""What the names in a header or a record mean, and what cells look like."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from seqlabel_fast import schemes

TOKEN = ("tokens?", "words?", "(form|text|char|character)s?")
TEXT = ("text", "data", r"(\w+_)?(text|content|sentence)")
GOLD = "(gold|true).*"
TAG = r"(?!pred|guess)(\w+[ _-])?(tag|label)s?"
TASK = "[ux]?pos|ner?|iob2?|bio|chunk|entit(y|ies)"  # these may be tags too
PREDICTED = ("predicted", r"(pred(icted|ictions?)?|guess(ed)?)([ _-].*)?|\w+[ _-]predictions?")
_ID = "[ _.-]?(id|idx|index|no|nr|num|number|#)?"
SENTENCE, DOCUMENT = f"sent(ence)?{_ID}", f"doc(ument)?{_ID}"
# A list or a dict as JSON, Python or NumPy writes it.
LIST = re.compile(r"""\[\s*(\]|(['"\[{(]|-?\d|np\.).*\])|\{['"].*(\]|\)|None)\}+""", re.DOTALL)


@lru_cache(maxsize=1024)
def matching(names: tuple[str, ...], *patterns: str) -> tuple[str, ...]:
    """Those that match the first pattern that any does."""
    found = (tuple(x for x in names if re.fullmatch(y, str(x), re.IGNORECASE)) for y in patterns)
    return next(filter(None, found), ())


def are_headings(fields: Sequence[str]) -> bool:
    names = tuple(map(str.strip, fields))
    tags = (GOLD, TAG, *PREDICTED)
    if names[1:] and matching(names, *TOKEN):
        has_ids = matching(names[:-1], "id") or matching(names, SENTENCE)
        return bool(has_ids or matching(names, *tags) or matching(names[-1:], TASK))
    return bool(matching(names[1:][-1:], "gold|pred(icted|iction)?|" + TAG))


def is_label(word: str) -> bool:
    """On its own evidence. Sentences too end in "E-mail" or "I-95"."""
    return word == "O" or schemes.type_of(word).isupper()


def looks_like_tag(word: str) -> bool:
    return word.isupper() or word.lstrip("-").isdecimal() or word[1:2] == "-"


def holds_spans(column: Iterable[str]) -> bool:
    return mostly(field == "O" or schemes.type_of(field) for field in column)


def mostly(answers: Iterable[object]) -> bool:
    counts = Counter(map(bool, answers))
    return counts[True] > counts[False]
