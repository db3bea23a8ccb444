"""A stand-in for one method: the input that it takes, a layout of its scores, and its results."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import functional as F
from .._inputs import IGNORED_TAG, Paths, has_values
from .calls import Arguments, Call, FlairSums, Holes, Job, NcrfSums, Problem

Result = Callable[[Problem], Any]

# What these CRFs write for "impossible". It is finite, so a path can still take such a transition.
FLOOR = -10000.0
_NEGLIGIBLE = 100  # exp(-100) is far below the rounding of float64
_LOSSES, _REDUCTIONS = (F.crf_loss, F.crf_log_likelihood), ("sum", "none", "mean", "token_mean")


class Form(NamedTuple):
    job: Job
    num_tags: int
    parameters: list[str]  # the names of the matrix, the start and the end, where it has those
    call: Call
    layout: Callable[[Problem, int, int], bool]
    is_transposed: bool
    ends: tuple[int, int]
    results: tuple[Result, ...] = ()
    # With this reading the original agreed on holes, and on negative tags as indexing takes them.
    holes: Holes | None = None

    def pose(self, crf: Any, given: Arguments, looks: bool | None = None) -> Problem | None:
        """None if it declines. By default it looks at values where that is free."""
        if (problem := self.call.read(given)) is None:
            return None
        emissions, tags, mask = problem.emissions, problem.tags, problem.mask
        own = [getattr(crf, name) for name in self.parameters]
        matrix = own[0] if problem.transitions is None else problem.transitions
        _, length, num_tags = emissions.shape
        if num_tags != self.num_tags or matrix.dim() != 2 or matrix.device != emissions.device:
            return None
        if length == 1 and self.job is not Job.DECODE:
            return None  # The transitions may then get no gradient, and an optimiser skips them.
        if not (torch.compiler.is_compiling() or has_values(emissions)):
            return None
        problem.can_look = can_look(emissions) if looks is None else looks
        if self.job is not Job.SUMS and not self._takes(problem, emissions, matrix, *own[1:]):
            return None
        if tags is not None and not (problem.can_look and problem.is_padded):
            problem.tags = tags + num_tags * (tags < 0)
        problem.crf, problem.job = crf, self.job
        problem.mask = None if mask is None else mask.bool()
        problem.holes = None if problem.is_padded else self.holes
        problem.transitions = matrix.t() if self.is_transposed else matrix
        problem.start, problem.end = own[1:] or (None, None)
        return problem if self.layout(problem, *self.ends) else None

    def _takes(self, problem: Problem, *scores: Tensor) -> bool:
        """Whether its result is the original's on these values. It notes a mask of padding."""
        mask = problem.mask
        if problem.can_look:  # Each original has its own way of turning an infinity into NaN.
            total = sum([each.detach().sum().item() for each in scores if each is not None])
            if not (math.isfinite(total) and _has_plain_tags(problem) and _is_binary(mask)):
                return False
            problem.is_padded = problem.is_padded or _is_padding(mask)
            return problem.is_padded or bool(self.holes and mask[:, 0].all())
        if self.job is Job.DECODE and torch.compiler.is_compiling():
            return False
        if not problem.is_padded and self.job is Job.DECODE and {*WAITING} & {*self.results}:
            problem.is_padded = _is_binary(mask := mask.cpu()) and _is_padding(mask)
            return problem.is_padded
        return self.holes is not None and (problem.is_padded or not mask.is_floating_point())

    def answer(self, problem: Problem, types: Sequence[Any] = ()) -> Any:
        """`types` holds a device and a dtype for each item that is a tensor."""
        items = [result(problem) for result in self.results]
        for index, wanted in enumerate(types):
            if wanted and wanted != (items[index].device, items[index].dtype):
                items[index] = items[index].to(*wanted)
        return tuple(items) if len(items) > 1 else items[0]


def can_look(values: Tensor) -> bool:
    """Whether reading them costs no wait, and breaks no graph."""
    return values.is_cpu and not torch.compiler.is_compiling()


def _has_plain_tags(problem: Problem) -> bool:
    """Whether each that counts is in range. Padding of -1 is usual, and indexing takes it."""
    tags, mask, count = problem.tags, problem.mask, problem.emissions.shape[2]
    lowest, highest = (0, 0) if tags is None else map(Tensor.item, tags.aminmax())
    if lowest < -count or highest >= count:
        return False
    return lowest >= 0 or (mask is not None and (tags * mask).min().item() >= 0)


def _is_binary(mask: Tensor | None) -> bool:
    if mask is None or mask.dtype is torch.bool:
        return True
    return not mask.requires_grad and torch.equal(mask, mask.bool())


def _is_padding(mask: Tensor) -> bool:
    """Whether each row is some ones and then only zeros. Bytes are the quickest to search."""
    flags, length = mask.bool().numpy(force=True).tobytes(), mask.shape[1]
    rises_between_rows = flags[length - 1 : -1 : length].count(0)
    return 0 not in flags[::length] and flags.count(b"\0\1") == rises_between_rows


# Given START and STOP, a layout makes the problem one chain, and says whether that does the job.
def apart(problem: Problem, start: int, stop: int) -> bool:
    """The start and the end are parameters of their own, or absent."""
    return True


def inside(problem: Problem, start: int, stop: int) -> bool:
    matrix = problem.transitions
    problem.start, problem.end = matrix.select(0, start), matrix.select(1, stop)
    return True


def after_floor(problem: Problem, start: int, stop: int) -> bool:
    """The recursion begins a step early, where the tags other than START score FLOOR."""
    inside(problem, start, stop)
    if problem.job is Job.SCORE:
        return True
    if problem.can_look:  # Is each tag so much better reached from START that nothing else counts?
        matrix = problem.transitions.detach().double().numpy(force=True)
        if (matrix[start] - matrix.max(0)).min() > FLOOR + _NEGLIGIBLE:
            return True
    first = problem.transitions + _only(start, problem.transitions).unsqueeze(1)
    problem.start = first.amax(0) if problem.job is Job.DECODE else first.logsumexp(0)
    return problem.job is not Job.LOSS  # whose gold path still begins at START


def first_is_start(problem: Problem, start: int, stop: int) -> bool:
    """The first position, such as BERT's [CLS], stands for START and emits nothing."""
    emissions = problem.emissions
    problem.emissions = emissions.index_fill(1, emissions.new_zeros(1, dtype=torch.long), 0)
    problem.start = None if problem.job is Job.SCORE else _only(start, problem.transitions)
    return problem.job is not Job.LOSS  # whose gold path may begin with another tag, at no cost


def constrained(problem: Problem, start: int, stop: int) -> bool:
    """AllenNLP decodes with START and STOP as two more tags, and FLOOR for what is forbidden."""
    allowed, count = problem.crf._constraint_mask, len(problem.transitions)
    matrix = pad(problem.transitions, (0, 2, 0, 2))
    if problem.start is not None:
        matrix[count, :count], matrix[:count, -1] = problem.start, problem.end
    matrix = matrix * allowed + FLOOR * (1 - allowed)
    matrix[:, count] = matrix[-1] = matrix[count, -1] = FLOOR
    problem.emissions, problem.transitions = pad(problem.emissions, (0, 2), value=FLOOR), matrix
    problem.start = (matrix + _only(count, matrix).unsqueeze(1)).amax(0)
    problem.end = (matrix + _only(count + 1, matrix)).amax(1)
    return True


def _only(tag: int, matrix: Tensor) -> Tensor:
    """0 for that tag, and FLOOR for the others."""
    scores = torch.full(matrix.shape[:1], FLOOR, device=matrix.device)
    scores.select(0, tag).zero_()  # An assignment would wait for a GPU.
    return scores


LAYOUTS = apart, inside, after_floor, first_is_start, constrained


# What the methods return, computed by the kernels. A tuple is matched one item at a time.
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
        problem.mask = pad(problem.mask[:, 1:], (1, 0), value=True)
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
