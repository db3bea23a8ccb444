"""Reads a corpus's habits from its tokens alone, by counting where it departs from Unicode."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, TypeVar

from ._pieces import LINK, RUN, atoms, characters, encodable, folded, pieces, shape, touch
from ._rarity import shape_betrays

Corpus = Sequence[Sequence[str]]
Key = TypeVar("Key")

MAX_JOINED = 32  # characters in a word that is made of pieces
# These give nothing of a corpus away, so one example is enough.
KNOWN_CLITICS = frozenset(["n't", "'s", "'m", "'d", "'ll", "'re", "'ve", "l'", "d'"])

MIN_LISTED = 3  # occurrences of a word that is stored in clear
_CHARACTER_SHARE = 0.9  # corpora of characters may keep numbers and foreign words whole
_SPACE_SHARE = 0.01  # fewer are a corpus's flaws
# Of tokens that are spaces, or words that need none. With fewer, as from spaCy, the spaces that a
# corpus of words has are only the surplus ones.
_TELLING_SHARE = 1 / 3
# Tokens do not show whether a space stood between them, as in "Oslo - Rome". So a shape is taken
# to be whole although it is found apart this many times as often.
_SPACED = 3
_OUTNUMBERED = 10  # and what Unicode keeps whole is cut only on far stronger evidence
_ELIDED_SHAPES = {"a'a", "a'x", "X'a", "X'x", "x'a"}
_CUT_SHAPES = {"a.a", "X.X", "x.x", "a:a", "a_a", "0.0", "0,0", "..", "--", "!!", "??"}


def habits(corpus: Corpus, usual: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Segmenter`. The `usual` rules stay wherever the corpus is silent.

    They are stored as text, so they name no word that is rare, or that a shape can stand for.
    """
    counts = Counter(chain.from_iterable(corpus))
    usable = {x: n for x, n in counts.items() if RUN.fullmatch(x) and x == encodable(x)}
    keeps_spaces = counts[" "] > _SPACE_SHARE * counts.total()
    if _is_of_characters(corpus, usable):
        has_lone_marks = any(unicodedata.category(x[0]) == "Mn" for x in usable)
        unit = "code points" if has_lone_marks else "characters"
        return {"unit": unit, "keeps_spaces": keeps_spaces}
    links = sum(n for x, n in usable.items() if LINK.fullmatch(x))
    keeps_links = links >= counts["http"] + counts["https"] + counts["www"]
    usable = {x: n for x, n in usable.items() if len(x) <= MAX_JOINED}
    shape_of = {x: shape(x) for x in counts}
    shapes = totals(usable, shape_of.__getitem__)
    joined = {x: n for x, n in usable.items() if pieces(x, True)[1:]}
    # A word of a script without spaces has the shape "a", which says nothing about where it ends.
    marked = {
        x: n for x, n in joined.items() if not (_has_touching_words(x) or shape_betrays(x, n))
    }
    joined_shapes = totals(marked, shape_of.__getitem__)
    elided = totals({x: n for x, n in usable.items() if "'" in folded(x)}, folded)
    cuttable = _CUT_SHAPES if _clitics(elided, ()) else _CUT_SHAPES | _ELIDED_SHAPES
    shapes_apart = _count_apart(
        corpus, shape_of, {*joined_shapes, *cuttable, *usual["whole_shapes"]}
    )
    cut = {x for x in cuttable if shapes_apart[x] > _OUTNUMBERED * (shapes[x] + 1)}
    whole = {x for x, n in joined_shapes.items() if _SPACED * (n - 1) >= shapes_apart[x]}
    whole |= {x for x in usual["whole_shapes"] if _SPACED * shapes[x] >= shapes_apart[x]}
    exceptions = {x: n for x, n in usable.items() if shape_of[x] in cut and atoms(x)[1:]}
    unshaped = {x: n for x, n in joined.items() if x not in marked or shape_of[x] not in whole}
    words = totals({x: n for x, n in (unshaped | exceptions).items() if _is_wordlike(x)}, folded)
    words = Counter(
        {x: n for x, n in words.items() if n >= MIN_LISTED or x in usual["whole_words"]}
    )
    words_apart = _count_apart(
        corpus, {x: folded(x) for x in counts}, {*words, *usual["whole_words"]}
    )
    unopposed = {x for x in usual["whole_words"] if not words_apart[x]}
    telling = counts[" "] + sum(joined.values()) - sum(marked.values())
    return {
        "keeps_links": keeps_links,
        "keeps_spaces": keeps_spaces and telling > _TELLING_SHARE * counts.total(),
        "whole_words": frozenset(x for x, n in words.items() if n > words_apart[x]) | unopposed,
        "whole_shapes": frozenset(whole),
        "cut_shapes": frozenset(cut),
        "clitics": _clitics(elided, () if cut & _ELIDED_SHAPES else usual["clitics"]),
    }


def _is_of_characters(corpus: Corpus, counts: dict[str, int]) -> bool:
    """Not if it keeps Latin words whole: Unicode's words give that, with ideographs one by one."""
    longer = {x: n for x, n in counts.items() if len(x) > 1 and characters(x)[1:]}
    if not counts or sum(longer.values()) > (1 - _CHARACTER_SHARE) * sum(counts.values()):
        return False
    letters = {x for x in counts if len(x) == 1 and x.isascii() and x.isalnum()}
    spelt_out = sum(a in letters and b in letters for x in corpus for a, b in pairwise(x))
    return spelt_out >= sum(n for x, n in longer.items() if x.isascii())


def _is_wordlike(token: str) -> bool:
    return not any(x.isdigit() or x == "@" for x in token) and not LINK.search(token)


def _has_touching_words(token: str) -> bool:
    return token.isalpha() or any(touch(a, b) for a, b in pairwise(pieces(token, True)))


def totals(counts: Mapping[Any, int], key: Callable[[Any], Key]) -> Counter[Key]:
    found: Counter[Key] = Counter()
    for item, count in counts.items():
        found[key(item)] += count
    return found


def _count_apart(corpus: Corpus, keys: dict[str, str], wanted: Collection[str]) -> Counter[str]:
    """How often the keys of two or more neighbouring tokens spell each of `wanted`."""
    prefixes = {x[:length] for x in wanted for length in range(1, len(x))}
    apart: Counter[str] = Counter()
    for sentence in corpus:
        begun: list[str] = []
        for key in filter(None, map(keys.__getitem__, sentence)):
            if begun:
                begun = [x + key for x in begun]
                for spelt in begun:
                    if spelt in wanted:
                        apart[spelt] += 1
                begun = [x for x in begun if x in prefixes]
            if key in prefixes:
                begun.append(key)
    return apart


def _clitics(words: Counter[str], usual: Collection[str]) -> frozenset[str]:
    """Such as 's, n't and l': more often tokens of their own than the end or start of one."""
    elided = {x: n for x, n in words.items() if x.replace("'", "", 1).isalpha()}
    attached: Counter[str] = Counter()
    for word, count in elided.items():
        head, _, tail = word.partition("'")
        for part in {f"{head}'", f"'{tail}", f"{head[-1:]}'{tail}"} - {word}:
            attached[part] += count
    candidates = (x for x in elided if x == "n't" or "'" in (x[0], x[-1]))
    common = (x for x in candidates if elided[x] >= MIN_LISTED or x in KNOWN_CLITICS)
    found = frozenset(x for x in common if elided[x] > attached[x])
    return found.union(x for x in usual if not attached[x])
