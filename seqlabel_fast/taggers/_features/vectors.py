"""The table of pretrained word vectors that a model keeps."""

from collections import Counter
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqlabel_fast.corpus import name_of
from seqlabel_fast.segmentation import MIN_COUNT, countable

from .spelling import Spellings
from .text import Sentences
from .vocabulary import UNKNOWN, Vocabulary
from .word2vec import read_word2vec

# Such files list common words first. Past these, only the training text's common words are kept.
COMMON_WORDS = 100_000
_SCALE = 0.3  # the root mean square that the numbers are brought to, whatever tool made them


def read_vectors(file: str, sentences: Sentences) -> tuple[Vocabulary, Tensor]:
    """The words kept and a row for each; that of unknown words is zero."""
    path = name_of(file)
    counts = Counter(chain.from_iterable(countable(sentences)))
    counts |= Counter(word.lower() for word in counts.elements())
    wanted = {word for word, count in counts.items() if count >= MIN_COUNT}
    vectors: dict[str, NDArray[np.float32]] = {}
    for word, vector in read_word2vec(file, lambda rank, x: rank <= COMMON_WORDS or x in wanted):
        vectors.setdefault(word, vector)
    if not vectors:
        raise ValueError(f"{path}:1: expected word vectors, but there are none")
    if counts.keys().isdisjoint(vectors):
        raise ValueError(
            f"{path}: none of the training words has a vector here, among words such as "
            f"{next(iter(vectors))!r:.60}; choose some of their language, or leave out `vectors=`"
        )
    keys, first = np.unique(Spellings(list(vectors)).cased, return_index=True)
    vocabulary = Vocabulary.fit(keys)
    listed = list(vectors.values())
    table = np.zeros((len(vocabulary), len(listed[0])), np.float32)
    for row, index in zip(vocabulary.rows(keys), first, strict=True):
        table[row] = listed[index]
    table[UNKNOWN] = 0
    power = np.einsum("ij,ij->", table, table, dtype=np.float64) / table.size
    table *= _SCALE / (np.sqrt(power) or 1)
    return vocabulary, torch.from_numpy(table)
