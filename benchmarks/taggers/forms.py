"""The forms of one tagger that are timed against each other."""

import copy
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import seqlabel_fast as sf
from benchmarks.results import OURS
from benchmarks.taggers.usual import usual_paths
from seqlabel_fast._inputs import IGNORED_TAG
from seqlabel_fast.taggers._features import Sentences
from seqlabel_fast.taggers._models import Model
from seqlabel_fast.taggers._models.model import tagging_batches
from seqlabel_fast.taggers._models.network import Network
from seqlabel_fast.taggers._models.tables import Encoded
from seqlabel_fast.taggers._tagger import tagger_of
from seqlabel_fast.taggers._training.distributed import Processes
from seqlabel_fast.taggers._training.examples import Examples
from seqlabel_fast.taggers._training.trainer import Learner

USUAL, SWAPPED, SPARSE = "usual", "loss swapped", "usual, sparse"
SPARSE_SWAPPED, OUR_FEATURES = "sparse, loss swapped", "usual, our C++ features"
_BATCH_TOKENS = 2048  # in tagging; larger batches slow these forms down


class Form(Protocol):
    def loss(self, batch: Sequence[int]) -> Tensor:
        """Summed over tokens, without dropout."""

    def learn(self, batch: Sequence[int]) -> Tensor: ...

    def tag(self, sentences: Sentences) -> list[list[str]]: ...


# How each differs from the usual form. A transformer has only the first two.
USUAL_FORMS = {
    USUAL: {},
    SWAPPED: {"swapped": True},
    SPARSE: {"sparse": True},
    SPARSE_SWAPPED: {"sparse": True, "swapped": True},
    OUR_FEATURES: {"our_features": True},
}


def make_forms(
    model: Model, examples: Examples, device: torch.device, names: Sequence[str]
) -> dict[str, Form]:
    """Ours and the named ones, all from the model's present weights."""
    model.to(device)
    forms = {name: Usual(model, examples, device, **USUAL_FORMS[name]) for name in names}
    return {OURS: Ours(model, examples, device), **forms}


class Ours:
    """What `train` and `Tagger` run."""

    def __init__(self, model: Model, examples: Examples, device: torch.device) -> None:
        self._learner = Learner(model, examples, model.recipe, Processes(device))
        self._tagger = tagger_of(model)

    def loss(self, batch: Sequence[int]) -> Tensor:
        self._learner.model.eval()
        # cuDNN differentiates a recurrent layer only in training mode.
        with torch.backends.cudnn.flags(enabled=False):
            return self._learner.backward(batch)

    def learn(self, batch: Sequence[int]) -> Tensor:
        self._learner.model.train()
        return self._learner.step(batch, 0.5)

    def tag(self, sentences: Sentences) -> list[list[str]]:
        if self._learner.model.training:
            self._learner.model.eval()
        return self._tagger.tag(sentences)


class Usual:
    """pytorch-crf or torch's cross-entropy, plain Adam, and the same features from NumPy."""

    def __init__(
        self,
        model: Model,
        examples: Examples,
        device: torch.device,
        *,
        swapped: bool = False,
        sparse: bool = False,
        our_features: bool = False,
    ) -> None:
        import torchcrf

        self._model, self._device, self._our_features = model, device, our_features
        self._paths = usual_paths(model, sparse=sparse).to(device)
        self._cross_entropy = sf.cross_entropy if swapped else nn.functional.cross_entropy
        self._crfs = nn.ModuleList()
        for ours in (x for x in model.modules() if isinstance(x, sf.CRF)):
            crf = (sf.CRF if swapped else torchcrf.CRF)(ours.num_tags, batch_first=True)
            crf.load_state_dict(ours.state_dict())
            self._crfs.append(crf.to(device))
        if self._crfs:
            self._decoder = copy.deepcopy(self._crfs[0])
            names = ("transitions", "start_transitions", "end_transitions")
            self._decoder.load_state_dict(dict(zip(names, model.transitions() or (), strict=True)))
        self._encoded = self._encode(examples.tokens)
        ids = {label: id_ for id_, label in enumerate(model.spec.labels)}
        self._tags = [torch.tensor([ids[tag] for tag in tags]) for tags in examples.tags]
        self._optimizers = self._make_optimizers(sparse)

    def _encode(self, sentences: Sentences) -> object:
        if self._our_features or not isinstance(self._model, Network):
            return self._model.encode(sentences)
        return Encoded(sentences, self._model.vocabularies, kernels=None)

    def _make_optimizers(self, sparse: bool) -> list[torch.optim.Optimizer]:
        rate = self._model.recipe.learning_rate
        weights = [*self._paths.parameters(), *self._crfs.parameters()]
        tables = {x.weight for x in self._paths.modules() if getattr(x, "sparse", False)}
        self._dense = [x for x in weights if x not in tables]
        if not sparse:
            return [torch.optim.Adam(weights, rate)]
        return [
            torch.optim.Adam(self._dense, rate, fused=True),
            torch.optim.Adagrad([x for x in weights if x in tables], 0.1),
        ]

    def loss(self, batch: Sequence[int]) -> Tensor:
        self._paths.eval()
        return self._loss(batch).detach()

    def learn(self, batch: Sequence[int]) -> Tensor:
        self._paths.train()
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss = self._loss(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self._dense, self._model.recipe.max_norm)
        with torch.sparse.check_sparse_tensor_invariants(False):
            for optimizer in self._optimizers:
                optimizer.step()
        return loss.detach()

    def _loss(self, batch: Sequence[int]) -> Tensor:
        rows = [self._tags[index] for index in batch]
        tags = pad_sequence(rows, batch_first=True, padding_value=IGNORED_TAG).to(self._device)
        inputs, lengths = self._model.collate(self._encoded, batch), torch.tensor([*map(len, rows)])
        emissions = [path(inputs, lengths) for path in self._paths]
        if not self._crfs:
            return self._cross_entropy(emissions[0].flatten(0, 1), tags.flatten(), reduction="sum")
        pairs = zip(self._crfs, emissions, strict=True)
        return -torch.stack(
            [crf(x, tags.clamp(min=0), tags != IGNORED_TAG) for crf, x in pairs]
        ).sum()

    @torch.inference_mode()
    def tag(self, sentences: Sentences) -> list[list[str]]:
        if self._paths.training:
            self._paths.eval()
        labels, encoded = self._model.spec.labels, self._encode(sentences)
        found: list[list[str]] = [[] for _ in sentences]
        for batch in tagging_batches([*map(len, sentences)], _BATCH_TOKENS):
            inputs = self._model.collate(encoded, batch)
            lengths = torch.tensor([len(sentences[index]) for index in batch])
            emissions = sum(path(inputs, lengths) for path in self._paths) / len(self._paths)
            if self._crfs:
                mask = torch.arange(emissions.shape[1]) < lengths[:, None]
                paths = self._decoder.decode(emissions, mask.to(self._device))
            else:
                paths = emissions.argmax(2).tolist()
            for index, path in zip(batch, paths, strict=True):
                found[index] = [labels[tag] for tag in path[: len(sentences[index])]]
        return found
