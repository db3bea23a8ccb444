"""A few calls timed beside what they replace. The benchmarks are more careful, and take longer."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from timeit import repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import CRF, LSTM, cross_entropy
from ._judging import Case

_CALLS = 20  # of which the fastest counts
Step = Callable[[], object]


class Race(NamedTuple):
    """`step` makes the call to time, from our class or function or from the peer's."""

    name: str
    shape: tuple[int, ...]
    step: Callable[[Any, Tensor, Tensor], Step]
    ours: Any
    peer: str
    theirs: str  # as `module.name`

    def seconds(self, device: torch.device) -> tuple[float, float | None]:
        """Our time and the peer's, which is None if it is not installed."""
        problem = Case(self.shape, has_transitions=False).draw(device)
        synchronize = torch.get_device_module(device).synchronize

        def of(kind: Any) -> float:
            step = self.step(kind, problem["emissions"], problem["tags"])
            return min(repeat(lambda: (step(), synchronize(device)), number=1, repeat=_CALLS))

        is_installed = find_spec(self.theirs.partition(".")[0])
        return of(self.ours), of(resolve_name(self.theirs)) if is_installed else None


def _crf(kind: Any, emissions: Tensor, tags: Tensor, decodes: bool = False) -> Step:
    crf = kind(emissions.shape[2], batch_first=True).to(tags.device).requires_grad_(not decodes)
    mask, leaves = torch.ones_like(tags, dtype=torch.bool), [emissions, *crf.parameters()]
    if decodes:
        return partial(crf.decode, emissions.detach(), mask)
    return lambda: torch.autograd.grad(crf(emissions, tags, mask), leaves)


def _cross_entropy(loss: Any, logits: Tensor, tags: Tensor) -> Step:
    return lambda: torch.autograd.grad(loss(logits, tags), logits)


def _bilstm(kind: Any, input: Tensor, _: Tensor) -> Step:
    layer = kind(input.shape[2], input.shape[2], batch_first=True, bidirectional=True)
    leaves = [input, *layer.parameters()]
    return lambda: torch.autograd.grad(layer(input)[0].sum(), leaves)


_PYTORCH_CRF = (CRF, "pytorch-crf", "torchcrf.CRF")
_PYTORCH = (cross_entropy, "PyTorch", "torch.nn.functional.cross_entropy")
_RACES = [
    Race("CRF loss and backward", (32, 128, 9), _crf, *_PYTORCH_CRF),
    Race("CRF loss and backward", (8, 64, 150), _crf, *_PYTORCH_CRF),
    Race("decode", (32, 128, 9), partial(_crf, decodes=True), *_PYTORCH_CRF),
    Race("Cross-entropy and backward", (4096, 9), _cross_entropy, *_PYTORCH),
    Race("Cross-entropy and backward", (512, 32000), _cross_entropy, *_PYTORCH),
]
_BILSTM = Race("BiLSTM and backward", (32, 32, 100), _bilstm, LSTM, "PyTorch", "torch.nn.LSTM")


def races_for(device: torch.device) -> list[Race]:
    return _RACES + [_BILSTM] * (device.type == "cpu")
