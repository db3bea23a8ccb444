"""The one form in which the kernels, the reference and the exporters take a CRF's input.

TorchScript cannot call a tuple's methods, so what the reference needs is a function.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Chain(NamedTuple):
    """A batch of linear chains, batch first."""

    emissions: Tensor  # (B, T, K)
    transitions: Tensor  # (K, K) from row to column, or (B | 1, T - 1 | 1, K, K)
    start: Tensor | None  # (K,)
    end: Tensor | None  # (K,)
    allowed: Tensor | None  # (K + 1, K + 1) bool; row K holds the starts and column K the ends
    mask: Tensor | None  # (B, T) bool or uint8

    def map(self, function: Callable[[Tensor], Tensor]) -> "Chain":
        """With the function applied to the scores."""
        start, end = (None if edge is None else function(edge) for edge in (self.start, self.end))
        emissions, transitions = function(self.emissions), function(self.transitions)
        return Chain(emissions, transitions, start, end, self.allowed, self.mask)

    def to(self, dtype: torch.dtype) -> "Chain":
        return self.map(lambda scores: scores.to(dtype))


def check_shapes(
    emissions: Tensor, num_tags: int, tags: Tensor | None, mask: Tensor | None
) -> None:
    """In either layout, and in pytorch-crf's words and order."""
    shape = list(emissions.shape)
    if len(shape) != 3:
        raise ValueError(f"emissions must have dimension of 3, got {len(shape)}")
    if shape[2] != num_tags:
        raise ValueError(f"expected last dimension of emissions is {num_tags}, got {shape[2]}")
    for name, values in (("tags", tags), ("mask", mask)):
        if values is not None and list(values.shape) != shape[:2]:
            got = values.shape if torch.jit.is_scripting() else tuple(values.shape)
            raise ValueError(
                f"the first two dimensions of emissions and {name} must match, "
                f"got ({shape[0]}, {shape[1]}) and {got}"
            )


def dtype_of(chain: Chain, weight: Tensor | None = None) -> torch.dtype:
    """Of results and gradients. In half precision these could underflow before a loss scale."""
    for scores in (chain.emissions, chain.transitions, chain.start, chain.end, weight):
        if scores is not None and scores.dtype == torch.float64:
            return torch.float64
    return torch.float32


def counted_in(chain: Chain) -> Tensor:
    mask = chain.mask
    if mask is None:
        return chain.emissions.new_ones(chain.emissions.shape[:2], dtype=torch.bool)
    return mask.to(torch.bool)


def constrained(chain: Chain, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The transitions, the start and the end, with -inf where a constraint forbids."""
    _, transitions, start, end, allowed, _ = chain
    transitions, zeros = transitions.to(dtype), transitions.new_zeros(transitions.shape[-1])
    start, end = [(zeros if edge is None else edge).to(dtype) for edge in (start, end)]
    if allowed is not None:
        forbidden = ~allowed.to(transitions.device, torch.bool)
        transitions = transitions.masked_fill(forbidden[:-1, :-1], -torch.inf)
        start = start.masked_fill(forbidden[-1, :-1], -torch.inf)
        end = end.masked_fill(forbidden[:-1, -1], -torch.inf)
    return transitions, start, end


def edge_places(counted: Tensor, num_tags: int) -> Tensor:
    """A (B, 2, K) index of each sequence's first and last counted position, for T > 0."""
    running = counted.cumsum(1).contiguous()
    lengths = running[:, -1:]
    places = torch.searchsorted(running, torch.cat((lengths.clamp(max=1), lengths), 1))
    return places.unsqueeze(2).expand(-1, -1, num_tags)
