"""Somebody's fine-tuned token classifier, with the scheme that its labels and its answers show."""

import math
import re
from collections.abc import Sequence
from functools import partial
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqlabel_fast import CRF, Constraints, functional, hf, schemes
from seqlabel_fast._inputs import warn
from seqlabel_fast.segmentation import Cuts, Segmenter, Splitter

from .._features import Sentences
from .model import Scorer, Spec, Transitions

_UNNAMED = re.compile(r"(LABEL_)?\d+")
_SCHEMES_THAT_CLOSE = ("BIOES", "BILOU", "BMES", "BIS")
# Last subwords are read where that makes the legal paths this many times as probable. Beyond two,
# the paths that first subwords alone would lose outweigh all those that they keep.
_CLOSING_ODDS = 2
# A model that learnt IOB1 opens an entity with I this many times as readily as with B, at least.
_IOB1_ODDS = 10
_PROBE = (
    "Maria Santos flew from Berlin to Tokyo with Lufthansa on Monday .",
    "Google and the United Nations gave Kenya aspirin against malaria , said Li Wei .",
)
_PROBE_SENTENCES, _PROBE_WORDS = 8, 96  # more, of the model's own words


class Pretrained(Scorer):
    tagging_tokens = 8192  # the classifier groups these again, by their number of subwords

    def __init__(
        self, name: str, labels: Sequence[str] | None, scheme: str | None, options: dict[str, Any]
    ) -> None:
        classifier = hf.WordClassifier(name, **options).eval()
        labels = _labels(classifier.labels, labels, name)
        try:
            found = _scheme(classifier, labels, scheme)
        except schemes.LabelError as error:
            advice = "`labels=` renames a model's labels in the order of their ids"
            raise schemes.LabelError(f"{name}: {error}; {advice}", error.labels) from None
        closes = found in _SCHEMES_THAT_CLOSE and not classifier.is_ours
        reading = _Reading(labels, found, closes=closes)
        super().__init__(Spec(name, reading.labels, found))
        self.classifier, self._reading = classifier, reading

    def check_entities(self) -> None:
        if _are_unnamed(self.spec.labels):
            raise ValueError(
                f"{self.spec.name} does not say which entities {schemes.listed(self.spec.labels)} "
                "mark; name them in the order of their ids with labels=, which in the commands is "
                "--model-labels"
            )

    def cut(
        self,
        segmenter: Segmenter,
        texts: Sequence[str],
        split_words: Splitter | None,
        split_sentences: Splitter | None,
    ) -> Cuts:
        if segmenter == self.spec.segmenter():  # or the user has replaced it
            split_sentences = split_sentences or self.classifier.split_sentences
            if split_words is None:
                return self.classifier.cut(texts, split_sentences)
        return super().cut(segmenter, texts, split_words, split_sentences)

    def score(self, sentences: Sentences) -> Tensor:
        firsts, lasts, mask = self.classifier(sentences)
        found, *others = map(self._reading.emissions, firsts, lasts, [mask] * len(firsts))
        if others:
            self._check_agreement(sentences, found, others, mask)
        return found

    def transitions(self) -> Transitions | None:
        crf, device = self.classifier.crf, self.classifier.network.device
        return self._reading.transitions(crf, device) if crf or self.spec.scheme else None

    def _check_agreement(
        self, sentences: Sentences, of_words: Tensor, others: list[Tensor], mask: Tensor
    ) -> None:
        """Tags that every reading gives are right wherever the CRF ran. In `others` it has run."""
        decode = partial(functional.crf_decode, mask=mask, constraints=self.spec.constraints())
        paths = decode(of_words, *self._reading.transitions(self.classifier.crf, mask.device))
        free = self._reading.transitions(None, mask.device)
        for other in others:
            for words, path, rival in zip(sentences, paths, decode(other, *free), strict=True):
                if path != rival:
                    raise ValueError(
                        f"{self.spec.name} does not record over which positions its CRF ran, and "
                        f"the tags of {shorten(' '.join(words), 60)!r} depend on that. Pass the "
                        'mask that it was trained with: `crf_over="all"` for the attention_mask, '
                        '`crf_over="subwords"` for that without the special tokens, or '
                        '`crf_over="words"` for first subwords'
                    )


class _Reading:
    """How the scores of a model's K labels, for subwords, become K' emissions for words.

    A word has the scores of its first subword, with two exceptions that may add labels.

    In BIO, an `I-X` with no `B-X` gains one, which stands for it wherever it opens a span.

    In BIOES, a model that labels every subword gives `B I E` to one split word, whose tag is `S`.
    So with `closes`, a word may take its closing from its last subword. Other models say anything
    there, but a sentence tells the two apart: read wrongly, its probability lies on illegal paths.
    """

    def __init__(self, labels: Sequence[str], scheme: str | None, *, closes: bool) -> None:
        self._scheme, self._unopened = scheme, _never_opened(labels) if scheme == "BIO" else []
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
        return by_both.where((both - alone)[:, None, None] > math.log(_CLOSING_ODDS), by_first)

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


def _never_opened(labels: Sequence[str]) -> list[int]:
    """The tags of each `I-X` that has no `B-X`."""
    kinds = {schemes.type_of(x) for x in labels if schemes.has_prefix(x) and x[0] == "B"}
    insides = (tag for tag, x in enumerate(labels) if schemes.has_prefix(x) and x[0] == "I")
    return [tag for tag in insides if schemes.type_of(labels[tag]) not in kinds]


def _scheme(classifier: hf.WordClassifier, labels: Sequence[str], named: str | None) -> str | None:
    if named is None and schemes.may_be_io(labels):
        if any(map(schemes.has_prefix, labels)) or _are_unnamed(labels):
            return None
        named = "IO"  # transformers joins a run of one label, which settles it for O, PER and LOC
    found = schemes.LabelSet.resolve(labels, named).scheme
    if found in _SCHEMES_THAT_CLOSE and getattr(classifier.crf, "constraints", None) is None:
        schemes.allowed_moves(labels, found)  # refuses a label that no path can hold
    is_in_doubt = named is None and found == "BIO"
    return "IOB1" if is_in_doubt and _has_learnt_iob1(classifier, labels) else found


@torch.inference_mode()
def _has_learnt_iob1(classifier: hf.WordClassifier, labels: Sequence[str]) -> bool:
    """IOB1 has the labels of BIO. Only the tag with which a model opens entities tells them."""
    # A vocabulary holds names in its model's language and field, which `_PROBE` may not.
    tokenizer = classifier.tokenizer
    ids = range(0, len(tokenizer), max(1, len(tokenizer) // (4 * _PROBE_WORDS)))
    words = [x for x in (str(tokenizer.decode([id_])).strip() for id_ in ids) if x.isalpha()]
    words = words[:: max(1, len(words) // _PROBE_WORDS)][:_PROBE_WORDS]
    own = filter(None, (words[at::_PROBE_SENTENCES] for at in range(_PROBE_SENTENCES)))
    (scores, *_), _, mask = classifier([*map(str.split, _PROBE), *own])
    crf = classifier.crf
    chances = scores.softmax(2) * mask[..., None] if crf is None else crf.marginals(scores, mask)
    begins, insides = (
        [tag for tag, x in enumerate(labels) if schemes.has_prefix(x) and x[0] == prefix]
        for prefix in "BI"
    )
    after_outside = pad(1 - chances[:, :-1, begins + insides].sum(2), (1, 0), value=1)
    openings = (chances * after_outside[..., None]).sum((0, 1))
    # A type with no B is usual in IOB1, where no two of its entities may ever have touched.
    odds = 1 if _never_opened(labels) else _IOB1_ODDS
    return bool(openings[insides].sum() > odds * openings[begins].sum())


def _are_unnamed(labels: Sequence[str]) -> bool:
    others = set(labels) - {"O"}
    return bool(others) and all(map(_UNNAMED.fullmatch, others))


def _labels(own: list[str], given: Sequence[str] | None, name: str) -> tuple[str, ...]:
    if given is not None:
        schemes.check_label_list(given)
        if len(given) != len(own):
            raise ValueError(f"expected a name for each of {len(own)} labels, got {len(given)}")
        return tuple(given)
    if _are_unnamed(own):
        warn(
            f"{name} was saved without the names of its {len(own)} labels, so its tags are "
            "only numbers; name them in the order of their ids with `labels=`"
        )
    return tuple(own)
