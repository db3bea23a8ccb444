"""A chain as plain tensors, and the score of one path through it.

The state before the first counted position is an extra tag, K. A dropped position leaves the state
as it is, which compacts the sequence without changing any shape.

Given a mask, nothing here reads the size of the time axis, not even through `ones_like`. Downstream
of an LSTM, PyTorch's ONNX exporter would write the example's size in the graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._inputs import pick, previous_tags, widest_dtype
from ..chain import Chain, constrained, counted_in, dtype_of


class Lattice(NamedTuple):
    emissions: Tensor  # (B, T, K), 0 where dropped. Here and below, NaN stands for +inf
    steps: Tensor  # (B | 1, T | 1, K + 1, K): the transitions into each position, then the starts
    ends: Tensor  # (K + 1,): the ends, then 0 for an empty sequence
    counted: Tensor  # (B, T) bool
    dtype: torch.dtype  # of results


def lattice_of(chain: Chain, counted: Tensor | None = None, is_wide: bool = True) -> Lattice:
    dtype = widest_dtype(chain.emissions) if is_wide else dtype_of(chain)
    transitions, start, end = constrained(chain, dtype)
    if transitions.dim() == 2:
        transitions = transitions.expand(1, 1, -1, -1)
    elif transitions.shape[1] != 1:
        transitions = pad(transitions, (0, 0, 0, 0, 1, 0))  # nothing leads into position 0
    start = start.expand(transitions.shape[0], transitions.shape[1], 1, -1)
    counted = counted_in(chain) if counted is None else counted
    emissions = chain.emissions.to(dtype).where(counted[..., None], 0)
    scores = emissions, torch.cat([transitions, start], 2), pad(end, (0, 1))
    emissions, steps, ends = [x + torch.where(x == torch.inf, torch.nan, 0) for x in scores]
    # Zero. It keeps every score in the graph of every result, even with no positions to loop over.
    tie = emissions[:0].sum() + steps[:0].sum() + ends[:0].sum()
    return Lattice(emissions + tie, steps, ends + tie, counted, dtype_of(chain))


def for_all_paths(lattice: Lattice) -> Lattice:
    """A NaN transition spoils the emissions of the sequences that may take it, and no others."""
    emissions, steps, ends, counted, dtype = lattice
    undefined = pad(steps[:, :, :-1].isnan(), (0, 0, 0, 1))
    spoiled = counted & (follows(counted) & undefined.any(3).any(2)).any(1, keepdim=True)
    emissions = emissions + torch.where(spoiled, torch.nan, 0)[..., None]
    return Lattice(emissions, steps.masked_fill(undefined, 0), ends, counted, dtype)


def follows(counted: Tensor) -> Tensor:
    """The counted positions that come after another."""
    return counted & (counted.long().cumsum(1) > 1)


def scores_between(lattice: Lattice, previous: Tensor, tags: Tensor) -> Tensor:
    """The step from each of (..., B, T) states to each of as many tags."""
    sequences, positions = [torch.arange(n, device=tags.device) for n in lattice.steps.shape[:2]]
    return lattice.steps[sequences[:, None], positions, previous, tags]


def path_score(lattice: Lattice, tags: Tensor) -> Tensor:
    """(..., B) for (..., B, T) tags."""
    num_tags = lattice.steps.shape[-1]
    tags = tags.clamp(0, num_tags - 1)
    previous = previous_tags(tags, lattice.counted, first=num_tags)
    scores = scores_between(lattice, previous[..., :-1], tags) + pick(lattice.emissions, tags)
    return scores.where(lattice.counted, 0).sum(-1) + lattice.ends[previous[..., -1]]


def peak(scores: Tensor) -> Tensor:
    """A constant to subtract from the last axis, so that what is left is near zero."""
    top = scores.detach().amax(-1, keepdim=True)
    return top.where(top > -torch.inf, 0)
