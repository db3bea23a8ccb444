"""`cross_entropy` and `CrossEntropyLoss` replace their namesakes in torch.nn."""

import inspect

import pytest
import torch
from torch.nn import functional

import seqlabel_fast as sf

from ..conformance.problems import FLOATS, IGNORED
from ..conformance.rows import class_weights, loss_and_gradient, seeded_rows

K = 9
FUNCTIONS = (functional.cross_entropy, sf.cross_entropy)
REDUCTIONS = ["none", "sum", "mean"]


def classes_second(*leading):
    """Logits of shape (N, K, ...) as a view of (N, ..., K), and their targets."""
    logits, target, _ = seeded_rows(*leading, K, junk=False)
    return logits.movedim(-1, min(1, len(leading))), target


def assert_agree(logits, *arguments, **options):
    expected, actual = (loss_and_gradient(f, logits, *arguments, **options) for f in FUNCTIONS)
    torch.testing.assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("leading", [(21,), (3, 7), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("plain", [True, False])
def test_values_and_gradients_agree(backend, leading, reduction, plain):
    logits, target = (tensor.to(backend.device) for tensor in classes_second(*leading))
    weight = class_weights(K).to(backend.device)
    options = {} if plain else {"weight": weight, "label_smoothing": 0.1}
    assert_agree(logits, target, reduction=reduction, **options)
    assert_agree(logits.contiguous(), target, reduction=reduction, **options)


LOGITS, TARGET = classes_second(21)
CORNERS = {
    "unbatched": (LOGITS[0], torch.tensor(3), {}),
    "probabilities": (LOGITS, LOGITS.flip(0).softmax(1), {"label_smoothing": 0.1}),
    "byte targets": (LOGITS, TARGET.clamp(min=0).byte(), {}),
    "no rows": (LOGITS[:0], TARGET[:0], {}),
    "no positions": (*classes_second(2, 0), {}),
    "one class": (LOGITS[:, :1], TARGET.clamp(max=0), {}),
    "all ignored": (LOGITS, torch.full_like(TARGET, IGNORED), {}),
    "all ignored and smoothed": (
        LOGITS,
        torch.full_like(TARGET, IGNORED),
        {"label_smoothing": 0.1},
    ),
    "an ignored class": (LOGITS, TARGET.clamp(min=0), {"ignore_index": 0, "label_smoothing": 0.1}),
    "weights of zero": (LOGITS, TARGET, {"weight": torch.zeros(K)}),
    "negative weights": (LOGITS, TARGET, {"weight": class_weights(K) - 0.6}),
    "smoothing of one": (LOGITS, TARGET, {"label_smoothing": 1}),
}


@pytest.mark.parametrize("corner", CORNERS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_rare_forms_agree(corner, reduction):
    logits, target, options = CORNERS[corner]
    assert_agree(logits, target, reduction=reduction, **options)


@pytest.mark.parametrize(
    "options", [{"size_average": False}, {"reduce": False}, {"size_average": True, "reduce": True}]
)
def test_deprecated_options_agree_and_warn(options):
    with pytest.warns(UserWarning, match="size_average and reduce") as caught:
        assert_agree(LOGITS, TARGET, **options)
    assert len(caught) == 2


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16], ids=str)
def test_result_dtypes_agree(dtype, reduction, autocast):
    logits = LOGITS.to(dtype)
    weight = class_weights(K).to(torch.float32 if autocast and dtype != torch.float64 else dtype)
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        expected, actual = (
            loss_and_gradient(f, logits, TARGET, weight, reduction=reduction) for f in FUNCTIONS
        )
    exact = loss_and_gradient(
        functional.cross_entropy, logits.double(), TARGET, weight.double(), reduction=reduction
    )
    rounded = [value.to(like.dtype) for value, like in zip(exact, expected, strict=True)]
    torch.testing.assert_close(actual, rounded)


MISTAKES = {
    "target too large": (LOGITS, torch.full_like(TARGET, K), {}),
    "negative target": (LOGITS, torch.full_like(TARGET, -1), {}),
    "-100 no longer ignored": (LOGITS, torch.full_like(TARGET, IGNORED), {"ignore_index": 0}),
    "a row of targets": (LOGITS, TARGET[None], {}),
    "fewer targets": (LOGITS, TARGET[:-1], {}),
    "a column of targets": (LOGITS, TARGET[:, None], {}),
    "classes last": (*seeded_rows(3, 7, K, junk=False)[:2], {}),
    "float targets": (LOGITS, TARGET.float(), {}),
    "bool targets": (LOGITS, TARGET.bool(), {}),
    "integer logits": (LOGITS.long(), TARGET, {}),
    "no classes": (LOGITS[:, :0], TARGET, {}),
    "scalar logits": (LOGITS[0, 0], TARGET[0], {}),
    "fewer weights": (LOGITS, TARGET, {"weight": torch.ones(K - 1)}),
    "double weights": (LOGITS, TARGET, {"weight": torch.ones(K).double()}),
    "weights with a gradient": (LOGITS, TARGET, {"weight": torch.ones(K, requires_grad=True)}),
    "weights in a list": (LOGITS, TARGET, {"weight": [1.0] * K}),
    "targets in a list": (LOGITS, TARGET.tolist(), {}),
    "logits in an array": (LOGITS.numpy(), TARGET, {}),
    "reduction": (LOGITS, TARGET, {"reduction": "token_mean"}),
    "smoothing above one": (LOGITS, TARGET, {"label_smoothing": 1.5}),
    "smoothing to learn": (LOGITS, TARGET, {"label_smoothing": torch.ones(()).requires_grad_()}),
    "ignore_index of None": (LOGITS, TARGET, {"ignore_index": None}),
    "a fractional ignore_index": (LOGITS, TARGET, {"ignore_index": torch.tensor(0.5)}),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_errors_have_the_same_type(mistake):
    logits, target, options = MISTAKES[mistake]
    kinds = (IndexError, RuntimeError, TypeError, ValueError)
    with pytest.raises(kinds) as theirs:
        functional.cross_entropy(logits, target, **options)
    with pytest.raises(theirs.type):
        sf.cross_entropy(logits, target, **options)
    if torch.is_tensor(logits) and logits.is_floating_point():  # a way with checks of its own
        with pytest.raises(theirs.type):
            sf.cross_entropy(logits.detach().requires_grad_(), target, **options)


def test_a_bad_target_keeps_the_wording_that_people_search_for():
    for function in FUNCTIONS:
        with pytest.raises(IndexError, match=r"^Target 9 is out of bounds\."):
            function(LOGITS, torch.full_like(TARGET, K))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_module_can_be_scripted():
    options = {"weight": class_weights(K), "label_smoothing": 0.1, "reduction": "none"}
    scripted = torch.jit.script(sf.CrossEntropyLoss(**options))
    expected = functional.cross_entropy(LOGITS, TARGET, **options)
    torch.testing.assert_close(scripted(LOGITS, TARGET), expected)


def test_the_form_for_taggers_needs_an_integer_to_ignore():
    with pytest.raises(TypeError, match="ignore_index"):
        sf.masked_cross_entropy(LOGITS, TARGET, ignore_index=None)


def test_int32_targets_are_accepted():
    narrow, wide = (loss_and_gradient(sf.cross_entropy, LOGITS, y) for y in (TARGET.int(), TARGET))
    torch.testing.assert_close(narrow, wide, rtol=0, atol=0)


def test_nan_in_an_ignored_row_gets_a_zero_gradient():
    spoiled = LOGITS.masked_fill(TARGET[:, None] == IGNORED, torch.nan)
    assert spoiled.isnan().any()
    expected = loss_and_gradient(functional.cross_entropy, LOGITS, TARGET)
    torch.testing.assert_close(loss_and_gradient(sf.cross_entropy, spoiled, TARGET), expected)


@pytest.mark.parametrize("leading", [(50,), (5, 10)], ids=str)
def test_nothing_the_size_of_the_logits_is_kept_for_backward(leading):
    if sf.backend() in ("fallback", "reference"):
        pytest.skip("the reference is not fused")
    logits, target = classes_second(*leading)
    logits, saved = logits.detach().requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        sf.cross_entropy(logits, target, class_weights(K), label_smoothing=0.1)
    large = [tensor for tensor in saved if tensor.numel() >= logits.numel()]
    assert [tensor.data_ptr() for tensor in large] == [logits.data_ptr()]


def test_large_logits_get_their_gradient_only_when_it_is_asked_for():
    if sf.backend() in ("fallback", "reference"):
        pytest.skip("the reference is not fused")
    logits, target = torch.zeros(33, 32_000, requires_grad=True), torch.zeros(33, dtype=torch.int64)
    with torch.profiler.profile(profile_memory=True) as profile:
        sf.cross_entropy(logits, target)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 1000


@pytest.mark.parametrize("leading", [(21,), (3, 7)], ids=str)
def test_second_derivatives_agree(leading):
    logits, target = classes_second(*leading)
    logits = logits.double().contiguous().requires_grad_()

    def curvature(function):
        loss = function(logits, target, class_weights(K).double())
        (gradient,) = torch.autograd.grad(3 * loss, logits, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), logits)

    torch.testing.assert_close(*map(curvature, FUNCTIONS))


@pytest.mark.parametrize(
    "pair",
    [FUNCTIONS, (torch.nn.CrossEntropyLoss, sf.CrossEntropyLoss)],
    ids=["function", "module"],
)
def test_signatures_agree(pair):
    theirs, ours = (
        [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values()]
        for each in pair
    )
    assert ours == theirs


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_module_agrees_and_shares_its_state_dict(reduction):
    options = {"ignore_index": 2, "reduction": reduction, "label_smoothing": 0.1}
    theirs = torch.nn.CrossEntropyLoss(class_weights(K), **options).double()
    ours = sf.CrossEntropyLoss(torch.ones(K), **options).double()
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    expected, actual = (
        loss_and_gradient(module, LOGITS.double(), TARGET.clamp(min=0)) for module in (theirs, ours)
    )
    torch.testing.assert_close(actual, expected)
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tags", {"tags": TARGET[:-1]}),
        ("tags", {"tags": TARGET.float()}),
        ("mask", {"mask": torch.ones(21, 1)}),
        ("logits", {"logits": LOGITS.long()}),
        ("logits", {"logits": LOGITS[:, :0]}),
        ("weight", {"weight": torch.ones(K + 1)}),
        ("reduction", {"reduction": "average"}),
        ("label_smoothing", {"label_smoothing": -0.1}),
        ("label_smoothing", {"label_smoothing": torch.nan}),
    ],
)
def test_the_form_for_taggers_names_the_argument_at_fault(name, change):
    with pytest.raises((TypeError, ValueError), match=name):
        sf.masked_cross_entropy(**{"logits": LOGITS, "tags": TARGET, **change})
