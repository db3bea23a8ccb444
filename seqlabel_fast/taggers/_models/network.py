"""The models that need no pretrained encoder: a wide path, a deep path, or both."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from seqlabel_fast import CRF, masked_cross_entropy
from seqlabel_fast.segmentation import countable

from .._devices import table_kernels
from .._features import (
    OWN,
    Encoded,
    FeatureBatch,
    Features,
    OwnFeatures,
    Sentences,
    Text,
    Vocabulary,
    check_known,
    own_vocabulary,
    read_vectors,
)
from .fused import Fused
from .model import Model, Recipe, Spec, Transitions, inherit_by_tag
from .paths import DEEP_FEATURES, WIDE_FEATURES, Deep, Wide, Widths, padded
from .table import Table, TableAdagrad

_WIDTHS = Widths(word=64, ngrams=64, shape=16, hidden=100, own=32)
# Of each wide table. With hundreds of tags, only the commonest features fit.
_MAX_WEIGHTS = 1 << 24
# Learning rates, as multiples of the one that users set.
_TRANSITION_RATE = 10 / 3
_TABLE_RATE = 100 / 3
_TABLE_EPS = {"wide": 1e-2, "deep": 1e-4}

_WEIGHTS = "weights.safetensors"
_VOCABULARIES = "vocabularies.safetensors"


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
        self,
        spec: Spec,
        vocabularies: dict[str, Vocabulary],
        widths: Widths,
        vectors: Tensor | None,
    ) -> None:
        super().__init__(spec)
        self.vocabularies = vocabularies
        architecture = spec.architecture
        sizes = {name: len(vocabulary) for name, vocabulary in vocabularies.items()}
        num_tags = len(spec.labels)
        self.paths = nn.ModuleDict()
        if architecture.wide:
            self.paths["wide"] = Wide(sizes, num_tags)
        if architecture.deep:
            bilstm = architecture.recurrence == "bilstm"
            self.paths["deep"] = Deep(sizes, num_tags, widths, vectors, bilstm=bilstm)
        self.own_scales = None
        if spec.has_features:  # fixed, and no buffer, as the word vectors are
            self.own_scales = nn.Parameter(torch.ones(sizes[OWN]), requires_grad=False)
        self.crfs = nn.ModuleDict()
        if architecture.crf:
            constraints = spec.constraints()
            for name in self.paths:
                self.crfs[name] = CRF(num_tags, batch_first=True, constraints=constraints)

    @classmethod
    def create(
        cls, spec: Spec, sentences: Sentences, pretrained: str | None, features: Features = ()
    ) -> "Network":
        vocabularies, vectors = _vocabularies(spec, sentences, features), None
        if pretrained is not None:
            vocabularies["vectors"], vectors = read_vectors(pretrained, sentences)
        return cls(spec, vocabularies, _WIDTHS, vectors)._scaled_for(features)

    def grown(self, spec: Spec, sentences: Sentences, features: Features = ()) -> "Network":
        vocabularies = _vocabularies(spec, sentences, features)
        rows = {}
        for name, old in self.vocabularies.items():
            vocabularies[name] = old | vocabularies.get(name, old)
            rows[name] = torch.from_numpy(vocabularies[name].rows(old.keys)).long()
        weights, tags = self.weights(), spec.ids_of(self.spec.labels)
        network = Network(spec, vocabularies, _widths(weights), weights.get("paths.deep.vectors"))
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
        weights, keys = load_file(folder / _WEIGHTS), load_file(folder / _VOCABULARIES)
        features = {*_features(spec), *["vectors"] * ("paths.deep.vectors" in weights)}
        if set(keys) != features or any(x.dtype != torch.int64 for x in keys.values()):
            raise ValueError(f"{_VOCABULARIES} does not hold the features of a {spec.name}")
        vocabularies = {x: Vocabulary(keys[x].numpy().view(np.uint64).copy()) for x in keys}
        return cls._from_weights(spec, vocabularies, weights)

    @classmethod
    def _from_weights(
        cls, spec: Spec, vocabularies: dict[str, Vocabulary], weights: dict[str, Tensor]
    ) -> "Network":
        vectors = weights.get("paths.deep.vectors")
        if vectors is not None and vectors.shape[:-1] != (len(vocabularies["vectors"]),):
            raise ValueError("the word vectors do not fit their vocabulary")
        with torch.device("meta"):  # so that sizes are checked before anything is allocated
            network = cls(spec, vocabularies, _widths(weights), vectors)
        expected = {name: (x.shape, torch.float32) for name, x in network.weights().items()}
        if expected != {name: (x.shape, x.dtype) for name, x in weights.items()}:
            raise ValueError(f"{_WEIGHTS} does not fit a {spec.name} of {len(spec.labels)} labels")
        if not all(x.sum().isfinite() for x in weights.values()):
            raise ValueError(f"{_WEIGHTS} holds numbers that are not finite")
        # Copied, since the tensors are mapped from a file that a later run may replace.
        copies = {name: weights[_stored_name(name)].clone() for name in network.state_dict()}
        network.load_state_dict(copies, assign=True)
        return network

    def weights(self) -> dict[str, Tensor]:
        return {_stored_name(name): x for name, x in self.named_parameters()}

    def save(self, folder: Path) -> None:
        weights = {name: x.detach().to("cpu", torch.float32) for name, x in self.weights().items()}
        save_file(weights, folder / _WEIGHTS)
        keys = {
            name: torch.from_numpy(x.keys.view(np.int64)) for name, x in self.vocabularies.items()
        }
        save_file(keys, folder / _VOCABULARIES)

    def encode(self, sentences: Sentences, features: Features = ()) -> Encoded:
        encoded = Encoded(sentences, self.vocabularies, table_kernels(), features)
        if self.own_scales is not None:
            encoded.own.values[:] /= self.own_scales.cpu().numpy()[encoded.own_rows]
        return encoded

    def check(self, features: Features) -> None:
        if self.own_scales is not None:
            check_known(features, self.vocabularies[OWN])

    def as_seen(self, sentences: Sentences, features: Features = ()) -> list[bytes]:
        encoded = self.encode(sentences, features)
        parts: list[Any] = [encoded.lengths, encoded.words]
        for name, vocabulary in sorted(self.vocabularies.items()):
            rows = encoded.own_rows if name == OWN else encoded.rows[name]
            parts += vocabulary.keys, rows
        if self.own_scales is not None:
            parts += encoded.own.tokens, encoded.own.values
        return [x.tobytes() for x in parts]

    def collate(self, encoded: Encoded, indices: Sequence[int]) -> FeatureBatch:
        return encoded.batch(indices)  # each path moves the rows that dropout leaves it

    def forward(self, batch: FeatureBatch, tags: Tensor) -> Tensor:
        if not self.crfs:
            return masked_cross_entropy(self.emissions(batch), tags, reduction="sum")
        pairs = zip(self.crfs.values(), self.paths.values(), strict=True)
        return -_total([crf(padded(path(batch), batch), tags) for crf, path in pairs])

    def emissions(self, batch: FeatureBatch) -> Tensor:
        return padded(_mean([path(batch) for path in self.paths.values()]), batch)

    def for_tagging(self) -> Callable[..., Tensor]:
        if self.spec.has_features or not next(self.parameters()).is_cpu:
            return self.score
        return Fused(dict(self.paths.items()), self.vocabularies, self.score)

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


def _features(spec: Spec) -> tuple[str, ...]:
    built_in = WIDE_FEATURES * spec.architecture.wide + DEEP_FEATURES * spec.architecture.deep
    return built_in + (OWN,) * spec.has_features


def _vocabularies(spec: Spec, sentences: Sentences, features: Features) -> dict[str, Vocabulary]:
    text, vocabularies = Text(countable(sentences)), {}
    limit = _MAX_WEIGHTS // len(spec.labels)
    for name in _features(spec):
        if name == OWN:
            vocabularies[name] = own_vocabulary(features, limit)
        else:
            vocabularies[name] = text.vocabulary(name, None if name in DEEP_FEATURES else limit)
    return vocabularies


def _stored_name(name: str) -> str:
    """On the disk, each direction of the recurrent layer is a layer of its own."""
    direction = "behind" if name.endswith("_reverse") else "ahead"
    return name.replace("recurrence", direction).removesuffix("_reverse")


def _widths(weights: dict[str, Tensor]) -> Widths:
    """A matrix that is missing or malformed gets the usual width, and then does not fit."""
    names = ("word.weight", "ngrams.weight", "shape.weight", "ahead.weight_hh_l0", "own.weight")
    matrices = [weights.get(f"paths.deep.{name}", torch.empty(0)) for name in names]
    pairs = zip(matrices, _WIDTHS, strict=True)
    return Widths(*(x.shape[1] if x.dim() == 2 and x.numel() else usual for x, usual in pairs))


def _total(parts: Sequence[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


def _mean(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else _total(parts) / len(parts)
