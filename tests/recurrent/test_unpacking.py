"""`pad_packed_sequence` on a layer's output, which takes a shorter way than on PyTorch's."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, unpack_sequence

import seqlabel_fast as sf

from .problems import assert_close

LENGTHS = [3, 6, 1, 4, 4, 2]


@pytest.fixture
def layers():
    torch.manual_seed(0)
    theirs = nn.GRU(3, 3)
    return sf.swap_modules(copy.deepcopy(theirs)), theirs


def packed(is_sorted=False):
    input = torch.randn(6, 6, 3, generator=torch.Generator().manual_seed(0))
    lengths = sorted(LENGTHS, reverse=True) if is_sorted else LENGTHS
    return pack_padded_sequence(input, lengths, enforce_sorted=is_sorted)


def names_behind(output):
    nodes = [output.grad_fn]
    for node in nodes:
        nodes += [before for before, _ in node.next_functions if before and before not in nodes]
    return {node.name() for node in nodes}


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("options", [(), (True,), (False, -1.5, 9)])
def test_padding_gives_the_same_with_no_copy_for_each_length(layers, is_sorted, options):
    results, copies, strides = [], [], []
    for layer in layers:
        output, lengths = pad_packed_sequence(layer(layer(packed(is_sorted))[0])[0], *options)
        copies.append("torch::autograd::CopySlices" in names_behind(output))
        strides.append((output.stride(), type(output), type(lengths), lengths.tolist()))
        output *= 2
        results.append([output, *torch.autograd.grad(output.sin().sum(), [*layer.parameters()])])
    assert_close(*results)
    assert strides[0] == strides[1]
    assert copies == [False, True]


def test_to_all_else_the_batch_sizes_are_a_plain_tensor(layers):
    ours, theirs = (layer(packed())[0] for layer in layers)
    sizes = ours.batch_sizes
    for each in (sizes + 0, torch.cat([sizes]), copy.deepcopy(sizes), sizes.to(torch.long)):
        assert type(each) is torch.Tensor
        assert torch.equal(each, theirs.batch_sizes)
    assert type(pickle.loads(pickle.dumps(sizes))) is torch.Tensor
    assert repr(sizes) == repr(theirs.batch_sizes)
    assert_close(unpack_sequence(ours), unpack_sequence(theirs))
    assert_close([layers[1](ours)[0].data], [layers[1](theirs)[0].data])
    with pytest.raises(RuntimeError):
        pad_packed_sequence(ours._replace(data=ours.data[1:]))


@pytest.mark.slow
def test_a_compiled_model_pads_the_same(layers):
    def run(layer, input):
        output = layer(input)[0]
        return pad_packed_sequence(output._replace(data=output.data.sin()))[0] * 2

    assert_close(
        [torch.compile(run, backend="aot_eager")(layers[0], packed())], [run(layers[1], packed())]
    )
