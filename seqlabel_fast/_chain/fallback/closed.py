"""A batch with its dropped positions moved to the end, so that no step has to look at a mask."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..._inputs import Chain, widest_dtype
from ..._ops import Gradients


class Positions:
    """The closed-up order, time first. Padding may hold anything, as nothing flows back from it."""

    def __init__(self, counted: Tensor) -> None:
        self.rows = torch.arange(counted.shape[0], device=counted.device)
        self.order = counted.byte().argsort(dim=1, descending=True, stable=True).T.contiguous()
        self.lengths = counted.sum(1)

    @cached_property
    def is_padding(self) -> Tensor:
        return self._steps() >= self.lengths

    @cached_property
    def mirrored(self) -> Tensor:
        """(T, B): the same place, counted from the sequence's end."""
        return (self.lengths - 1 - self._steps()).clamp_(min=0)

    @property
    def last(self) -> tuple[Tensor, Tensor]:
        return self.mirrored[0], self.rows

    def _steps(self) -> Tensor:
        return torch.arange(self.order.shape[0], device=self.order.device)[:, None]

    def close_up(self, values: Tensor) -> Tensor:
        """From (B, T, ...) to (T, B, ...)."""
        return values[self.rows, self.order]

    def spread(self, values: Tensor, out: Tensor) -> None:
        """From (T, B, ...) back to (B, T, ...)."""
        out[self.rows, self.order] = values.to(out.dtype)

    def total(self, emitted: Tensor, moved: Tensor, edges: Tensor) -> Tensor:
        """(B,) sums of what positions (T, B), moves (T - 1, B) and both ends (B,) add."""
        emitted[1:] += moved
        emitted[0] += edges
        return emitted.masked_fill_(self.is_padding, 0).sum(0)

    def store(self, emissions: Tensor, transitions: Tensor, gradients: Gradients) -> None:
        """All four gradients, from those of the closed-up emissions and of the transitions."""
        of_emissions, *of_parameters = gradients
        self.spread(emissions, of_emissions)
        others = transitions, emissions[0].sum(0), emissions[self.last].sum(0)
        for gradient, value in zip(of_parameters, others, strict=True):
            gradient.copy_(value)


class Scores(NamedTuple):
    """In the widest dtype, and -inf where a constraint forbids."""

    emissions: Tensor  # (T, B, K), closed up
    transitions: Tensor  # (K, K)
    edges: Tensor  # (2, K): the starts and the ends

    @classmethod
    def of(cls, chain: Chain, positions: Positions) -> "Scores":
        wide = widest_dtype(chain.emissions)
        transitions, *edges = chain.constrained(wide)
        return cls(positions.close_up(chain.emissions).to(wide), transitions, torch.stack(edges))

    def along(self, tags: Tensor, positions: Positions) -> Tensor:
        """The (B,) scores of the paths in (T, B) tags, which must be in range everywhere."""
        emitted = self.emissions.gather(2, tags[..., None])[..., 0]
        edges = self.edges[0][tags[0]] + self.edges[1][tags[positions.last]]
        return positions.total(emitted, self.transitions[tags[:-1], tags[1:]], edges)


def add_path(tags: Tensor, weights: Tensor, emissions: Tensor, transitions: Tensor) -> None:
    """Adds (T, B) weights to the gradients of what the paths in (T, B) tags emit and move by."""
    emissions.scatter_add_(2, tags[..., None], weights[..., None])
    transitions.index_put_((tags[:-1], tags[1:]), weights[1:], accumulate=True)
