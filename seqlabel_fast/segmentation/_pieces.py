"""Unicode's words (UAX #29), which are the pieces that a corpus's habits join or cut further."""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

# Between white space, controls, and the invisible marks that editors and web pages leave in text.
RUN = re.compile(
    r"[^\s\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]+"
)
LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_LONGEST_ENDING = 6  # characters whose kinds tell an abbreviation, with its stop
LONGEST_CONTEXT = 8  # characters of a suffix, or of the last word of a sentence
# Digits, and the letters and accents of scripts that use spaces. In others, words touch a link.
_SPACED = r"a-z0-9\xc0-\u05ff\u0620-\u06d3\u0900-\u0963\u0966-\u0dff\u1e00-\u1fff"
_DOMAIN = rf"[{_SPACED}_-]{{1,63}}\."
# The repeats are bounded, or a long run that holds no link would take quadratic time.
LINK = re.compile(
    rf"(?<![{_SPACED}])(?:(?:https?://|ftp://|www\.)[{_SPACED}!#-;=?-~]*[{_SPACED}_/=]"
    rf"|[{_SPACED}_][{_SPACED}_.+-]{{0,63}}@(?:{_DOMAIN}){{1,9}}[a-z]{{2,24}}(?![{_SPACED}]))",
    re.ASCII | re.IGNORECASE,
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ALPHANUMERIC = re.compile(r"[^\W_]+")
_INNER_MARK = re.compile(r"([.,:;_'\u2019])")  # those that Unicode keeps inside a word
_REPEATS = re.compile(r"(\W)\1{2,}")
_STACKING = frozenset(".!?-*_=+~<>`'\u2018\u2019\u2014\u2026")  # ... and !!, but not ))


@cache
def library() -> Any:
    """Imported on first use, so that `make gpu` can check the kernels without it."""
    import unicode_segmentation_rs

    return unicode_segmentation_rs


def encodable(text: str) -> str:
    """The same length, without the lone surrogates that JSON can hold and UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)


def characters(run: str) -> list[str]:
    """As a reader sees them: a letter with its accents, or a whole emoji."""
    return list(run) if run.isascii() else library().graphemes(run, True)


def pieces(run: str, keep_links: bool) -> list[str]:
    """Unicode's words and marks, in which a row of dots or dashes is one. They join to `run`."""
    if len(run) == 1 or (run.isascii() and run.isalnum()):
        return [run]
    found, position = [], 0
    for link in LINK.finditer(run) if keep_links else ():
        found += [*_words(run[position : link.start()]), link[0]]
        position = link.end()
    return found + _words(run[position:])


def _words(run: str) -> list[str]:
    found: list[str] = []
    for word, repeats in groupby(library().split_word_bounds(run)):
        row = list(repeats)
        found += ["".join(row)] if word in _STACKING else row
    return found


def atoms(piece: str) -> list[str]:
    """A piece cut at each of its marks."""
    if piece[0] in _STACKING and not piece.strip(piece[0]):
        return list(piece)
    return [atom for atom in _INNER_MARK.split(piece) if atom]


def folded(token: str) -> str:
    return unicodedata.normalize("NFC", token).lower().replace("\u2019", "'")


def unaccented(token: str) -> str:
    """Without the accents and vowel signs that combine with a letter, and are none to Python."""
    if token.isascii() or token.isalpha():
        return token
    return "".join(x for x in token if unicodedata.category(x) not in ("Mn", "Mc"))


def touch(before: str, after: str) -> bool:
    """Whether two pieces meet letter to letter, as in a script without spaces."""
    return unaccented(before)[-1:].isalnum() and after[0].isalnum()


@lru_cache(maxsize=4096)
def shape(token: str) -> str:
    """``a`` for a word, ``X`` or ``x`` for one letter and ``0`` for a number: U.S. is ``X.X.``"""
    token = unaccented(token)
    if len(token) > 1 and token.isalpha():
        return "a"
    return _REPEATS.sub(r"\1\1", _ALPHANUMERIC.sub(_kind, token.replace("\u2019", "'")))


class _Kinds(dict[int, str]):
    def __missing__(self, code: int) -> str:
        x = chr(code)
        is_in_word = x.isalnum() or not unaccented(x)
        self[code] = "A" if x.isupper() else "0" if x.isdecimal() else "a" if is_in_word else x
        return self[code]


_KINDS = _Kinds()


def kinds(text: str) -> str:
    """``A`` for each capital, ``a`` for any other letter or an accent, and ``0`` for a digit."""
    return text.translate(_KINDS)


def contexts(token: str, at: int) -> tuple[str, str]:
    """What may cut a token before this character: one of `cut_pairs`, or one of `suffixes`."""
    pair, rest = kinds(token[at - 1 : at + 1]), token[at : at + LONGEST_CONTEXT + 1]
    is_suffix = pair.isalpha() and len(rest) <= LONGEST_CONTEXT and unaccented(rest).isalpha()
    return pair, folded(rest) if is_suffix else ""


def endings(text: str, end: int, start: int) -> list[str]:
    """What may carry a sentence over `text[end:start]`, from the widest rule to the narrowest.

    For ``Fig. 2`` they are ``.``, then ``. 0`` to ``Aaa. 0``, and ``fig.`` if the word is short.
    Each holds the line breaks that lie in the gap.
    """
    breaks = "\n" * min(len(LINE_BREAK.findall(text, end, start)), 2)
    word = text[max(end - LONGEST_CONTEXT - 1, 0) : end].split()[-1]
    # Only with its stop, like an abbreviation: the last word of a line may be somebody's name.
    is_word = len(word) <= LONGEST_CONTEXT and word[:-1].isalpha() and not word.isalnum()
    around = _around(kinds(word[-_LONGEST_ENDING:] + text[start]), breaks)
    return [*around, folded(word) + breaks if is_word else ""]


@lru_cache(maxsize=4096)
def _around(both: str, breaks: str) -> list[str]:
    before, after = both[:-1], (breaks or " ") + both[-1]
    return [before[-1] + breaks, *(before[at:] + after for at in reversed(range(len(before))))]


def _kind(match: re.Match[str]) -> str:
    word = match[0]
    return "0" if word.isdecimal() else "a" if len(word) > 1 else "X" if word.isupper() else "x"
