"""NaN, forbidden gold paths and impossible sequences stay within their own sequence."""

from math import inf, nan

import pytest
import torch

import seqlabel_fast as sf

from .accuracy import assert_conforms
from .enumeration import ask_enumeration
from .marks import on_kernels
from .problems import IGNORED, LARGE, MEDIUM, SCORES, SMALL, by_hand, seeded, with_junk
from .queries import (
    KERNELS,
    LOSSES,
    QUERIES,
    ask,
    ask_reference,
    assert_identical,
    differentiate,
)

HEALTHY = [0, 2]  # the neighbours of sequence 1, which the tests spoil


def with_a_hole(num_tags):
    """Sequence 1 counts positions 0, 1 and 3."""
    problem = seeded(3, 5, num_tags, mask="full").edit("mask", (1, [2, 4]), False)
    return with_junk(problem).but(spans=[(0, 0, 2), (1, 1, 4), (2, 3, 5)])


def on_the_path(query, problem, tags):
    """A score reads only its own path, so that of sequence 1 must go through what is spoiled."""
    if query != "score":
        return problem
    return problem.edit("tags", (1, problem.counted[1]), torch.tensor(tags))


def of_sequences(query, tensor, index):
    return tensor[:, index] if query in ("topk", "sample") else tensor[index]


def assert_neighbours_untouched(query, actual, clean):
    for name in {"value", "tags"} & actual.tensors().keys():
        got, wanted = (of_sequences(query, a.tensors()[name], HEALTHY) for a in (actual, clean))
        torch.testing.assert_close(got, wanted, rtol=1e-6, atol=5e-6)
    if actual.gradients:
        got, wanted = (answer.gradients["emissions"][HEALTHY] for answer in (actual, clean))
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5)


def assert_undefined(query, answer, counted):
    """Sequence 1 has NaN values, tags of 0 or no draws, and still nothing where it is masked."""
    if query == "marginals":
        assert answer.value[1, counted].isnan().all()
        assert not answer.value[1, ~counted].any()
    elif query != "sample":
        assert of_sequences(query, answer.value, 1).isnan().all()
    if answer.tags is not None:
        expected = torch.where(counted & (query != "sample"), 0, IGNORED)
        assert (of_sequences(query, answer.tags, 1) == expected).all()
    if answer.gradients:
        assert answer.gradients["emissions"][1, counted].isnan().any()
        assert not answer.gradients["emissions"][1, ~counted].any()


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(
    ("num_tags", "position", "value"),
    [
        (SMALL, 0, nan),
        (SMALL, 1, nan),
        (SMALL, 3, nan),
        (SMALL, 1, inf),
        on_kernels(MEDIUM, 1, nan),
        on_kernels(LARGE, 3, nan),
    ],
)
def test_nan_in_a_counted_position_spoils_only_its_sequence(
    backend, query, num_tags, position, value
):
    clean = on_the_path(query, with_a_hole(num_tags), [num_tags - 1] * 3).to(backend.device)
    spoiled = clean.edit("emissions", (1, position, num_tags - 1), value)
    actual = differentiate(query, spoiled)
    assert_undefined(query, actual, clean.counted[1])
    assert_undefined(query, ask(query, spoiled), clean.counted[1])
    assert_neighbours_untouched(query, actual, differentiate(query, clean))


@pytest.mark.parametrize("query", KERNELS)
@pytest.mark.parametrize("name", SCORES[1:])
@pytest.mark.parametrize("value", [nan, inf])
def test_nan_in_a_parameter_spoils_the_sequences(backend, query, name, value):
    problem = with_a_hole(SMALL).edit(name, (3, 2) if name == "transitions" else 3, value)
    problem = on_the_path(query, problem, [3, 2, 3]).to(backend.device)
    assert_undefined(query, differentiate(query, problem), problem.counted[1])


@pytest.mark.parametrize("query", KERNELS)
def test_nan_wins_over_an_impossible_start(backend, query):
    problem = with_a_hole(SMALL).edit("emissions", (1, 0), -inf).edit("emissions", (1, 3, 3), nan)
    problem = on_the_path(query, problem, [3, 2, 3]).to(backend.device)
    assert_undefined(query, differentiate(query, problem), problem.counted[1])


@pytest.mark.parametrize("query", KERNELS)
def test_single_tokens_do_not_use_the_transitions(backend, query):
    clean = seeded(3, 3, SMALL, mask="nothing", junk=False).edit("mask", ([0, 1], [2, 0]), True)
    spoiled = clean.edit("transitions", ..., nan)
    actual, expected = (differentiate(query, p.to(backend.device)) for p in (spoiled, clean))
    torch.testing.assert_close(actual.tensors(), expected.tensors())


@pytest.mark.parametrize("query", KERNELS)
@pytest.mark.parametrize("value", [nan, 1e30])
def test_the_value_of_a_forbidden_parameter_has_no_effect(backend, query, value):
    clean = spoiled = seeded(3, 5, 9, forbidden="constraints")
    for name in SCORES[1:]:
        spoiled = spoiled.edit(name, ~getattr(clean.constraints, name), value)
    assert_identical(*(differentiate(query, p.to(backend.device)) for p in (spoiled, clean)))


@pytest.mark.parametrize("query", QUERIES)
def test_junk_in_dropped_positions_changes_no_bit(backend, query):
    problems = (seeded(4, 6, SMALL, junk=junk).to(backend.device) for junk in (True, False))
    assert_identical(*(differentiate(query, problem) for problem in problems))


@pytest.mark.parametrize("query", ["loss", "weighted_loss", "partial_loss", "marginals", "entropy"])
@pytest.mark.parametrize("reduction", ["none", "token_mean"])
@pytest.mark.parametrize("value", [inf, nan])
def test_dropped_positions_get_zero_from_any_upstream_gradient(backend, query, reduction, value):
    """A loss scaler overflows now and then."""
    problem = with_a_hole(SMALL).but(reduction=reduction).to(backend.device)
    actual = differentiate(query, problem, upstream=lambda result: torch.full_like(result, value))
    assert not actual.gradients["emissions"][~problem.counted].any()
    assert not actual.gradients["emissions"][problem.counted].isfinite().all()


def impossible(num_tags, position):
    return with_a_hole(num_tags).edit("emissions", (1, position), -inf)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(
    ("num_tags", "position"),
    [(SMALL, 0), (SMALL, 1), (SMALL, 3), on_kernels(MEDIUM, 1), on_kernels(LARGE, 1)],
)
def test_a_sequence_with_no_legal_path_has_no_gradient(backend, query, num_tags, position):
    oracle = ask_enumeration if num_tags == SMALL else ask_reference
    actual = assert_conforms(backend, query, impossible(num_tags, position), oracle)
    assert actual.gradients is None or not actual.gradients["emissions"][1].any()


@pytest.mark.parametrize("varies", [False, True], ids=["shared", "varying"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("num_tags", [SMALL, on_kernels(MEDIUM), on_kernels(LARGE)])
def test_decode_raises_for_a_sequence_with_no_best_path(backend, num_tags, dtype, varies):
    clean = with_a_hole(num_tags).cast(dtype).to(backend.device)
    if varies:
        clean = clean.map(lambda matrix: matrix.expand(3, 4, -1, -1), "transitions")

    def decode(problem):
        return sf.functional.crf_decode(*problem.scores.values(), mask=problem.mask)

    assert list(map(len, decode(clean))) == [5, 3, 5]
    for value, cause in ((nan, "NaN"), (inf, "NaN or .inf"), (-inf, "scores -inf")):
        with pytest.raises(ValueError, match=f"cannot decode sequence 1: .*{cause}"):
            decode(clean.edit("emissions", (1, 3), value))
    with pytest.raises(ValueError, match=r"cannot decode sequence 0: .*NaN"):
        decode(clean.edit("end", 0, nan))


def test_decode_raises_where_the_constraints_allow_no_path(backend):
    crf = sf.CRF.from_labels(["B-V", "E-V"], batch_first=True).to(backend.device)
    emissions = torch.zeros(3, 2, 2, device=backend.device)
    mask = torch.tensor([[1, 1], [0, 0], [1, 0]], device=backend.device).bool()
    assert crf.decode(emissions[:2], mask[:2]) == [[0, 1], []]
    with pytest.raises(ValueError, match=r"sequence 2: .*constraints"):
        crf.decode(emissions, mask)


def forbidding_all(name):
    problem = seeded(3, 3, 3, mask="full").edit("mask", (1, [0, 2]), False)
    return problem.edit("mask", 2, False).edit(name, ..., -inf)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("name", SCORES[1:])
def test_a_parameter_that_forbids_all_spares_the_rows_that_do_not_use_it(backend, query, name):
    assert_conforms(backend, query, forbidding_all(name), ask_enumeration)


DEAD_ENDS = by_hand(
    [[0, 5, 1], [1, -inf, 3], [2, 9, -inf]], transitions=[[0, 0, 0], [-inf, 0, -inf], [-inf] * 3]
)


@pytest.mark.parametrize("query", QUERIES)
def test_tags_that_lead_nowhere_give_finite_gradients(backend, query):
    assert_conforms(backend, query, DEAD_ENDS, ask_enumeration)


@pytest.mark.parametrize("query", [*LOSSES[:3], "path_probability", "score"])
@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("reduction", ["none", "token_mean"])
def test_a_forbidden_gold_path_is_infinite_with_no_gradient(backend, query, name, reduction):
    tags = torch.tensor([[0, 0, 0], [1, 2, 1], [2, 0, 2]])
    on_gold = {"emissions": (1, 1, 2), "transitions": (2, 1), "start": 1, "end": 1}[name]
    problem = seeded(3, 3, 3, mask="none").but(tags=tags, reduction=reduction)
    actual = assert_conforms(backend, query, problem.edit(name, on_gold, -inf), ask_enumeration)
    assert not actual.gradients["emissions"][1].any()
    assert actual.gradients["emissions"][HEALTHY].any(2).all()


def test_a_forbidden_gold_path_is_infinite_even_at_weight_zero(backend):
    problem = by_hand([[0, 0], [0, -inf]], tags=[0, 1]).but(weight=torch.tensor([1.0, 0]))
    actual = differentiate("weighted_loss", problem.to(backend.device))
    assert actual.value.item() == inf
    assert not any(gradient.any() for gradient in actual.gradients.values())


@pytest.mark.parametrize("query", [query for query in KERNELS if query != "sample"])
def test_nan_transitions_spare_the_single_tokens_of_a_mixed_batch(backend, query):
    clean = seeded(2, 3, SMALL, mask="full", junk=False).edit("mask", (0, slice(1, None)), False)
    spoiled = clean.edit("transitions", (1, 2), nan)
    actual, expected = (differentiate(query, p.to(backend.device)) for p in (spoiled, clean))
    torch.testing.assert_close(*(x.gradients["emissions"][0] for x in (actual, expected)))


@pytest.mark.parametrize("query", ["loss", "log_partition", "marginals", "entropy"])
@pytest.mark.parametrize("edge", ["start", "end"])
def test_empty_sequences_have_no_gradient_whatever_their_ends(backend, query, edge):
    problem = seeded(2, 3, 4, mask="full").edit("mask", ..., False).edit(edge, 1, torch.inf)
    gradients = differentiate(query, problem.to(backend.device)).gradients
    assert not any(gradient.any() for gradient in gradients.values())
