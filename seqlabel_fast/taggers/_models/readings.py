"""How the scores of a token classifier's K labels, for subwords, become K' emissions for words."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqlabel_fast import CRF, Constraints, functional, schemes

from .model import Transitions

SCHEMES_THAT_CLOSE = ("BIOES", "BILOU", "BMES", "BIS")
# Last subwords are read where that makes the legal paths this many times as probable. Beyond two,
# the paths that first subwords alone would lose outweigh all those that they keep.
_ODDS = 2


class Reading:
    """A word has the scores of its first subword, with two exceptions that may add labels.

    In BIO, an `I-X` with no `B-X` gains one, which stands for it wherever it opens a span.

    In BIOES, a model that labels every subword gives `B I E` to one split word, whose tag is `S`.
    So with `closes`, a word may take its closing from its last subword. Other models say anything
    there, but a sentence tells the two apart: read wrongly, its probability lies on illegal paths.
    """

    def __init__(self, labels: Sequence[str], scheme: str | None, *, closes: bool) -> None:
        self._scheme, self._unopened = scheme, never_opened(labels) if scheme == "BIO" else []
        # For each label, the model's own tags whose transitions lead into it and out of it.
        tags = {label: (tag, tag) for tag, label in enumerate(labels)}
        tags |= {"B" + labels[tag][1:]: (tag, tag) for tag in self._unopened}
        self._closings = []  # an open tag, what it becomes, and the last subword's tag for that
        for tag, label in enumerate(labels if closes else ()):
            inside = "I" + label[1:]
            closer = schemes.convert([label, inside], str(scheme))[-1]
            closed = schemes.convert([label], str(scheme))[0] if label[:1] == "B" else closer
            if schemes.continues(label, inside) and closer in labels and closed != label:
                tags.setdefault(closed, (tag, labels.index(closer)))  # if all its words are split
                self._closings.append((tag, list(tags).index(closed), labels.index(closer)))
        self.labels = tuple(tags)
        self._entering, self._leaving = map(list, zip(*tags.values(), strict=True))
        self._legal = Constraints.from_labels(self.labels, scheme) if self._closings else None

    def emissions(self, first: Tensor, last: Tensor, mask: Tensor) -> Tensor:
        """From a word's (B, T, K) scores at its first subword and probabilities at its last."""
        if not self._closings:
            return first[..., self._entering]
        opens, closed, closers = map(list, zip(*self._closings, strict=True))
        size = len(self.labels)
        by_first = pad(first.log_softmax(2), (0, size - first.shape[2]), value=-math.inf)
        # Short of certainty, so that a path stays legal whatever the next word is.
        closes = last[..., closers].clamp(max=1 - torch.finfo(last.dtype).eps)
        by_both = by_first.clone()
        by_both[..., closed] = by_first[..., closed].logaddexp(by_first[..., opens] + closes.log())
        if self._scheme != "BIS":  # whose last tag is that of a middle, so a span may go on
            by_both[..., opens] = by_first[..., opens] + (-closes).log1p()
        free = first.new_zeros(size, size)
        both, alone = (
            functional.crf_log_partition(x, free, mask=mask, constraints=self._legal)
            for x in (by_both, by_first)
        )
        return by_both.where((both - alone)[:, None, None] > math.log(_ODDS), by_first)

    def transitions(self, crf: CRF | None, device: torch.device) -> Transitions:
        """Those of the model's CRF, or else zero. They are -inf where its constraints forbid."""
        size = len(self.labels)
        free = torch.zeros(size, size), *torch.zeros(2, size)
        steps, start, end = free if crf is None else Transitions.of(crf)
        if crf is not None and (legal := crf.constraints) is not None:
            pairs = (steps, legal.transitions), (start, legal.start), (end, legal.end)
            steps, start, end = (x.cpu().where(allowed, -math.inf) for x, allowed in pairs)
        steps = steps[self._leaving][:, self._entering]
        for new, tag in enumerate(self._unopened, size - len(self._unopened)):
            steps[[new, tag], new] = -math.inf
        found = steps, start[self._entering], end[self._leaving]
        return Transitions(*(x.to(device) for x in found))


def never_opened(labels: Sequence[str]) -> list[int]:
    """The tags of each `I-X` that has no `B-X`."""
    kinds = {schemes.type_of(x) for x in labels if schemes.has_prefix(x) and x[0] == "B"}
    insides = (tag for tag, x in enumerate(labels) if schemes.has_prefix(x) and x[0] == "I")
    return [tag for tag in insides if schemes.type_of(labels[tag]) not in kinds]
