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
    Chain,
    counted_positions,
    find_bad_tags,
    pick,
    previous_tags,
    widest_dtype,
)
from ..spans import at_most_one
from .lattice import Lattice, lattice_of, moves, peak, stack_positions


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


def posterior_of(lattice: Lattice) -> Posterior:
    offsets = peak(lattice.emissions)
    centred, offset = lattice.emissions - offsets, offsets.sum(1)
    beta = lattice.ends.expand(centred.shape[0], -1)
    ahead, totals = [], []
    for steps, emissions, counted in zip(
        lattice.each_step(backwards=True),
        *(x.unbind(1)[::-1] for x in (centred, lattice.counted)),
        strict=True,
    ):
        ahead.append(emissions + beta[:, :-1])
        totals.append(logsumexp(steps + ahead[-1][:, None]))
        shift = peak(totals[-1]) * counted[:, None]
        beta = totals[-1].where(counted[:, None], beta) - shift
        offset = offset + shift
    stacked = stack_positions(totals[::-1], pad(centred, (0, 1)), 1)
    return Posterior(
        stack_positions(ahead[::-1], centred, 1),
        stacked.where(stacked != -torch.inf, 0),
        beta[:, -1] + offset[:, 0],
    )


def _flow(lattice: Lattice) -> Iterator[tuple[Tensor, Tensor]]:
    """p(y_{t-1}, y_t) and log p(y_t | y_{t-1}) for each t: (B, K + 1, K), of no mass if dropped."""
    ahead, totals, _ = posterior_of(lattice)
    state = pad(torch.zeros_like(lattice.ends[None, :-1]), (0, 1), value=1)
    for steps, after, total, counted in zip(
        lattice.each_step(), *(x.unbind(1) for x in (ahead, totals, lattice.counted)), strict=True
    ):
        log_step = steps + after[:, None] - total[..., None]
        log_step = log_step.where(counted[:, None, None], -torch.inf)
        pairs = (state[..., None] * log_step.exp()).where(counted[:, None, None], 0)
        yield pairs, log_step
        state = pad(pairs.sum(1), (0, 1)).where(counted[:, None], state)


def _log_partition(lattice: Lattice) -> Tensor:
    value = posterior_of(lattice).log_partition
    return value.where(value != -torch.inf, -torch.inf)  # cuts off the gradient


def log_partition(chain: Chain) -> Tensor:
    lattice = lattice_of(chain)
    return _log_partition(lattice).to(lattice.dtype)


def marginals(chain: Chain) -> Tensor:
    lattice = lattice_of(chain)
    each = [pairs.sum(1) for pairs, _ in _flow(lattice)]
    return at_most_one(stack_positions(each, lattice.emissions, 1)).to(lattice.dtype)


def pair_marginals(chain: Chain) -> Tensor:
    lattice = lattice_of(chain)
    each = [pairs[:, :-1] for pairs, _ in _flow(lattice)]
    pairs = at_most_one(stack_positions(each, lattice.emissions[:, :0].diag_embed(), 1))
    return pairs.where(moves(lattice.counted)[..., None, None], 0)[:, 1:].to(lattice.dtype)


def entropy(chain: Chain) -> Tensor:
    lattice = lattice_of(chain)
    total = lattice.emissions[:, :0].sum((1, 2))
    for pairs, log_step in _flow(lattice):
        total = total - (pairs * _finite(log_step)).sum((1, 2))
    return total.to(lattice.dtype)


def _finite(log_step: Tensor) -> Tensor:
    return log_step.where(log_step != -torch.inf, 0)


def kl_divergence(chain: Chain, other: Chain) -> tuple[Tensor, Tensor]:
    """The values, and for each 1 if it has a gradient, 0 if not, and NaN if it is undefined."""
    p, q = lattice_of(chain), lattice_of(other)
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
    chain, counted = chain.to(widest_dtype(gains)), chain.counted()
    pair_gains = pair_gains.where(moves(counted)[:, 1:, None, None], 0)
    emitted = marginals(chain) * gains.where(counted[..., None], 0)
    return emitted.sum((1, 2)) + (pair_marginals(chain) * pair_gains).sum((1, 2, 3))


def conditionals(chain: Chain, tags: Tensor) -> Tensor:
    """log p(y_t | y_{t-1}, x) at each counted position and 0 at the others, in the widest dtype."""
    num_tags = chain.emissions.shape[2]
    counted = counted_positions(tags, chain.mask)
    bad = find_bad_tags(tags, counted, num_tags).any(1)
    tags = tags.clamp(0, num_tags - 1)
    previous = previous_tags(tags, counted, first=num_tags)[:, :-1]

    lattice = lattice_of(chain._replace(mask=counted))
    ahead, totals, log_z = posterior_of(lattice)
    values = lattice.scores_between(previous, tags) + pick(ahead, tags) - pick(totals, previous)
    values = values * torch.where(bad | log_z.isnan(), torch.nan, 1)[:, None]
    never = (values == -torch.inf) | ((log_z == -torch.inf) & ~bad)[:, None]
    return values.where(~never, -torch.inf).where(counted, 0)


def loss(chain: Chain, tags: Tensor, weight: Tensor | None, reduction: str, sign: float) -> Tensor:
    surprise = -conditionals(chain, tags)
    weights = token_weights(tags, counted_positions(tags, chain.mask), weight)
    forbidden = surprise == torch.inf
    losses = (weights * surprise.where(~forbidden, 0)).sum(1).where(~forbidden.any(1), torch.inf)
    return (sign * reduce(losses, weights, reduction)).to(chain.result_dtype(weight))


def partial_loss(chain: Chain, candidates: Tensor, reduction: str) -> Tensor:
    lattice = lattice_of(chain)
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


def divisor(weights: Tensor, reduction: str) -> Tensor | int:
    """Of the sequences' losses. (B, T) `weights` are what each position adds to the token count."""
    if reduction == "token_mean":
        total = weights.sum()
        return total + (total == 0)
    return torch.sym_max(weights.shape[0], 1) if reduction == "mean" else 1


def reduce(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() / divisor(weights, reduction)


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    """(n, B, T) tags: each step inverts the running sum of its probabilities."""
    lattice = lattice_of(chain)
    ahead, _, log_z = posterior_of(lattice)
    num_tags = ahead.shape[2]
    tag, drawn = torch.full(uniforms.shape[:2], num_tags, device=uniforms.device), []
    for t, steps in enumerate(lattice.each_step()):
        sequences = torch.arange(len(steps), device=tag.device)
        running = (steps[sequences, tag] + ahead[:, t]).softmax(-1).cumsum(-1)
        draw = (running <= uniforms[..., t, None] * running[..., -1:]).sum(-1)
        tag = draw.clamp(max=num_tags - 1).where(lattice.counted[:, t], tag)
        drawn.append(tag)
    tags = stack_positions(drawn, uniforms.long(), 2)
    return tags.where(lattice.counted & (log_z > -torch.inf)[:, None], IGNORED_TAG)
