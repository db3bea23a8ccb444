"""What the trainer, the tagger and the folder need of a model."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from seqlabel_fast import CRF, Constraints, schemes
from seqlabel_fast.segmentation import Offsets, Segmenter

from .._features import Features, Sentences
from .architectures import Architecture, architecture_of

MAX_LABELS = 2000  # more are words by mistake, and would take hours


@dataclass(frozen=True)
class Spec:
    """A model's name and its labels in order of their ids. Plain tags have no scheme."""

    name: str
    labels: tuple[str, ...]
    scheme: str | None
    by_character: bool = False  # whether the tokens that it learnt from were characters
    has_features: bool = False  # whether they came with users' own features
    feature_columns: tuple[str, ...] = ()  # the columns of a file that those were read from
    segmentation: Mapping[str, Any] | None = None  # how raw text is cut for it, as JSON data
    # Whether release 0.1.0 saved it, which kept rare words, and labels that no path can hold.
    is_from_0_1: bool = field(default=False, compare=False)

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.name)

    @cached_property
    def label_set(self) -> schemes.LabelSet:
        return schemes.LabelSet(
            self.labels, self.scheme and schemes.detect_scheme(self.labels, self.scheme)
        )

    def ids_of(self, labels: Sequence[str]) -> Tensor:
        return torch.tensor(list(map(self.labels.index, labels)))

    def constraints(self) -> Constraints | None:
        if not self.is_from_0_1:
            self.label_set.check_usable()
        return Constraints(*self.label_set.moves()) if self.scheme else None

    def segmenter(self) -> Segmenter:
        if self.segmentation is not None:
            return Segmenter.from_json(self.segmentation)
        return Segmenter(unit="characters" if self.by_character else "words")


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


class Scorer(nn.Module, ABC):
    """Scores the tags of B sentences, each of at least one token and right-padded to T tokens."""

    tagging_tokens = 2048  # in a batch, with its padding

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def check_entities(self) -> None:
        """Raise `ValueError` if it cannot tell which of its tags mark entities."""

    def regroup(self, text: str, tokens: list[Offsets]) -> list[Offsets]:
        """The tokens of a sentence of raw text, with any made one that it cannot score apart."""
        return tokens

    def check(self, features: Features) -> None:
        """Raise `ValueError` for users' features that it could score only blindly."""

    @abstractmethod
    def score(self, sentences: Sentences) -> Tensor:
        """(B, T, K) emissions, a row a token; anything at all past a sentence's end."""

    @abstractmethod
    def transitions(self) -> Transitions | None:
        """Those to decode with, or None if the emissions are each token's logits."""

    def for_tagging(self) -> Callable[..., Tensor]:
        """`score` or a quicker way to it, in evaluation mode and without gradients."""
        return self.score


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


@torch.no_grad()
def inherit_by_tag(new: nn.Module, old: nn.Module, tags: Tensor) -> None:
    """For a last layer or a CRF. `tags` has the new id of each old tag."""
    for name, weight in new.named_parameters():
        weight[(tags[:, None], tags) if name == "transitions" else tags] = getattr(old, name)
