"""How much work the CUDA kernels do. All routes give the same results, but not as quickly.

The emulator counts exponentials. The scaled route takes no fast one, the split route K * K a step,
and only the exact route more float64 ones for a longer sequence. It also counts launches, and
the barriers of warps, of which a step with few tags has one.
"""

import ctypes
from math import inf

import _seqlabel_fast as extension
import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast._cross_entropy.operation import LEAST_EARLY_TAGS

from ..conformance.accuracy import assert_conforms, in_float64
from ..conformance.problems import LARGE, MEDIUM, SMALL, seeded
from ..conformance.queries import VALUES, ask, differentiate, upstream_like, with_leaves
from ..conformance.rows import seeded_rows
from .marks import cuda_sources_only

pytestmark = [cuda_sources_only, pytest.mark.not_on("cuda")]

RETRIED = ["loss", "weighted_loss", "log_partition", "span_probability"]


def counted(names, call, *arguments):
    library = ctypes.CDLL(extension.__file__)
    counters = [ctypes.c_uint64.in_dll(library, name) for name in names]
    for counter in counters:
        counter.value = 0
    call(*arguments)
    return tuple(counter.value for counter in counters)


def exponentials(call, query, problem):
    return counted(["fast_exponentials", "float64_exponentials"], call, query, problem)


def slowest_route(query, problem, call=differentiate):
    shortened = problem.map(lambda tensor: tensor[:, :-1], "emissions", "tags", "candidates")
    spans = [(0, 0, 2)]
    fast, wide = exponentials(call, query, problem.but(spans=spans))
    if wide > exponentials(call, query, shortened.but(spans=spans))[1]:
        return "exact"
    return "split" if fast else "scaled"


def contradicting(num_tags, score):
    """Its first sequence is sure of two tags in a row, between which no step is allowed."""
    problem = seeded(2, 4, num_tags, mask="none", forbidden="constraints")
    before, after = (~problem.constraints.transitions).nonzero()[0]
    return problem.edit("emissions", (0, 1, before), score).edit("emissions", (0, 2, after), score)


@pytest.mark.parametrize("query", [*VALUES, "sample"])
@pytest.mark.parametrize("forbidden", ["nowhere", "constraints"])
def test_a_confident_taggers_scores_take_the_scaled_route(backend, query, forbidden):
    problem = seeded(2, 40, 9, mask="none", forbidden=forbidden, scale=4)
    assert slowest_route(query, problem) == "scaled"


@pytest.mark.parametrize("query", RETRIED)
@pytest.mark.parametrize("num_tags", [SMALL, MEDIUM, LARGE])
def test_a_sequence_that_underflows_is_retried_in_float32(backend, query, num_tags):
    problem = contradicting(num_tags, 5000)
    # A span's gradient includes that of the marginals, which has no split route.
    call = ask if query == "span_probability" else differentiate
    assert slowest_route(query, problem, call) == "split"
    assert_conforms(backend, query, problem)


@pytest.mark.parametrize("query", ["loss", "weighted_loss"])
def test_forbidden_gold_tags_need_no_float64(backend, query):
    problem = seeded(2, 4, SMALL, mask="none")
    problem = problem.edit("emissions", (0, 1, int(problem.tags[0, 1])), -inf)
    assert slowest_route(query, problem) == "split"
    assert_conforms(backend, query, problem)


@pytest.mark.parametrize("query", RETRIED)
def test_scores_in_the_millions_or_in_float64_take_the_exact_route(backend, query):
    assert slowest_route(query, contradicting(SMALL, 1e7)) == "exact"
    assert slowest_route(query, in_float64(seeded(2, 4, SMALL, mask="none"))) == "exact"


@pytest.mark.parametrize("query", ["loss", "weighted_loss", "partial_loss", "log_partition"])
@pytest.mark.parametrize("score", [0, 5000, 1e7], ids=["scaled", "split", "exact"])
def test_the_backward_of_unreduced_losses_repeats_no_recursion(backend, query, score):
    """Staging the transitions for one would take exponentials."""
    problem = with_leaves(contradicting(SMALL, score).but(reduction="none"))
    losses = ask(query, problem).value
    found = []

    def backward(*_):
        leaves = list(problem.scores.values())
        found.append(torch.autograd.grad(losses, leaves, upstream_like(losses), retain_graph=True))

    assert exponentials(backward, query, problem) == (0, 0)
    backward()  # which must compute them again, as the first has given them away
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert_conforms(backend, query, contradicting(SMALL, score).but(reduction="none"))


@pytest.mark.parametrize(("query", "most"), [("loss", 5), ("partial_loss", 10)])
@pytest.mark.parametrize("reduction", ["none", "token_mean"])
@pytest.mark.parametrize("num_tags", [SMALL, MEDIUM, LARGE])
def test_a_loss_and_its_backward_take_few_launches(backend, query, most, reduction, num_tags):
    problem = with_leaves(seeded(2, 4, num_tags, mask="right").but(reduction=reduction))
    leaves = list(problem.scores.values())
    upstream = torch.ones(2 if reduction == "none" else ())

    def step():
        torch.autograd.grad(ask(query, problem).value, leaves, upstream)

    with torch.profiler.profile() as profile:
        (ours,) = counted(["launches"], step)
    names = [event.name for event in profile.events() if not is_inside_an_operator(event)]
    theirs = [name for name in names if name.startswith("aten::") and "empty" not in name]
    assert 0 < ours + len(theirs) <= most, theirs


def is_inside_an_operator(event):
    return event.cpu_parent is not None and event.cpu_parent.name.startswith("aten::")


@pytest.mark.parametrize("query", ["loss", "weighted_loss", "entropy", "viterbi"])
def test_a_dropped_position_takes_no_step(backend, query):
    mask = torch.zeros(2, 60, dtype=torch.bool)
    mask[:, [3, 4, 20, 41]] = True
    padded = seeded(2, 60, SMALL, mask="none", junk=False).but(mask=mask)
    tight = padded.map(lambda tensor: tensor[:, mask[0]], "emissions", "tags", "mask", "candidates")
    steps = [counted(["warp_barriers"], differentiate, query, each) for each in (padded, tight)]
    assert steps[0] == steps[1] != (0,)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_backward_of_a_mean_reads_no_logit_if_its_upstream_repeats(backend, dtype):
    logits, tags, mask = seeded_rows(3, LEAST_EARLY_TAGS)

    def reads_logits(scale):
        loss = scale * sf.masked_cross_entropy(logits.to(dtype).requires_grad_(), tags, mask)
        return counted(["fast_exponentials"], loss.backward) != (0,)

    reads_logits(1)
    expected = [False, True, False, True] if dtype is torch.bfloat16 else [True] * 4
    assert [reads_logits(scale) for scale in (1, 0.25, 0.25, 1)] == expected
