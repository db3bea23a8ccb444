"""For callers that pass only a tokenizer's ids, as `pipeline` does: finds the words among them."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from torch import Tensor

from ..segmentation import Segmenter

# So that each later subword of a word scores under its first, and never ties with it by rounding.
_FLATTER = 0.99


def special_ids(tokenizer: Any) -> set[int]:
    """Those that stand for no text."""
    return set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}


def text_mask(tokenizer: Any, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """(B, T), false at special tokens and padding."""
    is_text = ~torch.isin(input_ids, input_ids.new_tensor(sorted(special_ids(tokenizer))))
    return is_text if attention_mask is None else is_text & (attention_mask != 0)


def find_words(
    tokenizer: Any, input_ids: Tensor, attention_mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """(B, T) masks of each word's first subword, and of all subwords but the special tokens."""
    is_text = text_mask(tokenizer, input_ids, attention_mask)
    word_mask = torch.zeros_like(is_text)
    for row, (ids, kept) in enumerate(zip(input_ids, is_text, strict=True)):
        positions = kept.nonzero()[:, 0]
        word_mask[row, positions[_first_subwords(tokenizer, ids[positions].tolist())]] = True
    return word_mask, is_text


def _first_subwords(tokenizer: Any, ids: list[int]) -> list[int]:
    """Decodes the text, and cuts that into words. Words within one subword count as one."""
    stream, parts, starts = DecodeStream(skip_special_tokens=False), [], [0]
    for id_ in ids:
        parts.append(stream.step(tokenizer.backend_tokenizer, id_) or "")
        starts.append(starts[-1] + len(parts[-1]))
    firsts, previous_end = [], 0
    for sentence in Segmenter().split("".join(parts)):
        for _, end in sentence:
            first = bisect_left(starts, previous_end)
            if starts[first] < end:
                firsts.append(first)
            previous_end = end
    return firsts


def spread_over_words(
    logits: Tensor, word_mask: Tensor, is_text: Tensor, labels: Sequence[str]
) -> Tensor:
    """Later subwords take their word's logits with B and I swapped where B is the best, so that
    they go on with its entity. Special tokens keep theirs."""
    ids = {label: tag for tag, label in enumerate(labels)}
    inside = [ids.get("I" + x[1:], tag) if x[:2] == "B-" else tag for tag, x in enumerate(labels)]
    positions = torch.arange(logits.shape[1], device=logits.device)
    first = positions.where(word_mask, 0).cummax(1).values
    of_word = logits.take_along_dim(first[..., None], 1)
    best = of_word.argmax(2, keepdim=True)
    onward = best.new_tensor(inside)[best]
    swapped = of_word.scatter(2, best, of_word.gather(2, onward))
    swapped = swapped.scatter(2, onward, of_word.gather(2, best))
    return (swapped * _FLATTER).where((is_text & ~word_mask)[..., None], logits)
