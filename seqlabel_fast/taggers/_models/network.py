"""The models that need no pretrained encoder: a wide path, a deep path, or both.

This form is trained, and tags on a GPU. `Weights` tags on the CPU.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.optim import Adam, Optimizer

from seqlabel_fast import CRF, LSTM, RNN, masked_cross_entropy
from seqlabel_fast.segmentation import countable

from .._devices import table_kernels
from .._features import CONTEXT, UNKNOWN, Features, Sentences, Text, Vocabulary
from .._own import OWN, OwnFeatures, check_known, own_vocabulary
from .._spec import Block, Emitter, Floats, Indices, Spec
from .._weights import DEEP_FEATURES, OWN_REACH, VECTORS, WIDE_FEATURES, Weights, feature_names
from .model import Model, Recipe, Transitions, as_array, inherit_by_tag
from .tables import Encoded, FeatureBatch, Table, TableAdagrad, random_bytes
from .vectors import read_vectors

FEATURE_DROPOUT = 0.3
WORD_DROPOUT = 0.25
# For dropout: (256, 8), each bit of a byte as 0 or 2.
_FACTORS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)
# Of each wide table. With hundreds of tags, only the commonest features fit.
_MAX_WEIGHTS = 1 << 24
# Learning rates, as multiples of the one that users set.
_TRANSITION_RATE = 10 / 3
_TABLE_RATE = 100 / 3
_TABLE_EPS = {"wide": 1e-2, "deep": 1e-4}


class Wide(nn.Module):
    """A weight for each sparse feature and tag, as in a classic CRF."""

    def __init__(self, sizes: Mapping[str, int], num_tags: int) -> None:
        super().__init__()
        self.tables = nn.ModuleDict({x: Table(sizes[x], num_tags, std=0) for x in WIDE_FEATURES})
        if OWN in sizes:
            self.tables[OWN] = Table(sizes[OWN] * (2 * OWN_REACH + 1), num_tags, std=0)

    def forward(self, batch: FeatureBatch) -> Tensor:
        dropout = FEATURE_DROPOUT * self.training
        spelling, context, *own = self.tables.values()
        sums = context(batch.known(CONTEXT, dropout))
        sums += spelling(batch.known("spelling", dropout))
        for table in own:
            sums += table(batch.own(OWN_REACH, dropout))
        return sums / (1 - dropout) if dropout else sums

    @torch.no_grad()
    def inherit(self, old: "Wide", rows: Mapping[str, Tensor], tags: Indices) -> None:
        """`rows` and `tags` say where each of the old ones is now. What is new weighs nothing."""
        for name, table in old.tables.items():
            weights = torch.unflatten(cast(Tensor, table.weight), 0, (len(rows[name]), -1))
            places = torch.arange(weights.shape[1])
            new = torch.unflatten(cast(Tensor, self.tables[name].weight), 0, (-1, len(places)))
            new[rows[name][:, None, None], places[:, None], tags] = weights


class Deep(nn.Module):
    """Embeddings of the word, its character n-grams and its shape, then a recurrent layer."""

    def __init__(self, spec: Spec, sizes: Mapping[str, int], old: Mapping[str, Tensor]) -> None:
        """`old` has any weights of an earlier model, whose widths and word vectors this takes."""
        super().__init__()

        def width(name: str, usual: int) -> int:
            return old[key].shape[1] if (key := f"paths.deep.{name}") in old else usual

        self.word = Table(sizes["word"], width("word.weight", 64), std=0.05)
        self.ngrams = Table(sizes["ngrams"], width("ngrams.weight", 64), std=0.05)
        self.shape = Table(sizes["shape"], width("shape.weight", 16), std=0.3)
        self.own = Table(sizes[OWN], width("own.weight", 32), std=0.1) if OWN in sizes else None
        # Fixed, so that the words unseen in training stay in step with the rest. Not a buffer,
        # which DistributedDataParallel would send to every process at every step.
        self.vectors = nn.Parameter(old[VECTORS], requires_grad=False) if VECTORS in old else None
        inputs = sum(table.shape[1] for table in self.parameters())  # which so far are the tables
        hidden, bilstm = width("ahead.weight_hh_l0", 100), spec.architecture.recurrence == "bilstm"
        self.recurrence = (LSTM if bilstm else RNN)(inputs, hidden, bidirectional=bilstm)
        self.output = nn.Linear(hidden * (1 + bilstm), len(spec.labels))

    def forward(self, batch: FeatureBatch) -> Tensor:
        inputs = self._dropout(self._embed(batch))
        # Many processors have no LSTM in 16 bits, and torch does not fall back.
        with torch.autocast("cpu", enabled=False):
            states = self.recurrence(PackedSequence(inputs, torch.from_numpy(batch.step_sizes)))[0]
        return self.output(self._dropout(states.data))

    @torch.no_grad()
    def inherit(self, old: "Deep", rows: Mapping[str, Tensor], tags: Indices) -> None:
        """As `Wide.inherit`. A new word or shape begins as the unknown one, which it was."""
        self.word.weight[:] = old.word.weight[UNKNOWN]
        self.shape.weight[:] = old.shape.weight[UNKNOWN]
        self.ngrams.weight.zero_()
        for name, table in old.named_children():
            if isinstance(table, Table):
                getattr(self, name).weight[rows[name]] = table.weight
        for name, weight in old.recurrence.named_parameters():
            # Users' own features come last in the input, so that a model can gain them.
            getattr(self.recurrence, name)[..., : weight.shape[-1]] = weight
        inherit_by_tag(self.output, old.output, tags)

    def _embed(self, batch: FeatureBatch) -> Tensor:
        ngrams = batch.known("ngrams", FEATURE_DROPOUT * self.training, balanced=True)
        parts = [
            self.word(batch.one("word", WORD_DROPOUT * self.training)),
            self.ngrams(ngrams),
            self.shape(batch.one("shape")),
        ]
        if self.vectors is not None:
            cased, lower = batch.rows("vectors").T
            parts.append(_select(self.vectors, np.where(cased == UNKNOWN, lower, cased)))
        if self.own is not None:
            parts.append(self.own(batch.own()))
        return torch.cat(parts, dim=1)

    def _dropout(self, values: Tensor) -> Tensor:
        """Dropout at one half, which on the CPU needs only a random bit for each value."""
        if not self.training:
            return values
        if not values.is_cpu:
            return nn.functional.dropout(values, 0.5)
        factors = _FACTORS.take(random_bytes(-(-values.numel() // 8)), axis=0).ravel()
        return values * torch.from_numpy(factors[: values.numel()]).view_as(values).to(values.dtype)


class Network(Model):
    """Each path has a loss and transitions of its own, and tagging takes their mean.

    Under one loss the wide path, which learns faster, would leave the deep one little to learn.
    """

    recipe = Recipe(
        epochs=16,
        batch_size=32,
        learning_rate=0.003,
        patience=5,
        reduction="sum",
        max_norm=160,
        averaged=True,
    )

    tagging_tokens = 16384  # the more in a batch, the fewer of its words are distinct

    def __init__(
        self, spec: Spec, vocabularies: Mapping[str, Vocabulary], old: Mapping[str, Tensor]
    ) -> None:
        super().__init__(spec)
        self.vocabularies, self.paths, self.crfs = vocabularies, nn.ModuleDict(), nn.ModuleDict()
        sizes = {name: len(vocabulary) for name, vocabulary in vocabularies.items()}
        if spec.architecture.wide:
            self.paths["wide"] = Wide(sizes, len(spec.labels))
        if spec.architecture.deep:
            self.paths["deep"] = Deep(spec, sizes, old)
        self.own_scales = None
        if spec.has_features:  # fixed, and no buffer, as the word vectors are
            self.own_scales = nn.Parameter(torch.ones(sizes[OWN]), requires_grad=False)
        if spec.architecture.crf:
            constraints = spec.constraints()
            for name in self.paths:
                self.crfs[name] = CRF(len(spec.labels), batch_first=True, constraints=constraints)

    @classmethod
    def create(
        cls, spec: Spec, sentences: Sentences, pretrained: str | None, features: Features = ()
    ) -> "Network":
        vocabularies, given = _vocabularies(spec, sentences, features), {}
        if pretrained is not None:
            vocabularies["vectors"], given[VECTORS] = read_vectors(pretrained, sentences)
        return cls(spec, vocabularies, given)._scaled_for(features)

    def grown(self, spec: Spec, sentences: Sentences, features: Features = ()) -> "Network":
        vocabularies = _vocabularies(spec, sentences, features)
        rows = {}
        for name, old in self.vocabularies.items():
            vocabularies[name] = old | vocabularies.get(name, old)
            rows[name] = torch.from_numpy(vocabularies[name].rows(old.keys)).long()
        network, tags = Network(spec, vocabularies, self.weights()), spec.ids_of(self.spec.labels)
        for name, path in network.paths.items():
            cast(Wide | Deep, path).inherit(cast(Any, self.paths[name]), rows, tags)
        for name, crf in network.crfs.items():
            inherit_by_tag(crf, self.crfs[name], tags)
        scales = network._scaled_for(features).own_scales
        if scales is not None and self.own_scales is not None:
            scales[rows[OWN]] = self.own_scales
        return network

    def _scaled_for(self, features: Features) -> "Network":
        if self.own_scales is not None:
            self.own_scales.numpy()[:] = OwnFeatures.of(features).scales(self.vocabularies[OWN])
        return self

    @classmethod
    def load(cls, spec: Spec, folder: Path) -> "Network":
        return cls.of(Weights.load(spec, folder))

    @classmethod
    def of(cls, stored: Weights) -> "Network":
        """In the same memory."""
        weights = {name: torch.from_numpy(x) for name, x in stored.arrays.items()}
        with torch.device("meta"):
            network = cls(stored.spec, stored.vocabularies, weights)
        state = {name: weights[_stored_name(name)] for name in network.state_dict()}
        network.load_state_dict(state, assign=True)
        return network

    def emit(self, block: Block) -> Floats:
        if self.spec.has_features:
            check_known(block.features, self.vocabularies[OWN])
        return super().emit(block)

    def weights(self) -> dict[str, Tensor]:
        return {_stored_name(name): x for name, x in self.named_parameters()}

    def save(self, folder: Path) -> None:
        self._as_arrays().save(folder)

    def for_tagging(self) -> Emitter:
        return self._as_arrays() if next(self.parameters()).is_cpu else self.eval()

    def _as_arrays(self) -> Weights:
        arrays = {name: as_array(x) for name, x in self.weights().items()}
        return Weights(self.spec, self.vocabularies, arrays)

    def encode(self, sentences: Sentences, features: Features = ()) -> Encoded:
        encoded = Encoded(sentences, self.vocabularies, table_kernels(), features)
        if self.own_scales is not None:
            encoded.own.values[:] /= self.own_scales.cpu().numpy()[encoded.own_rows]
        return encoded

    def as_seen(self, sentences: Sentences, features: Features = ()) -> list[bytes]:
        encoded = self.encode(sentences, features)
        parts: list[Any] = [encoded.lengths, encoded.words]
        for name, vocabulary in sorted(self.vocabularies.items()):
            rows = encoded.own_rows if name == OWN else encoded.rows[name]
            parts += vocabulary.keys, rows
        if self.own_scales is not None:
            parts += encoded.own.starts, encoded.own.values
        return [x.tobytes() for x in parts]

    def collate(self, encoded: Encoded, indices: Sequence[int]) -> FeatureBatch:
        return encoded.batch(indices)  # each path transfers the rows that dropout leaves it

    def forward(self, batch: FeatureBatch, tags: Tensor) -> Tensor:
        scores = {name: _padded(path(batch), batch) for name, path in self.paths.items()}
        if not self.crfs:
            return masked_cross_entropy(scores["deep"], tags, reduction="sum")
        return -reduce(add, (crf(scores[name], tags) for name, crf in self.crfs.items()))

    def emissions(self, batch: FeatureBatch) -> Tensor:
        return _padded(_mean([path(batch) for path in self.paths.values()]), batch)

    def transitions(self) -> Transitions | None:
        of_paths = [Transitions.of(cast(CRF, crf)) for crf in self.crfs.values()]
        return Transitions(*map(_mean, zip(*of_paths, strict=True))) if of_paths else None

    def optimizers(self, learning_rate: float) -> list[Optimizer]:
        tables = [
            {"params": [table.weight], "eps": _TABLE_EPS[name]}
            for name, path in self.paths.items()
            for table in path.modules()
            if isinstance(table, Table)
        ]
        layers = [x for x in self.paths.modules() if isinstance(x, nn.RNNBase | nn.Linear)]
        dense: list[dict[str, Any]] = [
            {"params": [weight for layer in layers for weight in layer.parameters()]},
            {"params": list(self.crfs.parameters()), "lr": learning_rate * _TRANSITION_RATE},
        ]
        return [
            Adam(dense, lr=learning_rate, fused=True),
            TableAdagrad(tables, lr=learning_rate * _TABLE_RATE),
        ]


def _vocabularies(spec: Spec, sentences: Sentences, features: Features) -> dict[str, Vocabulary]:
    text, vocabularies = Text(countable(sentences)), {}
    limit = _MAX_WEIGHTS // len(spec.labels)
    for name in feature_names(spec):
        if name == OWN:
            vocabularies[name] = own_vocabulary(features, limit)
        else:
            vocabularies[name] = text.vocabulary(name, None if name in DEEP_FEATURES else limit)
    return vocabularies


def _stored_name(name: str) -> str:
    """On the disk, each direction of the recurrent layer is a layer of its own."""
    direction = "behind" if name.endswith("_reverse") else "ahead"
    return name.replace("recurrence", direction).removesuffix("_reverse")


def _mean(parts: Sequence[Tensor]) -> Tensor:
    return reduce(add, parts) / len(parts)


def _padded(scores: Tensor, batch: FeatureBatch) -> Tensor:
    """From (N, K) to (B, T, K)."""
    return _select(scores, batch.places.ravel()).view(*batch.places.shape, -1)


def _select(values: Tensor, indices: NDArray[Any]) -> Tensor:
    return values.index_select(0, torch.from_numpy(indices).to(values.device))
