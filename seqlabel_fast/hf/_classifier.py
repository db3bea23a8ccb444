"""Any model that `AutoModelForTokenClassification` loads, as a source of scores for words."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..segmentation import Cuts, Offsets, Segmenter, Splitter, encodable
from . import _words
from ._alignment import Collator, aligned, batches_by_length
from ._encoders import encode, window_of
from ._loading import Name, load_classifier, quietly
from ._model import CRFForTokenClassification, path_logits

_CRF_POSITIONS = ("words", "subwords", "all")  # first subwords; all but special tokens; all
_LONGEST_WINDOW = 2048  # a language model may allow 100,000 subwords, at a quadratic cost
_BATCH = 8192  # subwords, with their padding
# For each thread of a CPU: the subwords past which a batch gains nothing, and the padding that
# costs as much as one more batch, in which all the weights are read again.
_THREAD_BATCH, _THREAD_PADDING = 512, 24


class WordScores(NamedTuple):
    """For R readings of B sentences of up to T words, in float32."""

    first: Tensor  # (R, B, T, K) the scores at a word's first subword
    last: Tensor  # (R, B, T, K) the probabilities at its last, or zero if it has only one
    mask: Tensor  # (B, T)


class WordClassifier(nn.Module):
    """A token classifier with its tokenizer.

    A checkpoint does not record over which positions its CRF ran. Unless `crf_over` or its
    config.json names them, there are R = 3 readings of its scores, and otherwise one.
    """

    def __init__(self, name: Name, crf_over: str | None = None, **options: Any) -> None:
        super().__init__()
        with quietly(keep_bars=sys.stderr is not None and sys.stderr.isatty()):
            self.network, self.tokenizer, crf = load_classifier(name, options)
        config = self.network.config
        over = crf_over or getattr(config, "crf_over", None)
        if over not in (None, *_CRF_POSITIONS):
            raise ValueError(f"`crf_over=` must be one of words, subwords, all, got {over!r}")
        self._crf_over = ("words",) if crf is None else (over,) if over else _CRF_POSITIONS
        self._stored_crf = None if crf is None else crf.to(self.network.device)
        self.is_ours = isinstance(self.network, CRFForTokenClassification)
        # Ours learnt from `align`, in which each word stands alone.
        self._reads_running_text = self.tokenizer.is_fast and not self.is_ours
        self.labels = [str(config.id2label[tag]) for tag in sorted(config.id2label)]
        self._window = min(window_of(self.network.base_model, None), _LONGEST_WINDOW)

    @property
    def crf(self) -> Any:
        """The CRF that steps from word to word, if any. The first reading is its emissions."""
        if self.is_ours:
            return self.network.crf
        return self._stored_crf if "words" in self._crf_over else None

    def split_sentences(self, text: str) -> Iterator[str]:
        return _words.passages(self.tokenizer, self._window, text)

    def cut(self, texts: Sequence[str], split_sentences: Splitter) -> Cuts:
        cuts = Segmenter().cut(texts, split_sentences=split_sentences)
        pairs = zip(map(encodable, texts), cuts.to_lists(), strict=True)
        return Cuts.of([[self._recut(text, x) for x in sentences] for text, sentences in pairs])

    def _recut(self, text: str, words: list[Offsets]) -> list[Offsets]:
        words = list(_words.cut_at_marks(self.tokenizer, text, words))
        return _words.merged(self.tokenizer, text, words) if self._reads_running_text else words

    def forward(self, sentences: Sequence[Sequence[str]]) -> WordScores:
        rows = []
        for sentence in sentences:
            joined = _words.unspaced(sentence) if self._reads_running_text else set()
            rows.append(aligned(self.tokenizer, list(map(encodable, sentence)), None, joined))
        lengths = {index: len(x["input_ids"]) for index, x in enumerate(rows)}
        device, area, padding = self.network.device, _BATCH, _BATCH
        if device.type == "cpu":
            threads = torch.get_num_threads()
            area, padding = min(area, _THREAD_BATCH * threads), _THREAD_PADDING * threads
        found = {}
        for indices in batches_by_length(lengths, area, area, padding):
            batch = Collator(self.tokenizer)([rows[index] for index in indices])
            word_mask = batch.pop("word_mask") != 0
            is_text = _words.text_mask(self.tokenizer, **batch) | word_mask
            inputs = {name: x.to(device) for name, x in batch.items()}
            readings = self._readings(inputs, word_mask.to(device), is_text.to(device))
            for index, scores, words, text in zip(
                indices, readings, word_mask, is_text, strict=True
            ):
                starts = words.nonzero()[:, 0]
                ends = torch.cat([starts[1:] - 1, text.nonzero()[-1]])
                last = scores[ends].softmax(2) * (ends > starts).to(device)[:, None, None]
                found[index] = torch.stack([scores[starts], last], 1)
        first, last = pad_sequence([found[index] for index in lengths]).permute(2, 3, 1, 0, 4)
        mask = torch.arange(first.shape[2]) < torch.tensor(list(map(len, sentences)))[:, None]
        return WordScores(first, last, mask.to(device))

    def _readings(self, inputs: dict[str, Any], word_mask: Tensor, is_text: Tensor) -> Tensor:
        """(B, S, R, K). A CRF that goes beyond words runs here, and gives its log-marginals."""
        if self.is_ours:
            logits = self.network.emissions(**inputs, word_mask=word_mask)
        else:
            logits = encode(self.network, inputs, self._window, "logits").logits
        logits, crf = logits.float(), self._stored_crf
        masks = {"subwords": is_text, "all": inputs["attention_mask"] != 0}
        readings = [
            logits if crf is None or over == "words" else path_logits(crf, logits, masks[over])
            for over in self._crf_over
        ]
        return torch.stack(readings, 2)
