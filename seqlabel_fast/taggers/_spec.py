"""What a model is, and what a tagger needs of one. None of it takes PyTorch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast import schemes
from seqlabel_fast.segmentation import Cuts, Segmenter, Splitter

from ._features import Features, Vocabulary

if TYPE_CHECKING:
    from seqlabel_fast import Constraints

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

MAX_LABELS = 2000  # more are words by mistake, and would take hours


class Architecture(NamedTuple):
    wide: bool = False  # a weight for each sparse feature and tag
    encoder: bool = False  # a pretrained transformer
    recurrence: Literal["rnn", "bilstm"] | None = None  # over the encoder, or else over embeddings
    crf: bool = False

    @property
    def deep(self) -> bool:
        """Whether it has embeddings of its own."""
        return self.recurrence is not None and not self.encoder


_ARCHITECTURES = {
    "crf": Architecture(wide=True, crf=True),
    "rnn": Architecture(recurrence="rnn"),
    "bilstm": Architecture(recurrence="bilstm"),
    "bilstm-crf": Architecture(wide=True, recurrence="bilstm", crf=True),
    "bert": Architecture(encoder=True),
    "bert-crf": Architecture(encoder=True, crf=True),
    "bert-bilstm-crf": Architecture(encoder=True, recurrence="bilstm", crf=True),
}
MODELS = tuple(_ARCHITECTURES)


def architecture_of(name: str) -> Architecture:
    if name not in MODELS:
        raise ValueError(f"unknown model {name!r:.60}: expected one of {', '.join(MODELS)}")
    return _ARCHITECTURES[name]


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
    temperature: float = 1.0  # by which all scores are divided for confidences
    # Whether release 0.1.0 saved it, which kept rare words, and labels that no path can hold.
    is_from_0_1: bool = field(default=False, compare=False)

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.name)

    @cached_property
    def label_set(self) -> schemes.LabelSet:
        """Raises `LabelError` if the labels do not fit the scheme."""
        scheme = self.scheme and schemes.detect_scheme(self.labels, self.scheme)
        return schemes.LabelSet(self.labels, scheme)

    def ids_of(self, labels: Sequence[str]) -> Indices:
        return np.array(list(map(self.labels.index, labels)))

    def allowed(self) -> schemes.Moves | None:
        if not self.is_from_0_1:
            self.label_set.check_usable()
        return self.label_set.moves() if self.scheme else None

    def constraints(self) -> "Constraints | None":
        from seqlabel_fast import Constraints

        return Constraints(*allowed) if (allowed := self.allowed()) else None

    def segmenter(self) -> Segmenter:
        if self.segmentation is not None:
            return Segmenter.from_json(self.segmentation)
        return Segmenter(unit="characters" if self.by_character else "words")


class Located(NamedTuple):
    """The N words of S sentences where they lie in raw texts, with no string for each."""

    texts: list[str]
    owners: Indices  # (S,) the text of each sentence
    lengths: Indices  # (S,)
    starts: Indices  # (N,)
    ends: Indices  # (N,)

    def strings(self) -> list[list[str]]:
        offsets = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [
            [self.texts[owner][start:end] for start, end in islice(offsets, length)]
            for owner, length in zip(self.owners.tolist(), self.lengths.tolist(), strict=True)
        ]


class Block(NamedTuple):
    """Sentences that are scored and decoded together. Any of them may be empty."""

    lengths: Indices
    words: list[list[str]] | Located
    features: Features = ()  # if the model has any


class Emitter(ABC):
    """What a `Tagger` needs of a model."""

    spec: Spec
    vocabularies: Mapping[str, Vocabulary]  # unless it has an encoder
    block_tokens: int  # how many it scores best at a time
    thread_tokens: float = math.inf  # the fewest that are worth a thread

    def check_entities(self) -> None:  # noqa: B027
        """Raise `ValueError` if it cannot tell which of its tags mark entities."""

    def cut(
        self,
        segmenter: Segmenter,
        texts: Sequence[str],
        split_words: Splitter | None,
        split_sentences: Splitter | None,
    ) -> Cuts:
        """Raw texts as sentences of tokens that it can score."""
        return segmenter.cut(texts, split_words=split_words, split_sentences=split_sentences)

    @abstractmethod
    def emit(self, block: Block) -> Floats:
        """The (N, K) emissions of the block's tokens, in their order."""

    @abstractmethod
    def chain(self) -> Sequence[Floats] | None:
        """The (K, K) transitions and those at the start and the end, if it has a CRF."""
