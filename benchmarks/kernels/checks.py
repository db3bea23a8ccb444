"""How far a contender's result is from the right one."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

import seqlabel_fast as sf
from benchmarks.kernels import loops
from benchmarks.kernels.contenders import build
from benchmarks.kernels.contenders.base import leaves, read_time_first_loss, with_gradients
from benchmarks.kernels.inputs import Batch, Problem, Rows, bio_labels
from benchmarks.results import OURS
from seqlabel_fast.schemes import allowed_moves

# These catch a contender that solves another problem; accuracy is the business of the tests.
OUR_TOLERANCE = 1e-3
# Peers that work in the log domain in float32 come near this on the longest sequences.
PEER_TOLERANCE = 0.02

Check = Callable[[Sequence[Tensor]], float]


def check_for(problem: Problem, inputs: Batch | Rows) -> Check:
    """A function from a contender's results to their error.

    That is the largest relative error among a loss and its gradients, or the largest shortfall
    of a path's score from the best.
    """
    if isinstance(inputs, Rows):
        (logits,) = leaves(inputs.logits.float())
        loss = torch.nn.functional.cross_entropy(logits, inputs.tags)
        return partial(_relative_error, with_gradients(loss, [logits]), floor=1 / len(logits))
    if problem.operation not in ("loss", "decode", "viterbi"):
        contender = build(OURS, problem.operation, inputs)
        with sf.use_backend("reference"):
            return partial(_relative_error, contender.read(contender.call()))
    emissions, tags, mask = inputs.time_first()
    emissions, parameters = emissions.double(), _parameters(inputs)
    if problem.operation == "loss":
        emissions, *parameters = variables = leaves(emissions, *parameters)
        loss = loops.log_likelihood(emissions, tags, mask, *parameters)
        return partial(_relative_error, read_time_first_loss(with_gradients(loss, variables)))

    def score(path: Tensor) -> Tensor:
        return loops.path_scores(emissions, path.to(tags), mask, *parameters)

    best = score(loops.viterbi(emissions, mask, *parameters))
    return lambda results: (best - score(results[0].T)).abs().max().item()


def tolerance(contender: str, problem: Problem) -> float:
    if not contender.startswith(OURS):
        return PEER_TOLERANCE
    return torch.finfo(torch.bfloat16).eps if "bfloat16" in problem.variant else OUR_TOLERANCE


def _parameters(batch: Batch) -> list[Tensor]:
    parameters = [parameter.double() for parameter in batch.state_dict().values()]
    if not batch.constrained:
        return parameters
    moves = allowed_moves(bio_labels(batch.num_tags))
    return [
        parameter.where(torch.tensor(allowed, device=parameter.device), -math.inf)
        for parameter, allowed in zip(
            parameters, (moves.transitions, moves.start, moves.end), strict=True
        )
    ]


@torch.no_grad()
def _relative_error(
    expected: Sequence[Tensor], results: Sequence[Tensor], floor: float = 1
) -> float:
    """A confident model's loss may be all but 0, so nothing counts as smaller than `floor`."""
    errors = [
        (result.to(right) - right).norm() / right.norm().clamp(min=floor)
        for right, result in zip(expected, results, strict=True)
    ]
    return torch.stack(errors).max().item()  # Unlike the built-in max, this keeps a NaN.
