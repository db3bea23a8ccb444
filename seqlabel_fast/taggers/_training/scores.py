"""How a model does on the development sentences, and the temperature that fits them."""

from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast import schemes
from seqlabel_fast.scoring import Counts

from .._decoding import Decoded
from .._tagger import Tagger
from .examples import Example, Examples

_BINS = 10  # of equal width
# A prior on log2 of the temperature. A few right answers would else drive every confidence to 1.
_SPREAD = 0.4
_STEPS = 1.5 / 2 ** np.arange(6)  # of the search in log2, which so spans 1/8 to 8
_SUREST = 1 - 1e-6  # beyond which float32 tells nothing


class Calibration(NamedTuple):
    """With the expected calibration error of the entities' confidences, or of plain tags'."""

    temperature: float
    before: float  # at a temperature of 1
    after: float


def score(tagger: Tagger, examples: Examples) -> tuple[float, float]:
    """The accuracy, and the F1 over all gold spans or, for plain tags, the accuracy again."""
    tags = tagger.tag(examples.features or examples.tokens)
    accuracy = sum(map(str.__eq__, chain(*tags), chain(*examples.tags))) / sum(map(len, tags))
    if tagger.scheme is None:
        return accuracy, accuracy
    gold = _spans(examples, tagger.scheme)
    found = _spans(Examples(map(Example, examples.tokens, tags)), tagger.scheme)
    return accuracy, Counts(len(gold), len(found), len(set(gold).intersection(found))).f1


def _spans(examples: Examples, scheme: str) -> list[tuple[str, int, int]]:
    """The type, start and stop of each, with the sentences laid end to end."""
    spans, base = [], 0
    for _, tags, _, gold in examples:
        if gold:
            own = [(type_, at, at + size) for at, x in enumerate(gold) for type_, size in x]
        else:
            own = [*schemes.spans(schemes.with_prefixes(tags, scheme))]
        spans += [(type_, base + start, base + stop) for type_, start, stop in own]
        base += len(tags)
    return spans


def calibrate(tagger: Tagger, examples: Examples) -> Calibration | None:
    """The best by the log loss of those confidences. None if the model finds no entity."""
    decoder, scheme = tagger._decoder, tagger.scheme
    blocks = tagger._blocks(examples.features or examples.tokens)
    scored = [(tagger._emitter().emit(x), x.lengths) for x in blocks]

    @cache
    def decoded(exponent: float) -> Decoded:
        parts = [decoder.decode(*x, as_entities=True, temperature=2**exponent) for x in scored]
        return Decoded.joined(parts)

    found = decoded(0)
    if scheme is None:
        is_right = decoder.labels[found.tags] == np.array([*chain(*examples.tags)], object)
    else:
        right = set(_spans(examples, scheme))
        spans = zip(decoder.kinds[found.tags[found.starts]], found.starts, found.stops, strict=True)
        is_right = np.array([span in right for span in spans], bool)
    if not len(is_right):
        return None

    def confidences(exponent: float) -> NDArray[np.float64]:
        found = decoded(exponent)
        return (found.span_confidences if scheme else found.confidences).astype(float)

    def loss(exponent: float) -> float:
        chances = np.where(is_right, confidences(exponent), 1 - confidences(exponent))
        return (exponent / _SPREAD) ** 2 / 2 - np.log(chances.clip(1 - _SUREST)).sum()

    best = 0.0
    for step in _STEPS.tolist():
        best = min((best, best - step, best + step), key=loss)
    errors = (round(calibration_error(confidences(x), is_right), 4) for x in (0, best))
    return Calibration(round(2**best, 3), *errors)


def calibration_error(confidences: NDArray[np.float64], is_right: NDArray[np.bool_]) -> float:
    """The gap between the mean confidence and the share that is right, averaged over bins."""
    bins = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    return float(abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))
