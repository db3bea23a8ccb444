"""The KL divergence between two unrelated chains. The other files take one and half of it."""

from math import inf, nan

import pytest
import torch
from torch import func

import seqlabel_fast as sf

from .accuracy import COVARIANCE, ENTROPY, LOSS, assert_within, in_float64
from .enumeration import enumerate_divergence
from .modules import module_for
from .problems import SCORES, seeded
from .queries import divergence, upstream_like, with_leaves
from .test_varying import varying

pytestmark = pytest.mark.not_on("fallback")  # which leaves it to the reference


def pair(forbidden="nowhere", other_forbidden="nowhere", shape=(6, 4, 3)):
    p = seeded(*shape, forbidden=forbidden)
    return p, seeded(*shape, forbidden=other_forbidden, junk=False, seed=1).but(mask=p.mask)


def with_gradients(function, p, q):
    p, q = with_leaves(p), with_leaves(q)
    value = function(p, q)
    leaves = [*p.scores.values(), *q.scores.values()]
    return value, torch.autograd.grad(value, leaves, upstream_like(value))


def assert_agrees_with_enumeration(backend, p, q):
    value, gradients = with_gradients(divergence, p.to(backend.device), q.to(backend.device))
    exact, expected = with_gradients(enumerate_divergence, in_float64(p), in_float64(q))
    assert_within(value, exact.detach(), ENTROPY * p.counted.sum(1) + LOSS * exact.detach())
    for actual, wanted in zip(gradients, expected, strict=True):
        assert_within(actual, wanted, COVARIANCE)
    return value


@pytest.mark.parametrize("forbidden", ["nowhere", "constraints", "anywhere"])
def test_both_sides_get_their_gradients(backend, forbidden):
    assert assert_agrees_with_enumeration(backend, *pair(forbidden)).isfinite().all()


@pytest.mark.parametrize("forbidden", ["constraints", "parameters", "emissions", "anywhere"])
def test_it_is_infinite_with_no_gradient_where_the_other_forbids_a_path(backend, forbidden):
    assert assert_agrees_with_enumeration(backend, *pair("anywhere", forbidden)).isinf().any()


@pytest.mark.parametrize("own", [None, "nothing", "time"])
@pytest.mark.parametrize("other", [None, "the batch", "time"])
def test_either_side_may_have_transitions_for_each_position(backend, own, other):
    sides = zip(pair(), (own, other), strict=True)
    assert_agrees_with_enumeration(backend, *(varying(x, how) if how else x for x, how in sides))


@pytest.mark.parametrize("name", SCORES)
def test_a_large_offset_on_one_side_costs_no_accuracy(backend, name):
    p, q = pair()
    assert_agrees_with_enumeration(backend, p.map(lambda scores: scores + 10_000, name), q)


def test_float64_on_one_side_makes_all_of_it_float64(backend):
    p, q = pair()
    value = divergence(p.to(backend.device), in_float64(q).to(backend.device))
    assert_within(value, enumerate_divergence(in_float64(p), in_float64(q)), 1e-12)


@pytest.mark.parametrize("side", [0, 1])
def test_nan_on_either_side_wins_over_an_impossible_other_side(backend, side):
    problem = seeded(2, 3, 3, mask="none").to(backend.device)
    sides = [problem.edit("emissions", (1, 1), value) for value in (nan, -inf)]
    value = divergence(sides[side], sides[1 - side])
    assert value.isnan().tolist() == [False, True]


def test_the_other_crf_is_this_one_by_default(backend):
    p, q = (x.to(backend.device) for x in pair("constraints"))
    crf, same = module_for(p), p.but(emissions=q.emissions)
    value = crf.kl_divergence(p.emissions, q.emissions, p.mask)
    value.backward(upstream_like(value))
    expected, (_, own, _, _, _, other, _, _) = with_gradients(divergence, p, same)
    torch.testing.assert_close((value, crf.transitions.grad), (expected, own + other))
    scores = p.emissions, q.emissions, p.transitions, p.start, p.end
    options = {"mask": p.mask, "constraints": p.constraints}
    torch.testing.assert_close(sf.functional.crf_kl_divergence(*scores, **options), expected)
    assert (crf.kl_divergence(p.emissions, p.emissions, p.mask) == 0).all()


def test_per_example_gradients_of_both_sides(backend):
    p, q = (x.to(backend.device) for x in pair("constraints"))

    def one(own, other, mask):
        sides = zip((p, q), (own, other), strict=True)
        return divergence(*(x.but(**scores, mask=mask) for x, scores in sides)).sum()

    def gradients(own, other, mask):
        scores = p.scores | {"emissions": own}, q.scores | {"emissions": other}
        return [x for side in func.grad(one, (0, 1))(*scores, mask) for x in side.values()]

    examples = [x.unflatten(0, (3, 2)) for x in (p.emissions, q.emissions, p.mask)]
    looped = zip(*map(gradients, *examples), strict=True)
    torch.testing.assert_close(func.vmap(gradients)(*examples), [*map(torch.stack, looped)])


@pytest.mark.slow
def test_no_tensor_grows_as_b_t_k_squared():
    p, q = pair(shape=(4, 50, 40))
    with torch.profiler.profile(profile_memory=True) as profile:
        with_gradients(divergence, p, q)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert p.emissions.nbytes <= largest <= 2 * p.emissions.nbytes


def test_a_wrong_other_side_is_refused_by_name():
    crf, emissions = sf.CRF(3, batch_first=True), torch.zeros(2, 4, 3)
    with pytest.raises(ValueError, match=r"other_emissions .* \(2, 4, 3\), got \(4, 2, 3\)"):
        crf.kl_divergence(emissions, emissions.transpose(0, 1))
    with pytest.raises(TypeError, match="other_emissions must be float"):
        crf.kl_divergence(emissions, emissions.long())
    with pytest.raises(ValueError, match="other must have 3 tags"):
        crf.kl_divergence(emissions, emissions, other=sf.CRF(4))
    with pytest.raises(TypeError, match="other must be a seqlabel_fast"):
        crf.kl_divergence(emissions, emissions, other=crf.transitions)
    with pytest.raises(ValueError, match="needs other_transitions"):
        sf.functional.crf_kl_divergence(
            emissions, emissions, crf.transitions, other_end_transitions=crf.end_transitions
        )
