"""The built-in features as 64-bit hashes, and the vocabularies that give each a row of a table.

Stored models hold these hashes, so no value computed here may ever change, nor the templates'
order. csrc/taggers/features.h computes the same keys faster.
"""

import unicodedata
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast.segmentation import MIN_COUNT

Sentences = Sequence[Sequence[str]]
Entries = dict[str, Any]  # a token's features, as a user gives them
Features = Sequence[Sequence[Entries]]  # for each token of each sentence
Rows = NDArray[np.int32]
Keys = NDArray[np.uint64]  # 0 stands for a part that the word does not have

# A longer word is known by its two ends, which bounds the memory for any token.
_MAX_CHARACTERS = 24
# Before normalising, which takes quadratic time in a run of combining marks.
_MAX_RAW_CHARACTERS = 256
_MAX_SHAPE_LENGTH = 8
_OPENING, _CLOSING = 0x110000, 0x110001  # beyond Unicode
# Odd, so that multiplying loses no bit. One joins characters and the other joins hashes.
_BASE = np.uint64(0x9E3779B97F4A7C15)
_JOINER = np.uint64(0xD6E8FEB86659FD93)
_POWERS = np.cumprod(np.full(_MAX_CHARACTERS + 1, _BASE))
# By Unicode category: capital, small, without case (marks too), digit.
_KINDS = {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "d"} | dict.fromkeys(["Lm", "Lo", "Mc", "Mn"], "c")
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

UNKNOWN = 0  # the row of any key that is absent or was not seen in training


class Vocabulary:
    """`keys` rise strictly from 0, and each one's place is its row."""

    def __init__(self, keys: Keys) -> None:
        if keys.ndim != 1 or keys[:1].tolist() != [0] or (keys[1:] <= keys[:-1]).any():
            raise ValueError("expected a vocabulary's keys to rise from 0")
        self.keys = keys
        # For the extension: hashes spread evenly, so their top bits nearly always give their place.
        bits = len(keys).bit_length() + 1
        counts = np.bincount((keys >> np.uint64(64 - bits)).view(np.int64), minlength=1 << bits)
        self._first = np.minimum(counts.cumsum() - counts, len(keys) - 1).astype(np.int32)

    @classmethod
    def fit(
        cls,
        keys: Keys,
        limit: int | None = None,
        times: NDArray[np.intp] | None = None,
        min_count: int = 1,
    ) -> "Vocabulary":
        """Of the keys that occur `min_count` times, and among those the `limit` commonest.

        Each of `keys` stands for as many occurrences as `times` has in its place; by default one.
        """
        distinct, places = np.unique(keys.ravel(), return_inverse=True)
        counts = np.bincount(places, None if times is None else times.ravel())
        is_kept = (distinct != 0) & (counts >= min_count)
        distinct, counts = distinct[is_kept], counts[is_kept]
        if limit is not None and len(distinct) > limit:
            distinct = np.sort(distinct[np.argsort(-counts, kind="stable")[:limit]])
        return cls(np.concatenate([np.zeros(1, np.uint64), distinct]))

    def __len__(self) -> int:
        return len(self.keys)

    def __contains__(self, key: int) -> bool:
        return int(self.keys[self.keys[:-1].searchsorted(np.uint64(key))]) == key

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        return Vocabulary(np.union1d(self.keys, other.keys))

    def rows(self, keys: Keys) -> Rows:
        places = self.keys[:-1].searchsorted(keys)
        return (places * (self.keys[places] == keys)).astype(np.int32)


def joined(*parts: Keys) -> Keys:
    """One hash for several in order."""
    result = parts[0] * _JOINER
    for part in parts[1:]:
        result = (result + part) * _JOINER
    return result


class Spellings:
    """Each result has a row for each of W words. Parts are those of the lower-cased word."""

    def __init__(self, words: Sequence[str]) -> None:
        # Each is (W, the longest length), padded with zeros.
        cased, self.characters, kinds = map(_code_points, zip(*map(forms, words), strict=True))
        self.lengths = np.count_nonzero(self.characters, axis=1)
        self.cased: Keys = np.matmul(cased, _POWERS[: cased.shape[1]])
        self.lower: Keys = np.matmul(self.characters, _POWERS[: self.characters.shape[1]])
        # The kinds of character with repeats merged: `Xx-d` for `Covid-19`.
        kinds[:, 1:] *= kinds[:, 1:] != kinds[:, :-1]
        self.shape = (kinds * _POWERS[(kinds != 0).cumsum(1) - 1]).sum(1)
        sizes = np.minimum(self.lengths, _MAX_SHAPE_LENGTH).astype(np.uint64)
        self.sized_shape = joined(self.shape, sizes)

    def prefixes(self, longest: int) -> Keys:
        """(W, longest), shortest first."""
        return self._affixes(np.arange(longest)[None])

    def suffixes(self, longest: int) -> Keys:
        return self._affixes(self.lengths[:, None] - 1 - np.arange(longest))

    def ngrams(self, longest: int) -> Keys:
        """Every run of up to `longest` characters of the word between two boundary marks."""
        count, width = self.characters.shape
        marked = np.zeros((count, width + 2), np.uint64)
        marked[:, 0] = _OPENING
        marked[:, 1:-1] = self.characters
        marked[np.arange(count), self.lengths + 1] = _CLOSING
        runs = [marked * _BASE]
        for size in range(1, longest):
            last = marked[:, size:]
            runs.append((runs[-1][:, :-1] + last) * _BASE * (last != 0))
        return np.concatenate(runs, axis=1)

    def _affixes(self, places: NDArray[np.intp]) -> Keys:
        longest = places.shape[1]
        inside = np.clip(places, 0, self.characters.shape[1] - 1)
        hashes = (np.take_along_axis(self.characters, inside, 1) * _POWERS[:longest]).cumsum(1)
        return hashes * (np.arange(longest) < self.lengths[:, None])


def forms(word: str) -> tuple[str, str, str]:
    """Its normal form, that in lower case, and its kinds. The extension knows those of ASCII."""
    normal = unicodedata.normalize("NFKC", _ends(word, _MAX_RAW_CHARACTERS))
    return normal, normal.lower(), normal.translate(_AS_KINDS)


def _ends(word: str, size: int) -> str:
    return word if len(word) <= size else word[: size // 2] + word[-size // 2 :]


class _Kinds(dict[int, str]):
    """For `str.translate`: letters and digits by their kind, and any other character as itself."""

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, _KINDS.get(unicodedata.category(chr(code)), chr(code)))


_AS_KINDS = _Kinds()


def _code_points(words: Sequence[str]) -> Keys:
    clipped = [_ends(word, _MAX_CHARACTERS) for word in words]
    return np.array(clipped, dtype=str)[:, None].view(np.uint32).astype(np.uint64)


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
