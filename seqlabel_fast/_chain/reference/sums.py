"""Sums over all paths.

One backward pass gives log β. The tags then form a Markov chain whose step is

    p(y_t = j | y_{t-1} = i, x) = softmax over j of steps[i, j] + emissions[t, j] + log β_t[j]

and every other quantity is read off that chain.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._inputs import (
    IGNORED_TAG,
    counted_positions,
    divisor,
    find_bad_tags,
    pick,
    previous_tags,
    widest_dtype,
)
from ..chain import Chain, counted_in, dtype_of
from ..spans import at_most_one
from .lattice import Lattice, follows, for_all_paths, lattice_of, peak, scores_between


class Posterior(NamedTuple):
    """log p(j | i) at position t is steps[i, j] + ahead[t, j] - totals[t, i]."""

    ahead: Tensor  # (B, T, K): emissions + log β, up to a constant for each position
    totals: Tensor  # (B, T, K + 1); 0 for a state with no way on
    log_partition: Tensor  # (B,)


def logsumexp(scores: Tensor) -> Tensor:
    """Over the last axis. Unlike torch's, its gradient is zero where all scores are -inf."""
    top = peak(scores)
    total = (scores - top).exp().sum(-1)
    return (total.where(total != 0, 1).log() + top[..., 0]).where(total != 0, -torch.inf)


def _lattice_of(chain: Chain, counted: Tensor | None = None) -> Lattice:
    return for_all_paths(lattice_of(chain, counted))


def _stack(values: list[Tensor], like: Tensor, dim: int = 1) -> Tensor:
    """`torch.stack`, or `like` (which has the result's shape) if there are no positions."""
    return torch.stack(values, dim) if values else like


def _steps_of(lattice: Lattice) -> tuple[list[Tensor], Tensor | None]:
    """For `_step_at`: the matrices and, if they vary, which of their rows a sequence can take."""
    steps, is_used = lattice.steps, follows(lattice.counted)[:, :, None, None]
    is_used = pad(is_used.expand(-1, -1, steps.shape[-1], 1), (0, 0, 0, 1), value=1.0)
    return list(steps.unbind(1)), None if steps.shape[0] == 1 and steps.shape[1] == 1 else is_used


def _step_at(t: int, steps: tuple[list[Tensor], Tensor | None]) -> Tensor:
    """(B | 1, K + 1, K), with zeros for the transitions that are not used."""
    matrices, is_used = steps
    step = matrices[t % len(matrices)]
    return step if is_used is None else step.where(is_used[:, t], 0)


def posterior_of(lattice: Lattice) -> Posterior:
    offsets, steps = peak(lattice.emissions), _steps_of(lattice)
    centred, offset = lattice.emissions - offsets, offsets.sum(1)
    beta, emissions = lattice.ends.expand(centred.shape[0], -1), centred.unbind(1)
    counted = lattice.counted[:, :, None].unbind(1)
    ahead: list[Tensor] = []
    totals: list[Tensor] = []
    for t in range(len(emissions) - 1, -1, -1):
        ahead.append(emissions[t] + beta[:, :-1])
        totals.append(logsumexp(_step_at(t, steps) + ahead[-1][:, None]))
        shift = peak(totals[-1]) * counted[t]
        beta, offset = totals[-1].where(counted[t], beta) - shift, offset + shift
    stacked = _stack(totals[::-1], pad(centred, (0, 1)))
    stacked = stacked.where(stacked != -torch.inf, 0)
    return Posterior(_stack(ahead[::-1], centred), stacked, beta[:, -1] + offset[:, 0])


def _flow(lattice: Lattice) -> Iterator[tuple[Tensor, Tensor]]:
    """p(y_{t-1}, y_t) and log p(y_t | y_{t-1}) for each t: (B, K + 1, K), of no mass if dropped."""
    ahead, totals, _ = posterior_of(lattice)
    state = pad(torch.zeros_like(lattice.ends[None, :-1]), (0, 1), value=1)
    steps, each = _steps_of(lattice), (x.unbind(1) for x in (ahead, totals, lattice.counted))
    for t, (after, total, counted) in enumerate(zip(*each, strict=True)):
        log_step = _step_at(t, steps) + after[:, None] - total[..., None]
        log_step = log_step.where(counted[:, None, None], -torch.inf)
        pairs = (state[..., None] * log_step.exp()).where(counted[:, None, None], 0)
        yield pairs, log_step
        state = pad(pairs.sum(1), (0, 1)).where(counted[:, None], state)


def _log_partition(lattice: Lattice) -> Tensor:
    value = posterior_of(lattice).log_partition
    return value.where(value != -torch.inf, -torch.inf)  # cuts off the gradient


def log_partition(chain: Chain) -> Tensor:
    lattice = _lattice_of(chain)
    return _log_partition(lattice).to(lattice.dtype)


def marginals(chain: Chain) -> Tensor:
    lattice = _lattice_of(chain)
    each = [pairs.sum(1) for pairs, _ in _flow(lattice)]
    return at_most_one(_stack(each, lattice.emissions)).to(lattice.dtype)


def pair_marginals(chain: Chain) -> Tensor:
    lattice = _lattice_of(chain)
    each = [pairs[:, :-1] for pairs, _ in _flow(lattice)]
    pairs = at_most_one(_stack(each, lattice.emissions[:, :0].diag_embed()))
    return pairs.where(follows(lattice.counted)[..., None, None], 0)[:, 1:].to(lattice.dtype)


def entropy(chain: Chain) -> Tensor:
    lattice = _lattice_of(chain)
    total = lattice.emissions[:, :0].sum((1, 2))
    for pairs, log_step in _flow(lattice):
        total = total - (pairs * _finite(log_step)).sum((1, 2))
    return total.to(lattice.dtype)


def _finite(log_step: Tensor) -> Tensor:
    return log_step.where(log_step != -torch.inf, 0)


def kl_divergence(chain: Chain, other: Chain) -> tuple[Tensor, Tensor]:
    """The values, and for each 1 if it has a gradient, 0 if not, and NaN if it is undefined."""
    p, q = _lattice_of(chain), _lattice_of(other)
    total, mass = (lattice.emissions[:, :0].sum((1, 2)) for lattice in (p, q))
    total, is_infinite = total + mass, mass != 0
    for (pairs, log_step), (_, other_step) in zip(_flow(p), _flow(q), strict=True):
        total = total + (pairs * (_finite(log_step) - _finite(other_step))).sum((1, 2))
        is_infinite = is_infinite | ((pairs > 0) & (other_step == -torch.inf)).flatten(1).any(1)
        mass = mass + pairs.detach().sum((1, 2))
    is_infinite = is_infinite & ~total.isnan()
    total = total - total.detach().clamp(max=0)  # rounding may not take it below zero
    is_possible = (mass != 0) | ~p.counted.any(1)
    factors = (is_possible & ~is_infinite) + 0 * total.detach()
    return total.where(~is_infinite, torch.inf).to(p.dtype), factors.to(p.dtype)


def expectation(chain: Chain, gains: Tensor, pair_gains: Tensor) -> Tensor:
    chain, counted = chain.to(widest_dtype(gains)), counted_in(chain)
    pair_gains = pair_gains.where(follows(counted)[:, 1:, None, None], 0)
    emitted = marginals(chain) * gains.where(counted[..., None], 0)
    return emitted.sum((1, 2)) + (pair_marginals(chain) * pair_gains).sum((1, 2, 3))


def conditionals(chain: Chain, tags: Tensor) -> Tensor:
    """log p(y_t | y_{t-1}, x) at each counted position and 0 at the others, in the widest dtype."""
    num_tags = chain.emissions.shape[2]
    counted = counted_positions(tags, chain.mask)
    bad = find_bad_tags(tags, counted, num_tags).any(1)
    tags = tags.clamp(0, num_tags - 1)
    previous = previous_tags(tags, counted, first=num_tags)[:, :-1]

    lattice = _lattice_of(chain, counted)
    ahead, totals, log_z = posterior_of(lattice)
    values = scores_between(lattice, previous, tags) + pick(ahead, tags) - pick(totals, previous)
    values = values * torch.where(bad | log_z.isnan(), torch.nan, 1)[:, None]
    never = (values == -torch.inf) | ((log_z == -torch.inf) & ~bad)[:, None]
    return values.where(~never, -torch.inf).where(counted, 0)


def loss(chain: Chain, tags: Tensor, weight: Tensor | None, reduction: str, sign: float) -> Tensor:
    surprise = -conditionals(chain, tags)
    weights = token_weights(tags, counted_positions(tags, chain.mask), weight)
    forbidden = surprise == torch.inf
    losses = (weights * surprise.where(~forbidden, 0)).sum(1).where(~forbidden.any(1), torch.inf)
    return (sign * reduce(losses, weights, reduction)).to(dtype_of(chain, weight))


def partial_loss(chain: Chain, candidates: Tensor, reduction: str) -> Tensor:
    lattice = _lattice_of(chain)
    outside = (candidates == 0) & lattice.counted[..., None]
    centred = lattice.emissions - peak(lattice.emissions)
    every = _log_partition(lattice._replace(emissions=centred))
    inside = _log_partition(lattice._replace(emissions=centred.where(~outside, -torch.inf)))
    losses = (every - inside).where((inside != -torch.inf) | every.isnan(), torch.inf)
    losses = losses - losses.detach().clamp(max=0)  # rounding may not take a loss below zero
    return reduce(losses, lattice.counted, reduction).to(lattice.dtype)


def token_weights(tags: Tensor, counted: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return counted
    return weight.to(widest_dtype(weight))[tags.clamp(0, len(weight) - 1)].where(counted, 0)


def checked_reduction(reduction: str) -> str:
    if reduction not in ("none", "sum", "mean", "token_mean"):
        raise ValueError(f"invalid reduction: {reduction}")
    return reduction


def divisor_of(weights: Tensor, reduction: str, dtype: torch.dtype) -> Tensor:
    """(..., B, T) `weights` are what each position adds to the count of tokens."""
    if reduction == "token_mean":
        return divisor(reduction, weights.sum([-2, -1], dtype=dtype), if_zero=1.0)
    return divisor(reduction, weights.new_full((), weights.shape[-2], dtype=dtype), if_zero=1.0)


def reduce(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() / divisor_of(weights, reduction, losses.dtype)


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    """(n, B, T) tags: each step inverts the running sum of its probabilities."""
    lattice = _lattice_of(chain)
    ahead, _, log_z = posterior_of(lattice)
    num_tags = ahead.shape[2]
    tag, drawn = torch.full(uniforms.shape[:2], num_tags, device=uniforms.device), []
    steps = _steps_of(lattice)
    for t in range(ahead.shape[1]):
        step = _step_at(t, steps)
        sequences = torch.arange(len(step), device=tag.device)
        running = (step[sequences, tag] + ahead[:, t]).softmax(-1).cumsum(-1)
        draw = (running <= uniforms[..., t, None] * running[..., -1:]).sum(-1)
        tag = draw.clamp(max=num_tags - 1).where(lattice.counted[:, t], tag)
        drawn.append(tag)
    tags = _stack(drawn, uniforms.long(), 2)
    return tags.where(lattice.counted & (log_z > -torch.inf)[:, None], IGNORED_TAG)
