"""Any model that `AutoModelForTokenClassification` loads, as a source of scores for words."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from logging import ERROR
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import logging

from ..segmentation import Offsets
from ._alignment import align
from ._batches import Collator, batches_by_length
from ._checkpoints import open_checkpoint
from ._crf_positions import CRF_POSITIONS, detect_positions
from ._encoders import window_of
from ._hub import Name
from ._model import CRFForTokenClassification
from ._outputs import path_logits
from ._subwords import special_ids, text_mask
from ._unspaced import align_running, merged
from ._windows import encode_in_windows

_LONGEST_WINDOW = 2048  # a language model may allow 100,000 subwords, at a quadratic cost
_BATCH = 8192  # subwords, with their padding
# For each thread of a CPU: the subwords past which a batch gains nothing, and the padding that
# costs as much as one more batch, in which all the weights are read again.
_THREAD_BATCH, _THREAD_PADDING = 512, 24


class WordClassifier(nn.Module):
    """A token classifier with its tokenizer. A word's scores are those of its first subword."""

    def __init__(self, name: Name, options: dict[str, Any]) -> None:
        super().__init__()
        with quietly(keep_bars=_has_terminal()):
            self.network, self.tokenizer, crf = open_checkpoint(name, options)
        self.is_ours = isinstance(self.network, CRFForTokenClassification)
        self._stored_crf = None if crf is None else crf.to(self.network.device)
        self._crf_over = "words"
        names = self.network.config.id2label
        self.labels: list[str] = [str(names[tag]) for tag in sorted(names)]
        self._window = min(window_of(self.network.base_model, None), _LONGEST_WINDOW)

    @property
    def crf(self) -> Any:
        """The CRF that steps from word to word, if there is one. The scores are its emissions."""
        if self.is_ours:
            return self.network.crf
        return self._stored_crf if self._crf_over == "words" else None

    @torch.inference_mode()
    def place_crf(self, over: str | None, probe: Callable[[], list[list[str]]]) -> None:
        """Settles where another class's CRF runs: as named, or as the probe's sentences show.

        Beyond words it runs here, and the scores are its log-marginals, led by its best path.
        """
        over = over or getattr(self.network.config, "crf_over", None)
        if over not in (None, *CRF_POSITIONS):
            raise ValueError(f"crf_over must be one of {', '.join(CRF_POSITIONS)}, got {over!r}")
        if self._stored_crf is None:
            return
        if over is None:
            batch, word_mask = self._collate([align(self.tokenizer, words) for words in probe()])
            over = detect_positions(
                self._stored_crf,
                self._of_subwords(batch, word_mask).float(),
                attended=batch["attention_mask"] != 0,
                is_text=text_mask(self.tokenizer, **batch),
                word_mask=word_mask,
            )
        if over is None:
            raise ValueError(
                f"cannot tell over which subwords the CRF of {self.network.name_or_path!r} was "
                'trained, and its tags depend on that. Pass crf_over="words" for first subwords, '
                '"subwords" for all but the special tokens, or "all" for the whole attention_mask; '
                'or put that under "crf_over" in its config.json, which the commands read too'
            )
        self._crf_over = over

    def regroup(self, text: str, tokens: list[Offsets]) -> list[Offsets]:
        return merged(self.tokenizer, text, tokens)

    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """(B, T, K) in float32, for B sentences of up to T words."""
        aligned = [align_running(self.tokenizer, words) for words in sentences]
        rows = zip(self._of_sentences(aligned), map(_starts, aligned), strict=True)
        return pad_sequence([scores[starts] for scores, starts in rows], batch_first=True)

    def first_and_last(self, sentences: Sequence[Sequence[str]]) -> tuple[Tensor, Tensor]:
        """Those scores, and the (B, T, K) probabilities at each word's last subword.

        The probabilities are zero for a word of one subword.
        """
        aligned = [align_running(self.tokenizer, words) for words in sentences]
        special = special_ids(self.tokenizer)
        firsts, lasts = [], []
        for scores, sentence in zip(self._of_sentences(aligned), aligned, strict=True):
            ids, starts = sentence["input_ids"], _starts(sentence)
            final = max(at for at in range(len(ids)) if ids[at] not in special or at in starts[-1:])
            ends = [*(start - 1 for start in starts[1:]), final]
            is_split = scores.new_tensor([x != y for x, y in zip(starts, ends, strict=True)])
            firsts.append(scores[starts])
            lasts.append(scores[ends].softmax(1) * is_split[:, None])
        return pad_sequence(firsts, batch_first=True), pad_sequence(lasts, batch_first=True)

    def _of_sentences(self, aligned: list[dict[str, list[int]]]) -> list[Tensor]:
        """For each, the (S, K) scores of its subwords and of some padding."""
        lengths = {index: len(x["input_ids"]) for index, x in enumerate(aligned)}
        device, area, padding = self.network.device, _BATCH, _BATCH
        if device.type == "cpu":
            threads = torch.get_num_threads()
            area, padding = min(area, _THREAD_BATCH * threads), _THREAD_PADDING * threads
        scores: dict[int, Tensor] = {}
        for indices in batches_by_length(lengths, area, area, padding):
            batch, word_mask = self._collate([aligned[index] for index in indices])
            logits = self._of_subwords(batch, word_mask).float()
            if self._stored_crf is not None and self._crf_over != "words":
                counted = batch["attention_mask"] != 0
                if self._crf_over == "subwords":
                    counted = text_mask(self.tokenizer, **batch) | word_mask
                logits = path_logits(self._stored_crf, logits, counted)
            scores.update(zip(indices, logits, strict=True))
        return [scores[index] for index in lengths]

    def _collate(self, aligned: list[dict[str, list[int]]]) -> tuple[dict[str, Tensor], Tensor]:
        """The network's inputs, and the word mask."""
        batch = Collator(self.tokenizer)(aligned)
        batch = {name: values.to(self.network.device) for name, values in batch.items()}
        return batch, batch.pop("word_mask") != 0

    def _of_subwords(self, batch: dict[str, Tensor], word_mask: Tensor) -> Tensor:
        if self.is_ours:
            return self.network.emissions(**batch, word_mask=word_mask)
        inputs = {**batch, "return_dict": True}
        if word_mask.shape[1] <= self._window:
            return self.network(**inputs).logits
        return encode_in_windows(self.network, inputs, self._window, "logits")


def _starts(sentence: dict[str, list[int]]) -> list[int]:
    return [position for position, starts_word in enumerate(sentence["word_mask"]) if starts_word]


@contextmanager
def quietly(*, keep_bars: bool = False) -> Iterator[None]:
    """transformers would draw a bar at each load and save, and list the weights that it skips."""
    had_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.set_verbosity(max(verbosity, ERROR))
    if not keep_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _has_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
