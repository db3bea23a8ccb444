"""How the scores of a token classifier's K labels, for subwords, become K' emissions for words.

K' is more than K where a word needs a label that the model lacks.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqlabel_fast import Constraints, functional, hf, schemes

from .._features import Sentences
from .model import Transitions

SCHEMES_THAT_CLOSE = ("BIOES", "BILOU", "BMES", "BIS")
# Last subwords are read where that makes the legal paths this many times as probable. Beyond two,
# the paths that first subwords alone would lose outweigh all those that they keep.
_ODDS = 2


class Reading:
    """A word has the scores of its first subword."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        # For each label, the model's own tags whose transitions lead into it and out of it.
        self._entering, self._leaving = list(range(len(labels))), list(range(len(labels)))

    def emissions(self, classifier: hf.WordClassifier, sentences: Sentences) -> Tensor:
        return classifier(sentences)

    def transitions(self, own: Transitions | None) -> Transitions | None:
        if own is None:
            return None
        steps = own.steps[self._leaving][:, self._entering]
        return Transitions(steps, own.start[self._entering], own.end[self._leaving])

    def _add(self, label: str, *, entering: int, leaving: int) -> None:
        self.labels.append(label)
        self._entering.append(entering)
        self._leaving.append(leaving)


class Opening(Reading):
    """For BIO with an `I-X` but no `B-X`, which no legal path could hold.

    A new `B-X` has the scores of `I-X`, and stands for it wherever it opens a span.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(labels)
        for tag in never_opened(labels):
            self._add("B" + labels[tag][1:], entering=tag, leaving=tag)
        self._new = range(len(labels), len(self.labels))

    def emissions(self, classifier: hf.WordClassifier, sentences: Sentences) -> Tensor:
        return classifier(sentences)[..., self._entering]

    def transitions(self, own: Transitions | None) -> Transitions:
        num_tags = len(self.labels)
        free = Transitions(torch.zeros(num_tags, num_tags), *torch.zeros(2, num_tags))
        found = super().transitions(own) or free
        for tag in self._new:
            found.steps[[tag, self._entering[tag]], tag] = -math.inf
        return found


class Closing(Reading):
    """For a scheme that marks where spans close, as BIOES does.

    A model that labels every subword gives `B I E` to an entity of one split word, whose own tag is
    `S`. So a word takes its opening from its first subword and its closing from its last. Other
    models learnt from first subwords alone, and say anything at the rest. No file tells the two
    apart, but a sentence does: read wrongly, most of its probability lies on illegal paths.
    """

    def __init__(self, labels: Sequence[str], scheme: str) -> None:
        super().__init__(labels)
        # A word whose first subword is open is closed instead if its last subword is the closer.
        self._open, self._closed, self._closers = [], [], []
        for tag, label in enumerate(labels):
            inside = "I" + label[1:]
            closer = schemes.convert([label, inside], scheme)[-1]
            closed = schemes.convert([label], scheme)[0] if label[:1] == "B" else closer
            if not schemes.continues(label, inside) or closer not in labels or closed == label:
                continue
            if closed not in self.labels:  # a type whose words are all split, such as addresses
                self._add(closed, entering=tag, leaving=labels.index(closer))
            self._open.append(tag)
            self._closed.append(self.labels.index(closed))
            self._closers.append(labels.index(closer))
        self._constraints = Constraints.from_labels(self.labels, scheme)
        # In BIS a span's last tag is that of its middle, so only the next word shows which it is.
        self._closer_may_go_on = scheme == "BIS"

    def emissions(self, classifier: hf.WordClassifier, sentences: Sentences) -> Tensor:
        first, last = classifier.first_and_last(sentences)
        by_first = pad(
            first.log_softmax(2), (0, len(self.labels) - first.shape[2]), value=-math.inf
        )
        # Short of certainty, so that a path stays legal whatever the next word is.
        closes = last[..., self._closers].clamp(max=1 - torch.finfo(last.dtype).eps)
        opened, by_both = by_first[..., self._open], by_first.clone()
        by_both[..., self._closed] = by_first[..., self._closed].logaddexp(opened + closes.log())
        if not self._closer_may_go_on:
            by_both[..., self._open] = opened + (-closes).log1p()
        mask = mask_of(sentences, first)
        gain = self._log_legal(by_both, mask) - self._log_legal(by_first, mask)
        return by_both.where(gain[:, None, None] > math.log(_ODDS), by_first)

    def _log_legal(self, log_chances: Tensor, mask: Tensor) -> Tensor:
        free = log_chances.new_zeros(len(self.labels), len(self.labels))
        return functional.crf_log_partition(
            log_chances, free, mask=mask, constraints=self._constraints
        )


def never_opened(labels: Sequence[str]) -> list[int]:
    """The tags of each `I-X` that has no `B-X`."""
    kinds = {schemes.type_of(x) for x in labels if schemes.has_prefix(x) and x[0] == "B"}
    insides = (tag for tag, x in enumerate(labels) if schemes.has_prefix(x) and x[0] == "I")
    return [tag for tag in insides if schemes.type_of(labels[tag]) not in kinds]


def mask_of(sentences: Sentences, scores: Tensor) -> Tensor:
    lengths = torch.tensor(list(map(len, sentences)))
    return (torch.arange(scores.shape[1]) < lengths[:, None]).to(scores.device)
