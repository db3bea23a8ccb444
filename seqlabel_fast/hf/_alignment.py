"""From words to padded batches of subwords, so that exactly one tag comes out for each word."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from .._inputs import IGNORED_TAG
from ..segmentation import encodable

_STAND_IN = "_"  # read in place of a word that the tokenizer erases, such as U+200B


def align(
    tokenizer: PreTrainedTokenizerBase, words: Sequence[str], tags: Sequence[int] | None = None
) -> dict[str, list[int]]:
    """Tokenize one sentence of any length, and mark the first subword of each word.

    Args:
        tokenizer: Any Hugging Face tokenizer.
        words: The sentence, already split into N words.
        tags: N ids, one for each word.

    Returns:
        Lists of T items, one a subword: `input_ids`, `attention_mask`, and `word_mask`, which
        is 1 where a word starts. With `tags`, `labels` takes the place of `word_mask`: it holds the
        tags there and -100 elsewhere, and `DataCollatorForTokenClassification` can pad it.

    Example::

        align(tokenizer, ["Ana", "yodels"], [1, 0])["labels"]  # [CLS] ana yo ##del ##s [SEP]
        # [-100, 1, 0, -100, -100, -100]
    """
    if isinstance(words, str) or not all(isinstance(word, str) for word in words):
        raise TypeError(
            f"expected one sentence as a list of words, got {words!r:.60}; "
            "pass text.split(), or list(text) for characters"
        )
    if tags is not None and len(tags) != len(words):
        raise ValueError(f"expected a tag for each of {len(words)} words, got {len(tags)}")
    if tags is not None and any(isinstance(tag, str) for tag in tags):
        raise TypeError("expected tag ids, got names; look them up in model.config.label2id")
    return aligned(tokenizer, list(map(encodable, words)), tags)


def aligned(
    tokenizer: Any, words: list[str], tags: Sequence[int] | None, joined: Set[int] = frozenset()
) -> dict[str, list[int]]:
    """The words in `joined` follow the one before with no space, if a subword then starts there."""
    ids, starts = (
        _tokenize(tokenizer, words, joined) if tokenizer.is_fast else _one_by_one(tokenizer, words)
    )
    lost = {word for word, start in enumerate(starts) if start is None}
    if lost & joined:
        return aligned(tokenizer, words, tags, joined - lost)
    if lost:
        if (kept := [_STAND_IN if at in lost else x for at, x in enumerate(words)]) == words:
            raise ValueError(
                f"the tokenizer erases a word and also its stand-in {_STAND_IN!r}; "
                "use a tokenizer that has an unknown token"
            )
        return aligned(tokenizer, kept, tags, joined)
    name, filler = ("word_mask", 0) if tags is None else ("labels", IGNORED_TAG)
    marks = dict(zip(starts, [1] * len(words) if tags is None else map(index, tags), strict=True))
    values = [marks.get(position, filler) for position in range(len(ids))]
    return {"input_ids": ids, "attention_mask": [1] * len(ids), name: values}


def _tokenize(
    tokenizer: Any, words: list[str], joined: Set[int]
) -> tuple[list[int], list[int | None]]:
    """The subwords' ids, and the position at which each word starts; None if at none."""
    # Without `add_prefix_space`, byte-level BPE reads each word as the tail of the one before.
    probe = tokenizer(["a", "a"], is_split_into_words=True, add_special_tokens=False)
    space = " " if tokenizer.decode(probe["input_ids"]) == "aa" else ""
    runs: list[str] = []
    places = []  # a word's run, and its offset there; -1 for the first
    for at, word in enumerate(words):
        if at not in joined:
            runs.append("" if joined and not runs else space)
        places.append((len(runs) - 1, len(runs[-1]) if at in joined else -1))
        runs[-1] += word
    # No warning about length, since the model reads long text in windows.
    (encoding,) = tokenizer([runs], is_split_into_words=True, verbose=False).encodings
    starts: dict[tuple[int, int], int] = {}
    for at, (run, (offset, _)) in enumerate(zip(encoding.word_ids, encoding.offsets, strict=True)):
        starts.setdefault((run, offset if (run, -1) in starts else -1), at)
    return encoding.ids, list(map(starts.get, places))


def _one_by_one(tokenizer: Any, words: list[str]) -> tuple[list[int], list[int | None]]:
    """For a tokenizer in Python, which does not say what word a subword came from."""
    frame = tokenizer(_STAND_IN, return_special_tokens_mask=True)
    is_special = frame["special_tokens_mask"]
    first = is_special.index(0) if 0 in is_special else 0
    input_ids: list[int] = frame["input_ids"][:first]
    starts: list[int | None] = []
    for word in words:
        subwords = tokenizer.encode(word, add_special_tokens=False, verbose=False)
        starts.append(len(input_ids) if subwords else None)
        input_ids += subwords
    return input_ids + frame["input_ids"][first + is_special.count(0) :], starts


@dataclass
class Collator:
    """Pads aligned sentences to (B, T) tensors, on the right.

    `DataCollatorForTokenClassification` serves as well for labelled sentences. This one also pads
    `word_mask`, and needs no padding token.
    """

    tokenizer: PreTrainedTokenizerBase

    def __call__(self, sentences: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, Tensor]:
        """From B dicts of lists, a (B, T) tensor for each key, where T is the longest length.

        Example::

            batch = Collator(tokenizer)([align(tokenizer, words) for words in sentences])
        """
        fillers = {"input_ids": self.tokenizer.pad_token_id or 0, "labels": IGNORED_TAG}
        return {
            name: pad_sequence(
                [torch.as_tensor(sentence[name], dtype=torch.long) for sentence in sentences],
                batch_first=True,
                padding_value=fillers.get(name, 0),
            )
            for name in sentences[0]
        }


def batches_by_length(
    lengths: Mapping[int, int], rows: int, area: int, padding: float = math.inf
) -> Iterator[list[int]]:
    """The keys, longest first. A batch of several has at most `area` positions, and `padding`."""
    batch: list[int] = []
    longest = padded = 0
    for key in sorted(lengths, key=lengths.__getitem__, reverse=True):
        padded += longest - lengths[key]
        if batch and (len(batch) == rows or (len(batch) + 1) * longest > area or padded > padding):
            yield batch
            batch = []
        if not batch:
            longest, padded = lengths[key], 0
        batch.append(key)
    if batch:
        yield batch
