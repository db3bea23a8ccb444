"""From the hashes of features to the rows of a table."""

import numpy as np
from numpy.typing import NDArray

from .spelling import Keys

Rows = NDArray[np.int32]

UNKNOWN = 0  # the row of any key that is absent or was not seen in training


class Vocabulary:
    """`keys` rise strictly from 0, and each one's place is its row."""

    def __init__(self, keys: Keys) -> None:
        if keys.ndim != 1 or keys[:1].tolist() != [0] or (keys[1:] <= keys[:-1]).any():
            raise ValueError("expected a vocabulary's keys to rise from 0")
        self.keys = keys
        # Hashes spread evenly, so their top bits nearly always lead straight to their place.
        # The extension searches with `keys` and `_first` too.
        bits = len(keys).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        counts = np.bincount((keys >> self._shift).view(np.int64), minlength=1 << bits)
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
        wanted = keys.ravel()
        rows = self._first.take((wanted >> self._shift).view(np.int64))
        found = self.keys.take(rows)
        further = np.flatnonzero(found < wanted)
        rows[further] = self._search(wanted[further], rows[further] + 1)
        found[further] = self.keys.take(rows[further])
        rows *= found == wanted
        return rows.reshape(keys.shape)

    def _search(self, wanted: Keys, rows: Rows) -> Rows:
        """The place of each key or of the next above it, given a good guess from below."""
        rows = np.minimum(rows, len(self) - 1)
        further = np.flatnonzero(self.keys.take(rows) < wanted)
        rows[further] = self.keys[:-1].searchsorted(wanted[further])
        return rows
