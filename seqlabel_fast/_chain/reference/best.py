"""The best paths: Viterbi's recursion, keeping k prefixes for each tag."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._inputs import IGNORED_TAG, Chain, find_bad_tags
from .lattice import Lattice, lattice_of, path_score, peak, plain_lattice_of, stack_positions


def _keep_best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k largest along the last axis and their indices, the lowest index first among equals."""
    if k == 1:
        return scores.max(-1, keepdim=True)
    values, indices = scores.sort(dim=-1, descending=True, stable=True)
    return values[..., :k], indices[..., :k]


def _search(lattice: Lattice, k: int) -> tuple[Tensor, Tensor]:
    """(k, B, T) tags, and for each path a (k, B) number that is -inf if its score is."""
    batch_size, _, num_tags = lattice.emissions.shape
    given = lattice.emissions, lattice.steps, lattice.ends
    emissions, steps, ends = (x.detach().nan_to_num(0, neginf=-torch.inf) for x in given)
    emissions = emissions - peak(emissions)
    # A slot is a state and a rank, numbered state * k + rank.
    slots = torch.arange((num_tags + 1) * k, device=emissions.device)
    best = torch.where(slots == num_tags * k, 0, -torch.inf).to(steps).expand(batch_size, -1)
    sources = []
    for t, step in enumerate(lattice._replace(steps=steps).each_step()):
        scores, source = _keep_best(best[:, None] + step.repeat_interleave(k, 1).mT, k)
        scores = pad((scores + emissions[:, t, :, None]).flatten(1), (0, k), value=-torch.inf)
        counted = lattice.counted[:, t, None]
        best = (scores - peak(scores)).where(counted, best)
        sources.append(pad(source.flatten(1), (0, k)).where(counted, slots))

    scores, slot = _keep_best(best + ends.repeat_interleave(k), k)
    path = []
    for source in reversed(sources):
        path.append(slot.T // k)
        slot = source.gather(1, slot)
    return stack_positions(path[::-1], slots.new_empty(k, batch_size, 0), 2), scores.T


def _undefined(lattice: Lattice) -> Tensor:
    """(B,): whether NaN is among the scores that a sequence uses."""
    edges = lattice.steps.isnan().any() | lattice.ends.isnan().any()
    return lattice.emissions.isnan().flatten(1).any(1) | (edges & lattice.counted.any(1))


def topk(chain: Chain, k: int) -> tuple[Tensor, Tensor]:
    lattice = lattice_of(chain)
    (tags, found), undefined = _search(lattice, k), _undefined(lattice)
    tags, found = tags.where(~undefined[:, None], 0), found.where(~undefined, torch.nan)
    tags = tags.where(lattice.counted & (found != -torch.inf)[..., None], IGNORED_TAG)
    return tags, scores(chain, tags, found)


def viterbi(chain: Chain) -> tuple[Tensor, Tensor]:
    tags, score = topk(chain, 1)
    return tags[0].clamp(min=0).where(chain.counted(), IGNORED_TAG), score[0]


def score(chain: Chain, tags: Tensor) -> tuple[Tensor, Tensor]:
    """The given paths, and their scores."""
    lattice, num_tags = plain_lattice_of(chain), chain.emissions.shape[2]
    bad = find_bad_tags(tags, lattice.counted, num_tags).any(1)
    found = path_score(lattice, tags.clamp(0, num_tags - 1)).detach().where(~bad, torch.nan)
    return tags.where(lattice.counted, IGNORED_TAG), scores(chain, tags, found)


def scores(chain: Chain, tags: Tensor, found: Tensor) -> Tensor:
    """The differentiable scores of decoded paths; -inf and NaN in `found` carry over."""
    lattice = plain_lattice_of(chain)
    score = path_score(lattice, tags.clamp(0, lattice.steps.shape[-1] - 1))
    score = score * torch.where(found.isnan(), torch.nan, 1)
    return score.where(found != -torch.inf, -torch.inf).to(lattice.dtype)


def as_lists(tags: Tensor) -> list[list[int]]:
    return [[tag for tag in path if tag != IGNORED_TAG] for path in tags.tolist()]
