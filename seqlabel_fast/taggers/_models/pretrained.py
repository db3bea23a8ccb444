"""Somebody's fine-tuned token classifier, with the scheme that its labels and its answers show."""

import re
from collections.abc import Sequence
from functools import partial
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqlabel_fast import functional, hf, schemes
from seqlabel_fast._inputs import warn
from seqlabel_fast.segmentation import Cuts, Segmenter, Splitter

from .._features import Sentences
from .model import Scorer, Spec, Transitions
from .readings import SCHEMES_THAT_CLOSE, Reading, never_opened

_UNNAMED = re.compile(r"(LABEL_)?\d+")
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
            # transformers settles that O, PER and LOC are IO: it joins a run of one label.
            is_bare = schemes.may_be_io(labels) and scheme is None
            is_io = is_bare and not (any(map(schemes.has_prefix, labels)) or _are_unnamed(labels))
            is_plain = is_bare and not is_io
            found = schemes.LabelSet.resolve(labels, "IO" if is_io else scheme, raw=is_plain).scheme
            closes = found in SCHEMES_THAT_CLOSE
            if closes and getattr(classifier.crf, "constraints", None) is None:  # or trained so
                schemes.allowed_moves(labels, found)  # refuses a label that no path can hold
        except schemes.LabelError as error:
            advice = "`labels=` renames a model's labels in the order of their ids"
            raise schemes.LabelError(f"{name}: {error}; {advice}", error.labels) from None
        if scheme is None and found == "BIO" and _has_learnt_iob1(classifier, labels):
            found = "IOB1"
        reading = Reading(labels, found, closes=closes and not classifier.is_ours)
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
            split_words = split_words or self.classifier.split_words
            split_sentences = split_sentences or self.classifier.split_sentences
        return super().cut(segmenter, texts, split_words, split_sentences)

    def score(self, sentences: Sentences) -> Tensor:
        firsts, lasts = self.classifier(sentences)
        mask = _mask(sentences, firsts[0])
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


@torch.inference_mode()
def _has_learnt_iob1(classifier: hf.WordClassifier, labels: Sequence[str]) -> bool:
    """IOB1 has the labels of BIO. Only the tag with which a model opens entities tells them."""
    # A vocabulary holds names in its model's language and field, which `_PROBE` may not.
    tokenizer = classifier.tokenizer
    ids = range(0, len(tokenizer), max(1, len(tokenizer) // (4 * _PROBE_WORDS)))
    words = [x for x in (str(tokenizer.decode([id_])).strip() for id_ in ids) if x.isalpha()]
    words = words[:: max(1, len(words) // _PROBE_WORDS)][:_PROBE_WORDS]
    own = filter(None, (words[at::_PROBE_SENTENCES] for at in range(_PROBE_SENTENCES)))
    sentences = [*map(str.split, _PROBE), *own]
    scores, crf = classifier(sentences)[0][0], classifier.crf
    mask = _mask(sentences, scores)
    chances = scores.softmax(2) * mask[..., None] if crf is None else crf.marginals(scores, mask)
    begins, insides = (
        [tag for tag, x in enumerate(labels) if schemes.has_prefix(x) and x[0] == prefix]
        for prefix in "BI"
    )
    after_outside = pad(1 - chances[:, :-1, begins + insides].sum(2), (1, 0), value=1)
    openings = (chances * after_outside[..., None]).sum((0, 1))
    # A type with no B is usual in IOB1, where no two of its entities may ever have touched.
    odds = 1 if never_opened(labels) else _IOB1_ODDS
    return bool(openings[insides].sum() > odds * openings[begins].sum())


def _mask(sentences: Sentences, scores: Tensor) -> Tensor:
    lengths = torch.tensor(list(map(len, sentences)))
    return (torch.arange(scores.shape[1]) < lengths[:, None]).to(scores.device)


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
