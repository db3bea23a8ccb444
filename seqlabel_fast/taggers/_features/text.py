"""What the models read of a text. Stored models depend on every template and on their order.

csrc/taggers/features.h computes the same keys faster.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np

from seqlabel_fast.segmentation import MIN_COUNT

from .spelling import Keys, Spellings, joined
from .vocabulary import Vocabulary

Sentences = Sequence[Sequence[str]]

_WINDOW = 2  # words on each side
_LONGEST_NGRAM = 4
# Among the distinct words. A rarer n-gram would give a word away after its dropout.
_MIN_NGRAM_WORDS = 3
_LONGEST_AFFIX = 6
_SPELT_CHARACTERS = 8
_SALT = np.uint64(0xA0761D6478BD642F)

# Every other feature depends on the word alone, and is worked out once for each distinct word.
CONTEXT = "context"
# The columns of each feature's keys that tell only the kinds of characters, and so spell no word.
_SHAPE_COLUMNS = {"shape": [0], "spelling": [0, 3, 4], CONTEXT: [4, 5, 6, 7, 14]}


def refuse_table(items: object, expected: str) -> None:
    """A loop over a data frame gives the names of its columns."""
    if hasattr(items, "columns"):
        raise TypeError(
            f"expected {expected}, got a whole {type(items).__name__}; take what is meant from "
            "its columns, as in table['text']"
        )


def string_list(items: Any, name: str) -> list[str]:
    """Refuse what would pass for one: a string's characters, a dict's keys, a set in any order."""
    advice = "; split it into tokens" if isinstance(items, str) else ""
    is_list = type(items) is list
    if is_list or (isinstance(items, Iterable) and not isinstance(items, str | Mapping | Set)):
        if not is_list:
            refuse_table(items, f"{name} as a list of strings")
        strings = list(items)
        try:
            "".join(strings)  # the fastest check of their types
        except TypeError:
            if all(isinstance(x, tuple) for x in strings):
                advice = "; of (word, tag) pairs, pass only the words"
        else:
            return strings
    raise TypeError(
        f"expected {name} as a list of strings, "
        f"got the {type(items).__name__} {items!r:.60}{advice}"
    )


class Text:
    """Sentences laid end to end as ids of their distinct words, with word 0 around each."""

    def __init__(self, sentences: Sentences) -> None:
        tokens = list(chain.from_iterable(sentences))
        ids = {word: id_ for id_, word in enumerate(dict.fromkeys(tokens), 1)}
        self.spellings = Spellings(["", *ids])
        self.lengths = np.fromiter(map(len, sentences), np.intp, len(sentences))
        self.words = np.fromiter(map(ids.__getitem__, tokens), np.intp, len(tokens))
        gaps = _WINDOW * np.arange(1, len(sentences) + 1)
        self._places = np.arange(len(tokens)) + gaps.repeat(self.lengths)
        self._spaced = np.zeros(len(tokens) + _WINDOW * (len(sentences) + 1), np.intp)
        self._spaced[self._places] = self.words

    def keys(self, feature: str) -> Keys:
        """A row of keys for each token if the feature is `CONTEXT`, else for each distinct word."""
        spellings = self.spellings
        match feature:
            case "word":
                return spellings.lower[:, None]
            case "shape":
                return spellings.sized_shape[:, None]
            case "ngrams":
                return spellings.ngrams(_LONGEST_NGRAM)
            case "vectors":
                return np.stack([spellings.cased, spellings.lower], axis=1)
            case "spelling":
                return self._spelling()
        return self._context()

    def vocabulary(self, feature: str, limit: int | None) -> Vocabulary:
        """Of all shapes, and of the other keys that are not rare."""
        keys = self.keys(feature)
        counts = np.ones(keys.shape, np.intp)
        if feature == "ngrams":
            return Vocabulary.fit(keys, limit, counts, _MIN_NGRAM_WORDS)
        if feature != CONTEXT:
            counts *= np.bincount(self.words)[:, None]
        counts[:, _SHAPE_COLUMNS.get(feature, [])] += MIN_COUNT
        return Vocabulary.fit(keys, limit, counts, MIN_COUNT)

    def _spelling(self) -> Keys:
        spellings = self.spellings
        bias = np.ones_like(spellings.lower)
        whole = [bias, spellings.lower, spellings.cased, spellings.shape, spellings.sized_shape]
        affixes = [spellings.prefixes(_LONGEST_AFFIX), spellings.suffixes(_LONGEST_AFFIX)]
        placed = np.concatenate([np.stack(whole, axis=1), *affixes], axis=1)
        anywhere = spellings.characters[:, :_SPELT_CHARACTERS]
        return np.concatenate([_salted(placed) * (placed != 0), joined(anywhere)], axis=1)

    def _context(self) -> Keys:
        spellings = self.spellings
        near = {k: self._spaced[self._places + k] for k in range(-_WINDOW, _WINDOW + 1)}
        word = {k: spellings.lower[ids] for k, ids in near.items()}
        shape = {k: spellings.shape[ids] for k, ids in near.items()}
        ends = spellings.prefixes(1)[:, 0], spellings.suffixes(1)[:, 0]
        templates = [
            *(part[k] for part in (word, shape) for k in near if k),
            *(end[near[k]] for end in ends for k in (-1, 1)),
            joined(word[-1], word[0]),
            joined(word[0], word[1]),
            joined(shape[-1], shape[0], shape[1]),
            joined(word[-1], shape[0]),
            joined(shape[0], word[1]),
        ]
        return _salted(np.stack(templates, axis=1))


def _salted(keys: Keys) -> Keys:
    """Make the same value another key in each column."""
    return joined(np.add(keys, _SALT * np.arange(1, keys.shape[1] + 1, dtype=np.uint64)))
