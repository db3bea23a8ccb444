"""What a suite hands to the runner."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch

from benchmarks.results import Figure, Target, Unit
from benchmarks.timing import FULL, Effort


class UnfitError(Exception):
    """The contender cannot take this problem. The message goes into the table."""


class WrongResultError(Exception):
    """A contender's result failed its check."""


def wait_for_torch(_: object = None) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class Contender(NamedTuple):
    """A call to measure, with its inputs in place."""

    call: Callable[[], Any]
    # Untimed, from what `call` returns to what is checked.
    read: Callable[[Any], Any] = lambda result: result
    wait: Callable[[Any], object] = wait_for_torch
    # From that to its error. Without one, it is tensors that must agree with the first contender's.
    check: Callable[[Any], float] | None = None
    # This catches one that solves another problem; accuracy is the business of the tests.
    tolerance: float = 1e-3
    count: float = 1  # of the batches, sentences or tokens in a call, by which its time is divided
    threads: int | None = None  # PyTorch's, if fewer than the case's
    tiny: Callable[[], Any] = lambda: None  # the call on a tiny problem, before memory is measured


class Case(NamedTuple):
    """Contenders that are measured side by side, and against the first: one row of a table."""

    title: str  # of the table
    place: str  # of the row in it, such as a shape
    # Each sets one up when its turn comes, or gives a figure that is not the runner's to measure.
    contenders: Mapping[str, Callable[[], Contender | Figure]]
    peers: Sequence[str] = ()  # the labels of other packages, whose failure does not stop the run
    targets: Sequence[Target] = ()
    unit: Unit = "seconds"
    threads: int | None = None  # by default the lowest count of the run
    effort: Effort = FULL
    # Page faults would make a time depend on the cases before it, and they cost the peers most.
    holds_pages: bool = True
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
