"""What the tuned PyTorch path owes besides the results that every backend does."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import seqlabel_fast as sf
from seqlabel_fast._chain import fallback

from ..conftest import Backend
from .accuracy import BEST_PATH, MARGINAL, assert_conforms, assert_within, in_float64, rescore
from .problems import seeded
from .queries import ask, assert_identical, differentiate
from .recursion import Recursion
from .test_underflow import REVIVALS

FALLBACK = Backend("fallback")
TUNED = ["loss", "log_partition", "marginals", "viterbi"]


@pytest.fixture(autouse=True)
def _without_kernels():
    with sf.use_backend("fallback"):
        yield


@pytest.fixture
def no_float64(monkeypatch):
    """As on MPS."""
    monkeypatch.setattr(fallback, "widest_dtype", lambda _: torch.float32)


class Sizes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.of_results = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        self.of_results += [result.numel()] if isinstance(result, torch.Tensor) else []
        return result


@pytest.mark.parametrize("query", TUNED)
def test_a_step_takes_few_operations_and_nothing_grows_as_b_t_k_squared(query, monkeypatch):
    sizes = Sizes()

    def watched(kernel):
        def run(*arguments):
            with sizes:
                return kernel(*arguments)

        return run

    for name in [name for name in vars(fallback) if name.startswith(("crf_", "rescale"))]:
        monkeypatch.setattr(fallback, name, watched(getattr(fallback, name)))
    batch_size, length, num_tags = 3, 200, 20
    differentiate(query, seeded(batch_size, length, num_tags, forbidden="constraints"))
    assert length < len(sizes.of_results) < 14 * length
    assert max(sizes.of_results) == pytest.approx(batch_size * length * num_tags, rel=1)


@pytest.mark.parametrize("query", TUNED)
@pytest.mark.parametrize("scale", [1, 15, 50])
def test_float32_alone_keeps_the_bounds(no_float64, query, scale):
    assert_conforms(FALLBACK, query, seeded(12, 40, 9, scale=scale, forbidden="constraints"))


@pytest.mark.parametrize("case", REVIVALS)
def test_float32_alone_loses_no_tag_that_revives(no_float64, case):
    problem, log_partition = REVIVALS[case]
    assert ask("log_partition", problem).value.item() == pytest.approx(log_partition, abs=5e-3)


@pytest.mark.parametrize("length", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_float32_alone_does_not_drift(no_float64, length):
    problem = seeded(1, length, 9, mask="none", scale=5.0)
    exact = in_float64(problem)
    oracle = Recursion(exact)
    marginals = torch.as_tensor(oracle.expectations[0])
    assert_within(ask("marginals", problem).value[0], marginals, MARGINAL)
    score = rescore(exact, ask("viterbi", problem).tags[None])
    assert score.item() == pytest.approx(oracle.best_score, abs=BEST_PATH)


@pytest.mark.parametrize("query", TUNED)
def test_autocast_changes_no_bit(no_float64, query):
    problem = seeded(4, 9, 5)
    with torch.autocast("cpu"):
        actual = differentiate(query, problem)
    assert_identical(actual, differentiate(query, problem))


def test_a_rejected_sequence_has_its_marginals_in_inference_mode_too():
    problem = seeded(6, 8, 4, scale=10_000, forbidden="constraints")
    with torch.inference_mode():
        marginals = ask("marginals", problem).value
    torch.testing.assert_close(marginals, ask("marginals", problem, sf.reference).value)


@pytest.mark.parametrize("query", TUNED)
def test_the_backward_pass_may_run_inside_hooks_for_saved_tensors(query):
    problem, packed = seeded(2, 5, 4), []
    expected = differentiate(query, problem)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: packed.append(x) or x, lambda x: x):
        assert_identical(differentiate(query, problem), expected)
        packed.clear()
        torch.ones(1, requires_grad=True).sin()
    assert len(packed) == 1


def test_a_forbidden_tag_has_a_marginal_of_exactly_zero():
    problem = in_float64(seeded(2, 5, 4, mask="none")).edit("emissions", (1, 2, 3), -torch.inf)
    assert ask("marginals", problem).value[1, 2, 3] == 0
