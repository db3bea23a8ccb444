"""The plain definitions of the operations, in differentiable PyTorch and the widest dtype.

The state before the first counted position is an extra tag, K. A dropped position leaves the state
as it is, which compacts the sequence without changing any shape.

TorchScript compiles the loss and Viterbi from here, and ONNX takes the trellis and single steps.
So, given a mask, those never read the size of the time axis, not even through `ones_like`:
downstream of an LSTM, PyTorch's ONNX exporter would write the example's size in the graph.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _inputs  # TorchScript sees constants only as attributes of a module
from .._inputs import counted_positions, divisor, find_bad_tags, pick, previous_tags, widest_dtype
from .chain import Chain, constrained, counted_in, dtype_of
from .spans import at_most_one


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
    emissions, steps, ends = [x + torch.where(x == torch.inf, torch.nan, 0.0) for x in scores]
    # Zero. It keeps every score in the graph of every result, even with no positions to loop over.
    tie = emissions[:0].sum() + steps[:0].sum() + ends[:0].sum()
    return Lattice(emissions + tie, steps, ends + tie, counted, dtype_of(chain))


def for_all_paths(lattice: Lattice) -> Lattice:
    """A NaN transition spoils the emissions of the sequences that may take it, and no others."""
    emissions, steps, ends, counted, dtype = lattice
    undefined = pad(steps[:, :, :-1].isnan(), (0, 0, 0, 1))
    spoiled = counted & (follows(counted) & undefined.any(3).any(2)).any(1, keepdim=True)
    emissions = emissions + torch.where(spoiled, torch.nan, 0.0)[..., None]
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


def _finite(scores: Tensor) -> Tensor:
    return scores.where(scores != -torch.inf, 0)


def peak(scores: Tensor, axis: int = -1) -> Tensor:
    """A constant to subtract from an axis, so that what is left is near zero."""
    return scores.detach().amax(axis, keepdim=True).nan_to_num(0.0, torch.inf, 0.0)


class Posterior(NamedTuple):
    """One backward pass gives log β. The tags then form a Markov chain, which gives every sum.

    log p(y_t = j | y_{t-1} = i, x) is steps[i, j] + ahead[t, j] - totals[t, i].
    """

    ahead: Tensor  # (B, T, K): emissions + log β, up to a constant for each position
    totals: Tensor  # (B, T, K + 1); 0 for a state with no way on
    log_partition: Tensor  # (B,)


def logsumexp(scores: Tensor, axis: int = -1) -> Tensor:
    """Unlike torch's, its gradient is zero where all scores are -inf."""
    top = peak(scores, axis)
    total = (scores - top).exp().sum(axis)
    empty = total == 0
    return (total.masked_fill(empty, 1).log() + top.squeeze(axis)).masked_fill(empty, -torch.inf)


def _for_sums(chain: Chain, counted: Tensor | None = None) -> Lattice:
    """With zeros for the transitions that no sequence can take."""
    emissions, steps, ends, counted, dtype = for_all_paths(lattice_of(chain, counted))
    is_used = follows(counted).sum_to_size(steps.shape[:2])[:, :, None, None] > 0
    onward, starts = steps[:, :, :-1].where(is_used, 0), steps[:, :, -1:].where(counted.any(), 0)
    return Lattice(emissions, torch.cat([onward, starts], 2), ends, counted, dtype)


def _stack(values: list[Tensor], like: Tensor, dim: int = 1) -> Tensor:
    """`torch.stack`, or `like` (which has the result's shape) if there are no positions."""
    return torch.stack(values, dim) if values else like


def _steps_of(lattice: Lattice) -> list[Tensor]:
    return list(lattice.steps.expand(-1, lattice.counted.shape[1], -1, -1).unbind(1))


def posterior_of(lattice: Lattice) -> Posterior:
    offsets, steps = peak(lattice.emissions), _steps_of(lattice)
    centred, offset = lattice.emissions - offsets, offsets.sum(1)
    beta = lattice.ends.where(lattice.counted.any(1, keepdim=True), 0)
    emissions, counted = centred.unbind(1), lattice.counted[:, :, None].unbind(1)
    ahead: list[Tensor] = []
    totals: list[Tensor] = []
    for t in range(len(emissions) - 1, -1, -1):
        ahead.append(emissions[t] + beta[:, :-1])
        totals.append(logsumexp(steps[t] + ahead[-1][:, None]))
        shift = peak(totals[-1]) * counted[t]
        beta, offset = totals[-1].where(counted[t], beta) - shift, offset + shift
    stacked = _finite(_stack(totals[::-1], pad(centred, (0, 1))))
    return Posterior(_stack(ahead[::-1], centred), stacked, beta[:, -1] + offset[:, 0])


def _flow(lattice: Lattice) -> Iterator[tuple[Tensor, Tensor]]:
    """p(y_{t-1}, y_t) and log p(y_t | y_{t-1}) for each t: (B, K + 1, K), of no mass if dropped."""
    ahead, totals, _ = posterior_of(lattice)
    state = pad(torch.zeros_like(lattice.ends[None, :-1]), (0, 1), value=1)
    each = (x.unbind(1) for x in (ahead, totals, lattice.counted))
    for step, after, total, counted in zip(_steps_of(lattice), *each, strict=True):
        log_step = step + after[:, None] - total[..., None]
        log_step = log_step.where(counted[:, None, None], -torch.inf)
        pairs = (state[..., None] * log_step.exp()).where(counted[:, None, None], 0)
        yield pairs, log_step
        state = pad(pairs.sum(1), (0, 1)).where(counted[:, None], state)


def _log_partition(lattice: Lattice) -> Tensor:
    value = posterior_of(lattice).log_partition
    return value.where(value != -torch.inf, -torch.inf)  # cuts off the gradient


def log_partition(chain: Chain) -> Tensor:
    lattice = _for_sums(chain)
    return _log_partition(lattice).to(lattice.dtype)


def marginals(chain: Chain) -> Tensor:
    lattice = _for_sums(chain)
    each = [pairs.sum(1) for pairs, _ in _flow(lattice)]
    return at_most_one(_stack(each, lattice.emissions)).to(lattice.dtype)


def pair_marginals(chain: Chain) -> Tensor:
    lattice = _for_sums(chain)
    each = [pairs[:, :-1] for pairs, _ in _flow(lattice)]
    pairs = at_most_one(_stack(each, lattice.emissions[:, :0].diag_embed()))
    return pairs.where(follows(lattice.counted)[..., None, None], 0)[:, 1:].to(lattice.dtype)


def entropy(chain: Chain) -> Tensor:
    lattice = _for_sums(chain)
    total = lattice.emissions[:, :0].sum((1, 2))
    for pairs, log_step in _flow(lattice):
        total = total - (pairs * _finite(log_step)).sum((1, 2))
    return total.to(lattice.dtype)


def kl_divergence(chain: Chain, other: Chain) -> tuple[Tensor, Tensor]:
    """The values, and for each 1 if it has a gradient, 0 if not, and NaN if it is undefined."""
    p, q = _for_sums(chain), _for_sums(other)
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

    lattice = _for_sums(chain, counted)
    ahead, totals, log_z = posterior_of(lattice)
    values = scores_between(lattice, previous, tags) + pick(ahead, tags) - pick(totals, previous)
    values = values * torch.where(bad | log_z.isnan(), torch.nan, 1.0)[:, None]
    never = (values == -torch.inf) | ((log_z == -torch.inf) & ~bad)[:, None]
    return values.where(~never, -torch.inf).where(counted, 0)


def loss(chain: Chain, tags: Tensor, weight: Tensor | None, reduction: str, sign: float) -> Tensor:
    surprise = -conditionals(chain, tags)
    weights = token_weights(tags, counted_positions(tags, chain.mask), weight)
    forbidden = surprise == torch.inf
    losses = (weights * surprise.where(~forbidden, 0)).sum(1).where(~forbidden.any(1), torch.inf)
    return (sign * reduce(losses, weights, reduction)).to(dtype_of(chain, weight))


def partial_loss(chain: Chain, candidates: Tensor, reduction: str) -> Tensor:
    lattice = _for_sums(chain)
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
    lattice = _for_sums(chain)
    ahead, _, log_z = posterior_of(lattice)
    num_tags = ahead.shape[2]
    tag, drawn = torch.full(uniforms.shape[:2], num_tags, device=uniforms.device), []
    sequences = torch.arange(len(lattice.steps), device=tag.device)
    for t, step in enumerate(_steps_of(lattice)):
        running = (step[sequences, tag] + ahead[:, t]).softmax(-1).cumsum(-1)
        draw = (running <= uniforms[..., t, None] * running[..., -1:]).sum(-1)
        tag = draw.clamp(max=num_tags - 1).where(lattice.counted[:, t], tag)
        drawn.append(tag)
    tags = _stack(drawn, uniforms.long(), 2)
    return tags.where(lattice.counted & (log_z > -torch.inf)[:, None], _inputs.IGNORED_TAG)


class Trellis(NamedTuple):
    """Time-first scores of the states, all finite or -inf, with no gradient."""

    emissions: Tensor  # (T, B, K + 1), less their peaks
    counted: Tensor  # (T, B, 1) bool
    first: Tensor  # (B, K + 1): before any position
    steps: Tensor  # (B | 1, T | 1, K + 1, K + 1), from row to column
    ends: Tensor  # (K + 1,)
    offset: Tensor  # (B,): the sum of those peaks, or NaN if the sequence is undefined


def trellis_of(lattice: Lattice) -> Trellis:
    emissions, steps, ends, counted, _ = for_all_paths(lattice)
    edges = steps.isnan().any() | ends.isnan().any()
    undefined = emissions.isnan().any(2).any(1) | (edges & counted.any(1))
    emissions, steps, ends = [x.detach().where(~x.isnan(), 0) for x in (emissions, steps, ends)]
    peaks = peak(emissions)
    offset = peaks.sum([1, 2])
    return Trellis(
        pad(emissions - peaks, (0, 1), value=-torch.inf).transpose(0, 1),
        counted.t()[:, :, None],
        pad(torch.zeros_like(offset)[:, None], (steps.shape[-1], 0), value=-torch.inf),
        pad(steps, (0, 1), value=-torch.inf),
        ends,
        offset.masked_fill(undefined, torch.nan),
    )


def _keep_best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k largest along axis 1, moved last, and their indices: the lowest first among equals."""
    values, indices = scores.sort(dim=1, descending=True, stable=True)
    return values[:, :k].movedim(1, -1), indices[:, :k].movedim(1, -1)


def best_step(
    best: Tensor, emissions: Tensor, counted: Tensor, steps: Tensor, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """The next scores less their peak, each one's source if it counts, and that peak.

    `best` has a score for each state and rank, in the slot state * k + rank.
    """
    if k == 1:
        scores, sources = (best[:, :, None] + steps).max(1)
        scores = scores + emissions
    else:
        scores, sources = _keep_best(best[:, :, None] + steps.repeat_interleave(k, -2), k)
        scores, sources = (scores + emissions[:, :, None]).flatten(1), sources.flatten(1)
    scores = scores.where(counted, best)
    top = peak(scores)
    return scores - top, sources, top


def finish(trellis: Trellis, states: Tensor, found: Tensor, missing: int) -> tuple[Tensor, Tensor]:
    """(k, B, T) tags and (k, B) scores, from (T, B, k) states and their (B, k) centred scores."""
    found = found + trellis.offset[:, None]
    tags = states.masked_fill(found == -torch.inf, missing).masked_fill(found.isnan(), 0)
    return tags.masked_fill(~trellis.counted, _inputs.IGNORED_TAG).permute(2, 1, 0), found.t()


def search(lattice: Lattice, k: int, missing: int) -> tuple[Tensor, Tensor]:
    """The tags, and for each path a number that is finite, -inf or NaN as its score is."""
    trellis = trellis_of(lattice)
    best = pad(trellis.first[:, :, None], (0, k - 1), value=-torch.inf).flatten(1)
    steps, counted = trellis.steps.unbind(1), trellis.counted.unbind()
    history: list[Tensor] = []
    for t, emissions in enumerate(trellis.emissions.unbind()):
        best, sources, _ = best_step(best, emissions, counted[t], steps[t % len(steps)], k)
        history.append(sources)
    found, slot = _keep_best(best + trellis.ends.repeat_interleave(k), k)
    path = [slot]
    for t in range(len(history) - 1, -1, -1):
        path.append(history[t].gather(1, path[-1]).where(counted[t], path[-1]))
    return finish(trellis, torch.stack(path)[:-1].flip(0) // k, found, missing)


def topk(chain: Chain, k: int, missing: int = _inputs.IGNORED_TAG) -> tuple[Tensor, Tensor]:
    lattice = lattice_of(chain)
    tags, found = search(lattice, int(k), missing)
    return tags.contiguous(), scores(lattice, tags, found)


def viterbi(chain: Chain) -> tuple[Tensor, Tensor]:
    tags, found = topk(chain, 1, missing=0)
    return tags[0], found[0]


def score(chain: Chain, tags: Tensor) -> tuple[Tensor, Tensor]:
    """The given paths, and their scores."""
    lattice = lattice_of(chain, counted_positions(tags, chain.mask))
    bad = find_bad_tags(tags, lattice.counted, chain.emissions.shape[2]).any(1)
    found = path_score(lattice, tags).detach().where(~bad, torch.nan)
    return tags.where(lattice.counted, _inputs.IGNORED_TAG), scores(lattice, tags, found)


def scores(lattice: Lattice, tags: Tensor, found: Tensor) -> Tensor:
    """The differentiable scores of paths; -inf and NaN in `found` carry over."""
    values = path_score(lattice, tags) * torch.where(found.isnan(), torch.nan, 1.0)
    return values.where(found != -torch.inf, -torch.inf).to(lattice.dtype)


def as_lists(tags: Tensor, found: Tensor) -> list[list[int]]:
    """Refuses a batch in which one of the (B,) best scores is not finite."""
    missing: list[int] = (~found.isfinite()).nonzero()[:, 0].tolist()
    if missing:
        cause = (
            "every path through it scores -inf. Allow a tag at each position, and check that the "
            "constraints allow a path of its length"
            if found[missing[0]] == -torch.inf
            else "its emissions or the CRF's parameters hold NaN or +inf, as after training has "
            "diverged, or the mask has negative entries"
        )
        raise ValueError(
            f"cannot decode sequence {missing[0]}: {cause}. To go on without it, call viterbi and "
            "keep the paths whose score is finite."
        )
    paths = [row[row != _inputs.IGNORED_TAG] for row in tags.cpu().unbind()]
    return [torch.jit.annotate(list[int], path.tolist()) for path in paths]
