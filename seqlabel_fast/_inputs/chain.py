"""The one form in which the kernels, the reference and the exporters take a CRF's input."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .dtypes import result_dtype


class Chain(NamedTuple):
    """A batch of linear chains, batch first."""

    emissions: Tensor  # (B, T, K)
    transitions: Tensor  # (K, K) from row to column, or (B | 1, T - 1 | 1, K, K)
    start: Tensor | None  # (K,)
    end: Tensor | None  # (K,)
    allowed: Tensor | None  # (K + 1, K + 1) bool; row K holds the starts and column K the ends
    mask: Tensor | None  # (B, T) bool or uint8

    def varies(self) -> bool:
        """Whether it has transitions for each position."""
        return self.transitions.dim() == 4

    def result_dtype(self, *other_scores: Tensor | None) -> torch.dtype:
        return result_dtype(self.emissions, self.transitions, self.start, self.end, *other_scores)

    def scores(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        return self.emissions, self.transitions, self.start, self.end

    def counted(self) -> Tensor:
        """(B, T) booleans."""
        if self.mask is None:
            return self.emissions.new_ones(self.emissions.shape[:2], dtype=torch.bool)
        return self.mask.bool()

    def constrained(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """The transitions, the start and the end, with -inf where a constraint forbids."""
        transitions, allowed = self.transitions.to(dtype), self.allowed
        zeros = transitions.new_zeros(transitions.shape[-1])
        start, end = (zeros if edge is None else edge.to(dtype) for edge in (self.start, self.end))
        if allowed is None:
            return transitions, start, end
        allowed = allowed.bool()
        return (
            transitions.where(allowed[:-1, :-1], -torch.inf),
            start.where(allowed[-1, :-1], -torch.inf),
            end.where(allowed[:-1, -1], -torch.inf),
        )

    def map(self, function: Callable[[Tensor], Tensor]) -> "Chain":
        """With the function applied to the scores."""
        start, end = (None if edge is None else function(edge) for edge in (self.start, self.end))
        emissions, transitions = function(self.emissions), function(self.transitions)
        return Chain(emissions, transitions, start, end, self.allowed, self.mask)

    def to(self, dtype: torch.dtype) -> "Chain":
        return self.map(lambda scores: scores.to(dtype))
