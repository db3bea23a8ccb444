"""The fallback's way on a device that may not be waited for, here run on the CPU."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import seqlabel_fast as sf
from seqlabel_fast._cross_entropy import fallback, reference

from ..conftest import Backend
from .rows import assert_rows_conform, class_weights, loss_and_gradient, seeded_rows

pytestmark = pytest.mark.parametrize("num_tags", [9, 130], ids=["short rows", "long rows"])


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(fallback, "_is_known_finite", lambda _: False)
    monkeypatch.setattr(reference, "find_bad_tags", lambda y, on, k: on & ((y < 0) | (y >= k)))
    monkeypatch.setattr(fallback, "available_backends", lambda _: ["fallback", "reference"])
    with sf.use_backend("fallback"):
        yield


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_results_conform(reduction, weighted, dtype, num_tags):
    weight = class_weights(num_tags) if weighted else None
    logits, tags, mask = seeded_rows(3, 11, num_tags)
    options = {"reduction": reduction, "label_smoothing": 0.1}
    for laid_out in (logits, logits.mT.contiguous().mT):
        assert_rows_conform(Backend("fallback"), laid_out.to(dtype), tags, mask, weight, **options)


@pytest.mark.parametrize("tag", [0, 1], ids=["the largest", "another"])
def test_small_terms_add_up_in_either_layout(num_tags, tag):
    logits, tags = torch.zeros(1, 200, 30 * num_tags), torch.full((1, 200), tag)
    logits[0, :, : tag + 1] = torch.linspace(10, 20, 200)[:, None]
    for laid_out in (logits, logits.mT.contiguous().mT):
        assert_rows_conform(Backend("fallback"), laid_out, tags, reduction="none")


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_second_derivative_is_the_references(num_tags, smoothing):
    def second(function):
        logits, tags, mask = seeded_rows(3, 11, num_tags)
        logits, weight = logits.double().requires_grad_(), class_weights(num_tags)
        loss = function(logits, tags, mask, weight=weight, label_smoothing=smoothing)
        [gradient] = torch.autograd.grad(loss.square(), logits, create_graph=True)
        return gradient, *torch.autograd.grad(gradient.sin().sum(), logits)

    expected = second(sf.reference.masked_cross_entropy)
    torch.testing.assert_close(second(sf.masked_cross_entropy), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("tag", [-1, 130, 2**40])
def test_a_bad_tag_spoils_its_own_row_and_never_reaches_pytorch(tag, num_tags):
    logits, tags = seeded_rows(4, num_tags, junk=False)[0], torch.tensor([0, -100, tag, 3])
    loss, gradient = loss_and_gradient(sf.cross_entropy, logits, tags, class_weights(num_tags))
    assert loss.isnan()
    assert torch.equal(gradient.isnan().all(1), tags == tag)


def test_the_registered_operator_has_no_need_of_the_reference(monkeypatch, num_tags):
    logits, tags, mask = seeded_rows(3, 11, num_tags)
    expected = loss_and_gradient(sf.masked_cross_entropy, logits, tags, mask)
    monkeypatch.delattr(reference, "widest_dtype")
    with FlopCounterMode(display=False):  # like torch.compile, any mode meets the operator
        actual = loss_and_gradient(sf.masked_cross_entropy, logits, tags, mask)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_no_value_is_read_back(num_tags):
    logits = torch.empty(3, 11, num_tags, device="meta", requires_grad=True)
    tags = torch.empty(3, 11, dtype=torch.int64, device="meta")
    rows = fallback.Rows(logits, tags, tags > 0, logits[0, 0].detach(), -100, 0.1, "token_mean")
    assert torch.autograd.grad(fallback.loss_of(rows), logits)[0].shape == logits.shape
