"""What CRFs' methods return, computed by the kernels. A tuple is matched one item at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import functional as F
from .._inputs import IGNORED_TAG, Paths
from .calls import FlairSums, Holes, Job, NcrfSums, Problem

Result = Callable[[Problem], Any]
_LOSSES, _REDUCTIONS = (F.crf_loss, F.crf_log_likelihood), ("sum", "none", "mean", "token_mean")


def _ask(query: Callable[..., Any], of: Problem, **options: str) -> Any:
    batch = (of.emissions,) if of.tags is None else (of.emissions, of.tags)
    return query(*batch, of.transitions, of.start, of.end, mask=of.mask, **options)


def best(problem: Problem) -> Paths:
    if problem.best is None:
        problem.best = _ask(F.crf_viterbi, problem)
    return problem.best


def total(problem: Problem) -> Tensor:
    """The job's number for each sequence."""
    if problem.job is Job.DECODE:
        return best(problem).score
    if problem.job is Job.SCORE:
        return _gathered(problem) if problem.holes else _ask(F.crf_score, problem)
    if problem.holes:
        problem.mask = torch.nn.functional.pad(problem.mask[:, 1:], (1, 0), value=True)
    return _ask(F.crf_log_partition, problem)


def _gathered(problem: Problem) -> Tensor:
    """The gold score under a mask that may have holes."""
    tags, mask, holes = problem.tags, problem.mask, problem.holes
    last = tags.gather(1, (mask.sum(1, keepdim=True) - 1) % tags.shape[1])
    emitted = torch.cat([tags[:, :-1], last], 1) if holes is Holes.LAST_EMITS_THE_END else tags
    steps = problem.emissions.gather(2, emitted.unsqueeze(2)).squeeze(2)
    steps = steps.to(torch.promote_types(steps.dtype, torch.float32))
    later = steps[:, 1:] + problem.transitions[tags[:, :-1], tags[:, 1:]]
    first, start = steps[:, 0], 0 if problem.start is None else problem.start[tags[:, 0]]
    if holes is Holes.ALL_MASKED:
        first, start = first + start, 0
    if holes is not Holes.FIRST_COUNTS:
        first = first.where(mask[:, 0], 0)
    end = 0 if problem.end is None else problem.end[last[:, 0]]
    return later.where(mask[:, 1:], 0).sum(1) + first + start + end


def lists(problem: Problem) -> list[list[int]]:
    if problem.can_look and problem.best is None:  # then the scores are known to be finite
        return _ask(F.crf_decode, problem)
    rows = best(problem).tags.tolist()
    return [row[: row.index(IGNORED_TAG)] if row[-1] == IGNORED_TAG else row for row in rows]


def scored_lists(problem: Problem) -> list[tuple[list[int], float]]:
    scores = total(problem).tolist()
    return list(zip(lists(problem), scores, strict=True))


def padded(problem: Problem) -> Tensor:
    tags, pad_tag = best(problem).tags, problem.given.get("pad_tag")
    return tags.masked_fill(tags < 0, pad_tag) if pad_tag else tags.clamp_min(0)


def padded_to_the_last_tag(problem: Problem) -> Tensor:
    """NCRF++ pads with zeros, but its last column holds each path's last tag."""
    tags = best(problem).tags
    if problem.mask is not None:
        last = tags.gather(1, problem.mask.sum(1, keepdim=True).sub_(1))
        tags = tags.clamp_min(0)
        tags.narrow(1, -1, 1).copy_(last)
    return tags


@torch.no_grad()
def labels_with_confidence(problem: Problem) -> list[list[tuple[str, float]]]:
    """flair's confidence is the largest share among the best scores up to a position."""
    label_of, matrix = problem.crf.tag_dictionary.get_item_for_index, problem.transitions
    steps, matrix = problem.emissions.permute(1, 2, 0).contiguous(), matrix.contiguous()[..., None]
    scores = [steps[0] + problem.start.unsqueeze(1)]  # each (K, B)
    for step in steps[1:]:
        scores.append((scores[-1].unsqueeze(1) + matrix).amax(0).add_(step))
    shares = torch.stack(scores).softmax(1).amax(1).t().tolist()
    labels = [label_of(tag) for tag in range(len(matrix))]
    return [
        list(zip(map(labels.__getitem__, path), row, strict=False))
        for path, row in zip(lists(problem), shares, strict=True)
    ]


_TOTALS: tuple[Result, ...] = (
    total,
    lambda problem: total(problem).sum(),
    lambda problem: total(problem).unsqueeze(1),
    lambda problem: total(problem).squeeze(),
    lambda problem: total(problem).detach(),
)
_PADDED: tuple[Result, ...] = padded, lambda problem: padded(problem).unsqueeze(0)
SCORED: tuple[Result, ...] = scored_lists, lambda problem: [[x] for x in scored_lists(problem)]
# The originals of these wait for a GPU: they make lists, or copy their buffers from the host.
WAITING: tuple[Result, ...] = (
    lists,
    lambda problem: lists(problem)[0],
    lambda problem: list(best(problem).tags[0]),
    *SCORED,
    padded_to_the_last_tag,
    labels_with_confidence,
)
RESULTS: dict[Job, tuple[Result, ...]] = {
    Job.PARTITION: (*_TOTALS, lambda problem: NcrfSums.add(problem.emissions, problem.transitions)),
    Job.SCORE: _TOTALS,
    Job.LOSS: tuple(partial(_ask, x, reduction=y) for x in _LOSSES for y in _REDUCTIONS),
    Job.DECODE: (lambda problem: None, lambda problem: [], *_TOTALS, *_PADDED, *WAITING),
    Job.SUMS: (lambda problem: FlairSums.add(problem.emissions, problem.transitions),),
}
