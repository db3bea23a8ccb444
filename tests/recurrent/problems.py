"""Layers with seeded inputs, and their results from PyTorch's layers on one sequence at a time."""

import copy
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import seqlabel_fast as sf

KINDS = {
    "LSTM": sf.LSTM,
    "GRU": sf.GRU,
    "RNN": sf.RNN,
    "ReLU": partial(sf.RNN, nonlinearity="relu"),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
# For these layers the fallback is the reference.
on_the_cpu = pytest.mark.not_on("cuda", "emulated", "fallback")
on_the_kernels = pytest.mark.not_on("cuda", "emulated", "fallback", "reference")


class Problem(NamedTuple):
    layer: nn.RNNBase
    input: torch.Tensor
    states: tuple  # empty for zeros
    mask: torch.Tensor

    def to(self, dtype, device="cpu"):
        input, *states = (x.detach().to(device, dtype) for x in (self.input, *self.states))
        layer = copy.deepcopy(self.layer).to(device, dtype)
        return Problem(layer, input, tuple(states), self.mask.to(device))

    @property
    def hx(self):
        return as_hx(self.states)


def as_hx(states):
    return tuple(states) if len(states) == 2 else states[0] if states else None


def as_states(hx):
    return hx if isinstance(hx, tuple) else (hx,)


def draw(kind, length, count, features, units, *, with_states=True, kept=0.7, **options):
    """A bidirectional layer, unless the options say otherwise, and a mask with holes."""
    torch.manual_seed(0)
    layer = KINDS[kind](features, units, **{"bidirectional": True, **options})
    positions = (count, length) if layer.batch_first else (length, count)
    rows = layer.num_layers * (1 + layer.bidirectional)
    widths = (layer.proj_size or units, units)[: with_states * (1 + (kind == "LSTM"))]
    states = tuple(torch.randn(rows, count, width) for width in widths)
    return Problem(layer, torch.randn(*positions, features), states, torch.rand(positions) < kept)


def pytorchs(layer):
    """PyTorch's own layer, on the same parameters."""
    theirs = copy.copy(layer)
    theirs.__class__ = getattr(nn, type(layer).__name__)
    return theirs


def ours(problem):
    output, hx = problem.layer(problem.input, problem.hx, mask=problem.mask)
    return [output, *as_states(hx)]


def by_pytorch(problem):
    """Closes each sequence up, and packs those that are not empty."""
    layer, input, states, mask = problem
    if not layer.batch_first:
        input, mask = input.transpose(0, 1), mask.t()
    widths = (layer.proj_size or layer.hidden_size, layer.hidden_size)[: 1 + (layer.mode == "LSTM")]
    directions = 1 + layer.bidirectional
    states = states or [
        input.new_zeros(layer.num_layers * directions, len(mask), w) for w in widths
    ]
    output, read = input.new_zeros(*mask.shape, directions * widths[0]), mask.any(1).nonzero()[:, 0]
    if len(read):
        # The positions are packed, not the features, whose gradient would be copied for each.
        positions = mask.flatten().nonzero()[:, 0].split(mask.sum(1)[read].tolist())
        packed = pack_sequence(positions, enforce_sorted=False)
        positions, packed = packed.data, packed._replace(data=input.flatten(0, 1)[packed.data])
        outputs, hx = pytorchs(layer)(packed, as_hx([state[:, read] for state in states]))
        output = output.flatten(0, 1).index_copy(0, positions, outputs.data).view_as(output)
        states = [s.index_copy(1, read, new) for s, new in zip(states, as_states(hx), strict=True)]
    return [output if layer.batch_first else output.transpose(0, 1), *states]


def with_gradients(run, problem, used=slice(None)):
    """The results, then the gradients of a seeded mix of the `used` ones."""
    leaves = [x.requires_grad_() for x in (problem.input, *problem.states)]
    leaves += problem.layer.parameters()
    results = run(problem)
    generator = torch.Generator().manual_seed(1)
    mix = sum((x * torch.randn(x.shape, generator=generator).to(x)).sum() for x in results[used])
    if not mix.requires_grad:  # nothing was read
        return results + [torch.zeros_like(leaf) for leaf in leaves]
    return results + list(torch.autograd.grad(mix, leaves, materialize_grads=True))


def assert_close(actual, expected, tolerance=4e-6):
    """To within a share of each tensor's largest entry, or of 1."""
    for found, exact in zip(actual, expected, strict=True):
        size = max(1, exact.detach().abs().max().item()) if exact.numel() else 1
        assert found.shape == exact.shape
        errors = (found.detach().to(exact) - exact.detach()).abs()
        assert (errors <= tolerance * size).all(), f"off by {errors.max():.2g} in {size:.2g}"


@contextmanager
def using_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@using_threads(1)  # PyTorch's threads meet at each operation, and spin on a busy machine
def exactly(problem, used=slice(None)):
    """The results and gradients from PyTorch in float64."""
    return [x.detach() for x in with_gradients(by_pytorch, problem.to(torch.float64), used)]


def check(problem, run=ours, used=slice(None), expected=None):
    """Values and gradients against the exact ones, and the values again without autograd."""
    expected = expected or exactly(problem, used)
    assert_close(with_gradients(run, problem, used), expected)
    with torch.no_grad():
        results = run(problem)
    assert_close(results, expected[: len(results)])


def ran_on_kernels(output):
    """Whether this package's autograd node stands anywhere behind a result."""
    nodes = [output.grad_fn]
    for node in nodes:
        nodes += [before for before, _ in node.next_functions if before and before not in nodes]
    return any(node.name() == "NodeBackward" for node in nodes)
