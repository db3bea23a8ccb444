"""Large tables of weights, of which a step reads and updates only a few rows, and those rows.

The extension's kernels serve the CPU, and NumPy and torch all else.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from torch.optim import Optimizer

from .._devices import table_kernels
from .._features import CONTEXT, UNKNOWN, Features, Rows, Sentences, Text, Vocabulary, forms
from .._own import OWN, OwnFeatures
from .._spec import Indices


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
            found = kernels.encode_text(sentences, vocabularies, forms)
            self.lengths, self.words, self.rows = found

    def batch(self, indices: Sequence[int]) -> "FeatureBatch":
        chosen = np.asarray(indices)
        ends, lengths = self.lengths.cumsum()[chosen], self.lengths[chosen]
        order = np.argsort(-lengths, kind="stable")
        time = np.arange(lengths[order[0]])
        is_real = time[:, None] < lengths[order]
        tokens = (time[:, None] + (ends - lengths)[order])[is_real]
        sizes = is_real.sum(1)
        places = (sizes.cumsum() - sizes + order.argsort()[:, None]) * (time < lengths[:, None])
        return FeatureBatch(self, tokens, self.words[tokens], sizes, places)


class FeatureBatch(NamedTuple):
    """The N tokens of B sentences with no padding, in the order of a `PackedSequence`.

    That is all first tokens, longest sentence first, then all second tokens, and so on.
    """

    encoded: Encoded
    tokens: Indices  # (N,): which of the text's tokens stands at each position
    words: Indices  # (N,): and which of its distinct words
    step_sizes: Indices  # (T,): how many sentences reach each step
    places: Indices  # (B, T): the position of each token, and 0 past the end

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
        if not balanced:
            return Bags(starts, entries.take(kept))
        sizes = np.diff(starts).repeat(np.diff(starts))
        return Bags(starts, entries.take(kept), np.reciprocal(np.sqrt(sizes, dtype=np.float32)))

    def own(self, reach: int = 0, dropout: float = 0) -> Bags:
        """The users' features of each token and of those up to `reach` places away.

        A feature has 2 * reach + 1 rows in a run, one for each place from left to right.
        """
        own, rows, lengths = self.encoded.own, self.encoded.own_rows, self.encoded.lengths
        ends = lengths.cumsum()
        sentences = ends.searchsorted(self.tokens, "right")
        first = own.starts[np.maximum(self.tokens - reach, (ends - lengths)[sentences])]
        last = own.starts[np.minimum(self.tokens + reach + 1, ends[sentences])]
        sizes = last - first
        starts = np.append(0, sizes.cumsum())
        entries = np.arange(starts[-1]) + (first - starts[:-1]).repeat(sizes)
        owners = own.starts.searchsorted(entries, "right") - 1
        places = owners - (self.tokens - reach).repeat(sizes)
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


class Table(nn.EmbeddingBag):
    """Sums bags of rows. DistributedDataParallel expects sparse gradients of this base class."""

    def __init__(self, num_rows: int, width: int, std: float) -> None:
        self._std = std
        super().__init__(num_rows, width, mode="sum", sparse=True)

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:
            weight = self.weight.detach()
            weight.normal_(std=self._std) if self._std else weight.zero_()

    def forward(self, bags: Bags) -> Tensor:  # type: ignore[override]
        return _BagSums.apply(self.weight, bags, self.sparse)


class _BagSums(torch.autograd.Function):
    """The gradient is a sum of bags too: for each row used, of the positions that used it.

    torch's own has a row for each use, and takes longer to merge those than the LSTM takes to run.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, bags: Bags, sparse: bool) -> Tensor:
        context.bags, context.shape, context.sparse = bags, weight.shape, sparse
        return _sums(weight, bags)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        upstream = upstream if upstream.stride(1) == 1 else upstream.contiguous()
        if kernels := table_kernels(upstream):
            found = kernels.sum_bags_backward(context.shape[0], context.bags, upstream)
            used, values = map(torch.from_numpy, found)
        else:
            used, uses = _transposed(context.bags)
            values = _sums(upstream.contiguous(), uses)
        gradient = torch.sparse_coo_tensor(
            used.to(values.device), values, context.shape, is_coalesced=True, check_invariants=False
        )
        return gradient if context.sparse else gradient.to_dense(), None, None


def _sums(table: Tensor, bags: Bags) -> Tensor:
    if kernels := table_kernels(table):
        sums = table.new_empty(len(bags.starts) - 1, table.shape[1])
        kernels.sum_bags(table, bags, sums)
        return sums
    starts, rows = (torch.from_numpy(x).to(table.device) for x in (bags.starts, bags.rows))
    weights = None if bags.weights is None else torch.from_numpy(bags.weights).to(table)
    return embedding_bag(rows, table.detach(), starts[:-1], mode="sum", per_sample_weights=weights)


def _transposed(bags: Bags) -> tuple[Tensor, Bags]:
    """The (1, U) distinct rows, and for each a bag of the positions that use it."""
    entries = np.sort(bags.rows.astype(np.int64) << 32 | np.arange(len(bags.rows)))
    rows, order = entries >> 32, entries.astype(np.int32)
    starts = np.flatnonzero(np.diff(rows, prepend=-1, append=-2)).astype(np.int32)
    positions = np.arange(len(bags.starts) - 1, dtype=np.int32).repeat(np.diff(bags.starts))
    weights = None if bags.weights is None else bags.weights[order]
    return torch.from_numpy(rows[starts[:-1]][None]), Bags(starts, positions[order], weights)


class TableAdagrad(Optimizer):
    """Adagrad with `eps` inside the root, for gradients that name each row at most once."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr})
        for group in self.param_groups:
            for table in group["params"]:
                self.state[table]["squares"] = torch.full_like(table, group["eps"])

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                _adagrad(table, self.state[table]["squares"], table.grad, group["lr"])


def _adagrad(table: Tensor, squares: Tensor, gradient: Tensor, rate: float) -> None:
    if not gradient.is_sparse:
        table.addcdiv_(gradient, squares.addcmul_(gradient, gradient).sqrt(), value=-rate)
        return
    rows, values = gradient._indices()[0], gradient._values()
    if kernels := table_kernels(table):
        kernels.adagrad(table, squares, rows, values, rate)
        return
    sums = squares.index_select(0, rows).addcmul_(values, values)
    squares.index_copy_(0, rows, sums)
    moved = table.index_select(0, rows).addcmul_(values, sums.rsqrt_(), value=-rate)
    table.index_copy_(0, rows, moved)
