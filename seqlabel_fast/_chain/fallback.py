"""The most used kernels again, in tuned PyTorch, for a device that has none.

This module stands in for a backend of the extension, so its `crf_` functions take the arguments
that csrc/operations.h describes. They take a few operations a step, and keep no (B, T, K, K)
tensor. docs/numerics.md has the recursion. The reference answers for the sequences that it rejects.
"""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._inputs import IGNORED_TAG, counted_positions, find_bad_tags, widest_dtype
from .._ops import Gradients, Kernels, pull_back
from .._ops import rescale as rescale
from . import reference
from .chain import Chain, constrained, counted_in

KERNELS: Kernels = sys.modules[__name__]

_STEPS_BETWEEN_CENTRING = 32


def takes(emissions: Tensor) -> bool:
    """It waits for the device, which a CUDA graph cannot."""
    is_captured = emissions.is_cuda and torch.cuda.is_current_stream_capturing()
    return emissions.numel() > 0 and not is_captured


class Positions:
    """The order that puts dropped positions last, time first, so that no step looks at a mask.

    Padding may hold anything, as nothing flows back from it.
    """

    def __init__(self, counted: Tensor) -> None:
        self.rows = torch.arange(counted.shape[0], device=counted.device)
        self.order = counted.byte().argsort(dim=1, descending=True, stable=True).T.contiguous()
        self.lengths = counted.sum(1)
        self.steps = torch.arange(counted.shape[1], device=counted.device)[:, None]

    @cached_property
    def is_padding(self) -> Tensor:
        return self.steps >= self.lengths

    @cached_property
    def mirrored(self) -> Tensor:
        """(T, B): the same place, counted from the sequence's end."""
        return (self.lengths - 1 - self.steps).clamp_(min=0)

    @property
    def last(self) -> tuple[Tensor, Tensor]:
        return self.mirrored[0], self.rows

    def compact(self, values: Tensor) -> Tensor:
        """From (B, T, ...) to (T, B, ...)."""
        return values[self.rows, self.order]

    def spread(self, values: Tensor, out: Tensor) -> None:
        """From (T, B, ...) back to (B, T, ...)."""
        out[self.rows, self.order] = values.to(out.dtype)

    def total(self, emitted: Tensor, moved: Tensor, edges: Tensor) -> Tensor:
        """(B,) sums of what positions (T, B), transitions (T - 1, B) and both ends (B,) add."""
        emitted[1:] += moved
        emitted[0] += edges
        return emitted.masked_fill_(self.is_padding, 0).sum(0)

    def store(self, emissions: Tensor, transitions: Tensor, gradients: Gradients) -> None:
        """All four gradients, from those of the compacted emissions and of the transitions."""
        of_emissions, *of_parameters = gradients
        self.spread(emissions, of_emissions)
        others = transitions, emissions[0].sum(0), emissions[self.last].sum(0)
        for gradient, value in zip(of_parameters, others, strict=True):
            gradient.copy_(value)


class Scores(NamedTuple):
    """In the widest dtype, and -inf where a constraint forbids."""

    emissions: Tensor  # (T, B, K), compacted
    transitions: Tensor  # (K, K)
    edges: Tensor  # (2, K): the starts and the ends

    @classmethod
    def of(cls, chain: Chain, positions: Positions) -> "Scores":
        wide = widest_dtype(chain.emissions)
        transitions, *edges = constrained(chain, wide)
        return cls(positions.compact(chain.emissions).to(wide), transitions, torch.stack(edges))

    def centred(self, positions: Positions) -> tuple["Scores", Tensor]:
        """The scores less their peaks, and the (B,) totals taken off. +inf becomes NaN."""
        lowest = torch.finfo(self.emissions.dtype).min
        emitted, moved, edges = (
            values.amax(axes, keepdim=True).clamp_(min=lowest)
            for values, axes in zip(self, ([2], [0, 1], [1]), strict=True)
        )
        centred = Scores(self.emissions.sub_(emitted), self.transitions - moved, self.edges - edges)
        return centred, positions.total(emitted[..., 0], moved, edges.sum())

    def along(self, tags: Tensor, positions: Positions) -> Tensor:
        """The (B,) scores of the paths in (T, B) tags, which must be in range everywhere."""
        emitted = self.emissions.gather(2, tags[..., None])[..., 0]
        edges = self.edges[0][tags[0]] + self.edges[1][tags[positions.last]]
        return positions.total(emitted, self.transitions[tags[:-1], tags[1:]], edges)


def add_path(tags: Tensor, weights: Tensor, emissions: Tensor, transitions: Tensor) -> None:
    """Adds (T, B) weights to the gradients along the paths in (T, B) tags."""
    emissions.scatter_add_(2, tags[..., None], weights[..., None])
    transitions.index_put_((tags[:-1], tags[1:]), weights[1:], accumulate=True)


class Sweeps:
    """The sums over paths of centred scores. For a sequence that is not `accepted` they are zero.

    A floor is added to each vector, so underflow can lose no tag. A sequence is accepted if, at
    every position, its two vectors overlap by so much more than the floor that it has no effect.
    """

    def __init__(self, chain: Chain, positions: Positions) -> None:
        scores, self.offsets = Scores.of(chain, positions).centred(positions)
        self.scores, self.positions = scores, positions
        floor = torch.finfo(scores.emissions.dtype).tiny ** 0.9
        matrix, edges = scores.transitions.exp(), scores.edges.exp()
        self.matrices = torch.stack((matrix, matrix.T))

        vectors = self._both_ways(scores.emissions).exp_()
        self.totals = vectors.new_empty(*vectors.shape[:3], 1)
        incoming, floors = edges[:, None].repeat(1, vectors.shape[2], 1), edges.new_full((), floor)
        for vector, total in zip(vectors.unbind(1), self.totals.unbind(1), strict=True):
            torch.addcmul(floors, incoming, vector, out=vector)
            torch.sum(vector, 2, keepdim=True, out=total)
            torch.bmm(vector.div_(total), self.matrices, out=incoming)
        self.vectors = vectors

        self.ahead, self.backward = self._aligned(vectors[1], edges[1])
        joint = self.backward * vectors[0]
        self.overlaps = joint.sum(2, keepdim=True)
        is_safe = (self.overlaps * self.totals[0])[..., 0] >= floor**0.5
        self.accepted = is_safe.logical_or_(positions.is_padding).all(0)
        self.is_void = (positions.is_padding | ~self.accepted)[..., None]
        self.marginals = joint.div_(self.overlaps).masked_fill_(self.is_void, 0)
        torch.threshold_(self.marginals, floor**0.5, 0)  # takes off all that the floor has added

    def log_partition(self) -> Tensor:
        logs = self.totals[0].log()
        logs[0] += self.overlaps[self.positions.last].log()
        return logs.masked_fill_(self.is_void, 0).sum((0, 2))

    def expected_counts(self, weights: Tensor) -> Tensor:
        """The (K, K) sum of each transition's expected count, with a weight for each sequence."""
        return self._counts_between(self.vectors[0], self.ahead, weights[:, None] / self.overlaps)

    def covariances(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Of each emission's and transition's count with the sum of (T, B, K) values on the path.

        They are the derivatives of the expected counts as the emissions move along `values`.
        """
        values = values - (values * self.marginals).sum(2, keepdim=True)
        gains = self._both_ways(self.scores.emissions).exp_().div_(self.totals)
        slopes = self._both_ways(values).mul_(self.vectors)
        incoming = torch.zeros_like(slopes[:, 0])
        for slope, gain in zip(slopes.unbind(1), gains.unbind(1), strict=True):
            torch.bmm(slope.addcmul_(incoming, gain), self.matrices, out=incoming)

        forward, scale = self.vectors[0], self.overlaps.reciprocal()
        ahead, backward = self._aligned(slopes[1], values.new_zeros(()))
        emissions = backward.mul_(forward).addcmul_(slopes[0], self.backward).mul_(scale)
        transitions = self._counts_between(slopes[0], self.ahead, scale)
        transitions += self._counts_between(forward, ahead, scale)
        return emissions.masked_fill_(self.is_void, 0), transitions

    def _both_ways(self, values: Tensor) -> Tensor:
        """(2, T, B, K): as they are, and with each sequence reversed."""
        return torch.stack((values, values[self.positions.mirrored, self.positions.rows]))

    def _aligned(self, reversed_vectors: Tensor, at_the_end: Tensor) -> tuple[Tensor, Tensor]:
        """For each position, the backward sweep's vector at the next one, and that moved back."""
        ahead = reversed_vectors[self.positions.mirrored[1:], self.positions.rows]
        backward = torch.empty_like(reversed_vectors)
        torch.matmul(ahead, self.matrices[1], out=backward[:-1])  # `out` also keeps autocast away
        backward[self.positions.last] = at_the_end
        return ahead, backward

    def _counts_between(self, before: Tensor, after: Tensor, scale: Tensor) -> Tensor:
        is_void = self.is_void[1:]
        before = (before[:-1] * scale[:-1]).masked_fill_(is_void, 0).flatten(0, 1)
        after = after.masked_fill_(is_void, 0).flatten(0, 1)
        pairs = torch.mm(before.T, after, out=torch.empty_like(self.matrices[0]))
        return pairs.mul_(self.matrices[0].nan_to_num(0))  # no accepted sequence has taken a NaN


def crf_loss(
    chain: Chain,
    tags: Tensor | None,
    weight: None,
    reduction: str,
    sign: float,
    upstream: Tensor | None,
    result: Tensor | None,
    gradients: Gradients | None,
) -> None:
    counted = counted_in(chain) if tags is None else counted_positions(tags, chain.mask)
    positions, num_tags = Positions(counted), chain.emissions.shape[2]
    sweeps = Sweeps(chain, positions)
    values, accepted = sweeps.log_partition(), sweeps.accepted
    if tags is None:
        values += sweeps.offsets
    else:
        accepted = accepted & ~find_bad_tags(tags, counted, num_tags).any(1)
        gold = positions.compact(tags).clamp_(0, num_tags - 1)
        values.sub_(sweeps.scores.along(gold, positions)).clamp_(min=0)
    rejected = Rejected(chain, counted, accepted)

    def definition(part: Chain) -> Tensor:
        if tags is None:
            return reference.log_partition(part)
        return reference.loss(part, tags[rejected.rows], None, "none", 1.0)

    factor = sign / reference.divisor_of(counted, reduction, values.dtype)
    if gradients is not None and len(gradients) == 1:  # the marginals
        [marginals] = gradients
        positions.spread(sweeps.marginals, marginals)
        rejected.fill(marginals, reference.marginals)
    elif gradients is not None:
        shares = factor.expand_as(values) * (1 if upstream is None else upstream)
        own = shares.where(accepted & (values != torch.inf), 0)
        weights = own.masked_fill(positions.is_padding, 0)
        emissions = sweeps.marginals.mul_(weights[..., None])
        transitions = sweeps.expected_counts(own)
        if tags is not None:
            add_path(gold, -weights, emissions, transitions)
        positions.store(emissions, transitions, gradients)
        rejected.add_gradients(gradients, definition, shares)
    if result is not None:
        rejected.fill(values, definition)
        result.copy_(factor * (values if reduction == "none" else values.sum()))


def crf_expectation(
    chain: Chain,
    gains: Tensor,
    pair_gains: None,
    upstream: None,
    result: None,
    gradients: Gradients,
) -> None:
    counted = counted_in(chain)
    positions = Positions(counted)
    sweeps = Sweeps(chain, positions)
    positions.store(*sweeps.covariances(positions.compact(gains)), gradients)
    Rejected(chain, counted, sweeps.accepted).add_gradients(gradients, reference.marginals, gains)


class Rejected:
    """The sequences that are left to the reference. Finding them waits for the device."""

    def __init__(self, chain: Chain, counted: Tensor, accepted: Tensor) -> None:
        self.chain, self.counted = chain, counted
        [self.rows] = torch.where(~accepted)

    def fill(self, values: Tensor, definition: Callable[[Chain], Tensor]) -> None:
        if len(self.rows):
            values[self.rows] = definition(self._part()).to(values.dtype)

    def add_gradients(
        self, gradients: Gradients, definition: Callable[[Chain], Tensor], upstream: Tensor
    ) -> None:
        if not len(self.rows):
            return
        part, (of_emissions, *of_parameters) = self._part().to(gradients[0].dtype), gradients
        needed = [x is not None and x.is_floating_point() for x in part]
        upstreams = (upstream[self.rows],)
        found = pull_back(lambda x: (definition(Chain(*x)),), part, needed, upstreams)
        of_emissions[self.rows], *others = found
        for gradient, more in zip(of_parameters, others, strict=False):
            gradient += 0 if more is None else more

    def _part(self) -> Chain:
        chain = self.chain
        return chain._replace(emissions=chain.emissions[self.rows], mask=self.counted[self.rows])


@torch.no_grad()
def crf_decode(chain: Chain) -> list[list[int]] | None:
    positions = Positions(counted_in(chain))
    lengths = positions.lengths.cpu().numpy()
    path, best = _best_paths(Scores.of(chain, positions), lengths)
    if not np.isfinite(best).all():
        return None
    return [tags[:length].tolist() for tags, length in zip(path.T, lengths, strict=True)]


def crf_viterbi(chain: Chain, tags: Tensor, path_scores: Tensor) -> None:
    positions = Positions(counted_in(chain))
    scores = Scores.of(chain, positions)
    found = _best_paths(scores, positions.lengths.cpu().numpy())
    path, best = (torch.from_numpy(array).to(tags.device) for array in found)
    otherwise = best.nan_to_num(torch.nan, posinf=torch.nan, neginf=-torch.inf)
    path_scores.copy_(scores.along(path, positions).where(best.isfinite(), otherwise))
    positions.spread(path.masked_fill_(positions.is_padding, IGNORED_TAG), tags)


def _trellis(scores: Scores) -> Tensor:
    """(T, B, K): each tag's best prefix, up to a constant. `amax` is faster than `max`."""
    trellis = scores.emissions - reference.peak(scores.emissions)
    rows, transitions = trellis[:, :, None].unbind(), scores.transitions.contiguous()
    rows[0].add_(scores.edges[0])
    steps = trellis.new_empty(trellis.shape[1], *transitions.shape)
    best = torch.empty_like(rows[0])
    for t, (column, row) in enumerate(zip(trellis[..., None], rows[1:], strict=False), 1):
        torch.add(column, transitions, out=steps)
        row.add_(torch.amax(steps, 1, True, out=best))
        if t % _STEPS_BETWEEN_CENTRING == 0:
            row.sub_(reference.peak(row))
    return trellis


@np.errstate(all="ignore")
def _best_paths(scores: Scores, lengths: Any) -> tuple[Any, Any]:
    """(T, B) tags, and for each path a number that is finite, or not, as its score is.

    The way back is on the host, where its small steps cost less than a launch each.
    """
    trellis, end = _trellis(scores).cpu().numpy(), scores.transitions.shape[0]
    steps_into = torch.cat((scores.transitions.T, scores.edges[1:])).cpu().numpy()
    is_counted = np.arange(len(trellis))[:, None] < lengths
    path = np.full((len(trellis) + 1, len(lengths)), end, np.int64)  # the end is one more tag
    for t in reversed(range(lengths.max())):
        tags = (steps_into.take(path[t + 1], 0) + trellis[t]).argmax(1)
        np.copyto(path[t], tags, where=is_counted[t])
    best = (trellis[lengths - 1, np.arange(len(lengths))] + steps_into[end]).max(1)
    best[lengths == 0] = 0
    return path[:-1] * (is_counted & np.isfinite(best)), best


def crf_paths_backward(
    tags: Tensor, path_scores: Tensor, upstream: Tensor, gradients: Gradients
) -> None:
    _, of_transitions, *_ = gradients
    num_tags, wide = len(of_transitions), widest_dtype(upstream)
    positions = Positions((tags >= 0) & (tags < num_tags))
    shares = upstream.where(path_scores != -torch.inf, 0).where(~path_scores.isnan(), torch.nan)
    weights = shares.to(wide).masked_fill(positions.is_padding, 0)
    emissions = weights.new_zeros(*weights.shape, num_tags)
    transitions = weights.new_zeros(num_tags, num_tags)
    add_path(positions.compact(tags).clamp_(0, num_tags - 1), weights, emissions, transitions)
    positions.store(emissions, transitions, gradients)
