"""From any model's emissions to tags, spans and confidences, for sentences that lie end to end."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast import schemes

from ._cpu import cpu_kernels
from ._spec import Floats, Indices, Spec

Tags = NDArray[np.int32]

_BARRED = np.float32(1e4)  # off a score; finite, since the scheme may leave no other tag


class Decoded(NamedTuple):
    """The results for N tokens, among which lie M spans."""

    tags: Tags  # (N,)
    confidences: Floats  # (N,)
    starts: Indices  # (M,) each span's first token
    stops: Indices  # (M,)
    span_confidences: Floats  # (M,)
    marginals: Floats | None = None  # (N, K), if they were asked for

    @classmethod
    def joined(cls, parts: Sequence["Decoded"]) -> "Decoded":
        """Without marginals."""
        if len(parts) == 1:
            return parts[0]
        bases = np.cumsum([0, *(len(x.tags) for x in parts)])
        moved = (
            (x.tags, x.confidences, x.starts + base, x.stops + base, x.span_confidences)
            for x, base in zip(parts, bases, strict=False)
        )
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def first(self, size: int) -> "Decoded":
        """The first tokens, or a few more, so as to end between spans and not at one's start."""
        count = self.starts.searchsorted(size, "right")
        size = max([size, *self.stops[:count][-1:]])
        spans = self.starts[:count], self.stops[:count], self.span_confidences[:count]
        return Decoded(self.tags[:size], self.confidences[:size], *spans)


class Decoder:
    """Keeps to the scheme. Without one or a CRF, each token's tag stands alone."""

    def __init__(self, spec: Spec, chain: Sequence[Floats] | None) -> None:
        self._spec, allowed, num_tags = spec, spec.allowed(), len(spec.labels)
        self.labels = np.array(spec.labels, object)
        marks = spec.label_set.marks
        self.kinds = np.array(list(map(schemes.type_of, marks)), object)  # of each tag's spans
        in_spans = [bool(spec.scheme) and schemes.has_prefix(x) for x in marks]
        self._types = np.where(in_spans, np.unique(self.kinds, return_inverse=True)[1], -1)
        self._types = self._types.astype(np.int32)
        # (K + 1, K + 1), with the starts in row K and the ends in column K.
        self._transitions: Floats | None = None
        if chain is not None or allowed is not None:
            self._transitions = matrix = np.full((num_tags + 1,) * 2, -np.inf, np.float32)
            parts = matrix[:-1, :-1], matrix[-1, :-1], matrix[:-1, -1]
            for part, scores, may in zip(
                parts, chain or [np.zeros(1, np.float32)] * 3, allowed or [True] * 3, strict=True
            ):
                np.copyto(part, scores, where=np.array(may))
            self._tempered = lru_cache(1)(lambda temperature: matrix / np.float32(temperature))

    @cached_property
    def _joins(self) -> NDArray[np.bool_]:
        """(K, K): whether two neighbouring tags lie in one span."""
        marks = self._spec.label_set.marks
        joins = (self._types[:, None] == self._types) & (self._types >= 0)
        for i, j in np.argwhere(joins).tolist():
            joins[i, j] = schemes.continues(marks[i], marks[j])
        return joins

    def tags(self, emissions: Floats, lengths: Indices) -> Tags:
        """Those of the best paths."""
        if self._transitions is None:
            tags = emissions.argmax(1).astype(np.int32)
            tags[~np.isfinite(_at(emissions, tags))] = -1
        else:
            tags = _best_paths(emissions, lengths, self._transitions)
        if len(tags) and tags[lowest := tags.argmin()] < 0:
            raise self._no_path(lengths[lengths.cumsum().searchsorted(lowest, "right")])
        return tags

    def named(self, emissions: Floats, lengths: Indices) -> list[list[str]]:
        """Each sentence's tags."""
        names = self.labels.take(self.tags(emissions, lengths)).tolist()
        return [names[a:b] for a, b in pairwise(accumulate(lengths.tolist(), initial=0))]

    def decode(
        self,
        emissions: Floats,
        lengths: Indices,
        *,
        as_entities: bool,
        recall: float = 0.5,
        temperature: float | None = None,
        keeps_marginals: bool = False,
    ) -> Decoded:
        """`as_entities`: a span's confidence also asks that the tags around it end it there.

        `recall` changes only which path is the best, and `temperature` only the confidences.
        """
        temperature = temperature or self._spec.temperature
        find = partial(self._posteriors, emissions, lengths, temperature, as_entities)
        tags = self.tags(emissions, lengths)
        marginals, sizes, probabilities = find(tags)
        if recall != 0.5:
            # Above a half, the tokens that are likely enough to be in a span may not stay outside.
            # Below it, the others may not enter one.
            in_span, widens = self._types >= 0, recall > 0.5
            is_likely = marginals[:, in_span].sum(1) > 1 - recall
            barred = (is_likely == widens)[:, None] & (in_span != widens)
            tags = self.tags(emissions - barred * _BARRED, lengths)
            marginals, sizes, probabilities = find(tags)
        (starts,) = sizes.nonzero()
        return Decoded(
            tags,
            _bounded(_at(marginals, tags)),
            starts,
            starts + sizes[starts],
            _bounded(probabilities[starts]),
            _bounded(marginals) if keeps_marginals else None,
        )

    def _posteriors(
        self, emissions: Floats, lengths: Indices, temperature: float, exact: bool, tags: Tags
    ) -> tuple[Floats, Tags, Floats]:
        """The marginals, and at each span's first token its size and its probability."""
        scores = emissions if temperature == 1 else emissions / np.float32(temperature)
        if self._transitions is None:
            weights = np.exp(scores - _at(scores, tags)[:, None])
            return weights / weights.sum(1, keepdims=True), tags[:0], np.zeros(0, np.float32)
        kernels, transitions = cpu_kernels(), self._tempered(temperature)
        find = kernels.posteriors if kernels else _plain_posteriors
        return find(scores, lengths, transitions, tags, self._types, self._joins, exact)

    def _no_path(self, length: int) -> ValueError:
        spec, zeros = self._spec, np.zeros((length, len(self.labels)), np.float32)
        if spec.scheme and self._transitions is not None:
            legal = np.where(self._transitions == -np.inf, self._transitions, 0)
            if _best_paths(zeros, np.array([length], np.int64), legal)[0] < 0:
                return ValueError(
                    f"no legal {spec.scheme} sequence of the model's labels, "
                    f"{schemes.listed(spec.labels)}, has the length {length}; train it on "
                    "sentences that also have O or spans of one token"
                )
        return ValueError(
            f"the model's scores for a sentence of {length} tokens are not finite; its weights "
            "are damaged, or overflow in their precision or on the values of its features"
        )


def _at(scores: Floats, tags: Tags) -> Floats:
    return scores[np.arange(len(tags)), tags]


def _bounded(probabilities: Floats) -> Floats:
    """Rounding may pass 1, and scores near float32's limit give NaN, which becomes 0."""
    return np.fmin(np.fmax(probabilities, 0), 1)


# The definitions of csrc/bindings/decoding.h, which also serve where that is not built.


def _best_paths(emissions: Floats, lengths: Indices, transitions: Floats) -> Tags:
    if kernels := cpu_kernels():
        return kernels.best_paths(emissions, lengths, transitions)
    tags = np.full(len(emissions), -1, np.int32)
    for first, rows in _framed(emissions, lengths):
        with np.errstate(invalid="ignore"):  # from scores that are not finite
            best, tag = _reaching(rows, transitions, np.maximum.reduce) + rows, -1
        for t in range(len(rows) - 2, 0, -1) if np.isfinite(best[-1, -1]) else ():
            tags[first + t - 1] = tag = (best[t] + transitions[:, tag]).argmax()
    return tags


def _plain_posteriors(
    emissions: Floats,
    lengths: Indices,
    transitions: Floats,
    tags: Tags,
    types: Tags,
    joins: NDArray[np.bool_],
    exact: bool,
) -> tuple[Floats, Tags, Floats]:
    marginals, sizes = np.empty_like(emissions), np.zeros_like(tags)
    probabilities, total = np.zeros(len(tags), np.float32), np.logaddexp.reduce
    types, joins = np.append(types, -1), np.pad(joins, (0, 1))
    inside, across = (np.where(x | (not exact), transitions, -np.inf) for x in (joins, ~joins))
    for first, rows in _framed(emissions, lengths):
        ahead = _reaching(rows, transitions, total) + rows
        behind = _reaching(rows[::-1], transitions.T, total)[::-1] - ahead[-1, -1]
        place = slice(first, first + len(rows) - 2)
        marginals[place], path = (
            np.exp(ahead + behind)[1:-1, :-1],
            np.pad(tags[place], 1, constant_values=-1),
        )
        for start, stop in pairwise(np.flatnonzero(~joins[path[:-1], path[1:]]) + 1):
            if types[path[start]] < 0:
                continue
            mass = ahead[start - 1]
            for t in range(start, stop):
                fits = types == types[path[t]] if exact else np.arange(len(types)) == path[t]
                mass = total(mass[:, None] + (inside if t > start else across), 0)
                mass = np.where(fits, mass + rows[t], -np.inf)
            mass = total(mass[:, None] + across, 0) + rows[stop] + behind[stop]
            sizes[first + start - 1] = stop - start
            probabilities[first + start - 1] = np.exp(total(mass))
    return marginals, sizes, probabilities


def _framed(emissions: Floats, lengths: Indices) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Each sentence's first token, and its rows between two in which only the tag K is possible."""
    for first, stop in pairwise([0, *lengths[lengths > 0].cumsum().tolist()]):
        rows = np.full((stop - first + 2, emissions.shape[1] + 1), -np.inf)
        rows[1:-1, :-1], rows[[0, -1], -1] = emissions[first:stop], 0
        yield first, rows


def _reaching(rows: NDArray[Any], transitions: Floats, total: Callable[..., Any]) -> NDArray[Any]:
    """For each position and tag, the total over the paths up to it, without its own emission."""
    totals = np.zeros_like(rows)
    for t in range(1, len(rows)):
        totals[t] = total((totals[t - 1] + rows[t - 1])[:, None] + transitions, 0)
    return totals
