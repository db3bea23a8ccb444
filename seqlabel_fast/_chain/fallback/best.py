"""Viterbi. As the CPU kernels do, it stores scores, since a maximum is faster without its index."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._inputs import IGNORED_TAG, Chain, widest_dtype
from ..._ops import Gradients
from ..reference.lattice import peak
from .closed import Positions, Scores, add_path

Array = NDArray[Any]

_STEPS_BETWEEN_CENTRING = 32


@torch.no_grad()
def crf_decode(chain: Chain) -> list[list[int]] | None:
    positions = Positions(chain.counted())
    lengths = positions.lengths.cpu().numpy()
    path, best = _best_paths(Scores.of(chain, positions), lengths)
    if not np.isfinite(best).all():
        return None
    return [tags[:length].tolist() for tags, length in zip(path.T, lengths, strict=True)]


def crf_viterbi(chain: Chain, tags: Tensor, path_scores: Tensor) -> None:
    positions = Positions(chain.counted())
    scores = Scores.of(chain, positions)
    found = _best_paths(scores, positions.lengths.cpu().numpy())
    path, best = (torch.from_numpy(array).to(tags.device) for array in found)
    otherwise = best.nan_to_num(torch.nan, posinf=torch.nan, neginf=-torch.inf)
    path_scores.copy_(scores.along(path, positions).where(best.isfinite(), otherwise))
    positions.spread(path.masked_fill_(positions.is_padding, IGNORED_TAG), tags)


def _trellis(scores: Scores) -> Tensor:
    """(T, B, K): the score of the best prefix that ends in each tag, up to a constant."""
    trellis = scores.emissions - peak(scores.emissions)
    rows, transitions = trellis[:, :, None].unbind(), scores.transitions.contiguous()
    rows[0].add_(scores.edges[0])
    steps = trellis.new_empty(trellis.shape[1], *transitions.shape)
    best = torch.empty_like(rows[0])
    for t, (column, row) in enumerate(zip(trellis[..., None], rows[1:], strict=False), 1):
        torch.add(column, transitions, out=steps)
        row.add_(torch.amax(steps, 1, True, out=best))
        if t % _STEPS_BETWEEN_CENTRING == 0:
            row.sub_(peak(row))
    return trellis


@np.errstate(all="ignore")
def _best_paths(scores: Scores, lengths: Array) -> tuple[Array, Array]:
    """(T, B) tags, and for each path a number that is finite, or not, as its score is.

    The way back is on the host, where its small steps cost less than a launch each.
    """
    trellis, end = _trellis(scores).cpu().numpy(), scores.transitions.shape[0]
    moves_into = torch.cat((scores.transitions.T, scores.edges[1:])).cpu().numpy()
    is_counted = np.arange(len(trellis))[:, None] < lengths
    path = np.full((len(trellis) + 1, len(lengths)), end, np.int64)  # the end is one more tag
    for t in reversed(range(lengths.max())):
        tags = (moves_into.take(path[t + 1], 0) + trellis[t]).argmax(1)
        np.copyto(path[t], tags, where=is_counted[t])
    best = (trellis[lengths - 1, np.arange(len(lengths))] + moves_into[end]).max(1)
    best[lengths == 0] = 0
    return path[:-1] * (is_counted & np.isfinite(best)), best


def crf_paths_backward(
    tags: Tensor, path_scores: Tensor, upstream: Tensor, gradients: Gradients
) -> None:
    _, of_transitions, *_ = gradients
    num_tags, wide = len(of_transitions), widest_dtype(upstream)
    positions = Positions((tags >= 0) & (tags < num_tags))
    shares = upstream.where(path_scores != -torch.inf, 0).where(~path_scores.isnan(), torch.nan)
    weights = shares.to(wide).masked_fill(positions.is_padding, 0)
    emissions = weights.new_zeros(*weights.shape, num_tags)
    transitions = weights.new_zeros(num_tags, num_tags)
    add_path(positions.close_up(tags).clamp_(0, num_tags - 1), weights, emissions, transitions)
    positions.store(emissions, transitions, gradients)
