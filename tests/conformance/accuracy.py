"""The accuracy that every backend owes, and the one check that holds it to that."""

from functools import cache
from math import inf

import torch

from .enumeration import attached, path_scores
from .layouts import REPEATING, unchanged
from .problems import IGNORED
from .queries import (
    DIVERGENCES,
    LOSSES,
    PATHS,
    PROBABILITIES,
    Answer,
    ask,
    ask_reference,
    differentiate,
    upstream_like,
)

# The documented bounds for float32 arithmetic.
LOSS = 1e-6  # per token, plus this share of the value
MARGINAL = 1e-5  # also emission gradients; times the largest expected count for the parameters
ENTROPY = 1e-5  # per token
BEST_PATH = 1e-3  # how far a decoded path's float64 score may be from the best
# Gradients of marginals and entropy are covariances, which are differences of expectations.
COVARIANCE = 10 * MARGINAL
# The bounds shrink by this for float64 inputs: far enough that one float32 step would show.
PRECISION = {torch.float32: 1, torch.float64: 1e-5}


def assert_within(actual, expected, bound, what="value"):
    """Infinities and NaN match exactly. The rest may be off by `bound` and a rounding."""
    assert actual.shape == expected.shape, what
    limits = torch.finfo(actual.dtype)
    bound = bound + limits.eps * (expected.abs() + limits.tiny)
    actual = actual.detach().cpu().double()
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    is_wrong = ~(is_same | (expected.isfinite() & ((actual - expected).abs() <= bound)))
    if is_wrong.any():
        at = tuple(is_wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{what}: {is_wrong.sum()} of {is_wrong.numel()} entries are off; at {at} expected "
            f"{expected[at]:.10g} within {bound[at]:.3g}, got {actual[at]:.10g}"
        )


def loss_bound(tokens, loss):
    return LOSS * (tokens + loss.abs())


def value_bound(query, problem, expected):
    tokens = problem.counted.sum(1).double()
    if query == "marginals":
        return MARGINAL * problem.counted[..., None]
    if query == "pair_marginals":
        return MARGINAL * problem.counted[:, 1:, None, None]
    if query == "entropy":
        return ENTROPY * tokens
    if query in DIVERGENCES:
        return ENTROPY * tokens + LOSS * expected.abs()
    if query == "span_probability":
        tokens = tokens[[sequence for sequence, _, _ in problem.spans]]
    if query in PROBABILITIES:
        smallest = torch.finfo(torch.float32).tiny  # kernels may flush denormals
        return expected * loss_bound(tokens, (expected + smallest).log()) + smallest
    if query == "weighted_loss":
        tokens = tokens * problem.weight.max()
    if query in LOSSES:
        tokens = problem.reduce(tokens, weighted=query == "weighted_loss")
    return loss_bound(tokens, expected)


def largest(tensor):
    return tensor.abs().max().item() if tensor.numel() else 0.0


@cache
def largest_expected_counts(problem):
    counts = differentiate("log_partition", problem, ask_reference, torch.ones_like).gradients
    return {name: largest(count) for name, count in counts.items()} | {"emissions": 1}


def gradient_bound(query, problem, expected, name):
    count = largest_expected_counts(problem)[name]
    if query in ("log_likelihood", "loss"):
        return MARGINAL * count / problem.divisor()
    if query == "log_partition":
        return MARGINAL * count
    if query == "score":
        return MARGINAL
    # The rest count under other distributions too, whose counts only the gradient reveals.
    count = max(count, 1, largest(expected.gradients[name]))
    if query == "weighted_loss":
        return MARGINAL * count * problem.weight.max() / problem.divisor(weighted=True)
    if query == "partial_loss":
        return MARGINAL * count / problem.divisor()
    if query in PROBABILITIES:
        return (
            count * (MARGINAL * expected.value + value_bound(query, problem, expected.value)).sum()
        )
    return COVARIANCE * count


def assert_gradients(exact, actual, expected, bound):
    for name in expected:
        assert_within(actual[name], expected[name], bound(name), f"gradient of {name}")
    assert not actual["emissions"].cpu()[~exact.counted].any(), "gradient where dropped"


def rescore(problem, tags):
    """The differentiable (k, B) scores of (k, B, T) paths, in which IGNORED scores as tag 0."""
    scores = problem.emissions.new_zeros(tags.shape[:2])
    for sequence, counted in enumerate(problem.counted):
        paths = tags[:, sequence, counted].clamp(min=0)
        scores[:, sequence] = path_scores(problem, sequence, paths)
    return attached(scores, problem)


def assert_legal_paths(exact, tags, exists, filler):
    """Where a (k, B) path exists it is in range and of finite score; elsewhere it is `filler`."""
    assert tags.dtype == torch.int64
    assert tags.shape == (*exists.shape, exact.emissions.shape[1])
    assert (tags[:, ~exact.counted] == IGNORED).all()
    assert (tags[exact.counted & ~exists[..., None]] == filler).all()
    real = tags[exact.counted & exists[..., None]]
    assert ((real >= 0) & (real < exact.num_tags)).all()
    assert rescore(exact, tags)[exists].isfinite().all(), "an illegal path"


def assert_best_paths(query, exact, actual, expected, upstream):
    """Near ties may fall either way, so a path is judged by its own float64 score."""
    precision = PRECISION[actual.value.dtype]
    tags, best = actual.tags.cpu(), expected.value
    if query == "viterbi":
        tags, best = tags[None], best[None]
    exists = best > -inf
    assert_legal_paths(exact, tags, exists, filler=0 if query == "viterbi" else IGNORED)
    for paths, count in zip(tags.unbind(1), exists.sum(0), strict=True):
        assert len({tuple(path) for path in paths[:count].tolist()}) == count, "a repeated path"
    assert (actual.value.view_as(best)[:-1] >= actual.value.view_as(best)[1:]).all()

    def own_scores(_, leaves):
        return Answer(rescore(leaves, tags).where(exists, -inf).view_as(expected.value))

    own = differentiate(query, exact, own_scores, upstream)
    assert_within(own.value, expected.value, precision * BEST_PATH, "the path's float64 score")
    assert_within(actual.value, own.value, precision * value_bound(query, exact, own.value))
    assert_gradients(exact, actual.gradients, own.gradients, lambda _: precision * MARGINAL)


def assert_values(query, problem, exact, actual, expected):
    precision = PRECISION[actual.value.dtype]
    bound = precision * value_bound(query, exact, expected.value)
    assert_within(actual.value, expected.value, bound)
    with torch.no_grad():  # another path through the kernels
        assert_within(ask(query, problem).value, expected.value, bound, "value under no_grad")
    if query in (*LOSSES, *DIVERGENCES):
        assert (actual.value <= 0 if query == "log_likelihood" else actual.value >= 0).all()
    assert_gradients(
        exact,
        actual.gradients,
        expected.gradients,
        lambda name: precision * gradient_bound(query, exact, expected, name),
    )


def in_float64(problem):
    return problem.cast(torch.float64)


@cache
def upstream_in(layout):
    return lambda value: layout(upstream_like(value))


@cache
def expected_answer(query, exact, oracle, upstream):
    return differentiate(query, exact, oracle, upstream)


def assert_conforms(backend, query, problem, oracle=ask_reference, layout=unchanged):
    """Holds the query's value, paths and gradients to an oracle's in float64, and returns them.

    `layout` rearranges every input in memory, and the gradient from above too.
    """
    placed = problem.to(backend.device).map(layout)
    actual = differentiate(query, placed, upstream=upstream_in(layout))
    # Layouts that keep the values share one cached answer.
    exact = in_float64(problem.map(layout) if layout in REPEATING else problem)
    upstream = upstream_in(layout if layout in REPEATING else unchanged)
    assert all(tensor.device.type == backend.device for tensor in actual.tensors().values())
    if query == "sample":
        is_possible = expected_answer("log_partition", exact, oracle, upstream).value > -inf
        assert_legal_paths(exact, actual.tags.cpu(), is_possible.expand(problem.k, -1), IGNORED)
        return actual
    assert actual.value.dtype == problem.result_dtype
    assert all(actual.gradients[name].dtype == t.dtype for name, t in problem.scores.items())
    expected = expected_answer(query, exact, oracle, upstream)
    if query in PATHS:
        assert_best_paths(query, exact, actual, expected, upstream)
    else:
        assert_values(query, placed, exact, actual, expected)
    return actual
