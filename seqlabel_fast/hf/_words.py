"""Finds a tokenizer's words: in raw text, and among the ids that `pipeline` passes."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from tokenizers.pre_tokenizers import Punctuation
from torch import Tensor

from ..segmentation import Offsets, Segmenter, encodable

_LINK_OR_NUMBER = re.compile(r"://|^www\.|\w@\w|\d\W\d")
# Thai and Lao, Burmese, Khmer, CJK punctuation and kana, Han, and the full-width forms.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff00-\uff9f"
    "\U00020000-\U000323af]"
)
_LONGEST_RUN = 100  # characters, past which WordPiece reads a word as unknown
_LONGEST_PASSAGE = 20_000  # characters, which bounds the tokenizer's memory
# So that each later subword of a word scores under its first, and never ties with it by rounding.
_FLATTER = 0.99


def passages(tokenizer: Any, size: int, text: str) -> Iterator[str]:
    """The whole text if it has at most `size` subwords, and otherwise its sentences.

    A stop after a capital may lie inside a name, as in `Ft. Worth`, and only the model can tell.
    """
    start, end, may_go_on = 0, 0, True
    if len(text) > _LONGEST_PASSAGE or len(tokenizer.encode(encodable(text), verbose=False)) > size:
        for sentence in Segmenter().split(text):
            if not may_go_on or "\n" in text[end : sentence[0][0]]:
                yield text[start:end]
                start = end
            end = sentence[-1][1]
            last_word = text[sentence[0][0] : end].split()[-1]
            may_go_on = last_word != last_word.lower() and end - start < _LONGEST_PASSAGE
    yield text[start:]


def cut_at_marks(tokenizer: Any, text: str, words: Iterable[Offsets]) -> Iterator[Offsets]:
    """The segmenter's words, cut at each mark, since a name may end at any: `ex-Microsoft`.

    A link or a number is cut only if that leaves its subwords as they were, as in WordPiece.
    """
    marks, ids = Punctuation(), partial(tokenizer.encode, verbose=False)
    for start, end in words:
        parts = marks.pre_tokenize_str(word := text[start:end])
        if _LINK_OR_NUMBER.search(word) and ids(word) != ids(" ".join(x for x, _ in parts)):
            yield start, end
        else:
            yield from ((start + first, start + last) for _, (first, last) in parts)


def merged(tokenizer: Any, text: str, words: list[Offsets]) -> list[Offsets]:
    """A word that lies within the subword before it joins that one's word, as in `北京` or `'s`."""
    first, last = words[0][0], words[-1][1]
    (encoding,) = tokenizer(text[first:last], verbose=False).encodings
    subwords, unknown = zip(encoding.ids, encoding.offsets, strict=True), tokenizer.unk_token_id
    reach = {at: b for id_, (a, b) in subwords if id_ != unknown for at in range(a + 1, b)}
    found: list[Offsets] = []
    for start, end in words:
        goes_on = reach.get(start - first, 0) >= end - first and found and found[-1][1] == start
        found.append((found.pop()[0] if goes_on else start, end))
    return found


def unspaced(words: Sequence[str]) -> set[int]:
    """The words that follow the one before with no space, as their script is written.

    Given one by one, each would read as a model that learnt from running text has never seen it.
    """
    joined, length = set(), 0
    for at, (before, word) in enumerate(pairwise(["", *words])):
        length += len(word)
        if length <= _LONGEST_RUN and _UNSPACED.match(before[-1:]) and _UNSPACED.match(word):
            joined.add(at)
        else:
            length = len(word)
    return joined


def text_mask(tokenizer: Any, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """(B, T), false at special tokens and padding."""
    special = sorted(set(tokenizer.all_special_ids) - {tokenizer.unk_token_id})
    is_text = ~torch.isin(input_ids, input_ids.new_tensor(special))
    return is_text if attention_mask is None else is_text & (attention_mask != 0)


def find_words(
    tokenizer: Any, input_ids: Tensor, attention_mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """(B, T) masks of each word's first subword, and of all subwords but the special tokens."""
    is_text = text_mask(tokenizer, input_ids, attention_mask)
    word_mask = torch.zeros_like(is_text)
    for row, (ids, kept) in enumerate(zip(input_ids, is_text, strict=True)):
        stream = DecodeStream(skip_special_tokens=False)
        parts = [stream.step(tokenizer.backend_tokenizer, x) or "" for x in ids[kept].tolist()]
        text, starts = "".join(parts), [0, *accumulate(map(len, parts))]
        words = cut_at_marks(tokenizer, text, chain.from_iterable(Segmenter().split(text)))
        ends = [0, *(end for _, end in words)]
        # Words within one subword count as one.
        firsts = [at for a, b in pairwise(ends) if starts[at := bisect_left(starts, a)] < b]
        word_mask[row, kept.nonzero()[firsts, 0]] = True
    return word_mask, is_text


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
