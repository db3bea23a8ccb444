"""A stand-in for one method, and the input on which it declines, so that the original runs."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._inputs import FLOATS, has_values
from . import calls
from .calls import Arguments, Batch, Call
from .layouts import Ends, Job, Layout, Scores
from .results import WAITING, Holes, Problem, Result


@dataclass(frozen=True)
class Form:
    job: Job
    num_tags: int
    call: Call
    layout: Layout
    ends: Ends
    results: tuple[Result, ...] = ()
    is_tuple: bool = False
    # The mask dtypes, and None for no mask, with which the original was seen to agree.
    masks: frozenset[torch.dtype | None] = frozenset()
    holes: Holes | None = None  # None if no reading of them agreed
    wraps_tags: bool = True  # whether the original reads a negative one as indexing does, or raises
    is_on_trial: bool = True  # then it may wait for a GPU, to see that a probe's mask has no holes

    def __call__(self, crf: Any, given: Arguments) -> list[Any] | None:
        """The items of the method's result, or None if it declines."""
        batch = self.call.read(given)
        if batch is None or batch.emissions.shape[2] != self.num_tags:
            return None
        if batch.emissions.shape[1] == 1 and self.job is not Job.DECODE:
            return None  # The transitions may then get no gradient, and an optimiser skips them.
        if (None if batch.mask is None else batch.mask.dtype) not in self.masks:
            return None
        problem = self.pose(crf, batch)
        return None if problem is None else self.answer(problem)

    def answer(self, problem: Problem) -> list[Any]:
        return [result(problem) for result in self.results]

    def pose(self, crf: Any, batch: Batch) -> Problem | None:
        emissions, mask = batch.emissions, batch.mask
        is_compiled = torch.compiler.is_compiling()
        if emissions.dtype not in FLOATS or not (is_compiled or has_values(emissions)):
            return None
        scores = self.layout(crf, batch, self.job, self.ends)
        if scores is None or scores.transitions.device != emissions.device:
            return None
        may_have_holes = mask is not None and not batch.is_from_lengths
        if self.job is Job.SUMS:
            holes = None
        elif calls.can_look(emissions):
            if not (_is_finite(scores) and _has_plain_tags(batch)):
                return None
            holes = self.holes
            if mask is None or not may_have_holes or _is_padding(mask):
                holes = None
            elif holes is None or not (_is_binary(mask) and mask[:, 0].all()):
                return None
        elif not self.wraps_tags or (self.job is Job.DECODE and is_compiled):
            return None
        elif mask is None or not may_have_holes:
            holes = Holes.FIRST_COUNTS
        elif self.holes is not None and not mask.is_floating_point():
            holes = self.holes
        elif (self.is_on_trial or WAITING.intersection(self.results)) and _is_padding(mask.cpu()):
            holes = None
        else:
            return None
        return Problem(crf, self.job, batch, scores, holes)


def _is_finite(scores: Scores) -> bool:
    """Each original has its own way of turning an infinity into NaN."""
    return all(math.isfinite(each.detach().sum().item()) for each in scores if each is not None)


def _has_plain_tags(batch: Batch) -> bool:
    """Whether each that counts is in range. Padding of -1 is usual, and indexing takes it."""
    if batch.tags is None:
        return True
    tags, count = batch.tags.numpy(), batch.emissions.shape[2]
    lowest = tags.min()
    if lowest < -count or tags.max() >= count:
        return False
    return lowest >= 0 or (batch.mask is not None and (batch.tags * batch.mask).min().item() >= 0)


def _is_binary(mask: Tensor) -> bool:
    return mask.dtype is torch.bool or torch.equal(mask, mask.bool().to(mask.dtype))


def _is_padding(mask: Tensor) -> bool:
    """Whether each row is some ones and then only zeros. NumPy is quicker at this size."""
    if mask.requires_grad or not _is_binary(mask):
        return False
    flags = mask.numpy()
    return bool(flags[:, 0].all() and (flags[:, 1:] <= flags[:, :-1]).all())
