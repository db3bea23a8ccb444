"""The dtypes and memory layouts of the inputs."""

import itertools

import pytest
import torch

from .accuracy import assert_conforms
from .layouts import LAYOUTS, axes_reversed, cut_from_larger
from .marks import kernels_only
from .problems import FLOATS, IGNORED, LARGE, MEDIUM, SCORES, SMALL, TENSORS, seeded
from .queries import KERNELS, QUERIES, TAKING_TAGS, assert_identical, differentiate

HALVES = [torch.float16, torch.bfloat16]


def mixed(num_tags, emissions, parameters):
    """Its values are exact in every dtype, so all mixes have one answer."""
    problem = seeded(2, 4, num_tags).cast(torch.bfloat16).cast(torch.float16)
    return problem.cast(parameters).cast(emissions, "emissions")


@kernels_only
@pytest.mark.parametrize("query", KERNELS)
@pytest.mark.parametrize(("emissions", "parameters"), [*itertools.product(FLOATS, FLOATS)], ids=str)
def test_dtypes_mix_between_emissions_and_parameters(backend, query, emissions, parameters):
    assert_conforms(backend, query, mixed(19, emissions, parameters))


@kernels_only
@pytest.mark.parametrize("query", KERNELS)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("num_tags", [SMALL, MEDIUM, LARGE])
def test_half_precision_at_every_layout(backend, query, dtype, num_tags):
    assert_conforms(backend, query, mixed(num_tags, dtype, dtype))


def all_different(order):
    problem = seeded(3, 5, SMALL)
    for name, dtype in zip(SCORES, FLOATS[order:] + FLOATS[:order], strict=True):
        problem = problem.cast(dtype, name)
    return problem


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("order", [2, 3])
def test_each_input_may_have_its_own_dtype(backend, query, order):
    assert_conforms(backend, query, all_different(order))


@pytest.mark.parametrize("query", ["loss", "weighted_loss", "log_partition", "viterbi"])
def test_float16_totals_do_not_overflow(backend, query):
    problem = seeded(2, 12, 3, mask="none", scale=8000).cast(torch.float16)
    problem = problem.but(tags=problem.emissions.argmin(2))
    assert (assert_conforms(backend, query, problem).value > 65504).all()


@pytest.mark.parametrize("query", ["loss", "marginals", "viterbi"])
def test_float16_subnormals_are_read_exactly(backend, query):
    problem = seeded(2, 5, 19, scale=1e-5, transition_scale=1e-5).cast(torch.float16)
    actual = differentiate(query, problem.to(backend.device))
    widened = differentiate(query, problem.cast(torch.float32).to(backend.device))
    assert_identical(actual._replace(gradients=None), widened._replace(gradients=None))


@kernels_only
@pytest.mark.parametrize("query", [*KERNELS, "span_probability"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
def test_any_strides_are_accepted(backend, query, layout):
    assert_conforms(backend, query, seeded(3, 4, 19, junk=False), layout=layout)


@kernels_only
@pytest.mark.parametrize("query", KERNELS)
@pytest.mark.parametrize("layout", [axes_reversed, cut_from_larger], ids=lambda f: f.__name__)
@pytest.mark.parametrize("num_tags", [MEDIUM, LARGE])
def test_strided_half_precision_with_many_tags(backend, query, layout, num_tags):
    assert_conforms(backend, query, mixed(num_tags, torch.bfloat16, torch.float32), layout=layout)


# The values are ones that a cast to a byte or to an integer would turn into zero.
NON_ZERO = {
    torch.uint8: 2,
    torch.int8: 64,
    torch.int32: 256,
    torch.int64: 2**32,
    torch.float16: 0.5,
    torch.float32: 0.25,
    torch.float64: 1e-60,
}


@pytest.mark.parametrize("query", ["partial_loss", "viterbi"])
@pytest.mark.parametrize("dtype", NON_ZERO, ids=str)
def test_a_mask_of_any_dtype_counts_where_it_is_not_zero(backend, query, dtype):
    problem = seeded(4, 6, SMALL).to(backend.device)
    recoded = problem.but(mask=problem.mask.to(dtype) * NON_ZERO[dtype])
    assert_identical(differentiate(query, recoded), differentiate(query, problem))


@pytest.mark.parametrize("query", TAKING_TAGS)
@pytest.mark.parametrize("with_a_mask", [False, True])
def test_an_ignored_tag_drops_its_position_like_a_mask(backend, query, with_a_mask):
    masked = seeded(4, 6, SMALL).but(reduction="token_mean").to(backend.device)
    by_mask = ~masked.mask & with_a_mask & (torch.arange(6, device=backend.device) % 2 == 0)
    tagged = masked.edit("tags", ~masked.mask & ~by_mask, IGNORED)
    tagged = tagged.but(mask=~by_mask if with_a_mask else None)
    assert_identical(differentiate(query, tagged), differentiate(query, masked))


@pytest.mark.parametrize("query", TAKING_TAGS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int16], ids=str)
def test_tags_may_be_narrower_integers(backend, query, dtype):
    problem = seeded(4, 6, SMALL, junk=False).edit("tags", (0, 2), IGNORED).to(backend.device)
    narrow = problem.cast(dtype, "tags")
    assert_identical(differentiate(query, narrow), differentiate(query, problem))


@pytest.mark.parametrize("query", QUERIES)
def test_inputs_are_left_as_they_were(backend, query):
    problem = seeded(3, 5, 9, forbidden="constraints").to(backend.device)
    used = problem.map(torch.clone)
    differentiate(query, used)
    for name in TENSORS:
        before, after = getattr(problem, name), getattr(used, name)
        torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)
