"""Seeded inputs. Every variant of a shape has the same number of counted tokens."""

from typing import NamedTuple

import torch
from torch import Tensor

Shape = tuple[int, ...]  # (B, T, K) for the CRF, (N, K) or (N, K, T) for cross-entropy

CROSS_ENTROPY, PLAIN, VARYING = "cross-entropy", "plain", "varying"
IGNORED = -100
# A trained model scores its choice near +15 and the other tags near -15, and is sometimes wrong.
CONFIDENT_SCORE = 15.0
CONFIDENT_NOISE = 4.0
ERROR_RATE = 0.03
EXTREME_FACTOR = 4
# The number of blocks, and how far back and ahead a move may go within each. pYIN's own are the
# last, at librosa's defaults.
BANDS = {
    "band": (1, 11, 11),
    "left-to-right": (1, 0, 1),
    "two-bands": (2, 11, 11),
    "pyin": (2, 50, 50),
}
SWITCH_RATE = 0.01  # between blocks


class Problem(NamedTuple):
    """Fixes the inputs, and with them the right result."""

    operation: str
    shape: Shape
    variant: str = PLAIN


class Batch(NamedTuple):
    """A batch-first CRF problem. The first position of each sequence counts."""

    emissions: Tensor  # (B, T, K)
    tags: Tensor  # (B, T), legal under BIO
    mask: Tensor  # (B, T) bool
    transitions: Tensor  # (K, K), or (B, T - 1, K, K)
    start_transitions: Tensor  # (K,)
    end_transitions: Tensor  # (K,)
    constrained: bool

    @property
    def num_tags(self) -> int:
        return self.emissions.shape[2]

    def state_dict(self) -> dict[str, Tensor]:
        names = ("transitions", "start_transitions", "end_transitions")
        return {name: getattr(self, name) for name in names}

    def time_first(self) -> list[Tensor]:
        """Contiguous emissions, tags and mask, as a loop over time likes them."""
        return [x.transpose(0, 1).contiguous() for x in (self.emissions, self.tags, self.mask)]


class Rows(NamedTuple):
    """A cross-entropy problem."""

    logits: Tensor  # (N, K) or (N, K, T)
    tags: Tensor  # (N,) or (N, T), a quarter of them IGNORED

    @property
    def mask(self) -> Tensor:
        return self.tags != IGNORED


def generate(problem: Problem, device: str) -> Batch | Rows:
    features = problem.variant.split("+")
    torch.manual_seed(0)
    with torch.device(device):
        if problem.operation == CROSS_ENTROPY:
            return _rows(features, *problem.shape)
        return _batch(features, *problem.shape)


def bio_labels(num_tags: int) -> list[str]:
    """O, B-0, I-0, B-1, I-1 and so on."""
    return ["O", *(f"{'BI'[tag % 2]}-{tag // 2}" for tag in range(num_tags - 1))]


def _rows(features: list[str], count: int, num_tags: int, *length: int) -> Rows:
    tags = torch.randint(num_tags, (count, *length))
    ignored = torch.randperm(tags.numel()).view_as(tags) < tags.numel() // 4
    logits = _scores(features, tags, num_tags).movedim(-1, 1).contiguous()
    return Rows(logits, tags.masked_fill(ignored, IGNORED))


def _batch(features: list[str], batch_size: int, length: int, num_tags: int) -> Batch:
    lengths = torch.randint((length + 1) // 2, length + 1, (batch_size, 1))
    lengths[0] = length
    mask = torch.arange(length) < lengths
    tags = _bio_tags(batch_size, length, num_tags)
    transitions = torch.randn(num_tags, num_tags)
    start, end = torch.randn(num_tags), torch.randn(num_tags)
    emissions = _scores(features, tags, num_tags)
    if VARYING in features:
        transitions = torch.randn(batch_size, length - 1, num_tags, num_tags)
    if features[0] in BANDS:
        transitions = _local_moves(num_tags, *BANDS[features[0]]).log()
        tags, end = tags[:, :1].repeat(1, length), torch.zeros(num_tags)  # an HMM has no end
    if "holes" in features:
        mask[:, 1:] = mask[:, 1:].gather(1, torch.rand(batch_size, length - 1).argsort())
    return Batch(emissions, tags, mask, transitions, start, end, "constraints" in features)


def _local_moves(num_tags: int, blocks: int, back: int, ahead: int) -> Tensor:
    """The probabilities of moves: a triangle around each tag's place, in every block."""
    tags, size = torch.arange(num_tags), num_tags // blocks
    block, place = tags // size, tags % size
    distance = place - place[:, None]
    weights = (max(back, ahead) + 1 - distance.abs()) * ((distance >= -back) & (distance <= ahead))
    shares = torch.where(block == block[:, None], 1 - SWITCH_RATE, SWITCH_RATE).double() * weights
    return (shares / shares.sum(1, keepdim=True)).float()


def _bio_tags(batch_size: int, length: int, num_tags: int) -> Tensor:
    tags = torch.randint(num_tags, (batch_size, length))
    kinds = (tags + 1) // 2
    continues = kinds == kinds.roll(1, dims=1)
    continues[:, 0] = False
    inside = (tags > 0) & (tags % 2 == 0)
    return tags - (inside & ~continues).long()  # An I that continues nothing becomes its B.


def _scores(features: list[str], tags: Tensor, num_tags: int) -> Tensor:
    scores = torch.randn(*tags.shape, num_tags)
    if "confident" in features or "extreme" in features:
        wrong = torch.rand(tags.shape) < ERROR_RATE
        chosen = torch.where(wrong, torch.randint_like(tags, num_tags), tags)
        scores.mul_(CONFIDENT_NOISE).sub_(CONFIDENT_SCORE)
        scores.scatter_(-1, chosen.unsqueeze(-1), CONFIDENT_SCORE)
    if "extreme" in features:
        scores.mul_(EXTREME_FACTOR)
    return scores.bfloat16() if "bfloat16" in features else scores
