"""Each family behind `loss` and `paths`, with batches and the comparison of results."""

import copy
import functools
import warnings

import pytest
import torch
import torchcrf
from torch import nn

import seqlabel_fast as sf

from . import stand_ins

NUM_TAGS = 5


class PytorchCrf(nn.Module):
    def __init__(self, count, batch_first):
        super().__init__()
        self.crf = torchcrf.CRF(count, batch_first)

    def laid_out(self, *tensors):
        return [each if self.crf.batch_first else each.transpose(0, 1) for each in tensors]

    def loss(self, *batch):
        reductions = "none", "sum", "mean", "token_mean"
        return sum(self.crf(*self.laid_out(*batch), reduction=each) for each in reductions)

    def paths(self, *batch):
        return self.crf.decode(*self.laid_out(*batch))


class TorchCrf(nn.Module):
    def __init__(self, count):
        super().__init__()
        # Windows and macOS cannot hold it beside torchcrf.
        self.crf = pytest.importorskip("TorchCRF").CRF(count)

    def loss(self, *batch):
        return -self.crf(*batch)

    def paths(self, *batch):
        return self.crf.viterbi_decode(*batch)


MAKERS = {
    "pytorch-crf": lambda count: PytorchCrf(count, True),
    "time-first": lambda count: PytorchCrf(count, False),
    "padded": lambda count: stand_ins.Padded(count, True),
    "TorchCRF": TorchCrf,
    "NCRF++": stand_ins.Ncrf,
    "tutorial": stand_ins.Tutorial,
    "batched tutorial": stand_ins.BatchedTutorial,
    "after CLS": stand_ins.AfterCls,
    "AllenNLP": stand_ins.Allen,
    "AllenNLP without ends": lambda count: stand_ins.Allen(count, False),
    "flair": stand_ins.Flair,
}


@functools.cache
def _pair(name):
    torch.manual_seed(0)
    theirs = MAKERS[name](NUM_TAGS)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # nothing is left
        return theirs, sf.swap_modules(copy.deepcopy(theirs))


def pair(name):
    """The original and a swapped copy. Each is probed once."""
    return copy.deepcopy(_pair(name))


def batch(*rows, scale=1.0):
    rows = rows or ("111111", "111100", "110000", "100000")
    generator = torch.Generator().manual_seed(1)
    mask = torch.tensor([[flag == "1" for flag in row] for row in rows])
    emissions = scale * torch.randn(*mask.shape, NUM_TAGS, generator=generator)
    return emissions, torch.randint(NUM_TAGS, mask.shape, generator=generator), mask


def results(model, emissions, tags, mask):
    """The loss, its gradients and the paths, or the type of the error in place of each part."""

    def loss():
        leaves = [emissions.detach().requires_grad_(), *model.parameters()]
        value = model.loss(leaves[0], tags, mask)
        weights = torch.arange(1, value.numel() + 1, device=value.device).view_as(value)
        leaves = [leaf for leaf in leaves if leaf.requires_grad]
        return value, *torch.autograd.grad((value * weights).sum(), leaves, allow_unused=True)

    def attempt(part):
        try:
            return part()
        except (IndexError, TypeError, ValueError, RuntimeError, AssertionError) as error:
            return type(error)

    return attempt(loss), attempt(lambda: model.paths(emissions, mask))


def assert_same(ours, theirs, tolerance=1e-4):
    assert type(ours) is type(theirs)
    if isinstance(ours, list | tuple):
        assert len(ours) == len(theirs)
        for items in zip(ours, theirs, strict=True):
            assert_same(*items, tolerance)
    elif isinstance(ours, torch.Tensor | float):
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        assert ours == theirs


class Calls(torch.overrides.TorchFunctionMode):
    """The names of the torch functions that were called."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


def loops(call, *arguments):
    """Whether it takes a step in Python for each position of `LONG`."""
    with Calls() as calls:
        call(*arguments)
    return sum(name in ("logsumexp", "max") for name in calls.names) >= 19


LONG = "1" * 20, "1" * 9 + "0" * 11
