"""The models that PyTorch runs: what a tagger and the trainer need of them."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from seqlabel_fast import CRF

from .._devices import tagging_defaults, yielding_threads
from .._features import Features, Sentences
from .._spec import Block, Emitter, Floats, Indices, Located, Spec

_MANY_TOKENS = 5_000  # which take long enough to hide the start of a few threads
# Padded tokens for each sentence that a batch may hold. Longer sentences make smaller batches.
_TOKENS_A_SENTENCE = 256
# Lengths are blurred by this share before sorting, so that batches differ between epochs.
_BLUR = 0.1


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a model is trained. Users may change the first four."""

    epochs: int
    batch_size: int  # sentences a step, over all processes
    learning_rate: float
    patience: int  # epochs without a better development score before training stops
    reduction: Literal["sum", "token_mean"]  # over the tokens of all processes
    max_norm: float  # of the gradient
    averaged: bool  # whether the model kept is a running average of the weights


class Transitions(NamedTuple):
    steps: Tensor  # (K, K)
    start: Tensor  # (K,)
    end: Tensor  # (K,)

    @classmethod
    def of(cls, crf: CRF) -> "Transitions":
        return cls(crf.transitions, crf.start_transitions, crf.end_transitions)


class Scorer(nn.Module, Emitter):
    """Scores the tags of B sentences, each of at least one token and right-padded to T tokens."""

    block_tokens = 65_536  # enough to find sentences of like length for each batch
    tagging_tokens = 2048  # in a batch, with its padding

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @abstractmethod
    def score(self, sentences: Sentences) -> Tensor:
        """(B, T, K) emissions, a row a token; anything at all past a sentence's end."""

    @abstractmethod
    def transitions(self) -> Transitions | None:
        """Those to decode with, or None if the emissions are each token's logits."""

    def for_tagging(self) -> Emitter:
        """Itself, or a quicker form that shares its weights."""
        return self.eval()

    def emit(self, block: Block) -> Floats:
        words = block.words.strings() if isinstance(block.words, Located) else block.words
        columns: Any = [words, block.features] if self.spec.has_features else [words]
        lengths, firsts = block.lengths.tolist(), (block.lengths.cumsum() - block.lengths).tolist()
        emissions = np.empty((sum(lengths), len(self.spec.labels)), np.float32)
        threads = yielding_threads() if len(emissions) >= _MANY_TOKENS else nullcontext()
        with torch.inference_mode(), tagging_defaults(next(self.parameters()).device), threads:
            for batch in tagging_batches(lengths, self.tagging_tokens):
                scores = self.score(*([column[i] for i in batch] for column in columns))
                for i, rows in zip(batch, as_array(scores), strict=True):
                    emissions[firsts[i] : firsts[i] + lengths[i]] = rows[: lengths[i]]
        return emissions

    def chain(self) -> list[Floats] | None:
        with torch.no_grad(), tagging_defaults(next(self.parameters()).device):
            return list(map(as_array, self.transitions() or ())) or None


class Model(Scorer):
    """A scorer that can be trained, and kept in a folder.

    Where its spec `has_features`, those come beside the sentences, and are otherwise empty.
    """

    recipe: ClassVar[Recipe]

    @classmethod
    @abstractmethod
    def create(
        cls, spec: Spec, sentences: Sentences, pretrained: str | None, features: Features = ()
    ) -> "Model":
        """An untrained model for these sentences, on a pretrained encoder or word vectors."""

    @classmethod
    @abstractmethod
    def load(cls, spec: Spec, folder: Path) -> "Model":
        """What `save` wrote, on the CPU. Raises `ValueError` if the files do not fit `spec`."""

    @abstractmethod
    def grown(self, spec: Spec, sentences: Sentences, features: Features = ()) -> "Model":
        """A model that knows what this one does, with room for new labels and words."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the weights and all else that `load` needs into an empty folder."""

    def weights(self) -> dict[str, Tensor]:
        """The parameters, under their names in files."""
        return dict(self.named_parameters())

    @abstractmethod
    def encode(self, sentences: Sentences, features: Features = ()) -> Any:
        """The work on the text that can be done once for all epochs."""

    def as_seen(self, sentences: Sentences, features: Features = ()) -> list[bytes]:
        """All that the model can tell of the sentences. A digest of more could be guessed at."""
        return [json.dumps(sentences).encode()]

    @abstractmethod
    def collate(self, encoded: Any, indices: Sequence[int]) -> Any:
        """A batch of those encoded sentences, in that order, on the model's device."""

    @abstractmethod
    def emissions(self, batch: Any) -> Tensor:
        """What `score` gives, for such a batch."""

    def score(self, sentences: Sentences, features: Features = ()) -> Tensor:
        return self.emissions(self.collate(self.encode(sentences, features), range(len(sentences))))

    @abstractmethod
    def forward(self, batch: Any, tags: Tensor) -> Tensor:
        """The loss of (B, T) tags, summed over tokens. It must reach every trained parameter."""

    @abstractmethod
    def optimizers(self, learning_rate: float) -> list[Optimizer]:
        """Made once the model is on its device. Their state may hold only tensors."""

    def schedule(self, progress: float) -> float:
        """The factor on all learning rates, as `progress` goes from 0 to 1 over the run."""
        return 1.0


def training_batches(lengths: Sequence[int], size: int, seed: Sequence[int]) -> list[list[int]]:
    """Every sentence once, among others of like length, in an order that the seed decides."""
    rng = np.random.default_rng(seed)
    order = np.argsort(lengths * rng.uniform(1, 1 + _BLUR, len(lengths)), kind="stable")
    batches = list(_grouped(order.tolist(), lengths, size, size * _TOKENS_A_SENTENCE))
    return [batches[index] for index in rng.permutation(len(batches))]


def tagging_batches(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Every sentence that is not empty, shortest first."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    return _grouped(order[lengths.count(0) :], lengths, max_tokens, max_tokens)


def _grouped(
    order: Iterable[int], lengths: Sequence[int], max_size: int, max_tokens: int
) -> Iterator[list[int]]:
    batch: list[int] = []
    longest = 0
    for index in order:
        longest = max(longest, lengths[index])
        if batch and (len(batch) == max_size or (len(batch) + 1) * longest > max_tokens):
            yield batch
            batch, longest = [], lengths[index]
        batch.append(index)
    if batch:
        yield batch


def as_array(values: Tensor) -> Floats:
    """In float32 on the CPU, and then in the same memory."""
    return values.detach().cpu().float().numpy()


@torch.no_grad()
def inherit_by_tag(new: nn.Module, old: nn.Module, tags: Indices) -> None:
    """For a last layer or a CRF. `tags` has the new id of each old tag."""
    for name, weight in new.named_parameters():
        weight[(tags[:, None], tags) if name == "transitions" else tags] = getattr(old, name)
