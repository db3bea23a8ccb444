"""The best paths: Viterbi's recursion, keeping k prefixes for each of the K + 1 states."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import _inputs  # TorchScript sees constants only as attributes of a module
from ..chain import Chain
from .lattice import Lattice, for_all_paths, lattice_of, path_score, peak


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
    """The next scores less their peak, each one's source, and that peak.

    `best` has a score for each state and rank, in the slot state * k + rank.
    """
    if k == 1:
        scores, sources = (best[:, :, None] + steps).max(1)
        scores = scores + emissions
    else:
        scores, sources = _keep_best(best[:, :, None] + steps.repeat_interleave(k, -2), k)
        scores, sources = (scores + emissions[:, :, None]).flatten(1), sources.flatten(1)
    scores = scores.where(counted, best)
    top, slots = peak(scores), torch.arange(steps.shape[-1] * k, device=best.device)
    return scores - top, sources.where(counted, slots), top


def finish(trellis: Trellis, states: Tensor, found: Tensor, missing: int) -> tuple[Tensor, Tensor]:
    """(k, B, T) tags and (k, B) scores, from (T, B, k) states and their (B, k) centred scores."""
    found = found + trellis.offset[:, None]
    tags = states.masked_fill(found == -torch.inf, missing).masked_fill(found.isnan(), 0)
    return tags.masked_fill(~trellis.counted, _inputs.IGNORED_TAG).permute(2, 1, 0), found.t()


def search(lattice: Lattice, k: int, missing: int) -> tuple[Tensor, Tensor]:
    """The tags, and for each path a number that is finite, -inf or NaN as its score is."""
    trellis = trellis_of(lattice)
    best = pad(trellis.first[:, :, None], (0, k - 1), value=-torch.inf).flatten(1)
    steps = trellis.steps.unbind(1)
    history: list[Tensor] = []
    for t, emissions in enumerate(trellis.emissions.unbind()):
        best, sources, _ = best_step(best, emissions, trellis.counted[t], steps[t % len(steps)], k)
        history.append(sources)
    found, slot = _keep_best(best + trellis.ends.repeat_interleave(k), k)
    path = [slot]
    while len(history) > 0:
        path.append(history.pop().gather(1, path[-1]))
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
    lattice = lattice_of(chain, _inputs.counted_positions(tags, chain.mask))
    bad = _inputs.find_bad_tags(tags, lattice.counted, chain.emissions.shape[2]).any(1)
    found = path_score(lattice, tags).detach().where(~bad, torch.nan)
    return tags.where(lattice.counted, _inputs.IGNORED_TAG), scores(lattice, tags, found)


def scores(lattice: Lattice, tags: Tensor, found: Tensor) -> Tensor:
    """The differentiable scores of paths; -inf and NaN in `found` carry over."""
    values = path_score(lattice, tags) * torch.where(found.isnan(), torch.nan, 1)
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
    paths: list[list[int]] = []
    for row in tags.cpu().unbind():
        path: list[int] = row[row != _inputs.IGNORED_TAG].tolist()
        paths.append(path)
    return paths
