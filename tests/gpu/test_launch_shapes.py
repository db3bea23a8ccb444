"""Sizes at which the CUDA code changes course, beyond those of the conformance suite.

Each grid has a largest size, past which a block takes several items in turn, and each array in
shared memory has one, past which it moves to device memory.
"""

from math import ceil

import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast._cross_entropy.operation import LEAST_EARLY_TAGS

from ..conformance.accuracy import assert_conforms, assert_legal_paths, in_float64
from ..conformance.problems import IGNORED, SMALL, seeded
from ..conformance.queries import KERNELS, differentiate, upstream_like
from ..conformance.rows import assert_rows_conform, class_weights, seeded_rows
from .marks import cuda_sources_only

pytestmark = cuda_sources_only

# The most that one pass of each grid takes.
LOG_DOMAIN_SEQUENCES = 1024
CROSS_ENTROPY_ROWS = 8192 * 64


def far_apart(problem, stride):
    """Its six sequences among empty ones, so that each block that has any has two."""
    places = torch.tensor([0, 1, 2, stride, stride + 1, stride + 2])
    index = torch.zeros(stride + 3, dtype=torch.int64).index_put((places,), torch.arange(6))
    mask = torch.zeros(stride + 3, problem.mask.shape[1], dtype=torch.bool)
    return problem.rows(index).but(mask=mask.index_put((places,), problem.mask)), places


def mixed_verdicts(length, num_tags):
    """Two sequences for each route: scaled, split and exact."""
    problem = seeded(6, length, num_tags, mask="right", forbidden="constraints")
    scales = torch.tensor([1, 1000, 1e7, 1e7, 1, 1000])[:, None, None]
    return problem.but(emissions=problem.emissions * scales)


def spread_sequences(backend, num_tags):
    """Two blocks to a multiprocessor, each with a tile of 32 tags and four sequences."""
    on_a_card = backend.name == "cuda"
    multiprocessors = torch.cuda.get_device_properties().multi_processor_count if on_a_card else 10
    return 2 * multiprocessors // ceil(num_tags / 32) * 4


@pytest.mark.parametrize(
    ("query", "num_tags", "stride"),
    [
        *((query, 257, None) for query in ("loss", "weighted_loss", "marginals", "viterbi")),
        *((query, 3, LOG_DOMAIN_SEQUENCES) for query in KERNELS if query != "sample"),
    ],
)
def test_a_block_takes_several_sequences_in_turn(backend, query, num_tags, stride):
    stride = stride or spread_sequences(backend, num_tags)
    few = mixed_verdicts(3, num_tags)
    expected = assert_conforms(backend, query, few)
    many, places = far_apart(few, stride)
    at = (slice(None), places) if query == "topk" else places

    def upstream(value):
        spread = torch.ones_like(value)
        spread[at] = upstream_like(expected.value)
        return spread

    actual = differentiate(query, many.to(backend.device), upstream=upstream)
    emissions = actual.gradients["emissions"]
    assert emissions.count_nonzero() == emissions[places].count_nonzero()
    actual = actual._replace(
        value=actual.value[at],
        tags=None if actual.tags is None else actual.tags[at],
        gradients=actual.gradients | {"emissions": emissions[places]},
    )
    torch.testing.assert_close(actual.tensors(), expected.tensors())


@pytest.mark.parametrize("query", ["loss", "viterbi"])
@pytest.mark.parametrize("num_tags", [12, 13, 20, 21, 80, 81, 97, 160])
def test_either_side_of_each_fitted_width(backend, query, num_tags):
    """With more positions than one round of the marginals takes."""
    assert_conforms(backend, query, seeded(2, 37, num_tags, mask="right", forbidden="constraints"))


@pytest.mark.parametrize("query", KERNELS)
@pytest.mark.parametrize("num_tags", [161, 256])
def test_rows_that_come_from_the_cache_on_every_route(backend, query, num_tags):
    assert_conforms(backend, query, mixed_verdicts(3, num_tags))


def test_a_block_samples_several_sequences_in_turn(backend):
    few = seeded(6, 3, 3, mask="right", scale=1e6)  # whose best paths are all but certain
    few = in_float64(few)
    many, places = far_apart(few, LOG_DOMAIN_SEQUENCES)
    drawn = differentiate("sample", many.to(backend.device)).tags.cpu()
    assert (drawn[:, places] == few.emissions.argmax(2).where(few.mask, IGNORED)).all()
    assert (drawn[:, ~many.mask] == IGNORED).all()


def test_blocks_stage_count_and_rescale_several_parts_of_a_batch_in_turn(backend):
    """Past 65,536 positions, 512 slabs of 32 with a counted one, and 524,288 gradients."""
    mask = torch.arange(130) % 43 == 0
    problem = seeded(513, 130, 8, mask="none", junk=False).but(reduction="token_mean")
    problem = problem.but(mask=mask.expand(513, -1)).to(backend.device)
    closed_up = problem.map(lambda tensor: tensor[:, mask], "emissions", "tags").but(mask=None)
    options = {"upstream": lambda value: torch.full_like(value, -500)}
    actual, expected = (differentiate("loss", each, **options) for each in (problem, closed_up))
    assert not actual.gradients["emissions"][:, ~mask].any()
    actual.gradients["emissions"] = actual.gradients["emissions"][:, mask]
    torch.testing.assert_close(actual.tensors(), expected.tensors())


def test_a_block_takes_several_rows_of_a_cross_entropy_in_turn(backend):
    assert_rows_conform(backend, *seeded_rows(CROSS_ENTROPY_ROWS + 70, 2), class_weights(2))


@pytest.mark.parametrize(
    ("dtype", "shift"),
    [(torch.float64, 1), *((torch.float32, n) for n in (1, 2, 3))]
    + [(torch.bfloat16, n) for n in range(1, 8)],
    ids=str,
)
@pytest.mark.parametrize("num_tags", [64, 301])
def test_logits_at_any_alignment_against_their_gradient(backend, dtype, shift, num_tags):
    def shifted(tensor):
        if tensor.dim() != 2:
            return tensor
        return tensor.new_empty(shift + tensor.numel())[shift:].view_as(tensor).copy_(tensor)

    logits, tags, mask = seeded_rows(9, num_tags)
    assert_rows_conform(backend, logits.to(dtype), tags, mask, layout=shifted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(33, LEAST_EARLY_TAGS), (13, 16_411)], ids=str)
@pytest.mark.parametrize("label_smoothing", [0, 0.2])
def test_an_early_gradient_equals_a_late_one(backend, dtype, shape, label_smoothing):
    logits, tags, mask = (tensor.to(backend.device) for tensor in seeded_rows(*shape))
    weight = class_weights(shape[1]).to(backend.device)
    logits, options = logits.to(dtype).requires_grad_(), {"label_smoothing": label_smoothing}
    assert_rows_conform(backend, logits.detach(), tags, mask, weight, **options)
    for _ in "a wrong guess", "a right one":
        loss = sf.masked_cross_entropy(logits, tags, mask, weight=weight, **options) / 3
        (early,) = torch.autograd.grad(loss, logits, retain_graph=True)
        (late,) = torch.autograd.grad(loss, logits)
        assert torch.equal(early, late)


@pytest.mark.parametrize("query", ["loss", "entropy", "viterbi"])
def test_more_tags_than_threads_and_than_shared_memory_holds(backend, query):
    assert_conforms(backend, query, seeded(1, 2, 521, mask="full"))


def test_more_tags_than_the_card_has_blocks_for(backend):
    """The emulated card holds 20. On a real one these are only more tags."""
    assert_conforms(backend, "viterbi", seeded(1, 2, 20 * 32 + 1, mask="full"))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 5, 70), torch.float32),  # too short for a block's threads to lie along
        ((2, 150, 7), torch.float32),  # a thread to a row
        ((3, 13, 9), torch.float16),
        ((2, 19, 33), torch.bfloat16),
        ((1, 9, 301), torch.float32),  # the most threads to a row
        ((2, 11, 21), torch.float64),
    ],
    ids=str,
)
@pytest.mark.parametrize("options", [{}, {"reduction": "none", "label_smoothing": 0.2}], ids=str)
def test_rows_side_by_side_in_memory_as_in_pytorchs_layout(backend, shape, dtype, options):
    logits, tags, mask = seeded_rows(*shape)
    planar = logits.to(dtype).mT.contiguous().mT
    assert_rows_conform(backend, planar, tags, mask, class_weights(shape[2]), **options)


@pytest.mark.not_on("emulated")
@pytest.mark.parametrize("query", KERNELS)
def test_more_tiles_of_transitions_than_blocks(backend, query):
    assert_conforms(backend, query, seeded(1, 3, 2900, mask="full"))


def test_topk_with_lists_too_long_for_shared_memory(backend):
    assert_conforms(backend, "topk", seeded(2, 5, SMALL, mask="full").but(k=420))


@pytest.mark.parametrize(("length", "num_tags"), [(300, 30), (70, 128)])
def test_a_backtrace_too_long_for_shared_memory(backend, length, num_tags):
    assert_conforms(backend, "viterbi", seeded(1, length, num_tags))


def test_more_draws_than_threads(backend):
    problem = seeded(2, 3, SMALL, forbidden="constraints").but(k=300)
    drawn = differentiate("sample", problem.to(backend.device)).tags.cpu()
    assert_legal_paths(in_float64(problem), drawn, torch.ones(300, 2, dtype=torch.bool), IGNORED)


@pytest.mark.parametrize("axis", range(3))
def test_entries_further_apart_than_32_bits_reach(backend, axis):
    problem = seeded(3, 3, 3, mask="full").cast(torch.float16, "emissions").to(backend.device)
    strides = [9, 3, 1]
    strides[axis] = 2**30
    # On the host, only the pages that are written take memory.
    storage = problem.emissions.new_empty(2**31 + 27)
    spread = storage.as_strided((3, 3, 3), strides).copy_(problem.emissions)
    for query in KERNELS:
        actual = differentiate(query, problem.but(emissions=spread))
        torch.testing.assert_close(actual.tensors(), differentiate(query, problem).tensors())
    losses = [sf.masked_cross_entropy(each, problem.tags) for each in (spread, problem.emissions)]
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 1, 2**24 + 1), "at most 16777216 tags"),
        ((1, 2**30 + 1, 2), "at most 1073741824 positions"),
        ((2**30, 2**30, 2), "workspace is too large"),
    ],
)
def test_a_size_past_the_limits_is_refused(backend, shape, message):
    zero = torch.zeros((), device=backend.device)
    tags, transitions = zero.long().expand(shape[:2]), zero.expand(shape[2], shape[2])
    with pytest.raises(ValueError, match=message):
        sf.functional.crf_loss(zero.expand(shape), tags, transitions)
