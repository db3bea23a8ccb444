"""A chain as plain tensors in the widest dtype, and the score of one path through it.

The state before the first counted position is an extra tag, K. A dropped position leaves the state
as it is, which closes the sequence up without changing any shape.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._inputs import Chain, pick, previous_tags, widest_dtype


class Lattice(NamedTuple):
    emissions: Tensor  # (B, T, K), 0 where dropped
    steps: Tensor  # (B | 1, T | 1, K + 1, K): the transitions into each position, then the starts
    ends: Tensor  # (K + 1,): the ends, then 0 for an empty sequence
    counted: Tensor  # (B, T) bool
    dtype: torch.dtype  # of results

    def each_step(self, backwards: bool = False) -> Iterator[Tensor]:
        """(B | 1, K + 1, K) for each position, with zeros for transitions that no move takes."""
        steps, length = self.steps.unbind(1), self.counted.shape[1]
        varies = self.steps.shape[:2] != (1, 1)
        is_used = moves(self.counted)[..., None] | _is_start(self.steps)
        for t in reversed(range(length)) if backwards else range(length):
            step = steps[t % len(steps)]
            yield step.where(is_used[:, t, :, None], 0) if varies else step

    def scores_between(self, previous: Tensor, tags: Tensor) -> Tensor:
        """The step from each of (..., B, T) states to each of as many tags."""
        sequences, positions = (
            torch.arange(size, device=tags.device) for size in self.steps.shape[:2]
        )
        return self.steps[sequences[:, None], positions, previous, tags]


def lattice_of(chain: Chain) -> Lattice:
    """For sums over all paths. A NaN transition must not reach a sequence that makes no move."""
    lattice = plain_lattice_of(chain)
    emissions, steps, _, counted, _ = lattice
    undefined = steps.isnan() & ~_is_start(steps)[:, None]
    spoiled = counted & (moves(counted) & undefined.flatten(2).any(2)).any(1, keepdim=True)
    emissions = emissions + torch.where(spoiled, torch.nan, 0)[..., None]
    return lattice._replace(emissions=emissions, steps=steps.where(~undefined, 0))


def plain_lattice_of(chain: Chain) -> Lattice:
    wide = widest_dtype(chain.emissions)
    emissions, (transitions, start, end) = chain.emissions.to(wide), chain.constrained(wide)
    if not chain.varies():
        transitions = transitions.expand(1, 1, -1, -1)
    elif transitions.shape[1] != 1:
        transitions = pad(transitions, (0, 0, 0, 0, 1, 0))  # nothing moves into position 0
    steps = torch.cat([transitions, start.expand(*transitions.shape[:2], 1, -1)], 2)
    counted = chain.counted()
    scores = (emissions.where(counted[..., None], 0), steps, pad(end, (0, 1)))
    emissions, steps, ends = (x + torch.where(x == torch.inf, torch.nan, 0) for x in scores)
    # Zero. It keeps every score in the graph of every result, even with no positions to loop over.
    tie = emissions[:0].sum() + steps[:0].sum() + ends[:0].sum()
    return Lattice(emissions + tie, steps, ends + tie, counted, chain.result_dtype())


def moves(counted: Tensor) -> Tensor:
    """The counted positions that follow another."""
    return counted & (counted.cumsum(1) > 1)


def _is_start(steps: Tensor) -> Tensor:
    num_tags = steps.shape[-1]
    return torch.arange(num_tags + 1, device=steps.device) == num_tags


def path_score(lattice: Lattice, tags: Tensor) -> Tensor:
    """(..., B) for (..., B, T) tags, which must be in range even where dropped."""
    previous = previous_tags(tags, lattice.counted, first=lattice.steps.shape[-1])
    scores = lattice.scores_between(previous[..., :-1], tags) + pick(lattice.emissions, tags)
    return scores.where(lattice.counted, 0).sum(-1) + lattice.ends[previous[..., -1]]


def peak(scores: Tensor) -> Tensor:
    """A constant to subtract from the last axis, so that what is left is near zero."""
    return scores.detach().amax(-1, keepdim=True).nan_to_num(0, 0, 0)


def stack_positions(values: list[Tensor], like: Tensor, dim: int) -> Tensor:
    """`torch.stack`, or `like` (which has the result's shape) if there are no positions."""
    return torch.stack(values, dim) if values else like
