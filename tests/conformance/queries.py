"""Every question that a CRF answers, asked in one way of any implementation."""

from typing import NamedTuple

import torch

import seqlabel_fast as sf

from .problems import SCORES

LOSSES = ["log_likelihood", "loss", "weighted_loss", "partial_loss"]
PROBABILITIES = ["path_probability", "span_probability"]
# The problem's scores are p's in the first and q's in the second. `halved` gives the other side.
DIVERGENCES = ["kl_divergence", "reverse_kl_divergence"]
VALUES = [*LOSSES, "log_partition", "marginals", "entropy", *PROBABILITIES, "score", *DIVERGENCES]
PATHS = ["viterbi", "topk", "sample"]
DIFFERENTIABLE = [*VALUES, "viterbi", "topk"]
TAKING_TAGS = ["log_likelihood", "loss", "weighted_loss", *PROBABILITIES, "score"]
QUERIES = [*VALUES, *PATHS]
# Between them these reach every kernel. The others are a few lines on top of one of them.
KERNELS = ["loss", "weighted_loss", "partial_loss", "marginals", "entropy", *PATHS]
KERNELS += ["score", "kl_divergence"]


class Answer(NamedTuple):
    value: torch.Tensor | None  # the floating-point result; the score of a path
    tags: torch.Tensor | None = None
    gradients: dict[str, torch.Tensor] | None = None

    def tensors(self):
        named = {"value": self.value, "tags": self.tags, **(self.gradients or {})}
        return {name: tensor for name, tensor in named.items() if tensor is not None}


def leading_arguments(query, problem):
    """What the query takes between the emissions and the transitions."""
    if query == "span_probability":
        return [problem.tags, problem.spans]
    if query in TAKING_TAGS:
        return [problem.tags]
    others = {"partial_loss": [problem.candidates], "topk": [problem.k], "sample": [problem.k]}
    return others.get(query, [])


def keyword_arguments(query, problem):
    keywords = {"mask": problem.mask}
    if query in LOSSES:
        keywords["reduction"] = problem.reduction
    if query == "weighted_loss":
        keywords["weight"] = problem.weight
    if query == "sample":
        keywords["generator"] = torch.Generator(problem.emissions.device).manual_seed(0)
    return keywords


def as_answer(query, result):
    if query == "sample":
        return Answer(None, result)
    return Answer(result.score, result.tags) if query in PATHS else Answer(result)


def halved(problem):
    """Constants that forbid the same paths. Halving is exact in the result's dtype."""
    return problem.map(lambda scores: scores.detach().to(problem.result_dtype) / 2, *SCORES)


def sides(query, problem):
    """p and q."""
    pair = problem, halved(problem)
    return pair if query == "kl_divergence" else pair[::-1]


def divergence(p, q, api=sf.functional):
    return api.crf_kl_divergence(
        *(p.emissions, q.emissions, p.transitions, p.start, p.end),
        mask=p.mask,
        constraints=p.constraints,
        other_transitions=q.transitions,
        other_start_transitions=q.start,
        other_end_transitions=q.end,
        other_constraints=q.constraints,
    )


def ask(query, problem, api=sf.functional):
    if query in DIVERGENCES:
        return Answer(divergence(*sides(query, problem), api))
    function = getattr(api, "crf_" + query.removeprefix("weighted_"))
    result = function(
        problem.emissions,
        *leading_arguments(query, problem),
        problem.transitions,
        problem.start,
        problem.end,
        constraints=problem.constraints,
        **keyword_arguments(query, problem),
    )
    return as_answer(query, result)


def ask_reference(query, problem):
    return ask(query, problem, sf.reference)


def upstream_like(value):
    """Gradients from above, of both signs, up to 1 in size and exact in every floating dtype."""
    steps = torch.tensor([1, -0.75, 0.5, 0.875, -0.625, -1, 0.375], dtype=value.dtype)
    picks = torch.randint(len(steps), value.shape, generator=torch.Generator().manual_seed(1))
    return steps[picks].to(value.device)


def with_leaves(problem, *names):
    return problem.map(lambda tensor: tensor.detach().requires_grad_(), *(names or SCORES))


def differentiate(query, problem, ask=ask, upstream=upstream_like):
    """The answer with its gradients. A missing gradient raises."""
    problem = with_leaves(problem)
    value, tags, _ = ask(query, problem)
    if value is None:
        return Answer(None, tags)
    gradients = torch.autograd.grad(value, list(problem.scores.values()), upstream(value))
    return Answer(value.detach(), tags, dict(zip(problem.scores, gradients, strict=True)))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual.tensors(), expected.tensors(), rtol=0, atol=0, equal_nan=True)
