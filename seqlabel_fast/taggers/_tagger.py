"""Tag sentences with a trained model. Only a transformer or a GPU makes it import PyTorch."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from seqlabel_fast.corpus import in_chunks
from seqlabel_fast.segmentation import Cuts, Segmenter, Splitter

from ._cpu import cpu_kernels, in_threads, thread_count
from ._decoding import Decoded, Decoder
from ._features import Entries
from ._folder import MANIFEST, check_name, load_model, packed, save_model, segmentation_in, unpacked
from ._own import OWN, WORD, GivenSentence, OwnFeatures, features_of, items_of, words_and_features
from ._results import Annotation, Arrays, Prediction
from ._spec import Block, Emitter, Floats, Indices, Located
from ._weights import Weights

if TYPE_CHECKING:
    import torch

    from ._models import Scorer

Result = TypeVar("Result")
Describer = Callable[[list[str]], GivenSentence]

# Read at a time, and then divided into blocks for the threads.
_CHUNK_TOKENS, _CHUNK_CHARACTERS = 65_536, 350_000
_BLOCK_SCORES = 1 << 23  # at most, which with many tags makes a block's tokens fewer
# `annotate` takes a longer sentence in pieces, each with a few more tokens to look ahead to.
_PIECE_TOKENS, _AHEAD_TOKENS = 10_000, 100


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

    It pickles as its model folder's content, which every later release opens.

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

    def _set_model(self, model: Emitter, device: str) -> None:
        spec = model.spec
        self.name, self.labels, self.scheme = spec.name, spec.labels, spec.scheme
        self.by_character, self.has_features = spec.by_character, spec.has_features
        self.feature_columns, self.label_set = spec.feature_columns, spec.label_set
        self.segmenter = spec.segmenter()
        self._model, self._device, self._decoder = model, device, Decoder(spec, model.chain())
        self._block_tokens = min(model.block_tokens, _BLOCK_SCORES // len(spec.labels))

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, device: "str | torch.device" = "cpu"
    ) -> "Tagger":
        """Open a model folder. Raises `ModelError` if it is damaged or of a newer format.

        Example::

            tagger = Tagger.load("model", device="cuda")
        """
        tagger = cls.__new__(cls)
        tagger._open(Path(folder), device)
        return tagger

    def _open(self, folder: Path, device: "str | torch.device") -> None:
        if str(device) == "cpu" and (weights := load_model(folder, as_arrays=True)):
            self._set_model(weights, "cpu")
        else:
            self._set_model(*_on_device(partial(load_model, folder), device))

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        labels: Sequence[str] | None = None,
        scheme: str | None = None,
        device: "str | torch.device" = "cpu",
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
        from ._models import load_pretrained

        load = partial(load_pretrained, os.fspath(name_or_folder), labels, scheme, options)
        tagger = cls.__new__(cls)
        tagger._set_model(*_on_device(load, device))
        if rules := segmentation_in(Path(name_or_folder)):
            tagger.segmenter = Segmenter.from_json(rules)
        return tagger

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder, with the present `segmenter`. The folder must be new or empty.

        Example::

            train(sentences).save("model")
        """
        if not hasattr(self._model, "save"):
            raise ValueError(f"{self.name} is a Hugging Face model; keep its own folder")
        check_name(path := Path(folder))
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise FileExistsError(f"{path}: expected a new or empty folder; choose another")
        save_model(self._model, path, segmentation=self.segmenter.to_json())

    def tag(self, sentences: Iterable[GivenSentence]) -> list[list[str]]:
        """The best tags for each sentence, which is a list of tokens: a tag for each token.

        A token is a string or, if the model `has_features`, a dict as in training.

        Example::

            tagger.tag([["Ana", "left", "Oslo"], ["Hi"]])  # [["B-PER", "O", "B-LOC"], ["O"]]
        """
        return self._map(self._decoder.named, sentences)

    def predict(
        self, sentences: Iterable[GivenSentence], *, probabilities: bool = False
    ) -> list[Prediction]:
        """The same tags, with their confidences and spans: a `Prediction` for each sentence.

        With `probabilities`, each also has every tag's probability for each token.

        Example::

            (prediction,) = tagger.predict([["Ana", "left", "Oslo"]])
            sure = [span for span in prediction.spans if span.confidence > 0.9]
        """

        def predicted(emissions: Floats, lengths: Indices) -> list[Prediction]:
            arrays = Arrays(self._decoder, np.concatenate(([0], lengths.cumsum())))
            arrays.decoded = self._decoder.decode(
                emissions, lengths, as_entities=False, keeps_marginals=probabilities
            )
            return [Prediction._of(arrays, item) for item in range(len(lengths))]

        return self._map(predicted, sentences)

    def annotate(
        self,
        texts: Iterable[str | None],
        *,
        split_words: Splitter | None = None,
        split_sentences: Splitter | None = None,
        features: Describer | None = None,
        recall: float = 0.5,
    ) -> list[Annotation]:
        """The tokens and entities of each text, of any length, with offsets into that text.

        Args:
            texts: strings, which `segmenter` cuts into sentences and tokens; None or NaN is empty.
            split_words, split_sentences: functions from a string to parts of it, which then do so.
            features: if the model `has_features`, from a sentence's words to a dict for each.
            recall: between 0 and 1. At 0.9, the entities cover every token that has a chance of
                over 10% to be in one. Below 0.5, they keep only the surer tokens.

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
        if not 0 < recall < 1:
            raise ValueError(f"expected `recall=` between 0 and 1, such as 0.9, got {recall!r}")
        if recall != 0.5 and self.scheme is None:
            raise ValueError("`recall=` is for entities, but this model gives plain tags")
        self._model.check_entities()
        decode = partial(self._decoder.decode, as_entities=True, recall=recall)
        found: list[Annotation] = []
        chunks: list[tuple[Arrays, int]] = []  # each with the number of its jobs

        def jobs() -> Iterator[Callable[[], Decoded]]:
            for chunk in in_chunks(_checked(texts), len, _CHUNK_CHARACTERS):
                cuts = self._model.cut(self.segmenter, chunk, split_words, split_sentences)
                parts = self._located(chunk, cuts)
                for part in parts:
                    if len(part.lengths) == 1 and len(part.starts) > _PIECE_TOKENS:
                        yield partial(Decoded.joined, self._in_pieces(decode, part, features))
                    else:
                        yield self._job(decode, self._block_of(part, features))
                arrays = Arrays(self._decoder, cuts.sentences[cuts.texts], cuts)
                chunks.append((arrays, len(parts)))
                found.extend(Annotation._of(arrays, at, text=x) for at, x in enumerate(chunk))

        decoded = iter(in_threads(jobs()))
        for arrays, count in chunks:
            arrays.decoded = Decoded.joined(list(islice(decoded, count)))
        return found

    def __repr__(self) -> str:
        return f"Tagger({self.name!r}, {len(self.labels)} labels, scheme={self.scheme!r})"

    def __getstate__(self) -> dict[str, Any]:
        """Later releases must read this, so it holds as few of our classes as it can."""
        segmenter: Any = self.segmenter
        state = {"segmenter": segmenter.to_json() if type(segmenter) is Segmenter else segmenter}
        if hasattr(self._model, "save"):
            return {**state, "device": self._device, "files": packed(self._model)}
        return {**state, "device": self._device, "model": self._model}  # which has no such folder

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "files" in state:
            with unpacked(state["files"]) as folder:
                self._open(folder, state["device"])
        else:
            self._set_model(state["model"], state["device"])
        saved = state["segmenter"]
        self.segmenter = Segmenter.from_json(saved) if isinstance(saved, dict) else saved

    def _map(
        self, decode: Callable[[Floats, Indices], list[Result]], sentences: Iterable[GivenSentence]
    ) -> list[Result]:
        jobs = map(partial(self._job, decode), self._blocks(sentences))
        return list(chain.from_iterable(in_threads(jobs)))

    def _job(
        self, decode: Callable[[Floats, Indices], Result], block: Block
    ) -> Callable[[], Result]:
        """What any thread may do. PyTorch has threads of its own, and so runs here and now."""
        model = self._emitter()
        if type(model) is Weights:
            return lambda: decode(model.emit(block), block.lengths)
        return partial(decode, model.emit(block), block.lengths)

    def _emitter(self) -> Emitter:
        has_no_kernels = type(self._model) is Weights and not cpu_kernels()
        return self._in_pytorch if has_no_kernels else self._model

    @cached_property
    def _in_pytorch(self) -> Emitter:
        from ._models import Network

        return Network.of(cast(Weights, self._model)).eval()

    def _in_pieces(
        self, decode: Callable[..., Decoded], sentence: Located, features: Describer | None
    ) -> list[Decoded]:
        """So that memory is bounded. Where a piece ends depends on its spans, and cuts none."""
        pieces, (texts, owners, _, starts, ends) = [], sentence
        while len(starts):
            size = min(len(starts), _PIECE_TOKENS + _AHEAD_TOKENS)
            piece = Located(texts, owners, np.array([size], np.int64), starts[:size], ends[:size])
            found = self._job(decode, self._block_of(piece, features))()
            pieces.append(found if size == len(starts) else found.first(_PIECE_TOKENS))
            starts, ends = starts[len(pieces[-1].tags) :], ends[len(pieces[-1].tags) :]
        return pieces

    def _block_of(self, located: Located, features: Describer | None) -> Block:
        if features is None:
            return Block(located.lengths, located)
        block = _as_block([self._tokens(features(words)) for words in located.strings()])
        for expected, found in zip(located.lengths, block.lengths, strict=True):
            if found != expected:
                raise ValueError(
                    f"expected `features=` to give a dict for each of {expected} words, got {found}"
                )
        return block

    def _blocks(self, sentences: Iterable[GivenSentence]) -> Iterator[Block]:
        if type(sentences) is not list:
            expected = "a list of sentences, each a list of strings, such as [text.split()]"
            sentences = items_of(sentences, expected)
        for chunk in in_chunks(map(self._tokens, sentences), lambda x: len(x[0]), _CHUNK_TOKENS):
            for a, b in pairwise(self._edges([len(words) for words, _ in chunk])):
                yield _as_block(chunk[a:b])

    def _located(self, texts: list[str], cuts: Cuts) -> list[Located]:
        """At least one block. A sentence that is to be taken in pieces has its own."""
        firsts = cuts.sentences
        lengths = firsts[1:] - firsts[:-1]
        owners = cuts.texts.searchsorted(np.arange(len(lengths)), "right") - 1
        (long,) = (lengths > _PIECE_TOKENS).nonzero()
        edges = sorted({*self._edges(lengths.tolist()), *long, *long + 1})
        return [
            Located(texts, owners[a:b], lengths[a:b], *(x[firsts[a] : firsts[b]] for x in cuts[:2]))
            for a, b in list(pairwise(edges)) or [(0, 0)]
        ]

    def _edges(self, lengths: list[int]) -> list[int]:
        """Between blocks of like size: as many for each thread that they are worth."""
        total = sum(lengths)
        if total < min(2 * self._model.thread_tokens, self._block_tokens):
            return [0, len(lengths)]
        threads = max(1, min(thread_count(), int(total / self._model.thread_tokens)))
        count = threads * max(1, round(total / threads / self._block_tokens))
        inner = np.cumsum(lengths).searchsorted(total * np.arange(1, count) / count) + 1
        return sorted({0, *inner.tolist(), len(lengths)})

    def _tokens(self, sentence: GivenSentence) -> tuple[list[str], list[Entries]]:
        tokens, features = words_and_features(sentence, "each sentence")
        if tokens and not features:
            if self.has_features:
                example = {WORD: tokens[0], **dict.fromkeys(self.feature_columns or ["..."], "...")}
                raise TypeError(
                    "this model learnt from features beside the words, so it needs a dict for each "
                    f"token, such as {example}, but got plain strings"
                )
        elif not self.has_features and (given := [x for row in features for x in features_of(row)]):
            raise ValueError(
                "this model learnt from words alone, and cannot use the feature "
                f"{given[0][0]!r:.60}; pass strings, or train it with the features"
            )
        return tokens, features


def tagger_of(model: "Scorer") -> Tagger:
    """It shares the model's weights, and so costs little."""
    tagger = Tagger.__new__(Tagger)
    tagger._set_model(model.for_tagging(), str(next(model.parameters()).device))
    return tagger


def knows_any(tagger: Tagger, key: str, values: Iterable[str]) -> bool:
    """Whether a model that `has_features` has learnt any of these values of one."""
    known = tagger._model.vocabularies[OWN]
    return bool(known.rows(OwnFeatures.of([[{key: list(values)}]]).keys).any())


def _on_device(load: Callable[[], "Scorer"], name: "str | torch.device") -> tuple[Emitter, str]:
    from ._devices import tagging_defaults, usable_device

    device = usable_device(name)
    with tagging_defaults(device):
        return load().to(device).for_tagging(), str(device)


def _checked(texts: Iterable[Any]) -> Iterator[str]:
    for text in items_of(texts, "a list of texts, such as [text]"):
        if isinstance(text, str):
            yield text
        elif str(text) in ("None", "nan", "<NA>"):
            yield ""  # as data frames mark a missing one
        else:
            advice = "; for lists of tokens, call predict" if isinstance(text, list | tuple) else ""
            raise TypeError(f"expected each text as a string, got {text!r:.60}{advice}")


def _as_block(sentences: list[tuple[list[str], list[Entries]]]) -> Block:
    words = [words for words, _ in sentences]
    return Block(np.array(list(map(len, words)), np.int64), words, [x for _, x in sentences])
