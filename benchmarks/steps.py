"""Whole training steps of BiLSTM-CRFs, before and after `swap_modules`."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqlabel_fast as sf
from benchmarks.case import Case, Contender
from benchmarks.recurrent.contenders import TAGGER, TORCH, Problem, batches_of
from benchmarks.results import OURS, Target

_VOCABULARY, _NUM_TAGS = 5000, 17


def _pytorch_crf() -> tuple[nn.Module, Callable[..., Tensor]]:
    from torchcrf import CRF

    crf = CRF(_NUM_TAGS, batch_first=True)
    return crf, lambda *batch: -crf(*batch)


def _stand_in(name: str) -> tuple[nn.Module, Callable[..., Tensor]]:
    """Neither NCRF++ nor AllenNLP can be installed beside this PyTorch."""
    from tests.swap import stand_ins

    crf = getattr(stand_ins, name)(_NUM_TAGS)
    return crf, crf.loss


_CRFS = {
    "pytorch-crf": _pytorch_crf,
    "NCRF++'s layout": partial(_stand_in, "Ncrf"),
    "AllenNLP's layout": partial(_stand_in, "Allen"),
}


class _Step(NamedTuple):
    crf: str
    batch_size: int = 32
    units: int = 100
    has_optimiser: bool = True


def steps(options: Namespace) -> Iterator[Case]:
    """Whole training steps after `swap_modules`, on real sentence lengths."""
    every = [*map(_Step, _CRFS), _Step("pytorch-crf", 64, 128, has_optimiser=False)]
    target = Target("A swapped model's whole step", 3, TORCH)
    for step in every[: 1 if options.quick else None] * (options.device == "cpu"):
        title = "BiLSTM-CRF, " + ("with Adam" if step.has_optimiser else "with no optimiser")
        place = f"{step.crf}, {step.units} units, B = {step.batch_size}"
        contenders: dict[str, Any] = {name: partial(_build, step, name) for name in (OURS, TORCH)}
        yield Case(title, place, contenders, [TORCH], [target])


def _build(step: _Step, name: str) -> Contender:
    torch.manual_seed(0)
    crf, loss_of = _CRFS[step.crf]()
    embedding, linear = nn.Embedding(_VOCABULARY, step.units), nn.Linear(2 * step.units, _NUM_TAGS)
    lstm = nn.LSTM(step.units, step.units, batch_first=True, bidirectional=True)
    model = nn.ModuleList([embedding, lstm, linear, crf])
    if name == OURS:
        sf.swap_modules(model)
    optimiser = torch.optim.Adam(model.parameters())
    [lengths] = batches_of(Problem(TAGGER, step.batch_size, step.units))
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    # NCRF++ keeps its last two tags for START and STOP.
    words, tags = torch.randint(_VOCABULARY, mask.shape), torch.randint(_NUM_TAGS - 2, mask.shape)

    def call() -> list[Tensor]:
        optimiser.zero_grad()
        packed = pack_padded_sequence(embedding(words), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(lstm(packed)[0], batch_first=True)
        loss = loss_of(linear(states), tags, mask) / step.batch_size
        loss.backward()
        if step.has_optimiser:
            optimiser.step()
        return [loss.detach(), linear.weight.grad]

    return Contender(call)
