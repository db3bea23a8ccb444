"""Whole training steps of BiLSTM-CRFs, before and after `swap_modules`."""

import logging
import random
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqlabel_fast as sf
from benchmarks.case import Case, Contender, UnfitError
from benchmarks.recurrent.contenders import TAGGER, TORCH, Problem, batches_of
from benchmarks.results import OURS, Target

_VOCABULARY, _FEATURES, _NUM_TAGS = 5000, 100, 17
_OPTIMISERS = {"Adam": torch.optim.Adam, "SGD": partial(torch.optim.SGD, lr=0.01)}

# A model, and a call that gives its loss on one batch.
_Model = tuple[nn.Module, Callable[[], Tensor]]


def _bilstm(crf: nn.Module, loss_of: Callable[..., Tensor], lengths: Tensor, units: int) -> _Model:
    embedding, linear = nn.Embedding(_VOCABULARY, units), nn.Linear(2 * units, _NUM_TAGS)
    lstm = nn.LSTM(units, units, batch_first=True, bidirectional=True)
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    # NCRF++ keeps its last two tags for START and STOP.
    words, tags = torch.randint(_VOCABULARY, mask.shape), torch.randint(_NUM_TAGS - 2, mask.shape)

    def loss() -> Tensor:
        packed = pack_padded_sequence(embedding(words), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(lstm(packed)[0], batch_first=True)
        return loss_of(linear(states), tags, mask)

    return nn.ModuleList([embedding, lstm, linear, crf]), loss


def _pytorch_crf(lengths: Tensor, units: int) -> _Model:
    from torchcrf import CRF

    crf = CRF(_NUM_TAGS, batch_first=True)
    return _bilstm(crf, lambda *batch: -crf(*batch), lengths, units)


def _ncrf(lengths: Tensor, units: int) -> _Model:
    """NCRF++ is no package. It decodes in each step, to report the accuracy."""
    from tests.swap.stand_ins import Ncrf

    def loss_of(emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        crf.paths(emissions, mask)
        return crf.loss(emissions, tags, mask)

    crf = Ncrf(_NUM_TAGS)
    return _bilstm(crf, loss_of, lengths, units)


def _allennlp(lengths: Tensor, units: int) -> _Model:
    """AllenNLP cannot be installed beside this PyTorch."""
    from tests.swap.stand_ins import Allen

    crf = Allen(_NUM_TAGS)
    return _bilstm(crf, crf.loss, lengths, units)


def _flair(lengths: Tensor, units: int) -> _Model:
    try:
        import flair
        from flair.data import Dictionary, Sentence
        from flair.embeddings import OneHotEmbeddings
        from flair.models import SequenceTagger
    except ImportError as error:
        raise UnfitError(f"needs flair, with transformers below 5: {error}") from error
    flair.device = torch.device("cpu")
    logging.getLogger("flair").setLevel(logging.ERROR)
    words, tags, choose = Dictionary(), Dictionary(add_unk=False), random.Random(0).choice
    for dictionary, count in (words, _VOCABULARY - 1), (tags, _NUM_TAGS):
        for index in range(count):
            dictionary.add_item(f"item{index}")
    known, labels = words.get_items(), tags.get_items()
    sentences = [Sentence([choose(known) for _ in range(count)]) for count in lengths.tolist()]
    for sentence in sentences:
        for token in sentence:
            token.add_label("pos", choose(labels))
    embeddings = OneHotEmbeddings(words, embedding_length=_FEATURES)
    tagger = SequenceTagger(embeddings, tags, "pos", hidden_size=units)

    def loss() -> Tensor:
        for sentence in sentences:  # as its trainer does, since the embeddings learn
            sentence.clear_embeddings()
        return tagger.forward_loss(sentences)[0]

    return tagger, loss


class _Step(NamedTuple):
    name: str
    make: Callable[[Tensor, int], _Model]
    optimiser: str | None = "Adam"
    units: int = 100
    batch_size: int = 32
    goal: float = 3


_STEPS = [
    _Step("pytorch-crf", _pytorch_crf),
    _Step("NCRF++'s layout", _ncrf),
    _Step("AllenNLP's layout", _allennlp),
    _Step("flair's SequenceTagger", _flair, "SGD", units=256, goal=2.5),
    _Step("pytorch-crf", _pytorch_crf, None, units=128, batch_size=64),
]


def steps(options: Namespace) -> Iterator[Case]:
    """Whole training steps after `swap_modules`, on real sentence lengths."""
    for step in _STEPS[: 1 if options.quick else None] * (options.device == "cpu"):
        size = f"{step.units} units, B = {step.batch_size}"
        place = f"{step.name}, {size}, {step.optimiser or 'no optimiser'}"
        target = Target(f"A whole step with {step.name}", step.goal, TORCH)
        contenders: dict[str, Any] = {name: partial(_build, step, name) for name in (OURS, TORCH)}
        yield Case("BiLSTM-CRF", place, contenders, [TORCH], [target])


def _build(step: _Step, name: str) -> Contender:
    [lengths] = batches_of(Problem(TAGGER, step.batch_size, step.units))
    torch.manual_seed(0)
    model, loss_of = step.make(lengths, step.units)
    if name == OURS:
        sf.swap_modules(model)
    optimiser = _OPTIMISERS[step.optimiser](model.parameters()) if step.optimiser else None
    embedding = next(model.parameters())

    def call() -> list[Tensor]:
        model.zero_grad()
        loss = loss_of() / step.batch_size
        loss.backward()
        if optimiser:
            optimiser.step()
        return [loss.detach(), embedding.grad]

    return Contender(call)
