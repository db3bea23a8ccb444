"""What CRFs' methods return, computed by the kernels. A tuple is matched one item at a time."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from .._inputs import IGNORED_TAG, Paths
from ..functional import (
    crf_decode,
    crf_log_likelihood,
    crf_log_partition,
    crf_loss,
    crf_score,
    crf_viterbi,
)
from .calls import Batch, flair_sums, ncrf_sums
from .layouts import Job, Scores


class Holes(Enum):
    """How a method reads a mask with holes.

    A partition skips them. A gold score takes each counted move from the tag just before it,
    counted or not, and ends on the tag at the position that the number of counted ones gives.
    """

    FIRST_COUNTS = auto()  # whatever the mask says
    ALL_MASKED = auto()  # the start too
    LAST_EMITS_THE_END = auto()  # the last position emits the tag on which the score ends


class Problem:
    """One call. `holes` is None where the mask is known to be padding on the right."""

    def __init__(
        self, crf: Any, job: Job, batch: Batch, scores: Scores, holes: Holes | None
    ) -> None:
        self.crf, self.job, self.batch, self.scores, self.holes = crf, job, batch, scores, holes
        self.mask = None if batch.mask is None else batch.mask.bool()
        self.tags = batch.tags
        if holes is not None and batch.tags is not None:  # negative ones, as indexing reads them
            self.tags = batch.tags + scores.emissions.shape[2] * (batch.tags < 0)
        self.found: Paths | None = None

    def best(self) -> Paths:
        if self.found is None:
            self.found = crf_viterbi(*self.scores, mask=self.mask)
        return self.found

    def total(self) -> Tensor:
        """The job's number for each sequence."""
        mask, tags = self.mask, self.tags
        if self.job is Job.DECODE:
            return self.best().score
        if self.job is Job.PARTITION:
            if self.holes is not None and mask is not None:
                mask = torch.nn.functional.pad(mask[:, 1:], (1, 0), value=True)
            return crf_log_partition(*self.scores, mask=mask)
        assert tags is not None
        if self.holes is not None and mask is not None and not self.batch.is_from_lengths:
            return _gathered_score(self.scores, tags, mask, self.holes)
        emissions, transitions, start, end = self.scores
        return crf_score(emissions, tags, transitions, start, end, mask=mask)


def _gathered_score(scores: Scores, tags: Tensor, mask: Tensor, holes: Holes) -> Tensor:
    emissions, transitions, start, end = scores
    last = tags.gather(1, (mask.sum(1, keepdim=True) - 1) % tags.shape[1])
    emitted = torch.cat([tags[:, :-1], last], 1) if holes is Holes.LAST_EMITS_THE_END else tags
    steps = emissions.gather(2, emitted.unsqueeze(2)).squeeze(2)
    steps = steps.to(torch.promote_types(steps.dtype, torch.float32))
    moves = transitions[tags[:, :-1], tags[:, 1:]]
    total = (steps[:, 1:] + moves).where(mask[:, 1:], 0).sum(1)
    first, opening = steps[:, 0], 0 if start is None else start[tags[:, 0]]
    if holes is Holes.ALL_MASKED:
        first, opening = first + opening, 0
    if holes is not Holes.FIRST_COUNTS:
        first = first.where(mask[:, 0], 0)
    return total + first + opening + (0 if end is None else end[last[:, 0]])


Result = Callable[[Problem], Any]


def nothing(problem: Problem) -> None:
    return None


def summed(problem: Problem) -> Tensor:
    return problem.total().sum()


def column(problem: Problem) -> Tensor:
    return problem.total().unsqueeze(1)


def squeezed(problem: Problem) -> Tensor:
    return problem.total().squeeze()


def detached(problem: Problem) -> Tensor:
    return problem.total().detach()


def _loss(query: Callable[..., Tensor], reduction: str) -> Result:
    def result(problem: Problem) -> Tensor:
        emissions, *moves = problem.scores
        return query(emissions, problem.tags, *moves, mask=problem.mask, reduction=reduction)

    return result


def _sums(add: Callable[[Tensor, Tensor], Tensor]) -> Result:
    return lambda problem: add(problem.scores.emissions, problem.scores.transitions)


def lists(problem: Problem) -> list[list[int]]:
    if problem.batch.emissions.is_cpu and problem.found is None:
        return crf_decode(*problem.scores, mask=problem.mask)  # there, known to be finite
    rows = problem.best().tags.tolist()
    return [row[: row.index(IGNORED_TAG)] if row[-1] == IGNORED_TAG else row for row in rows]


def one_list(problem: Problem) -> list[int]:
    return lists(problem)[0]


def one_list_of_tensors(problem: Problem) -> list[Tensor]:
    return list(problem.best().tags[0])


def scored_lists(problem: Problem) -> list[tuple[list[int], float]]:
    return list(zip(lists(problem), problem.total().tolist(), strict=True))


def ranked_scored_lists(problem: Problem) -> list[list[tuple[list[int], float]]]:
    return [[best] for best in scored_lists(problem)]


def padded(problem: Problem) -> Tensor:
    tags, pad_tag = problem.best().tags, problem.batch.pad_tag
    return tags.masked_fill(tags < 0, pad_tag) if pad_tag else tags.clamp_min(0)


def padded_to_the_last_tag(problem: Problem) -> Tensor:
    """NCRF++ pads with zeros, but its last column holds each path's last tag."""
    tags = problem.best().tags
    if problem.mask is not None:
        last = tags.gather(1, problem.mask.sum(1, keepdim=True).sub_(1))
        tags = tags.clamp_min(0)
        tags.narrow(1, -1, 1).copy_(last)
    return tags


def labels_with_confidence(problem: Problem) -> list[list[tuple[str, float]]]:
    """flair's confidence is the largest share among the best scores up to a position."""
    emissions, transitions, start, _ = problem.scores
    assert start is not None
    with torch.no_grad():
        steps, moves = emissions.permute(1, 2, 0).contiguous(), transitions.contiguous()[..., None]
        best = [steps[0] + start.unsqueeze(1)]  # each (K, B)
        for step in steps[1:]:
            best.append((best[-1].unsqueeze(1) + moves).amax(0).add_(step))
        shares = torch.stack(best).softmax(1).amax(1).t().tolist()
    labels = [problem.crf.tag_dictionary.get_item_for_index(tag) for tag in range(len(start))]
    return [
        list(zip(map(labels.__getitem__, path), row, strict=False))
        for path, row in zip(lists(problem), shares, strict=True)
    ]


def empty_list(problem: Problem) -> list[Any]:
    return []


TOTALS: tuple[Result, ...] = (Problem.total, summed, column, squeezed)
PATHS: tuple[Result, ...] = (
    lists,
    one_list,
    one_list_of_tensors,
    scored_lists,
    ranked_scored_lists,
    padded,
    padded_to_the_last_tag,
    labels_with_confidence,
)
RESULTS: dict[Job, tuple[Result, ...]] = {
    Job.PARTITION: (*TOTALS, _sums(ncrf_sums)),
    Job.SCORE: TOTALS,
    Job.LOSS: tuple(
        _loss(query, reduction)
        for query in (crf_loss, crf_log_likelihood)
        for reduction in ("sum", "none", "mean", "token_mean")
    ),
    Job.DECODE: (nothing, empty_list, *TOTALS, detached, *PATHS),
    Job.SUMS: (_sums(flair_sums),),
}
SCORED = frozenset((scored_lists, ranked_scored_lists))
# The originals of these wait for a GPU: they make lists, or copy their buffers from the host.
WAITING = frozenset(PATHS) - {padded}
