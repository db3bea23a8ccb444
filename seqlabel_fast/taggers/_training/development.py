"""The sentences that choose the best epoch, a model's scores on them, and its temperature."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast import schemes
from seqlabel_fast.scoring import Counts

from .._decoding import Decoded
from .._spec import Spec
from .._tagger import Tagger
from .examples import Corpus, Example, Examples, check_spelt_alike, types_of

Item = TypeVar("Item")

_HELD_OUT = 10  # one sentence in so many
_PIECE_LENGTH = 40  # tokens, where there are too few sentences to hold one out
_UNBROKEN_LENGTH = 1000  # a file without breaks would be one sentence, and one step an epoch
_BINS = 10  # of equal width
# A prior on log2 of the temperature. A few right answers would else drive every confidence to 1.
_SPREAD = 0.4
_STEPS = 1.5 / 2 ** np.arange(6)  # of the search in log2, which so spans 1/8 to 8
_SUREST = 1 - 1e-6  # beyond which float32 tells nothing


def hold_out_documents(corpus: Corpus) -> tuple[Corpus, Corpus | None]:
    """Before anything is learnt from their spans. If they are few or uneven, `hold_out` does it."""
    types = [{x.type for x in document.flat("longest").spans} for document in corpus.documents]
    kept, held = _split(corpus.documents, types, bool)
    size, total = (sum(len(x.text) for x in part) for part in (held, corpus.documents))
    if corpus.sentences or not total / _HELD_OUT**2 < size < total / 2:
        return corpus, None
    return corpus._replace(documents=kept), corpus._replace(documents=held)


def hold_out(examples: Examples, spec: Spec) -> tuple[Examples, Examples]:
    """Training and development sentences. Too little text has none of the latter."""
    parts = examples if len(examples) >= _HELD_OUT else _in_pieces(examples, spec.scheme)
    labels = list(map(set, parts.tags))
    kept, held = _split(parts, labels, lambda x: not spec.scheme or bool(types_of(x, spec.scheme)))
    return Examples(kept) if held else examples, Examples(held)


def _split(
    items: Sequence[Item], labels: list[set[str]], has_spans: Callable[[set[str]], bool]
) -> tuple[list[Item], list[Item]]:
    """The same for every seed. The last with a label stays, or the model could not learn it."""
    order = list(range(len(items)))
    random.Random(0).shuffle(order)
    left = Counter(label for own in labels for label in own)
    held: dict[int, Item] = {}
    for index in order:
        is_needed = any(left[label] == 1 for label in labels[index])
        # Sentences with no span would choose the epoch that finds the fewest.
        is_idle_start = not held and not has_spans(labels[index])
        if len(held) < len(items) // _HELD_OUT and not is_needed and not is_idle_start:
            held[index] = items[index]
            left.subtract(labels[index])
    return [x for index, x in enumerate(items) if index not in held], list(held.values())


def with_breaks(examples: Examples, spec: Spec) -> Examples:
    """Text that has no sentence breaks, in pieces."""
    is_unbroken = sum(map(len, examples.tokens)) > _UNBROKEN_LENGTH * len(examples)
    return _in_pieces(examples, spec.scheme) if is_unbroken else examples


def _in_pieces(examples: Examples, scheme: str | None) -> Examples:
    """Long sentences as short ones, with no span cut in two."""
    pieces = Examples()
    for example in examples:
        spans = schemes.spans(example.tags, strict=scheme) if scheme else []
        inside = {place for span in spans for place in range(span.start + 1, span.stop)}
        start, length = 0, len(example.tokens)
        for stop in range(1, length + 1):
            if stop == length or (stop - start >= _PIECE_LENGTH and stop not in inside):
                pieces.append(piece := Example._make(x[start:stop] for x in example))
                if scheme == "IOB1":  # where no sentence begins with a B
                    piece.tags[:] = schemes.convert(piece.tags, scheme)
                start = stop
    return pieces


def development_scheme(spec: Spec) -> str | None:
    """IOB1 tags pass for IO in a training file where no two spans of a type happen to touch."""
    is_prefixed_io = spec.scheme == "IO" and not schemes.are_bare_types(spec.labels)
    return "IOB1" if is_prefixed_io else spec.scheme


def repair_development(corpus: Corpus, spec: Spec, characters: bool, any_scheme: bool) -> Examples:
    """Some unseen tags are usual. Most of them unseen is another column or another task."""
    scheme = development_scheme(spec)
    examples = corpus.cut(spec.segmenter(), scheme or "BIO", spec.labels)
    if bool(examples.features) != spec.has_features:
        raise ValueError(
            "expected features of your own in both the training and the development sentences, "
            f"but only the {'training' if spec.has_features else 'development'} ones have any"
        )
    check_spelt_alike(examples.labels(), spec.labels, "the development", "the model")
    if scheme:
        try:
            schemes.detect_scheme(examples.labels(), None if any_scheme else scheme)
        except schemes.LabelError as error:
            raise ValueError(
                f"the development tags are unlike the training tags: {error}"
            ) from None
        examples = examples.made_legal(scheme, "development")
    if characters:
        examples = examples.in_characters(scheme)
    known = set(spec.labels)
    unseen = [tag for tags in examples.tags for tag in tags if tag not in known]
    if 2 * len(unseen) > sum(map(len, examples.tags)):
        raise ValueError(
            f"most development tags, such as {unseen[0]!r:.60}, are not among the training tags; "
            "expected two files with the same kind of tags"
        )
    if scheme and types_of(spec.labels, scheme).isdisjoint(types_of(examples.labels(), scheme)):
        raise ValueError(
            "the development sentences have no spans of the training types, so they cannot choose "
            "an epoch; give `dev=` a file that has some, or leave it out"
        )
    return examples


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
