"""Seeded inputs, and how far the kernels' results on them are from the definitions'."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..constraints import Constraints

Problem = dict[str, Any]  # whatever any call takes, by the names of its arguments
# Results on the device, and the same from the definitions in float64 on the CPU.
Results = tuple[list[Tensor], list[Tensor]]

SCORES = ("emissions", "transitions", "start_transitions", "end_transitions")
# Room for rounding in long sums. A kernel that is wrong is off by far more. Tags must be equal.
_ALLOWED = defaultdict(lambda: 1e-4, {torch.float64: 1e-9, torch.int64: 1e-9})


class Case(NamedTuple):
    """One input. The CRF takes a (B, T, K) shape, and cross-entropy that or (N, K)."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    scale: float = 2.0  # of the scores
    is_constrained: bool = False
    has_transitions: bool = True  # without them there may be more classes than K by K could hold

    def __str__(self) -> str:
        notes = [str(self.shape), str(self.dtype).removeprefix("torch.")]
        return " ".join(notes + ["constrained"] * self.is_constrained)

    def draw(self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> Problem:
        """On the CPU, so that every device gets the same. The mask has holes."""
        generator, (*positions, num_tags) = torch.Generator().manual_seed(0), self.shape

        def normal(*shape: int) -> Tensor:
            values = torch.randn(shape, dtype=torch.float64, generator=generator)
            return values.to(torch.promote_types(self.dtype, torch.float32))

        tags, constraints = torch.randint(num_tags, positions, generator=generator), None
        mask, size = normal(*positions) < 1, num_tags if self.has_transitions else 1
        mask[..., :2] = True
        if self.is_constrained:  # each tag leads to itself and the next, and the gold path stays
            steps = torch.arange(num_tags) - torch.arange(num_tags)[:, None]
            constraints = Constraints((steps == 0) | (steps == 1))
            tags = tags[..., :1].expand(positions)
        emissions = (self.scale * normal(*self.shape)).to(self.dtype)
        problem = {"tags": tags.to(device), "mask": mask.to(device), "constraints": constraints}
        scores = emissions, normal(size, size), normal(size), normal(size)
        for name, values in zip(SCORES, scores, strict=True):
            problem[name] = values.to(device, dtype).requires_grad_()
        return problem | {"class_weights": (normal(num_tags).abs() + 0.5).to(device, dtype)}


class Comparison(NamedTuple):
    """One row of the table."""

    name: str
    cases: Sequence[Case]
    run: Callable[[Case, torch.device], Results]
    leeway: float = 0.0  # for results that are random


class Verdict(NamedTuple):
    """The error that came nearest to what it is allowed, or furthest past that."""

    error: float
    allowed: float
    faults: list[str]  # one for each input that failed


def judge(comparison: Comparison, device: torch.device) -> Verdict:
    """Runs a comparison on each of its inputs. An exception is a fault like any other."""
    errors, faults = [], []
    for case in comparison.cases:
        try:
            results = zip(*comparison.run(case, device), strict=True)
            found = [(_error(x, y), max(comparison.leeway, _ALLOWED[x.dtype])) for x, y in results]
        except Exception as failure:
            first_line = str(failure).strip().partition("\n")[0]
            faults.append(f"{case}: {type(failure).__name__}: {first_line}")
            continue
        errors += found
        if excess := [error for error, allowed in found if error > allowed]:
            faults.append(f"{case}: off by {max(excess):.1e}")
    worst = max(errors, key=lambda pair: pair[0] / pair[1], default=(math.nan, math.nan))
    return Verdict(*worst, faults)


@torch.no_grad()
def _error(actual: Tensor, expected: Tensor) -> float:
    """The largest difference, as a share of the largest finite entry where that is above 1.

    What a result loses by being stored in half precision does not count.
    """
    if actual.shape != expected.shape:
        return math.inf
    rounding = torch.finfo(actual.dtype).eps if actual.element_size() == 2 else 0
    actual, expected = actual.cpu().double(), expected.double()
    differences = (actual - expected).abs() - rounding * expected.abs()
    differences = differences.clamp(min=0).where(actual != expected, 0)
    size = expected.abs().nan_to_num(posinf=0).max().clamp(min=1)
    return (differences.max() / size).nan_to_num(nan=math.inf, posinf=math.inf).item()
