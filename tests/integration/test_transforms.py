"""torch.func transforms give what plain autograd and plain loops give."""

import pytest
import torch
from torch import func
from torch.autograd.functional import hessian, jacobian

import seqlabel_fast as sf

from .heads import DIFFERENTIABLE, REPEATABLE, Head, as_function, batch


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd], ids=["jacrev", "jacfwd"])
def test_jacobians(name, transform):
    function, inputs = as_function(name)
    actual = transform(function, argnums=tuple(range(len(inputs))))(*inputs)
    torch.testing.assert_close(actual, jacobian(function, inputs))


@pytest.mark.parametrize("name", ["loss", "cross_entropy"])
def test_hessians(name):
    function, (emissions, *parameters) = as_function(name)
    actual = func.hessian(function)(emissions, *parameters)
    torch.testing.assert_close(actual, hessian(lambda x: function(x, *parameters), emissions))


def stacked(results):
    return {name: torch.stack([result[name] for result in results]) for name in results[0]}


@pytest.mark.parametrize(
    "mapped", [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)], ids=str
)
def test_vmap_over_any_of_the_inputs(mapped):
    head = Head(*REPEATABLE)
    groups = [tensor.unflatten(0, (2, 3)) for tensor in batch(6, 3)]
    inputs = [
        group[0] if axis is None else group for group, axis in zip(groups, mapped, strict=True)
    ]
    looped = [
        head(*(x if axis is None else x[i] for x, axis in zip(inputs, mapped, strict=True)))
        for i in range(2)
    ]
    torch.testing.assert_close(func.vmap(head, mapped)(*inputs), stacked(looped))


def test_vmap_over_an_ensemble():
    heads, inputs = [Head(*REPEATABLE), Head(*REPEATABLE)], batch(3, 3)
    heads[1].crf.transitions.data.neg_()
    parameters, _ = func.stack_module_state(heads)
    actual = func.vmap(lambda own: func.functional_call(heads[0], own, inputs))(parameters)
    torch.testing.assert_close(actual, stacked([head(*inputs) for head in heads]))


@pytest.mark.parametrize("batch_first", [True, False])
def test_per_sample_gradients(batch_first):
    crf, inputs = Head(batch_first=batch_first).crf, batch()
    parameters = dict(crf.named_parameters())

    def log_likelihood(own, *sample):
        alone = tuple(tensor.unsqueeze(0 if batch_first else 1) for tensor in sample)
        return func.functional_call(crf, own, alone)

    actual = func.vmap(func.grad(log_likelihood), (None, 0, 0, 0))(parameters, *inputs)
    looped = [
        torch.autograd.grad(log_likelihood(parameters, *sample), list(parameters.values()))
        for sample in zip(*inputs, strict=True)
    ]
    torch.testing.assert_close(
        actual, stacked([dict(zip(parameters, g, strict=True)) for g in looped])
    )


def test_vmap_draws_different_samples_when_asked_to():
    crf, emissions = Head().crf, torch.zeros(2, 1, 30, 4)
    torch.manual_seed(0)
    drawn = func.vmap(lambda x: crf.sample(x, 1), randomness="different")(emissions)
    assert not torch.equal(drawn[0], drawn[1])
    assert crf.violations(drawn.view(2, 30)) == []


def test_a_bad_tag_is_still_an_error_under_a_transform():
    crf, (emissions, tags, _) = Head().crf, batch()
    with pytest.raises(IndexError, match="7"):
        func.grad(crf.loss)(emissions, torch.full_like(tags, 7))
    with pytest.raises(IndexError, match="7"):
        func.vmap(sf.masked_cross_entropy)(emissions, torch.full_like(tags, 7))


def test_functionalize():
    head, inputs = Head(*REPEATABLE), batch(3, 3)
    torch.testing.assert_close(func.functionalize(head)(*inputs), head(*inputs))


def test_vmap_over_spans_still_names_one_that_does_not_fit():
    crf, (emissions, tags, _) = Head().crf, batch()
    spans = torch.tensor([[[0, 1, 2]], [[1, 0, 3]]])
    mapped = func.vmap(lambda some: crf.span_probability(emissions, tags, some))
    expected = crf.span_probability(emissions, tags, spans[:, 0])
    torch.testing.assert_close(mapped(spans)[:, 0], expected)
    with pytest.raises(IndexError, match=r"span \(2, 0, 6\)"):
        mapped(2 * spans)


def by_both(transformed):
    """Holds a transform of the kernels' loss to the same of the reference's."""

    def loss_by(api):
        return lambda transitions, start, x, y: api.crf_loss(x, y, transitions, start)

    torch.testing.assert_close(
        *(transformed(loss_by(api)) for api in (sf.functional, sf.reference))
    )


def parameters():
    crf = Head().crf
    return crf.transitions, crf.start_transitions


def test_nested_vmaps_over_any_axis_of_inputs_made_in_inference_mode():
    with torch.inference_mode():
        inputs = [tensor.unflatten(0, (2, 3, 2)).clone() for tensor in batch(12, 3)[:2]]

    def nested(loss):
        inner = func.vmap(func.grad(loss, (0, 1, 2)), (None, None, 0, 0))
        return func.vmap(inner, (None, None, 1, 1))(*parameters(), *inputs)

    by_both(nested)


def test_plain_autograd_goes_on_from_per_example_gradients():
    inputs, leaves = [tensor[:, None] for tensor in batch()[:2]], parameters()

    def penalised(loss):
        each = func.vmap(func.grad(loss), (None, None, 0, 0))(*leaves, *inputs)
        return torch.autograd.grad(each.square().sum(), leaves)

    by_both(penalised)


@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd], ids=["jacrev", "jacfwd"])
def test_a_hessian_by_reverse_mode(inner):
    by_both(lambda loss: func.jacrev(inner(loss), 1)(*parameters(), *batch(2, 3)[:2]))
