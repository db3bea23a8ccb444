"""Somebody's fine-tuned token classifier, with the scheme that its labels and its answers show."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqlabel_fast import hf, schemes
from seqlabel_fast._inputs import warn
from seqlabel_fast.segmentation import Cuts, Segmenter, Splitter

from .._features import Sentences
from .model import Scorer, Spec, Transitions
from .readings import SCHEMES_THAT_CLOSE, Closing, Opening, Reading, mask_of, never_opened

_UNNAMED = re.compile(r"(LABEL_)?\d+")
# A model that learnt IOB1 opens an entity with I this many times as readily as with B, at least.
_IOB1_ODDS = 10
_PROBE = (
    "Maria Santos flew from Berlin to Tokyo with Lufthansa on Monday .",
    "Google and the United Nations gave Kenya aspirin against malaria , said Li Wei .",
)
_PROBE_SENTENCES, _PROBE_LENGTH = 8, 12  # more, of the model's own words


class Pretrained(Scorer):
    tagging_tokens = 8192  # the classifier groups these again, by their number of subwords

    def __init__(
        self, name: str, labels: Sequence[str] | None, scheme: str | None, options: dict[str, Any]
    ) -> None:
        options = dict(options)
        crf_over = options.pop("crf_over", None)
        classifier = hf.WordClassifier(name, options).eval()
        labels = _labels(classifier.labels, labels, name)
        super().__init__(Spec(name, labels, _scheme(labels, scheme, name)))
        self.classifier = classifier
        classifier.place_crf(crf_over, self._split_words)
        if scheme is None and self.spec.scheme == "BIO" and self._has_learnt_iob1():
            self.spec = replace(self.spec, scheme="IOB1")
        self._reading = self._choose_reading()
        self.spec = replace(self.spec, labels=tuple(self._reading.labels))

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
        cuts = super().cut(segmenter, texts, split_words, split_sentences)
        if split_words:
            return cuts
        pairs = zip(texts, cuts.to_lists(), strict=True)
        return Cuts.of([[self.classifier.regroup(text, x) for x in each] for text, each in pairs])

    def score(self, sentences: Sentences) -> Tensor:
        return self._reading.emissions(self.classifier, sentences)

    def transitions(self) -> Transitions | None:
        found = self._reading.transitions(self._own_transitions())
        device = self.classifier.network.device
        return None if found is None else Transitions(*(x.to(device) for x in found))

    def _choose_reading(self) -> Reading:
        labels, scheme = self.spec.labels, self.spec.scheme
        if scheme == "BIO" and never_opened(labels):
            return Opening(labels)
        if scheme not in SCHEMES_THAT_CLOSE:
            return Reading(labels)
        if getattr(self.classifier.crf, "constraints", None) is None:  # or it was trained so
            with _advice_on_labels(self.spec.name):
                schemes.allowed_moves(labels, scheme)  # refuses a label that no path can hold
        return Reading(labels) if self.classifier.is_ours else Closing(labels, scheme)

    def _own_transitions(self) -> Transitions | None:
        """Those of the model's CRF, in which a move that its constraints forbid scores -inf."""
        if (crf := self.classifier.crf) is None:
            return None
        if (allowed := crf.constraints) is None:
            return Transitions.of(crf)
        pairs = zip(
            Transitions.of(crf), (allowed.transitions, allowed.start, allowed.end), strict=True
        )
        return Transitions(*(x.where(may.to(x.device), -math.inf) for x, may in pairs))

    @torch.inference_mode()
    def _has_learnt_iob1(self) -> bool:
        """IOB1 has the labels of BIO. Only the tag with which a model opens entities tells them."""
        sentences = [*map(str.split, _PROBE), *self._own_words()]
        scores, crf = self.classifier(sentences), self.classifier.crf
        mask = mask_of(sentences, scores)
        chances = (
            scores.softmax(2) * mask[..., None] if crf is None else crf.marginals(scores, mask)
        )
        labels = self.spec.labels
        begins, insides = (
            [tag for tag, x in enumerate(labels) if schemes.has_prefix(x) and x[0] == prefix]
            for prefix in "BI"
        )
        after_outside = pad(1 - chances[:, :-1, begins + insides].sum(2), (1, 0), value=1)
        openings = (chances * after_outside[..., None]).sum((0, 1))
        # A type with no B is usual in IOB1, where no two of its entities may ever have touched.
        odds = 1 if never_opened(labels) else _IOB1_ODDS
        return bool(openings[insides].sum() > odds * openings[begins].sum())

    def _split_words(self) -> list[list[str]]:
        """Sentences in which every other word is made of two, and so has several subwords."""
        joined = (
            [word + following * (at % 2) for at, (word, following) in enumerate(pairwise(words))]
            for words in self._own_words()
        )
        return [*map(str.split, _PROBE), *filter(None, joined)]

    def _own_words(self) -> list[list[str]]:
        """A vocabulary holds names in its model's language and field, which `_PROBE` may not."""
        tokenizer, count = self.classifier.tokenizer, _PROBE_SENTENCES * _PROBE_LENGTH
        ids = range(0, len(tokenizer), max(1, len(tokenizer) // (4 * count)))
        words = [x for x in (str(tokenizer.decode([id_])).strip() for id_ in ids) if x.isalpha()]
        words = words[:: max(1, len(words) // count)][:count]
        return [words[at::_PROBE_SENTENCES] for at in range(min(len(words), _PROBE_SENTENCES))]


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


@contextmanager
def _advice_on_labels(name: str) -> Iterator[None]:
    try:
        yield
    except schemes.LabelError as error:
        advice = "`labels=` renames a model's labels in the order of their ids"
        raise schemes.LabelError(f"{name}: {error}; {advice}", error.labels) from None


def _scheme(labels: tuple[str, ...], named: str | None, name: str) -> str | None:
    # transformers settles that O, PER and LOC are IO: it joins a run of one label.
    is_io = schemes.may_be_io(labels) and not any(map(schemes.has_prefix, labels))
    with _advice_on_labels(name):
        named = named or ("IO" if is_io and not _are_unnamed(labels) else None)
        is_plain = named is None and schemes.may_be_io(labels)
        return schemes.LabelSet.resolve(labels, named, raw=is_plain).scheme
