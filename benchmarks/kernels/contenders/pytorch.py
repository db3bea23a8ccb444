"""The CRF's peers in PyTorch: pytorch-crf, torch-struct, and plain loops under autograd."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

from benchmarks.case import Contender, UnfitError
from benchmarks.kernels import loops
from benchmarks.kernels.contenders.base import (
    leaves,
    read_lists,
    read_time_first_loss,
    with_gradients,
    with_weights,
)
from benchmarks.kernels.inputs import Batch
from benchmarks.tables import size

# torch-struct's scan keeps B·T·K³ floats for the backward pass, and several times that at its peak.
MAX_SAVED_BYTES = {"cpu": 0.5e9, "cuda": 4e9}


def pytorch_crf(operation: str, batch: Batch) -> Contender:
    """On the contiguous time-first input that its loops read fastest."""
    crf = with_weights(import_module("torchcrf").CRF(batch.num_tags), batch)
    emissions, tags, mask = batch.time_first()
    if operation == "loss":
        variables = [*leaves(emissions), *map(crf.get_parameter, batch.state_dict())]
        loss = partial(crf, variables[0], tags, mask)
        return Contender(lambda: with_gradients(loss(), variables), read_time_first_loss)
    # It has no way to return a tensor, so its lists stand against `viterbi` too.
    call = partial(crf.requires_grad_(False).decode, emissions, mask)
    call = call if operation == "decode" else torch.inference_mode()(call)
    return Contender(call, partial(read_lists, batch))


def loop(operation: str, batch: Batch) -> Contender:
    emissions, tags, mask = batch.time_first()
    emissions, *parameters = variables = [emissions, *batch.state_dict().values()]
    if operation == "viterbi":
        return Contender(partial(loops.viterbi, emissions, mask, *parameters), lambda x: [x.T])
    emissions, *parameters = variables = leaves(*variables)
    loss = partial(loops.log_likelihood, emissions, tags, mask, *parameters)
    return Contender(lambda: with_gradients(loss(), variables), read_time_first_loss)


def torch_struct(operation: str, batch: Batch) -> Contender:
    """A parallel scan over a (B, T - 1, K, K) tensor of edge scores."""
    struct, mask = import_module("torch_struct"), batch.mask
    saved = batch.emissions.nbytes * batch.num_tags**2
    if saved > MAX_SAVED_BYTES[mask.device.type]:
        raise UnfitError(f"needs over {size(saved)}")
    scores = [batch.emissions, *batch.state_dict().values()]
    emissions, *parameters = scores = leaves(*scores) if operation == "loss" else scores

    def scan(method: Callable[..., Tensor]) -> Tensor:
        return method(_edges(mask, *scores), mask.sum(1))

    def loss() -> tuple[Tensor, ...]:
        gold = loops.path_scores(emissions.transpose(0, 1), batch.tags.T, mask.T, *parameters)
        total = scan(struct.LinearChain(struct.LogSemiring).sum)
        return with_gradients((gold - total).sum(), scores)

    def viterbi() -> list[Tensor]:
        taken = scan(struct.LinearChain(struct.MaxSemiring).marginals).detach()
        # Its own `from_parts` loops over the tokens in Python.
        return [torch.cat([taken[:, :1].sum(2), taken.sum(3)], dim=1).argmax(2)]

    return Contender(loss if operation == "loss" else viterbi)


def _edges(
    mask: Tensor, emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    """Indexed by sequence, step, next tag and previous tag."""
    is_last = mask & ~torch.nn.functional.pad(mask[:, 1:], (0, 1))
    scores = emissions + is_last.unsqueeze(2) * end
    edges = scores[:, 1:, :, None] + transitions.mT
    edges[:, 0] += (scores[:, 0] + start).unsqueeze(1)
    return edges
