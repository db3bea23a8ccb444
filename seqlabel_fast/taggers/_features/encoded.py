"""A text as rows of the models' tables, and its batches as bags of those rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .own import OWN, Features, OwnFeatures
from .spelling import forms
from .text import CONTEXT, Sentences, Text
from .vocabulary import UNKNOWN, Rows, Vocabulary

Indices = NDArray[np.intp]


class Bags(NamedTuple):
    """The rows of a table that each of N positions adds up."""

    starts: Rows  # (N + 1,): where each position's entries begin
    rows: Rows  # of each entry
    weights: NDArray[np.float32] | None = None  # of each entry


class Encoded:
    """The rows of a text's features. NumPy finds the same ones where `kernels` is None."""

    def __init__(
        self,
        sentences: Sentences,
        vocabularies: Mapping[str, Vocabulary],
        kernels: Any,
        features: Features = (),
    ) -> None:
        self.kernels = kernels
        if OWN in vocabularies:
            self.own = OwnFeatures.of(features)
            self.own_rows = vocabularies[OWN].rows(self.own.keys)
            vocabularies = {name: x for name, x in vocabularies.items() if name != OWN}
        if kernels is None:
            text = Text(sentences)
            self.lengths, self.words = text.lengths, text.words
            self.rows = {name: known.rows(text.keys(name)) for name, known in vocabularies.items()}
        else:
            self.lengths, self.words, self.rows = kernels.encode_text(
                sentences, vocabularies, forms
            )

    def batch(self, indices: Sequence[int]) -> "FeatureBatch":
        if len(self.lengths) == len(indices) == 1:
            return FeatureBatch(self, np.arange(len(self.words)), self.words)
        tokens, step_sizes, places = packed(self.lengths, np.asarray(indices))
        return FeatureBatch(self, tokens, self.words[tokens], step_sizes, places)


def packed(all_lengths: Indices, chosen: Indices) -> tuple[Indices, Indices, Indices]:
    """The `tokens`, `step_sizes` and `places` of a `FeatureBatch` of the chosen sentences."""
    ends, lengths = all_lengths.cumsum()[chosen], all_lengths[chosen]
    order = np.argsort(-lengths, kind="stable")
    time = np.arange(lengths[order[0]])
    is_real = time[:, None] < lengths[order]
    tokens = (time[:, None] + (ends - lengths)[order])[is_real]
    sizes = is_real.sum(1)
    places = (sizes.cumsum() - sizes + order.argsort()[:, None]) * (time < lengths[:, None])
    return tokens, sizes, places


class FeatureBatch(NamedTuple):
    """The N tokens of B sentences with no padding, in the order of a `PackedSequence`.

    That is all first tokens, longest sentence first, then all second tokens, and so on.
    """

    encoded: Encoded
    tokens: Indices  # (N,): which of the text's tokens stands at each position
    words: Indices  # (N,): and which of its distinct words
    # Both are None for a text of one sentence.
    step_sizes: Indices | None = None  # (T,): how many sentences reach each step
    places: Indices | None = None  # (B, T): the position of each token, and 0 past the end

    def rows(self, feature: str) -> Rows:
        return self.encoded.rows[feature].take(self.words, axis=0)

    def one(self, feature: str, dropout: float = 0) -> Bags:
        """A dropped row becomes the unknown one, which is how that is trained."""
        rows = self.rows(feature).ravel()
        if dropout:
            rows *= random_bytes(len(rows)) >= _threshold(dropout)
        return Bags(np.arange(len(rows) + 1, dtype=np.int32), rows)

    def known(self, feature: str, dropout: float = 0, *, balanced: bool = False) -> Bags:
        """Without the unknown and the dropped. `balanced` divides by the root of a bag's size."""
        rows, at = self.encoded.rows[feature], self.tokens if feature == CONTEXT else self.words
        noise = random_bytes(len(at) * rows.shape[1]) if dropout else None
        threshold = _threshold(dropout)
        if kernels := self.encoded.kernels:
            return Bags(*kernels.make_bags(rows, at, noise, threshold, balanced))
        entries = rows.take(at, axis=0).ravel()
        is_known = entries != UNKNOWN
        kept = np.flatnonzero(is_known if noise is None else is_known & (noise >= threshold))
        starts = kept.searchsorted(rows.shape[1] * np.arange(len(at) + 1)).astype(np.int32)
        return Bags(starts, entries.take(kept), _balance(starts) if balanced else None)

    def own(self, reach: int = 0, dropout: float = 0) -> Bags:
        """The users' features of each token and of those up to `reach` places away.

        A feature has 2 * reach + 1 rows in a run, one for each place from left to right.
        """
        own, rows, lengths = self.encoded.own, self.encoded.own_rows, self.encoded.lengths
        ends = lengths.cumsum()
        sentences = ends.searchsorted(self.tokens, "right")
        first = own.tokens.searchsorted(
            np.maximum(self.tokens - reach, (ends - lengths)[sentences])
        )
        last = own.tokens.searchsorted(np.minimum(self.tokens + reach + 1, ends[sentences]))
        starts = np.append(0, (last - first).cumsum())
        entries = np.arange(starts[-1]) + (first - starts[:-1]).repeat(last - first)
        places = own.tokens[entries] - (self.tokens - reach).repeat(last - first)
        weights = own.values[entries] * (rows[entries] != UNKNOWN)
        if dropout:
            weights *= random_bytes(len(entries)) >= _threshold(dropout)
        spread = (2 * reach + 1) * rows[entries] + places
        return Bags(starts.astype(np.int32), spread.astype(np.int32), weights)


def random_bytes(count: int) -> NDArray[np.uint8]:
    """From torch's generator, so that its seed decides them, but eight to a draw."""
    draws = torch.empty(-(-count // 8), dtype=torch.int64, device="cpu").random_(-(2**63), None)
    return draws.numpy().view(np.uint8)[:count]


def _threshold(dropout: float) -> int:
    return round(256 * dropout)


def _balance(starts: Rows) -> NDArray[np.float32]:
    sizes = np.diff(starts)
    return np.reciprocal(np.sqrt(np.maximum(sizes, 1), dtype=np.float32)).repeat(sizes)
