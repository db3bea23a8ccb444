"""The layers take what PyTorch's take, and leave to PyTorch what the kernels do not."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import seqlabel_fast as sf

from .problems import (
    as_hx,
    as_states,
    assert_close,
    by_pytorch,
    check,
    draw,
    each_kind,
    ours,
    pytorchs,
    ran_on_kernels,
    with_gradients,
)


def flat(results):
    output, hx = results
    return [output.data if isinstance(output, PackedSequence) else output, *as_states(hx)]


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_parameters_are_pytorchs(name):
    layers = []
    for home in (sf, nn):
        torch.manual_seed(0)
        layers.append(getattr(home, name)(3, 4, 2, bidirectional=True))
    mine, theirs = layers
    assert isinstance(mine, type(theirs))
    assert repr(mine) == repr(theirs)
    assert list(mine.state_dict()) == list(theirs.state_dict())
    assert all(map(torch.equal, mine.parameters(), theirs.parameters()))


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("form", ["padded", "unbatched", "packed"])
def test_each_form_has_pytorchs_results_and_dropout(kind, batch_first, form):
    layer, input, states, _ = draw(kind, 4, 4, 3, 5, batch_first=batch_first, num_layers=3)
    layer.dropout = 0.5
    if form == "unbatched":
        input, states = input[0], [state[:, 0] for state in states]
    elif form == "packed":
        input = pack_sequence([input[0, :2], input[1], input[2, :1], input[3]], False)
    for is_training, hx in ((True, as_hx(states)), (False, None)):
        results = []
        for module in (layer.train(is_training), pytorchs(layer)):
            torch.manual_seed(0)
            results.append(module(input, hx))
        actual, expected = map(flat, results)
        assert ran_on_kernels(actual[-1])
        assert_close(actual, expected)
        assert actual[0].stride() == expected[0].stride()
        assert type(results[0][0]) is type(results[1][0])
        assert type(results[0][1]) is type(results[1][1])


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_one_unbatched_sequence_takes_a_mask(kind, batch_first, dtype):
    layer, input, states, _ = draw(kind, 4, 4, 3, 5, batch_first=batch_first).to(dtype)
    mask, hx = torch.tensor([0, 1, 0, 1]), as_hx([state[:, 0] for state in states])
    output, *finals = flat(layer(input[0], hx, mask=mask))
    assert_close([output[1::2], *finals], flat(pytorchs(layer)(input[0, 1::2], hx)))


@each_kind
@pytest.mark.not_on("avx512", "avx2", "baseline", "emulated", "fallback")
def test_float64_has_the_same_meaning_on_any_device(backend, kind):
    problem = draw(kind, 6, 5, 3, 4, num_layers=2, batch_first=True).to(torch.float64)
    problem.mask[1] = False
    actual = with_gradients(ours, problem.to(torch.float64, backend.device))
    assert_close(actual, with_gradients(by_pytorch, problem), 1e-12)


def test_bfloat16_has_the_same_meaning():
    problem = draw("LSTM", 6, 5, 3, 4).to(torch.bfloat16)
    actual = with_gradients(ours, problem)
    assert {x.dtype for x in actual} == {torch.bfloat16}
    assert_close(actual, with_gradients(by_pytorch, problem.to(torch.float64)), 0.03)


@pytest.mark.parametrize("with_states", [False, True])
def test_a_projection_has_the_same_meaning(with_states):
    check(draw("LSTM", 6, 5, 3, 7, num_layers=2, proj_size=4, with_states=with_states))


def test_the_meta_device_gives_shapes():
    problem = draw("LSTM", 6, 5, 3, 4).to(torch.float32, "meta")
    assert [x.shape for x in ours(problem)] == [(6, 5, 8), (2, 5, 4), (2, 5, 4)]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, states: (x[..., :2], states),
        lambda x, states: (x[None], states),
        lambda x, states: (x[:0], states),
        lambda x, states: (x.double(), states),
        lambda x, states: (x[:, 0], states),
        lambda x, states: (x, [state[:, 0] for state in states]),
        lambda x, states: (x, [state[:, :1] for state in states]),
        lambda x, states: (x, [state.double() for state in states]),
        lambda x, states: (pack_sequence(list(x[:2])), [state[:1] for state in states]),
    ],
)
def test_bad_input_gets_pytorchs_error(kind, spoil):
    layer, input, states, _ = draw(kind, 4, 2, 3, 5)
    input, states = spoil(input, states)
    messages = []
    for module in (layer, pytorchs(layer)):
        with pytest.raises((IndexError, RuntimeError, ValueError)) as caught:
            module(input, as_hx(states))
        messages.append((caught.type, str(caught.value)))
    assert messages[0] == messages[1]


def test_a_bad_masked_call_is_explained():
    layer, input, states, mask = draw("GRU", 4, 2, 3, 5)
    with pytest.raises(ValueError, match=r"mask must have shape \(4, 2\).*got \(2, 4\)"):
        layer(input, mask=mask.t())
    with pytest.raises(TypeError, match="mask must be a tensor, got list"):
        layer(input, mask=mask.tolist())
    with pytest.raises(ValueError, match="no padding to mask"):
        layer(pack_sequence(list(input)), mask=mask)
    with pytest.raises(RuntimeError, match="Expected 3, got 2"):
        layer(input[..., :2], mask=mask)
    with pytest.raises(RuntimeError, match="Expected hidden size"):
        layer(input, states[0][:1], mask=mask)


def test_an_additive_mask_raises_or_in_a_graph_gives_nan():
    layer, input, _, mask = draw("GRU", 4, 2, 3, 5)
    additive = (mask.float() - 1) * 1e4
    with pytest.raises(ValueError, match="pass `mask == 0`"):
        layer(input, mask=additive)
    graph = make_fx(lambda mask: layer(input, mask=mask)[0])(mask.float())
    assert_close([graph(mask.float())], [layer(input, mask=mask)[0]])
    assert graph(additive).isnan().all()


@each_kind
@pytest.mark.parametrize("shape", [(4, 0), (0, 2), (0, 0)], ids=str)
def test_a_masked_empty_batch_has_gradients_of_zero(kind, shape):
    layer = draw(kind, 1, 1, 3, 5, num_layers=2).layer
    input = torch.zeros(*shape, 3, requires_grad=True)
    for result in flat(layer(input, mask=torch.ones(shape, dtype=torch.bool))):
        leaves = [input, *layer.parameters()]
        assert not any(
            x.any() for x in torch.autograd.grad(result.sum(), leaves, retain_graph=True)
        )


ORDER, BACK = torch.tensor([2, 0, 1]), torch.tensor([1, 2, 0])
INDICES = {
    "only unsorted": (None, BACK),
    "only sorted": (ORDER, None),
    "not inverse": (ORDER, ORDER),
    "int32": (ORDER.int(), BACK.int()),
    "only unsorted, int32": (None, BACK.int()),
}


@each_kind
@pytest.mark.parametrize("indices", INDICES)
@pytest.mark.parametrize("with_states", [False, True])
def test_any_indices_of_a_packed_batch_have_pytorchs_meaning(kind, indices, with_states):
    layer, _, states, _ = draw(kind, 2, 3, 3, 5)
    rows = torch.randn(5, 3, requires_grad=True)
    packed = PackedSequence._make((rows, torch.tensor([3, 2]), *INDICES[indices]))
    results = []
    for module in (layer, pytorchs(layer)):
        found = flat(module(packed, as_hx(states) if with_states else None))
        weighted = found[1] * torch.arange(3.0)[:, None]
        results.append([*found, *torch.autograd.grad(weighted.sum(), rows)])
    assert ran_on_kernels(results[0][0])
    assert_close(*results)


@pytest.mark.parametrize(
    ("batch_sizes", "sorted_indices", "message"),
    [
        ([2, 3], None, "never increase"),
        ([3, -1, 3], None, "never increase"),
        ([3, 3], None, "add up to the number of packed rows"),
        ([2, 2], None, "add up to the number of packed rows"),
        ([9], None, "add up to the number of packed rows"),
        ([3, 2], [0, 0, 1], "name each sequence once"),
        ([3, 2], [0, 1, 3], "name each sequence once"),
        ([3, 2], [0, 1], "sorted_indices must have shape"),
    ],
)
def test_a_packed_batch_that_contradicts_itself_is_refused(batch_sizes, sorted_indices, message):
    order = sorted_indices and torch.tensor(sorted_indices)
    packed = PackedSequence(torch.randn(5, 3), torch.tensor(batch_sizes), order, order)
    with pytest.raises(ValueError, match=message):
        sf.LSTM(3, 4)(packed)


def test_a_weight_of_another_shape_is_refused():
    layer = sf.LSTM(3, 4)
    layer.weight_ih_l0.data = torch.randn(12, 3)
    with pytest.raises(ValueError, match=r"weight_ih must have shape \(16, 3\)"):
        layer(torch.randn(2, 3))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_weights_of_its_own(clone):
    problem = draw("LSTM", 4, 2, 3, 5)
    expected = ours(problem)
    other = clone(problem.layer)
    nn.init.zeros_(problem.layer.weight_hh_l0)
    assert all(map(torch.equal, ours(problem._replace(layer=other)), expected))
