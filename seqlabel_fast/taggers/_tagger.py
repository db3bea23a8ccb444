"""Tag sentences with a trained model."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from seqlabel_fast import functional, schemes
from seqlabel_fast.corpus import in_chunks
from seqlabel_fast.segmentation import Offsets, Splitter
from seqlabel_fast.taggers._annotation import annotations
from seqlabel_fast.taggers._batches import tagging_batches
from seqlabel_fast.taggers._devices import tagging_defaults, usable_device, yielding_threads
from seqlabel_fast.taggers._entities import RunProbability, entity_probabilities
from seqlabel_fast.taggers._features import (
    OWN,
    WORD,
    Entries,
    GivenSentence,
    OwnFeatures,
    features_of,
    words_and_features,
)
from seqlabel_fast.taggers._models import Network, Scorer, load_pretrained
from seqlabel_fast.taggers._results import Annotation, PredictedSpan, Prediction
from seqlabel_fast.taggers._storage import MANIFEST, load_model

Result = TypeVar("Result")

# Tokens sorted at once: enough to find sentences of like length, and little to hold in memory.
_CHUNK_TOKENS = 50_000
_MANY_TOKENS = 5_000  # which take long enough to hide the start of a few threads


class Tagger:
    """A trained model, from `Tagger.load`, `Tagger.from_pretrained` or `train`.

    Attributes:
        name: one of `MODELS`, or a Hugging Face model's name.
        labels: the tags that it can give.
        scheme: the scheme that its tags always obey, or None for plain tags.
        by_character: whether it learnt from characters, and so needs them as its tokens.
        has_features: whether it learnt from users' own features, and so needs a dict a token.
        feature_columns: the columns of the training file that held those, which are their keys.
        segmenter: how `annotate` cuts text. It may be replaced.

    Example:
        >>> from seqlabel_fast.taggers import train
        >>> _ = train([(["in", "Rome"], ["O", "B-LOC"])], out="places", model="crf", progress=False)
        >>> Tagger.load("places").tag([["in", "Oslo"]])
        [['O', 'B-LOC']]
    """

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError(
            "a Tagger comes from Tagger.load(folder), Tagger.from_pretrained(name) or train(...)"
        )

    def _set_model(self, model: Scorer) -> None:
        self.name, self.labels, self.scheme = model.spec.name, model.spec.labels, model.spec.scheme
        self.by_character = model.spec.by_character
        self.has_features = model.spec.has_features
        self.feature_columns = model.spec.feature_columns
        self.segmenter = model.spec.segmenter()
        self.label_set = model.spec.label_set
        self._device = next(model.parameters()).device
        self._model = model.eval()
        self._score = model.for_tagging()
        self._chain = _chain_of(model, self._device)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, device: str | torch.device = "cpu"
    ) -> "Tagger":
        """Open a model folder. Raises `ModelError` if it is damaged or of a newer format.

        Example::

            tagger = Tagger.load("model", device="cuda")
        """
        device = usable_device(device)
        with tagging_defaults(device):
            return tagger_of(load_model(Path(folder)).to(device), cls)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        labels: Sequence[str] | None = None,
        scheme: str | None = None,
        device: str | torch.device = "cpu",
        **options: Any,
    ) -> "Tagger":
        """Any Hugging Face token classifier, decoded to the best path that its scheme allows.

        Args:
            name_or_folder: what `AutoModelForTokenClassification` loads, with its tokenizer.
            labels: new names for its labels in the order of their ids, as for `LABEL_0`.
            scheme: by default found from its labels and, between BIO and IOB1, from its answers.
            options: for its `from_pretrained`, such as `revision`. `dtype` defaults to float32.
                `crf_over` says where a CRF in its checkpoint ran: "words", "subwords" or "all".

        Returns:
            A tagger that gives one tag for each word, from the scores of its first subword.

        Example::

            Tagger.from_pretrained("dslim/bert-base-NER").annotate(["Ana left Oslo."])
        """
        if Path(name_or_folder, MANIFEST).is_file():
            raise ValueError(f"{name_or_folder} is from `seqlabel train`; open it with Tagger.load")
        device = usable_device(device)
        with tagging_defaults(device):
            model = load_pretrained(os.fspath(name_or_folder), labels, scheme, options)
            return tagger_of(model.to(device), cls)

    def tag(self, sentences: Iterable[GivenSentence]) -> list[list[str]]:
        """The best tags for each sentence, which is a list of tokens: a tag for each token.

        A token is a string or, if the model `has_features`, a dict as in training.

        Example::

            tagger.tag([["Ana", "left", "Oslo"], ["Hi"]])  # [["B-PER", "O", "B-LOC"], ["O"]]
        """
        return self._map(sentences, self._tag, list)

    def predict(self, sentences: Iterable[GivenSentence]) -> list[Prediction]:
        """The same tags, with their confidences and spans: a `Prediction` for each sentence.

        Example::

            (prediction,) = tagger.predict([["Ana", "left", "Oslo"]])
            sure = [span for span in prediction.spans if span.confidence > 0.9]
        """
        return self._map(sentences, self._predict, _no_prediction)

    def annotate(
        self,
        texts: Iterable[str],
        *,
        split_words: Splitter | None = None,
        split_sentences: Splitter | None = None,
        features: Callable[[list[str]], GivenSentence] | None = None,
    ) -> list[Annotation]:
        """The tokens and entities of each text, of any length, with offsets into that text.

        Args:
            texts: strings, which `segmenter` cuts into sentences and tokens.
            split_words, split_sentences: functions from a string to parts of it, which then do so.
            features: if the model `has_features`, from a sentence's words to a dict for each.

        Returns:
            For N texts, N annotations, each with its `tokens` and `entities` in the text's order.

        Example::

            (result,) = tagger.annotate(["Ana left Oslo, at last."])
            [(x.text, x.type, x.start, x.end) for x in result.entities]
            # [("Ana", "PER", 0, 3), ("Oslo", "LOC", 9, 13)]
        """
        if self.has_features and features is None:
            raise TypeError(
                "this model learnt from features beside the words, so annotate needs `features=`, "
                "a function from a sentence's words to a dict for each"
            )
        self._model.check_entities()

        def split(text: str) -> list[list[Offsets]]:
            found = self.segmenter.split(
                text, split_words=split_words, split_sentences=split_sentences
            )
            return found if split_words else [self._model.regroup(text, x) for x in found]

        def predict(sentences: Iterable[list[str]]) -> list[Prediction]:
            given = sentences if features is None else map(features, sentences)
            return self._map(given, partial(self._predict, as_entities=True), _no_prediction)

        return annotations(texts, split, predict)

    def __repr__(self) -> str:
        return f"Tagger({self.name!r}, {len(self.labels)} labels, scheme={self.scheme!r})"

    def _map(
        self,
        sentences: Iterable[GivenSentence],
        decode: Callable[[Tensor, list[int]], list[Result]],
        empty: Callable[[], Result],
    ) -> list[Result]:
        if type(sentences) is not list and isinstance(sentences, str | Mapping):
            raise TypeError(
                "expected a list of sentences, each a list of strings, such as [text.split()], "
                f"got the {type(sentences).__name__} {sentences!r:.60}"
            )
        results: list[Result] = []
        for chunk in in_chunks(map(self._tokens, sentences), lambda x: len(x[0]), _CHUNK_TOKENS):
            columns = list(zip(*chunk, strict=True))[: 1 + self.has_features]
            lengths = list(map(len, columns[0]))
            found: dict[int, Result] = {}
            if self.has_features:
                self._model.check(columns[1])
            threads = yielding_threads() if sum(lengths) >= _MANY_TOKENS else nullcontext()
            with torch.inference_mode(), tagging_defaults(self._device), threads:
                for indices in tagging_batches(lengths, self._model.tagging_tokens):
                    emissions = self._score(*([x[index] for index in indices] for x in columns))
                    decoded = decode(emissions, [lengths[index] for index in indices])
                    found.update(zip(indices, decoded, strict=True))
            results += [found[index] if size else empty() for index, size in enumerate(lengths)]
        return results

    def _tokens(self, sentence: GivenSentence) -> tuple[list[str], list[Entries]]:
        tokens, features = words_and_features(sentence, "each sentence")
        features = features or []
        if tokens and not features:
            if self.has_features:
                example = {WORD: tokens[0], **dict.fromkeys(self.feature_columns or ["..."], "...")}
                raise TypeError(
                    "this model learnt from features beside the words, so it needs a dict for each "
                    f"token, such as {example}, but got plain strings"
                )
        elif not self.has_features and (
            given := next(filter(None, map(features_of, features)), ())
        ):
            raise ValueError(
                "this model learnt from words alone, and cannot use the feature "
                f"{given[0][0]!r:.60}; pass strings, or train it with the features"
            )
        return tokens, features

    def _best(self, emissions: Tensor, lengths: list[int], mask: Tensor | None) -> Tensor:
        """(B, T) tags, of which no sentence's score is NaN or infinite."""
        if self._chain:
            tags, scores = functional.crf_viterbi(emissions, mask=mask, **self._chain)
        else:
            scores, tags = emissions.max(2)
            if math.isfinite(scores.sum()):
                return tags
            scores = (scores if mask is None else scores.where(mask, 0)).sum(1, dtype=torch.float32)
        for row, (length, score) in enumerate(zip(lengths, scores.tolist(), strict=True)):
            if math.isfinite(score):
                continue
            if self._chain and emissions[row, :length].isfinite().all() and score < 0:
                raise ValueError(
                    f"no legal {self.scheme} sequence of the model's labels, "
                    f"{schemes.listed(self.labels)}, has the length {length}; train it on "
                    "sentences that also have O or spans of one token"
                )
            raise ValueError(
                f"the model's scores for a sentence of {length} tokens are not finite; its weights "
                "are damaged, or overflow in their precision or on the values of its features"
            )
        return tags

    def _tag(self, emissions: Tensor, lengths: list[int]) -> list[list[str]]:
        mask = _mask(emissions, lengths)
        if self._chain:
            with suppress(ValueError):  # whose cause `_best` then gives in a tagger's terms
                paths = functional.crf_decode(emissions, mask=mask, **self._chain)
                return self._names(paths, lengths)
        return self._names(self._best(emissions, lengths, mask).tolist(), lengths)

    def _predict(
        self, emissions: Tensor, lengths: list[int], *, as_entities: bool = False
    ) -> list[Prediction]:
        """`as_entities`: a span's confidence also asks that the tags around it end it there."""
        chain = {**self._chain, "mask": _mask(emissions, lengths)}
        best = self._best(emissions, lengths, chain["mask"])
        marginals = (
            functional.crf_marginals(emissions, **chain) if self._chain else emissions.softmax(2)
        )
        paths = [path[:length] for path, length in zip(best.tolist(), lengths, strict=True)]
        confidences = _probabilities(marginals.gather(2, best.clamp(min=0)[..., None])[..., 0])
        marks = self.label_set.marks
        spans = [schemes.spans([marks[x] for x in path]) if self.scheme else [] for path in paths]
        places = [(b, x.start, x.stop) for b, found in enumerate(spans) for x in found]
        measure: RunProbability = partial(functional.crf_span_probability, emissions, **chain)
        if as_entities:
            measure = partial(
                entity_probabilities, measure, lengths=lengths, labels=marks, scheme=self.scheme
            )
        joint = iter(_probabilities(measure(best, places)) if places else [])
        return [
            Prediction(
                tags=tags,
                confidences=row[: len(tags)],
                spans=[PredictedSpan(**x._asdict(), confidence=next(joint)) for x in found],
            )
            for tags, row, found in zip(
                self._names(paths, lengths), confidences, spans, strict=True
            )
        ]

    def _names(self, paths: list[list[int]], lengths: list[int]) -> list[list[str]]:
        labels = self.labels
        rows = zip(paths, lengths, strict=True)
        return [[labels[tag] for tag in row[:length]] for row, length in rows]


def tagger_of(model: Scorer, kind: type[Tagger] = Tagger) -> Tagger:
    tagger = kind.__new__(kind)
    tagger._set_model(model)
    return tagger


def knows_any(tagger: Tagger, key: str, values: Iterable[str]) -> bool:
    """Whether a model that `has_features` has learnt any of these values of one."""
    known = cast(Network, tagger._model).vocabularies[OWN]
    return bool(known.rows(OwnFeatures.of([[{key: list(values)}]]).keys).any())


@torch.no_grad()
def _chain_of(model: Scorer, device: torch.device) -> dict[str, Any]:
    """The arguments of the CRF functions; none if each token's tag stands alone."""
    transitions, constraints = model.transitions(), model.spec.constraints()
    if transitions is None and constraints is None:
        return {}
    num_tags = len(model.spec.labels)
    free = torch.zeros(num_tags, num_tags, dtype=torch.float32, device=device)
    steps, start, end = transitions or (free, None, None)
    return {
        "transitions": steps,
        "start_transitions": start,
        "end_transitions": end,
        "constraints": constraints,
    }


def _no_prediction() -> Prediction:
    return Prediction(tags=[], confidences=[], spans=[])


def _mask(emissions: Tensor, lengths: list[int]) -> Tensor | None:
    if min(lengths) == emissions.shape[1]:
        return None
    is_real = np.arange(emissions.shape[1]) < np.array(lengths)[:, None]
    return torch.from_numpy(is_real).to(emissions.device)


def _probabilities(values: Tensor) -> list[Any]:
    return values.clamp(0, 1).tolist()
