"""Transitions for each position, and the probability of each move."""

from functools import cache
from math import inf, nan

import pytest
import torch

import seqlabel_fast as sf

from .accuracy import MARGINAL, assert_conforms, assert_within, in_float64, loss_bound
from .enumeration import ask_enumeration
from .layouts import LAYOUTS
from .marks import heavy
from .problems import FLOATS, LARGE, MASKS, MEDIUM, seeded
from .queries import QUERIES, ask, ask_reference, assert_identical, differentiate
from .recursion import Recursion
from .test_non_finite import assert_neighbours_untouched, assert_undefined, with_a_hole
from .test_ties import whole_numbers
from .test_underflow import REVIVALS

pytestmark = pytest.mark.not_on("fallback")  # which leaves them all to the reference
kernels_only = pytest.mark.not_on("reference")

SHARING = {"nothing": (), "the batch": (0,), "time": (1,)}
# The others run the reference on every backend.
WITH_KERNELS = ["loss", "partial_loss", "log_partition", "marginals", "pair_marginals", "viterbi"]
WITH_KERNELS += ["entropy", "topk", "sample", "score", "kl_divergence"]
MAIN = ["loss", "viterbi"]
# The kernels that the two above do not reach.
OTHERS = [
    pytest.param(query, marks=pytest.mark.slow) for query in WITH_KERNELS[4:] if query not in MAIN
]


@cache
def varying(problem, shared="nothing", scale=1.0, junk=True):
    """With noise on its transitions, and junk in the matrices that no move takes."""
    shape = [1 if axis in SHARING[shared] else n for axis, n in enumerate(problem.moves_shape)]
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    problem = problem.but(transitions=problem.transitions + scale * noise)
    is_taken = (problem.counted & (problem.counted.cumsum(1) > 1))[:, 1:]
    for axis in SHARING[shared]:
        is_taken = is_taken.any(axis, keepdim=True)
    turn = torch.arange((~is_taken).sum()) % 4
    wreckers = torch.tensor([nan, inf, -inf, 1e30])[turn, None, None]
    return problem.edit("transitions", ~is_taken, wreckers) if junk else problem


@pytest.mark.parametrize("query", [*QUERIES, "pair_marginals"])
@pytest.mark.parametrize("shared", SHARING)
def test_every_query_agrees_with_enumeration(backend, query, shared):
    problem = varying(seeded(4, 5, 3, forbidden="constraints"), shared)
    assert_conforms(backend, query, problem, ask_enumeration)


@kernels_only
@pytest.mark.parametrize("query", WITH_KERNELS)
@pytest.mark.parametrize("shared", SHARING)
def test_the_kernels_agree_with_enumeration_where_any_score_may_forbid(backend, query, shared):
    problem = varying(seeded(4, 5, 3, forbidden="anywhere"), shared)
    assert_conforms(backend, query, problem, ask_enumeration)


@pytest.mark.parametrize("mask", MASKS)
def test_pair_marginals_of_one_matrix_agree_with_enumeration(backend, mask):
    problem = seeded(3, 4, 3, mask=mask, forbidden="constraints")
    assert_conforms(backend, "pair_marginals", problem, ask_enumeration)


@kernels_only
@pytest.mark.parametrize("query", [*MAIN, *OTHERS])
@pytest.mark.parametrize("num_tags", [1, 2, 4, 7, 8, 9, 16, 17, MEDIUM, 64, LARGE])
def test_every_number_of_tags(backend, query, num_tags):
    assert_conforms(backend, query, varying(seeded(2, 4, num_tags)))


@pytest.mark.parametrize("query", [*MAIN, *OTHERS])
@pytest.mark.parametrize("shared", SHARING)
@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (2, 1), (1, 2), (2, 2)], ids=str)
def test_the_smallest_batches(backend, query, shared, shape):
    assert_conforms(backend, query, varying(seeded(*shape, 3, mask="full"), shared))


@kernels_only
@pytest.mark.parametrize("query", [*MAIN, *OTHERS])
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_every_dtype(backend, query, dtype):
    assert_conforms(backend, query, varying(seeded(3, 4, 9), junk=False).cast(dtype, "transitions"))


@kernels_only
@pytest.mark.parametrize("query", [*MAIN, *OTHERS])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_memory(backend, query, layout):
    problem = varying(seeded(3, 4, 5, junk=False), junk=False)
    assert_conforms(backend, query, problem, layout=layout)


@kernels_only
@pytest.mark.parametrize("reduction", ["sum", "mean", "token_mean"])
def test_every_reduction(backend, reduction):
    problem = varying(seeded(4, 4, 3, mask="empty_rows")).but(reduction=reduction)
    assert_conforms(backend, "log_likelihood", problem)


@kernels_only
@pytest.mark.parametrize("query", [*MAIN, *OTHERS])
@pytest.mark.parametrize("scale", [15, 300, 10_000, 3e6])
def test_large_scores_that_fight_each_other(backend, query, scale):
    problem = varying(seeded(6, 8, 4, scale=scale, forbidden="constraints"), scale=scale)
    assert_conforms(backend, query, problem)


@kernels_only
@pytest.mark.parametrize("query", [*MAIN, *OTHERS])
@pytest.mark.parametrize("forbidden", ["parameters", "emissions"])
@pytest.mark.parametrize("floor", [-1e4, -1e30, torch.finfo(torch.float32).min])
def test_a_very_low_score_acts_like_minus_infinity(backend, query, forbidden, floor):
    problem = varying(seeded(3, 5, 4, forbidden=forbidden, junk=False), junk=False)
    floored = problem.map(lambda tensor: tensor.clamp(min=floor), *problem.scores)
    assert_conforms(backend, query, floored, ask_enumeration)


@kernels_only
@pytest.mark.parametrize("case", REVIVALS)
def test_a_tag_that_underflows_and_revives_is_not_lost(backend, case):
    problem, log_partition = REVIVALS[case]
    problem = problem.but(transitions=problem.transitions.expand(problem.moves_shape))
    actual = ask("log_partition", problem.to(backend.device)).value
    assert actual.item() == pytest.approx(log_partition, abs=5e-3)


@pytest.mark.parametrize("query", ["loss", "marginals", "entropy", "viterbi", "topk"])
@pytest.mark.parametrize("shared", ["nothing", "time"])
@pytest.mark.parametrize("value", [nan, inf])
def test_nan_in_a_move_spoils_only_its_sequence(backend, query, shared, value):
    clean = varying(with_a_hole(5), shared).to(backend.device)
    spoiled = clean.edit("transitions", (1, -2 if shared == "nothing" else 0, 4, 1), value)
    actual = differentiate(query, spoiled)
    assert_undefined(query, actual, clean.counted[1])
    assert_neighbours_untouched(query, actual, differentiate(query, clean))
    assert actual.gradients["transitions"][[0, 2]].isfinite().all()


@kernels_only
@pytest.mark.parametrize("num_tags", [4, 17])
def test_ties_fall_as_with_one_matrix(backend, num_tags):
    problem = whole_numbers(varying(seeded(6, 5, num_tags), junk=False))
    expected = ask_reference("viterbi", in_float64(problem)).tags
    placed = problem.to(backend.device)
    assert torch.equal(ask("viterbi", placed).tags.cpu(), expected)
    lists = sf.functional.crf_decode(*placed.scores.values(), mask=placed.mask)
    assert lists == [
        tags[kept].tolist() for tags, kept in zip(expected, problem.counted, strict=True)
    ]


@heavy
@pytest.mark.parametrize("shared", SHARING)
def test_threads_share_a_gradient_and_repeat_it(backend, threads, shared):
    problem = varying(seeded(12, 40, 17, mask="right"), shared)
    assert_identical(*(assert_conforms(backend, "loss", problem) for _ in range(2)))


@heavy
@pytest.mark.parametrize("length", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scale", [0.01, 60.0])
def test_errors_do_not_grow_with_the_length(backend, length, scale):
    problem = seeded(1, length, 9, mask="none", scale=scale, forbidden="constraints")
    loss, emissions, transitions = map(torch.as_tensor, Recursion(in_float64(problem)).plain_loss)
    twice = problem.rows([0, 0]).but(transitions=problem.transitions.repeat(2, 1, 1, 1))
    actual = differentiate("loss", twice.to(backend.device), upstream=torch.ones_like)
    assert_within(actual.value[1], loss, loss_bound(length, loss))
    assert_within(actual.gradients["emissions"][1], emissions, MARGINAL)
    counts = ask("pair_marginals", problem.to(backend.device)).value.sum(1, dtype=torch.float64)
    bound = MARGINAL * counts.max().item()
    assert_within(actual.gradients["transitions"][1, 0], transitions, bound)


@pytest.mark.parametrize("shape", [(3, 4, 5, 5), (2, 3, 5, 5), (3, 5, 5), (3, 3, 5, 4)], ids=str)
def test_a_wrong_shape_is_refused_with_the_right_one(shape):
    with pytest.raises(ValueError, match=r"transitions .*\(B, T - 1"):
        ask("loss", seeded(3, 4, 5).but(transitions=torch.zeros(shape)))
