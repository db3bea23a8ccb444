"""Second derivatives and per-example gradients, which are composed of the kernels."""

from functools import cache

import pytest
import torch
from torch import func

import seqlabel_fast as sf

from .accuracy import COVARIANCE, PRECISION, assert_within, in_float64, largest
from .problems import IGNORED, MEDIUM, SCORES, seeded
from .queries import DIFFERENTIABLE, LOSSES, ask, ask_reference, upstream_like, with_leaves
from .test_varying import varying

pytestmark = pytest.mark.not_on("reference", "fallback")  # there the reference takes both

PER_SEQUENCE = ("emissions", "mask", "tags", "candidates")
PROBLEMS = {
    "constrained": seeded(4, 5, 3, mask="empty_rows", forbidden="constraints"),
    "infinite losses": seeded(6, 4, 4, forbidden="anywhere"),
    "varying": varying(seeded(4, 5, 3)),
    "shared by the batch": varying(seeded(4, 5, 3), "the batch"),
    "ignored tags": seeded(4, 5, 3, mask="none").edit("tags", ([0, 1, 1], [0, 2, 4]), IGNORED),
    "no start or end": seeded(2, 4, MEDIUM).but(start=None, end=None),
    "float64": in_float64(seeded(2, 3, 5)),
    "no tokens": seeded(2, 0, 3),
}
each_problem = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (i > 1)) for i, x in enumerate(PROBLEMS)]
)


def assert_near(actual, expected, dtype):
    for got, wanted in zip(actual, expected, strict=True):
        bound = PRECISION[dtype] * COVARIANCE * max(largest(wanted), 1)
        assert_within(got, wanted.detach().double(), bound)


def second_derivatives(query, problem, ask=ask):
    """Of a mix of the gradients, by the scores and by the gradient from above."""
    problem = with_leaves(problem)
    value, leaves = ask(query, problem).value, list(problem.scores.values())
    upstream = upstream_like(value).requires_grad_()
    gradients = torch.autograd.grad(value, leaves, upstream, create_graph=True)
    mix = sum((gradient * upstream_like(gradient)).sum() for gradient in gradients)
    return torch.autograd.grad(mix, [*leaves, upstream], materialize_grads=True)


@cache
def expected_second_derivatives(query, problem):
    return second_derivatives(query, in_float64(problem), ask_reference)


def assert_second_derivatives(backend, query, problem):
    actual = second_derivatives(query, problem.to(backend.device))
    assert_near(actual, expected_second_derivatives(query, problem), problem.result_dtype)


@pytest.mark.parametrize("query", DIFFERENTIABLE)
@each_problem
def test_second_derivatives(backend, query, name):
    assert_second_derivatives(backend, query, PROBLEMS[name])


BY_DIFFERENCES = ["weighted_loss", "span_probability", "marginals", "entropy", "kl_divergence"]
HARD = {
    "sharp": seeded(3, 12, 5, scale=30, forbidden="constraints"),
    "offset": seeded(3, 12, 5).map(lambda scores: scores + 1e4, "emissions"),
    "long": seeded(1, 300, 3, mask="none"),
}


@pytest.mark.parametrize("query", BY_DIFFERENCES)
@pytest.mark.parametrize("name", ["sharp", "offset", pytest.param("long", marks=pytest.mark.slow)])
def test_differences_keep_the_bound_on_hard_input(backend, query, name):
    assert_second_derivatives(backend, query, HARD[name])


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_differences_suit_a_direction_of_any_size(backend, scale):
    def scaled(problem, ask):
        problem = with_leaves(problem)
        total, leaves = ask("weighted_loss", problem).value.sum(), [*problem.scores.values()]
        gradients = torch.autograd.grad(total, leaves, create_graph=True)
        direction = [scale * upstream_like(gradient) for gradient in gradients]
        return [x / scale for x in torch.autograd.grad(gradients, leaves, direction)]

    problem = PROBLEMS["constrained"]
    actual = scaled(problem.to(backend.device), ask)
    assert_near(actual, scaled(in_float64(problem), ask_reference), torch.float32)


@pytest.mark.parametrize("query", BY_DIFFERENCES[:2])
@pytest.mark.parametrize("way", ["hvp", "jacrev"])
def test_a_hessian_through_differences(backend, query, way):
    """`hvp` differentiates them by a direction of zeros, and `jacrev` maps them."""

    def hessian(problem, ask):
        def total(transitions):
            return ask(query, problem.but(transitions=transitions)).value.square().sum()

        at = problem.transitions
        if way == "hvp":
            return [torch.autograd.functional.hvp(total, at, upstream_like(at))[1]]
        return [func.jacrev(func.grad(total))(at)]

    problem = seeded(2, 4, 3)
    actual = hessian(problem.to(backend.device), ask)
    assert_near(actual, hessian(in_float64(problem), ask_reference), torch.float32)


@pytest.mark.parametrize("query", ["log_likelihood", "weighted_loss", "partial_loss"])
@pytest.mark.parametrize("reduction", ["sum", "mean", "token_mean"])
def test_second_derivatives_of_a_reduction(backend, query, reduction):
    assert_second_derivatives(backend, query, PROBLEMS["infinite losses"].but(reduction=reduction))


def gradients_of_examples(query, problem, api, by_vmap):
    """Each example is a batch of two sequences."""
    names = [name for name in PER_SEQUENCE if getattr(problem, name) is not None]
    names += ["transitions"] * (problem.transitions.dim() == 4 and len(problem.transitions) > 1)
    spans = [(1, 0, min(2, problem.tags.shape[1]))]
    examples = {name: getattr(problem, name).unflatten(0, (-1, 2)) for name in names}
    shared = {name: x for name, x in problem.scores.items() if name not in names}

    def mix(scores, others):
        value = ask(query, problem.but(**scores, **others, spans=spans), api).value
        weights = torch.arange(value.numel(), device=value.device).view(value.shape) % 3 - 0.5
        return (value * weights).sum()

    def gradients(example):
        scores = {name: x for name, x in (shared | example).items() if name in SCORES}
        others = {name: x for name, x in example.items() if name not in SCORES}
        return [*func.grad(mix)(scores, others).values()]

    if by_vmap:
        return func.vmap(gradients)(examples)
    count = len(examples["emissions"])
    each = [gradients({name: x[i] for name, x in examples.items()}) for i in range(count)]
    return [*map(torch.stack, zip(*each, strict=True))]


@cache
def expected_gradients(query, problem):
    return gradients_of_examples(query, in_float64(problem), sf.reference, by_vmap=False)


@pytest.mark.parametrize("query", DIFFERENTIABLE)
@each_problem
def test_per_example_gradients(backend, query, name):
    problem = PROBLEMS[name].but(reduction="token_mean" if query in LOSSES[1:] else "none")
    actual = gradients_of_examples(query, problem.to(backend.device), sf.functional, by_vmap=True)
    assert_near(actual, expected_gradients(query, problem), problem.result_dtype)


@pytest.mark.parametrize("query", ["log_likelihood", "partial_loss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_per_example_gradients_of_a_reduction(backend, query, reduction):
    problem = PROBLEMS["constrained"].but(reduction=reduction)
    actual = gradients_of_examples(query, problem.to(backend.device), sf.functional, by_vmap=True)
    assert_near(actual, expected_gradients(query, problem), problem.result_dtype)


def adapted_loss(api, problem):
    """The gradients through one step of descent on each sequence: `grad(vmap(grad))`."""

    def loss(parameters, emissions, tags, mask):
        return api.crf_loss(emissions[None], tags[None], *parameters, mask=mask[None])

    def after_a_step(parameters, *example):
        steps = func.grad(loss)(parameters, *example)
        return loss([x - step for x, step in zip(parameters, steps, strict=True)], *example)

    def total(parameters, emissions):
        batch = emissions, problem.tags, problem.mask
        return func.vmap(after_a_step, (None, 0, 0, 0))(parameters, *batch).sum()

    emissions, *parameters = problem.scores.values()
    of_parameters, of_emissions = func.grad(total, (0, 1))(parameters, emissions)
    return *of_parameters, of_emissions


def test_meta_learning(backend):
    problem = seeded(3, 4, 3, junk=False)
    actual = adapted_loss(sf.functional, problem.to(backend.device))
    assert_near(actual, adapted_loss(sf.reference, in_float64(problem)), torch.float32)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("query", "dtype"), [("loss", torch.float64), ("weighted_loss", torch.float32)], ids=str
)
def test_the_third_derivative(backend, query, dtype, seed):
    """Each order is held to the bound, and the next goes on from its exact value.

    Sines magnify the rounding of one order in the next. Were it passed on, even exact results
    rounded to float32 would miss the bound for one seed in 16.
    """

    def start(problem, ask):
        problem = with_leaves(problem)
        return ask(query, problem).value.square().sum(), [*problem.scores.values()]

    problem = seeded(2, 4, 3, seed=seed).map(lambda scores: scores.to(dtype), *SCORES)
    ours = start(problem.to(backend.device), ask)
    exact = start(in_float64(problem), ask_reference)
    for _ in range(3):
        actual, expected = (torch.autograd.grad(*x, create_graph=True) for x in (ours, exact))
        assert_near(actual, expected, dtype)
        moved = (
            x - x.detach() + y.detach().to(x.device) for x, y in zip(actual, expected, strict=True)
        )
        ours = sum(x.sin().sum() for x in moved), ours[1]
        exact = sum(x.sin().sum() for x in expected), exact[1]
