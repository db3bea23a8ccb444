"""Gradients of every order and mode are right, and none is silently missing."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.autograd.functional import hessian, jacobian
from torch.utils.checkpoint import checkpoint

from .heads import CALLS, DIFFERENTIABLE, Head, as_function, assert_as_eager, batch, run, total

each_call = pytest.mark.parametrize("name", DIFFERENTIABLE)


@each_call
def test_gradcheck(either_backend, name):
    torch.manual_seed(0)
    assert gradcheck(*as_function(name), fast_mode=True)


@each_call
def test_gradgradcheck(name):
    torch.manual_seed(0)
    assert gradgradcheck(*as_function(name), fast_mode=True, check_undefined_grad=False)


@pytest.mark.slow
@each_call
def test_gradcheck_of_every_entry_with_batched_and_forward_gradients(name):
    checks = {"check_batched_grad": True, "check_forward_ad": True}
    assert gradcheck(*as_function(name), check_batched_forward_grad=True, **checks)


@each_call
def test_a_gradient_that_keeps_its_graph_is_the_same_gradient(name):
    function, inputs = as_function(name)
    plain, kept = (
        torch.autograd.grad(total({name: function(*inputs)}), inputs, create_graph=create_graph)
        for create_graph in (False, True)
    )
    torch.testing.assert_close(kept, plain)


@each_call
def test_forward_mode_agrees_with_backward(name):
    function, inputs = as_function(name)
    tangents = [tensor.detach().cos() for tensor in inputs]
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, inputs, tangents)
        slope = forward_ad.unpack_dual(total({name: function(*duals)})).tangent
    gradients = torch.autograd.grad(total({name: function(*inputs)}), inputs)
    expected = sum((g * tangent).sum() for g, tangent in zip(gradients, tangents, strict=True))
    torch.testing.assert_close(slope, expected)


@each_call
def test_a_vectorised_jacobian_is_the_looped_one(name):
    function, inputs = as_function(name)
    torch.testing.assert_close(
        jacobian(function, inputs, vectorize=True), jacobian(function, inputs)
    )


@pytest.mark.parametrize("vectorize", [False, True])
def test_the_hessian_of_the_log_partition_is_the_jacobian_of_the_marginals(vectorize):
    head, (emissions, _, mask) = Head().double(), batch(2, 3, torch.float64)
    actual = hessian(
        lambda x: head.crf.log_partition(x, mask).sum(), emissions, vectorize=vectorize
    )
    torch.testing.assert_close(actual, jacobian(lambda x: head.crf.marginals(x, mask), emissions))


@pytest.mark.parametrize("name", ["loss", "weighted_loss", "entropy", "masked_cross_entropy"])
def test_a_gradient_penalty_ignores_junk_in_the_padding(name):
    emissions, tags, mask = batch()
    penalties = []
    for padding in (0, torch.nan):
        padded = emissions.detach().masked_fill(~mask[..., None], padding).requires_grad_()
        loss = total(Head(name)(padded, tags, mask))
        [gradient] = torch.autograd.grad(loss, padded, create_graph=True)
        penalties.append(torch.autograd.grad(gradient.square().sum(), padded))
    torch.testing.assert_close(*penalties)


@pytest.mark.parametrize("name", ["cross_entropy", "marginals"])
def test_a_gradient_penalty_may_run_inside_hooks_for_saved_tensors(name):
    def penalty():
        emissions, *rest = batch(dtype=torch.float64)
        loss = total(Head(name)(emissions, *rest))
        [gradient] = torch.autograd.grad(loss, emissions, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), emissions)

    with torch.autograd.graph.save_on_cpu():
        actual = penalty()
    torch.testing.assert_close(actual, penalty())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(either_backend, reentrant):
    head, (emissions, *rest) = Head(*CALLS), batch()
    checkpoint(lambda x: total(head(x, *rest)), emissions, use_reentrant=reentrant).backward()
    assert_as_eager({"emissions": emissions.grad, "transitions": head.crf.transitions.grad})


def test_gradients_accumulate_without_sharing_memory(either_backend):
    head, inputs = Head("loss"), batch()
    once = run(head, *inputs)
    for _ in range(3):
        total(head(*inputs)).backward()
    torch.testing.assert_close(inputs[0].grad, 3 * once["emissions"])
    for name, parameter in head.crf.named_parameters():
        torch.testing.assert_close(parameter.grad, 3 * once[name])


def assert_right_or_refused(loss, inputs, expected):
    try:
        actual = torch.autograd.grad(loss, inputs)
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
    else:
        torch.testing.assert_close(actual, expected)


@each_call
def test_a_result_changed_in_place_never_gives_a_wrong_gradient(name):
    function, inputs = as_function(name)
    expected = torch.autograd.grad(function(*inputs).div(4).sum(), inputs)
    assert_right_or_refused(function(*inputs).div_(4).sum(), inputs, expected)


@each_call
def test_emissions_changed_before_backward_never_give_a_wrong_gradient(name):
    function, (emissions, *parameters) = as_function(name)
    expected = torch.autograd.grad(total({name: function(emissions, *parameters)}), emissions)
    scratch = emissions.clone()
    loss = total({name: function(scratch, *parameters)})
    scratch.detach().zero_()
    assert_right_or_refused(loss, emissions, expected)


def test_a_loss_scale_rescues_gradients_too_small_for_float16(either_backend):
    emissions = torch.tensor([[[20.0, 0, -30, -30]] * 2], dtype=torch.float16, requires_grad=True)
    inputs = (emissions, torch.zeros(1, 2, dtype=torch.int64), torch.ones(1, 2, dtype=torch.bool))
    for name in ("loss", "cross_entropy"):
        scaled = 2.0**15 * Head(name)(*inputs)[name].float()
        assert (torch.autograd.grad(scaled, emissions)[0][..., 1] > 0).all()
