"""The package's networks again, from torch's stock modules, with the same features and weights."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from seqlabel_fast.taggers._models.model import Model
from seqlabel_fast.taggers._models.network import FEATURE_DROPOUT, WORD_DROPOUT, Deep, Network, Wide
from seqlabel_fast.taggers._models.tables import Bags, FeatureBatch


def usual_paths(model: Model, *, sparse: bool) -> nn.ModuleList:
    """Each takes a batch and its lengths, and gives (B, T, K) emissions."""
    if not isinstance(model, Network):
        return nn.ModuleList([UsualEncoder(model)])
    kinds = {"wide": UsualWide, "deep": UsualDeep}
    return nn.ModuleList(kinds[name](path, sparse) for name, path in model.paths.items())


class UsualTable(nn.Module):
    def __init__(self, table: nn.EmbeddingBag, sparse: bool) -> None:
        super().__init__()
        weight = table.weight.detach().clone()
        self.bag = nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=sparse)

    def forward(self, bags: Bags) -> Tensor:
        device = self.bag.weight.device
        starts, rows = (torch.from_numpy(x).to(device) for x in (bags.starts, bags.rows))
        return self.bag(rows, starts[:-1])


def _padded(batch: FeatureBatch) -> FeatureBatch:
    """T * B positions in the order of time, where ours has only the real ones."""
    places = batch.places.T.ravel()
    return batch._replace(tokens=batch.tokens[places], words=batch.words[places])


class UsualWide(nn.Module):
    def __init__(self, ours: Wide, sparse: bool) -> None:
        super().__init__()
        self.tables = nn.ModuleDict({k: UsualTable(x, sparse) for k, x in ours.tables.items()})

    def forward(self, batch: FeatureBatch, lengths: Tensor) -> Tensor:
        rate, batch = FEATURE_DROPOUT * self.training, _padded(batch)
        first, second = (x(batch.known(k, rate)) for k, x in self.tables.items())
        return ((first + second) / (1 - rate)).unflatten(0, (-1, len(lengths))).transpose(0, 1)


class UsualDeep(nn.Module):
    def __init__(self, ours: Deep, sparse: bool) -> None:
        super().__init__()
        self.word, self.ngrams, self.shape = (
            UsualTable(table, sparse) for table in (ours.word, ours.ngrams, ours.shape)
        )
        layer = ours.recurrence
        kind = nn.LSTM if isinstance(layer, nn.LSTM) else nn.RNN
        self.rnn = kind(layer.input_size, layer.hidden_size, bidirectional=layer.bidirectional)
        self.rnn.load_state_dict(layer.state_dict())
        self.output = copy.deepcopy(ours.output)

    def forward(self, batch: FeatureBatch, lengths: Tensor) -> Tensor:
        batch = _padded(batch)
        ngrams = batch.known("ngrams", FEATURE_DROPOUT * self.training)
        counts = torch.from_numpy(np.diff(ngrams.starts)).to(self.output.weight).clamp(min=1)
        parts = [
            self.word(batch.one("word", WORD_DROPOUT * self.training)),
            self.ngrams(ngrams) * counts.rsqrt()[:, None],
            self.shape(batch.one("shape")),
        ]
        inputs = dropout(torch.cat(parts, 1), 0.5, self.training).unflatten(0, (-1, len(lengths)))
        if self.rnn.bidirectional:
            packed, _ = self.rnn(pack_padded_sequence(inputs, lengths, enforce_sorted=False))
            states, _ = pad_packed_sequence(packed)
        else:  # padding cannot reach a one-way layer's earlier states, so nobody need pack it
            states, _ = self.rnn(inputs)
        return self.output(dropout(states, 0.5, self.training)).transpose(0, 1)


class UsualEncoder(nn.Module):
    """A transformer is the same in every form."""

    def __init__(self, ours: Model) -> None:
        super().__init__()
        self.model = copy.deepcopy(ours)

    def forward(self, batch: Any, lengths: Tensor) -> Tensor:
        return self.model.emissions(batch)
