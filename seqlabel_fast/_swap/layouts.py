"""The ways in which CRFs hold their scores, each as the chain that gives the same results."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import calls
from .calls import Batch

# What these CRFs write for "impossible". It is finite, so a path can still take such a move.
FLOOR = -10000.0
_NEGLIGIBLE = 100  # exp(-100) is far below the rounding of float64


class Job(Enum):
    PARTITION = auto()
    SCORE = auto()
    LOSS = auto()
    DECODE = auto()
    SUMS = auto()


class Scores(NamedTuple):
    emissions: Tensor
    transitions: Tensor  # from row to column
    start: Tensor | None
    end: Tensor | None


class Ends(NamedTuple):
    """The tags START and STOP, where the matrix holds them."""

    start: int
    stop: int


_Plain = Callable[[Any, Batch, Job, Ends], Scores]
Layout = Callable[[Any, Batch, Job, Ends], Scores | None]  # None where no one chain does the job


def _matrix(crf: Any, batch: Batch) -> Tensor:
    return crf.transitions if batch.transitions is None else batch.transitions


def apart(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores:
    return Scores(batch.emissions, _matrix(crf, batch), crf.start_transitions, crf.end_transitions)


def apart_in_short(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores:
    return Scores(batch.emissions, crf.trans_matrix, crf.start_trans, crf.end_trans)


def matrix_alone(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores:
    return Scores(batch.emissions, _matrix(crf, batch), None, None)


def inside(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores:
    return _around(_matrix(crf, batch), batch, ends)


def inside_transposed(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores:
    return _around(_matrix(crf, batch).t(), batch, ends)


def _around(moves: Tensor, batch: Batch, ends: Ends) -> Scores:
    return Scores(batch.emissions, moves, moves.select(0, ends.start), moves.select(1, ends.stop))


def _only(tag: int, matrix: Tensor) -> Tensor:
    """0 for that tag, and FLOOR for the others."""
    return (torch.arange(len(matrix), device=matrix.device) != tag) * FLOOR


def _hides_the_floor(matrix: Tensor, start: int) -> bool:
    """Whether each tag is so much better reached from START that no other way adds a digit."""
    if not calls.can_look(matrix):
        return False
    moves = matrix.detach().float().numpy()
    return bool((moves[start] - moves.max(0)).min() > FLOOR + _NEGLIGIBLE)


def after_floor(layout: _Plain) -> Layout:
    """The recursion begins a step early, where the tags other than START score FLOOR."""

    def scores(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores | None:
        plain = layout(crf, batch, job, ends)
        if job is Job.SCORE or _hides_the_floor(plain.transitions, ends.start):
            return plain
        if job is Job.LOSS:
            return None
        first = plain.transitions + _only(ends.start, plain.transitions).unsqueeze(1)
        return plain._replace(start=first.amax(0) if job is Job.DECODE else first.logsumexp(0))

    return scores


def first_is_start(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores | None:
    """The first position, such as BERT's [CLS], stands for START and emits nothing."""
    if job is Job.LOSS:  # the gold path may begin with another tag, at no cost
        return None
    matrix, emissions = _matrix(crf, batch).t(), batch.emissions
    emissions = emissions.index_fill(1, emissions.new_zeros(1, dtype=torch.long), 0)
    return Scores(emissions, matrix, None if job is Job.SCORE else _only(ends.start, matrix), None)


def constrained(layout: _Plain) -> Layout:
    """AllenNLP decodes with START and STOP as two more tags, and FLOOR for forbidden moves."""

    def scores(crf: Any, batch: Batch, job: Job, ends: Ends) -> Scores:
        emissions, transitions, start, end = layout(crf, batch, job, ends)
        count = len(transitions)
        matrix, allowed = pad(transitions, (0, 2, 0, 2)), crf._constraint_mask
        if start is not None and end is not None:
            matrix[count, :count], matrix[:count, -1] = start, end
        matrix = matrix * allowed + FLOOR * (1 - allowed)
        matrix[:, count] = matrix[-1] = matrix[count, -1] = FLOOR
        start = (matrix + _only(count, matrix).unsqueeze(1)).amax(0)
        end = (matrix + _only(count + 1, matrix)).amax(1)
        return Scores(pad(emissions, (0, 2), value=FLOOR), matrix, start, end)

    return scores
