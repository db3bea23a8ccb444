"""Tokens as users give them: strings, or dicts of their own features as in sklearn-crfsuite.

csrc/bindings/own.h reads the plain kinds of value faster.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from hashlib import blake2b
from itertools import chain, repeat
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast.segmentation import MIN_COUNT, is_identifier

from ._cpu import cpu_kernels
from ._features import Entries, Features, Keys, Rows, Vocabulary

OWN = "own"
WORD = "word"  # the entry that holds the token's text

GivenSentence = Sequence[str] | Sequence[Mapping[str, Any]]

_LARGEST = 1e30  # which float32 holds with room to spare
_WORTH = 16  # a token's own features weigh as much as so many built-in ones
_SEPARATOR = re.compile("[:=]")  # between a feature's key and its value
_ENOUGH_UNKNOWN = 100  # features, to show that a text is not described as the training text was


def items_of(items: Any, expected: str) -> Iterable[Any]:
    """Refuse what would pass for a list: characters, keys, or the names of a table's columns."""
    if hasattr(items, "columns"):
        raise TypeError(
            f"expected {expected}, got a whole {type(items).__name__}; take what is meant from "
            "its columns, as in table['text']"
        )
    if isinstance(items, str | bytes | Mapping):
        raise TypeError(f"expected {expected}, got the {type(items).__name__} {items!r:.60}")
    return items.to_pylist() if hasattr(items, "to_pylist") else items  # or Arrow gives its scalars


def string_list(items: Any, name: str) -> list[str]:
    advice = "; split it into tokens" if isinstance(items, str) else ""
    if type(items) is list or (isinstance(items, Iterable) and not isinstance(items, str | Set)):
        given = items if type(items) is list else items_of(items, f"{name} as a list of strings")
        strings = list(given)
        try:
            "".join(strings)  # the fastest check of their types
            return strings
        except TypeError:
            if all(isinstance(x, tuple) for x in strings):
                advice = "; of (word, tag) pairs, pass only the words"
    raise TypeError(
        f"expected {name} as a list of strings, "
        f"got the {type(items).__name__} {items!r:.60}{advice}"
    )


def words_and_features(sentence: Any, name: str) -> tuple[list[str], list[Entries]]:
    """From a list of strings, which has no features, or a list of dicts."""
    if type(sentence) is not list and isinstance(sentence, tuple | Iterator | np.ndarray):
        sentence = list(sentence)
    if not (isinstance(sentence, list) and sentence and isinstance(sentence[0], dict)):
        return string_list(sentence, name), []
    try:
        "".join(words := list(map(dict.get, sentence, repeat(WORD), repeat(""))))
    except TypeError:
        odd = (
            x for x in sentence if not (isinstance(x, dict) and isinstance(x.get(WORD, ""), str))
        )
        raise TypeError(
            f"expected a dict for each token in {name}, with any {WORD!r} as a string, "
            f"got {next(odd)!r:.60}"
        ) from None
    return words, list(sentence)


def features_of(entries: Entries) -> Iterator[tuple[str, float]]:
    """A token's features, each a name and a value that is not zero."""
    return (x for x in _flattened(entries.items(), "", entries.get(WORD, "")) if x[1])


def _flattened(
    entries: Iterable[tuple[Any, Any]], prefix: str, word: str
) -> Iterator[tuple[str, float]]:
    for key, value in entries:
        if isinstance(value, str):
            if prefix or key != WORD:
                yield f"{prefix}{key}:{value}", 1.0
        elif isinstance(value, (bool, Real, np.bool_)):
            if not abs(cast(float, value)) <= _LARGEST:
                raise ValueError(
                    f"expected a finite number for the feature '{prefix}{key}' of {word!r:.60}, "
                    f"got {value!s:.60}; the largest is {_LARGEST:g}"
                )
            yield f"{prefix}{key}", float(value)
        elif isinstance(value, Mapping):
            yield from _flattened(value.items(), f"{prefix}{key}:", word)
        elif isinstance(value, list | tuple | Set) and all(isinstance(x, str) for x in value):
            items = sorted(value) if isinstance(value, Set) else value
            yield from ((f"{prefix}{key}:{item}", 1.0) for item in items)
        else:
            raise TypeError(
                f"expected a string, number, bool, dict or list of strings for the feature "
                f"'{prefix}{key}' of {word!r:.60}, got {value!r:.60}; give a vector as a dict "
                "of its numbers, and leave out what is None"
            )


class OwnFeatures(NamedTuple):
    """An entry for each feature of each token of a text, in the tokens' order."""

    starts: Rows  # (N + 1,): where each token's entries begin
    keys: Keys
    values: NDArray[np.float32]

    @classmethod
    def of(cls, features: Features) -> "OwnFeatures":
        if kernels := cpu_kernels():
            return cls(*kernels.own_features(features, keyed))
        listed = list(map(keyed, chain(*features)))
        entries = np.array(list(chain(*listed)), [("key", np.uint64), ("value", np.float32)])
        starts = np.cumsum([0, *map(len, listed)], dtype=np.int32)
        return cls(starts, entries["key"].copy(), entries["value"].copy())

    def scales(self, vocabulary: Vocabulary) -> NDArray[np.float32]:
        """What to divide each feature's values by.

        Its largest size, if over 1, or a length or a count would drown the other features. And all
        together get a fixed weight, or the built-in ones would drown a lone gazetteer.
        """
        largest = np.ones(len(vocabulary), np.float32)
        np.maximum.at(largest, vocabulary.rows(self.keys), np.abs(self.values))
        unit = 10 ** np.floor(np.log10(largest) - 1)
        largest = np.round(largest / unit) * unit  # to two digits, since it is stored
        usual_count = max(len(self.keys), 1) / max(int((np.diff(self.starts) > 0).sum()), 1)
        return largest * np.float32((usual_count / _WORTH) ** 0.5)


def own_vocabulary(features: Features, limit: int) -> Vocabulary:
    """Of the features that are not rare, and a mark for each family that has others."""
    tokens = list(chain.from_iterable(features))
    names = Counter(name for token in tokens for name, _ in features_of(token))
    keys = Counter(str(key) for token in tokens for key in token if key != WORD)
    identifiers = {x.lower() for x in {token.get(WORD, "") for token in tokens} if is_identifier(x)}

    def is_common(name: str) -> bool:
        """A flag is as common as its key, however seldom it is true."""
        values = (name[x.end() :].lower() for x in _SEPARATOR.finditer(name))
        return max(names[name], keys[name]) >= MIN_COUNT and identifiers.isdisjoint(values)

    kept = sorted(filter(is_common, names), key=lambda name: (-names[name], name))[:limit]
    families = Counter(map(_family, names.elements())) | Counter(map(_family, keys.elements()))
    never_true = set(families) - set(map(_family, names))
    partial = {*map(_family, set(names).difference(kept)), *never_true}
    marks = {_mark(x if families[x] >= MIN_COUNT and not is_identifier(x) else "") for x in partial}
    return Vocabulary.fit(np.array([*map(_key, kept), *marks], np.uint64))


def check_known(features: Features, vocabulary: Vocabulary) -> None:
    """Refuse a text whose features are all unknown, unless it is short and that may be chance."""
    names = (name for row in features for token in row for name, _ in features_of(token))
    unknown = []
    for name in names:
        if _key(name) in vocabulary:
            return
        unknown.append(name)
    marks = map(_mark, {"", *map(_family, unknown)})
    if unknown and (len(unknown) >= _ENOUGH_UNKNOWN or not any(x in vocabulary for x in marks)):
        raise ValueError(
            f"the model knows none of these tokens' features, such as {unknown[0]!r:.60}; give "
            "them the columns or keys, and the kinds of value, that they had in training"
        )


def keyed(entries: Entries) -> list[tuple[int, float]]:
    return [(_key(name), value) for name, value in features_of(entries)]


def _family(name: str) -> str:
    return _SEPARATOR.split(name, maxsplit=1)[0]


def _mark(family: str) -> int:
    """Says that training met features of this family which the model does not keep."""
    return _key(f"\0{family}")


def _key(name: str) -> int:
    """Stored models hold these."""
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")
