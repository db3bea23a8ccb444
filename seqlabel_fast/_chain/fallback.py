"""The most used kernels again, in tuned PyTorch, for a device that has none.

This module stands in for a backend of the extension, so its `crf_` functions take the arguments
that csrc/operations.h describes. They take a few operations a step, and keep no (B, T, K, K)
tensor. docs/numerics.md has the recursion. A call that they decline goes to the reference.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._inputs import IGNORED_TAG, counted_positions, find_bad_tags, widest_dtype
from .._ops import Declined, Gradients, Kernels
from .chain import Chain, constrained, counted_in
from .reference import divisor_of, peak

KERNELS: Kernels = sys.modules[__name__]

_STEPS_BETWEEN_CENTRING = 32


class Batch:
    """A chain, time first and with dropped positions last, so that no step looks at a mask.

    Its scores are in the widest dtype and less their peaks, with NaN for +inf. The emissions
    include the start and the end. Padding may hold anything, as nothing flows back from it.
    """

    def __init__(self, chain: Chain, counted: Tensor) -> None:
        if not counted.numel() or (counted.is_cuda and torch.cuda.is_current_stream_capturing()):
            raise Declined  # a CUDA graph cannot wait for the device, as all here do
        self.rows, steps = (torch.arange(size, device=counted.device) for size in counted.shape)
        self.order = counted.byte().argsort(dim=1, descending=True, stable=True).T.contiguous()
        self.lengths = counted.sum(1)
        remaining = self.lengths - 1 - steps[:, None]
        self.is_padding, self.mirrored = remaining < 0, remaining.clamp(min=0)
        self.last = self.mirrored[0], self.rows

        transitions, start, end = constrained(chain, wide := widest_dtype(counted))
        self.transitions, edges = transitions.clone(), torch.stack((start, end))
        self.emissions = chain.emissions[self.rows, self.order].to(wide)
        self.peaks = _centre(self.emissions, 2), _centre(self.transitions, 0, 1), _centre(edges, 1)
        self.emissions[0].add_(edges[0])
        self.emissions.index_put_(self.last, edges[1], accumulate=True)

    def spread(self, values: Tensor, out: Tensor) -> None:
        """From (T, B, ...) back to (B, T, ...)."""
        out[self.rows, self.order] = values.to(out.dtype)

    def both_ways(self, values: Tensor) -> Tensor:
        """(2, T, B, K): as they are, and with each sequence reversed."""
        return torch.stack((values, values[self.mirrored, self.rows]))

    def store(self, emissions: Tensor, transitions: Tensor, gradients: Gradients) -> None:
        """All four gradients, from those of the (T, B, K) emissions and of the transitions."""
        self.spread(emissions, gradients[0])
        found = transitions, emissions[0].sum(0), emissions[self.last].sum(0)
        for gradient, value in zip(gradients[1:], found, strict=True):
            gradient.copy_(value)

    def offsets(self) -> Tensor:
        """What the peaks add to every path of each sequence."""
        emitted, step, edges = self.peaks
        return self._total(emitted[..., 0], step) + edges.sum().where(self.lengths > 0, 0)

    def along(self, tags: Tensor) -> Tensor:
        """The (B,) scores of the paths in (T, B) tags, which must be in range everywhere."""
        emitted = self.emissions.gather(2, tags[..., None])[..., 0]
        return self._total(emitted, self.transitions[tags[:-1], tags[1:]])

    def _total(self, emitted: Tensor, steps: Tensor) -> Tensor:
        return torch.cat((emitted[:1], emitted[1:] + steps)).masked_fill_(self.is_padding, 0).sum(0)


def _centre(scores: Tensor, *axes: int) -> Tensor:
    """Subtracts the peaks in place, and returns them."""
    peaks = scores.amax(axes, keepdim=True).clamp_(min=torch.finfo(scores.dtype).min)
    scores.sub_(peaks)
    return peaks


class Sweeps:
    """The sums over a batch's paths, from both ends at once.

    A floor is added to each vector, so underflow can lose no tag. The batch is declined unless, at
    every position, its two vectors overlap by so much more than the floor that it has no effect.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self.is_padding = batch, batch.is_padding[..., None]
        floor, matrix = torch.finfo(batch.emissions.dtype).tiny ** 0.9, batch.transitions.exp()
        self.matrices = torch.stack((matrix, matrix.T))
        self.vectors = vectors = batch.both_ways(batch.emissions).exp_()
        self.totals = totals = vectors.new_empty(*vectors.shape[:3], 1)
        incoming, floors = vectors.new_ones(vectors[:, 0].shape), vectors.new_full((), floor)
        for vector, total in zip(vectors.unbind(1), totals.unbind(1), strict=True):
            torch.addcmul(floors, incoming, vector, out=vector)
            torch.sum(vector, 2, keepdim=True, out=total)
            torch.bmm(vector.div_(total), self.matrices, out=incoming)

        self.ahead, self.backward = self._aligned(vectors[1], at_the_end=1)
        joint = self.backward * vectors[0]
        self.overlaps = joint.sum(2, keepdim=True)
        if not ((self.overlaps * totals[0] >= floor**0.5) | self.is_padding).all():
            raise Declined
        self.log_partition = totals[0].log().masked_fill_(self.is_padding, 0).sum((0, 2))
        self.marginals = joint.div_(self.overlaps).masked_fill_(self.is_padding, 0)
        torch.threshold_(self.marginals, floor**0.5, 0)  # takes off all that the floor has added

    def counts(self, behind: Tensor, ahead: Tensor, weights: Tensor | float = 1) -> Tensor:
        """Of each transition between such vectors, (K, K), with a weight for each sequence."""
        sides = behind[:-1] * (weights / self.overlaps[:-1]), ahead
        before, after = (x.masked_fill_(self.is_padding[1:], 0).flatten(0, 1) for x in sides)
        pairs = torch.mm(before.T, after, out=torch.empty_like(self.matrices[0]))
        return pairs.mul_(self.matrices[0].nan_to_num(0))  # no sequence has taken a NaN

    def covariances(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The derivatives of the expected counts as the emissions move along (T, B, K) values."""
        values = values - (values * self.marginals).sum(2, keepdim=True)
        gains = self.batch.both_ways(self.batch.emissions).exp_().div_(self.totals)
        slopes = self.batch.both_ways(values).mul_(self.vectors)
        incoming, behind = torch.zeros_like(slopes[:, 0]), self.vectors[0]
        for slope, gain in zip(slopes.unbind(1), gains.unbind(1), strict=True):
            torch.bmm(slope.addcmul_(incoming, gain), self.matrices, out=incoming)
        ahead, backward = self._aligned(slopes[1], at_the_end=0)
        emissions = backward.mul_(behind).addcmul_(slopes[0], self.backward).div_(self.overlaps)
        transitions = self.counts(slopes[0], self.ahead) + self.counts(behind, ahead)
        return emissions.masked_fill_(self.is_padding, 0), transitions

    def _aligned(self, reversed_vectors: Tensor, at_the_end: int) -> tuple[Tensor, Tensor]:
        """For each position, the backward sweep's vector at the next one, and that moved back."""
        ahead = reversed_vectors[self.batch.mirrored[1:], self.batch.rows]
        backward = torch.empty_like(reversed_vectors)
        torch.matmul(ahead, self.matrices[1], out=backward[:-1])  # `out` also keeps autocast away
        backward[self.batch.last] = at_the_end
        return ahead, backward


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
    if tags is not None and find_bad_tags(tags, counted, chain.emissions.shape[2]).any():
        raise Declined
    sweeps = Sweeps(batch := Batch(chain, counted))
    if tags is None:
        values = sweeps.log_partition + batch.offsets()
    else:
        gold = tags.where(counted, 0)[batch.rows, batch.order]
        values = (sweeps.log_partition - batch.along(gold)).clamp_(min=0)
    factor = sign / divisor_of(counted, reduction, values.dtype)
    if result is not None:
        result.copy_(factor * (values if reduction == "none" else values.sum()))
    if gradients is not None and len(gradients) == 1:
        batch.spread(sweeps.marginals, *gradients)
    elif gradients is not None:
        shares = factor.expand_as(values) * (1 if upstream is None else upstream)
        weights = shares.masked_fill_(values == torch.inf, 0).masked_fill(batch.is_padding, 0)
        emissions = sweeps.marginals.mul_(weights[..., None])
        transitions = sweeps.counts(sweeps.vectors[0], sweeps.ahead, shares[:, None])
        if tags is not None:
            emissions.scatter_add_(2, gold[..., None], -weights[..., None])
            transitions.index_put_((gold[:-1], gold[1:]), -weights[1:], accumulate=True)
        batch.store(emissions, transitions, gradients)


def crf_expectation(
    chain: Chain, gains: Tensor, pairs: None, upstream: None, result: None, gradients: Gradients
) -> None:
    sweeps = Sweeps(batch := Batch(chain, counted_in(chain)))
    batch.store(*sweeps.covariances(gains[batch.rows, batch.order]), gradients)


def rescale(factor: Tensor, gradients: Gradients) -> None:
    """Zeros stay zero, whatever the factor."""
    for gradient in gradients:
        is_zero = gradient == 0
        gradient.mul_(factor).masked_fill_(is_zero, 0)


@torch.no_grad()
def crf_decode(chain: Chain) -> list[list[int]]:
    path, best = _best_paths(batch := Batch(chain, counted_in(chain)))
    if not np.isfinite(best).all():
        raise Declined
    return [tags[:n].tolist() for tags, n in zip(path.T, batch.lengths.tolist(), strict=True)]


def crf_viterbi(chain: Chain, tags: Tensor, scores: Tensor) -> None:
    batch = Batch(chain, counted_in(chain))
    path, best = (torch.from_numpy(array).to(tags.device) for array in _best_paths(batch))
    scores.copy_((batch.along(path) + batch.offsets()).where(best.isfinite(), best))
    batch.spread(path.masked_fill_(batch.is_padding, IGNORED_TAG), tags)


@np.errstate(all="ignore")
def _best_paths(batch: Batch) -> tuple[Any, Any]:
    """(T, B) tags, and for each path a number that is finite, -inf or NaN as its score is.

    The way there keeps only scores, as `amax` is faster than `max`. The way back is on the host,
    where its small steps cost less than a launch each.
    """
    trellis, transitions = batch.emissions.clone(), batch.transitions.contiguous()
    rows, top = trellis[:, :, None].unbind(), torch.empty_like(trellis[0, :, None])
    steps = trellis.new_empty(len(top), *transitions.shape)
    for t, (column, row) in enumerate(zip(trellis[..., None], rows[1:], strict=False), 1):
        torch.add(column, transitions, out=steps)
        row.add_(torch.amax(steps, 1, True, out=top))
        if t % _STEPS_BETWEEN_CENTRING == 0:
            row.sub_(peak(row))

    prefixes, is_counted = trellis.cpu().numpy(), ~batch.is_padding.cpu().numpy()
    steps_into = torch.nn.functional.pad(transitions.T, (0, 0, 0, 1)).cpu().numpy()
    path = np.full((len(rows) + 1, len(top)), len(transitions), np.int64)  # one more tag: the end
    for t in reversed(range(is_counted.sum(0).max())):
        tags = (steps_into.take(path[t + 1], 0) + prefixes[t]).argmax(1)
        np.copyto(path[t], tags, where=is_counted[t])
    best = np.where(is_counted[0], trellis[batch.last].cpu().numpy().max(1), 0)
    return path[:-1] * (is_counted & np.isfinite(best)), best


def crf_paths_backward(*_: object) -> None:
    raise Declined  # the reference needs no recursion for the gradient of a given path
