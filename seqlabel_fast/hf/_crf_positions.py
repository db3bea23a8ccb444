"""Over which subwords did somebody's CRF run? A checkpoint does not say, and it matters.

Training leaves a trace. At a special token, or inside a word, the tag follows from the one before,
so a CRF that ran there has learnt to be far surer of it than of a word's.
"""

import torch
from torch import Tensor

from ..crf import CRF

CRF_POSITIONS = ("words", "subwords", "all")  # first subwords; all but special tokens; all

# Doubt is the entropy of a tag given the one before, here as a share of what it would be if a word
# stood there. Inside words it was mostly 1.04 to 1.68 in BERTs that learnt from first subwords
# alone, and 0.06 to 1.2 in those whose CRF ran there. A model of characters shows neither.
_TAUGHT_INSIDE_WORDS, _MAYBE_TAUGHT_INSIDE_WORDS, _UNTAUGHT_INSIDE_WORDS = 0.7, 0.9, 1.25
# At [CLS] small BERTs had 0.02 to 0.19 if their CRF ran there, and 0.2 or more if not.
_TAUGHT_AT_THE_START = 0.1
_NOISE = 0.01  # nats, so that a share of next to nothing shows nothing


def detect_positions(
    crf: CRF, emissions: Tensor, *, attended: Tensor, is_text: Tensor, word_mask: Tensor
) -> str | None:
    """From the (B, T, K) emissions and (B, T) masks of a few sentences that have split words.

    None if the traces are faint or disagree. With no trace at all, the CRF steps from word to word.
    """
    of_words = emissions[word_mask]
    only_words = of_words[torch.arange(word_mask.numel()) % len(of_words)].view_as(emissions)
    found, usual = _doubts(crf, emissions, attended), _doubts(crf, only_words, attended)

    def share(where: Tensor) -> Tensor:
        return (found[where].mean() + _NOISE) / (usual[where].mean() + _NOISE)

    opens_row = torch.zeros_like(attended)
    opens_row[:, 0] = ~is_text[:, 0]
    inside_words = share(is_text & ~word_mask)
    # A large model may be sure of [CLS] untaught, but only a CRF that began there favours its tag.
    first_tag = crf.marginals(emissions, attended)[:, 0].sum(0).argmax()
    began_there = first_tag == crf.start_transitions.argmax()
    if began_there and share(opens_row) < _TAUGHT_AT_THE_START:
        return None if inside_words > _UNTAUGHT_INSIDE_WORDS else "all"
    if inside_words < _TAUGHT_INSIDE_WORDS:
        return "subwords"
    return None if inside_words < _MAYBE_TAUGHT_INSIDE_WORDS else "words"


def _doubts(crf: CRF, emissions: Tensor, mask: Tensor) -> Tensor:
    """(B, T) entropies of each tag, given the one before."""
    first, moves = crf.marginals(emissions, mask)[:, :1], crf.pair_marginals(emissions, mask)
    return torch.cat([_entropy(first), _entropy(moves.flatten(2)) - _entropy(moves.sum(3))], 1)


def _entropy(chances: Tensor) -> Tensor:
    return torch.special.entr(chances).sum(-1)
