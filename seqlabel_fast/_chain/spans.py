"""The joint probability of the tags in a span, from marginals and conditionals."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._inputs import as_indices

Spans = Tensor | Sequence[Sequence[int]]

_LOG_OF_ZERO = -746.0  # its exponential is 0 even in float64


def at_most_one(probabilities: Tensor) -> Tensor:
    """Takes off what rounding has put above 1. Unlike `clamp`, it keeps the gradient there."""
    return probabilities - (probabilities.detach() - 1).clamp(min=0)


def span_probability(
    marginals: Tensor, conditionals: Tensor, tags: Tensor, counted: Tensor, spans: Tensor
) -> Tensor:
    """p(first tag) times each p(tag | the tag before) in each (sequence, start, stop): (N,).

    Given the emissions the tags form a Markov chain, so this product is exact.
    """
    batch_size, length, num_tags = marginals.shape
    sequence, start, stop, inside = _columns(spans, batch_size, length, tags.device)

    # The first counted position from each position on, or T.
    positions = torch.arange(length + 1, device=tags.device)
    upcoming = positions.where(pad(counted, (0, 1)), length).flip(1).cummin(1).values.flip(1)
    first = upcoming[sequence, start]
    second = torch.minimum(first + 1, stop)

    # Steps of probability zero are counted apart, since -inf or -1e30 would swamp every later sum.
    never = conditionals <= _LOG_OF_ZERO
    # Sums over all earlier positions. Together, as CUDA adds up a lone row in a varying order.
    both = torch.stack([conditionals.masked_fill(never, 0), never.to(conditionals.dtype)])
    sums, nevers = pad(both, (1, 0)).cumsum(2).unbind()
    steps = (sums[sequence, stop] - sums[sequence, second]).exp()
    steps = steps * (nevers[sequence, stop] == nevers[sequence, second])

    opening = marginals.gather(2, tags.clamp(0, num_tags - 1)[..., None])[..., 0]
    joint = at_most_one(pad(opening, (0, 1))[sequence, first] * steps).to(marginals.dtype)
    return joint.where(first < stop, 1.0).where(inside, torch.nan)


def as_spans(spans: Spans) -> Tensor:
    if not isinstance(spans, Tensor):
        spans = torch.tensor(spans, device="cpu")
    if spans.shape == (0,):  # an empty list
        spans = spans.new_zeros(0, 3, dtype=torch.long)
    if spans.dim() != 2 or spans.shape[1] != 3:
        raise ValueError(f"spans must be rows of (sequence, start, stop), got {tuple(spans.shape)}")
    return as_indices("spans", spans)


def _columns(
    spans: Tensor, batch_size: int, length: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sequence, start, stop, and whether the span fits; one that doesn't raises on the CPU."""
    sequence, start, stop = spans.unbind(1)
    inside = (sequence >= 0) & (sequence < batch_size) & (start >= 0)
    inside = inside & (start <= stop) & (stop <= length)
    if spans.is_cpu and not torch.compiler.is_compiling():
        outside = torch.func.debug_unwrap(~inside)  # vmap forbids a branch on values
        if type(outside) is Tensor and outside.any():
            span = (int(torch.func.debug_unwrap(x * ~inside)[outside][0]) for x in spans.unbind(1))
            raise IndexError(
                f"span {tuple(span)} is not a (sequence, start, stop) "
                f"within {batch_size} sequences of length {length}"
            )
    sequence, start, stop = (spans * inside[:, None]).to(device).unbind(1)
    return sequence, start, stop, inside.to(device)
