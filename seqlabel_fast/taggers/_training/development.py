"""The sentences that choose the best epoch: held out, or given and made like the training ones."""

import random
from collections import Counter
from collections.abc import Callable

from seqlabel_fast import schemes

from .._models import Spec
from .examples import Examples, check_spelt_alike, types_of

_HELD_OUT = 10  # one sentence in so many
_PIECE_LENGTH = 40  # tokens, where there are too few sentences to hold one out
_UNPARTED_LENGTH = 1000  # a file without breaks would be one sentence, and one step an epoch


def hold_out_documents(examples: Examples) -> tuple[Examples, Examples | None]:
    """Before anything is learnt from their spans. If they are few or uneven, `hold_out` does it."""
    documents = examples.documents
    held = _held([{x.type for x in document.spans} for document in documents], bool)
    size, total = (sum(len(x.text) for x in y) for y in ([documents[x] for x in held], documents))
    if examples.tokens or not total / _HELD_OUT**2 < size < total / 2:
        return examples, None
    kept = [documents[x] for x in sorted(set(range(len(documents))).difference(held))]
    development = [documents[x] for x in held]
    return examples._replace(documents=kept), examples._replace(documents=development)


def hold_out(examples: Examples, spec: Spec) -> tuple[Examples, Examples | None]:
    """Training and development sentences. Too little text has none."""
    parts = examples if len(examples.tokens) >= _HELD_OUT else _in_pieces(examples, spec.scheme)
    labels = list(map(set, parts.tags))
    if held := _held(labels, lambda x: not spec.scheme or bool(types_of(x, spec.scheme))):
        return parts.select(sorted(set(range(len(labels))).difference(held))), parts.select(held)
    return examples, None


def _held(labels: list[set[str]], has_spans: Callable[[set[str]], bool]) -> list[int]:
    """The same for every seed. The last with a label stays, or the model could not learn it."""
    order = list(range(len(labels)))
    random.Random(0).shuffle(order)
    left = Counter(label for own in labels for label in own)
    held: list[int] = []
    for index in order:
        is_needed = any(left[label] == 1 for label in labels[index])
        # Sentences with no span would choose the epoch that finds the fewest.
        is_idle_start = not held and not has_spans(labels[index])
        if len(held) < len(order) // _HELD_OUT and not is_needed and not is_idle_start:
            held.append(index)
            left.subtract(labels[index])
    return held


def parted(examples: Examples, spec: Spec) -> Examples:
    """Text that has no sentence breaks, in pieces."""
    is_unparted = sum(map(len, examples.tokens)) > _UNPARTED_LENGTH * len(examples.tokens)
    return _in_pieces(examples, spec.scheme) if is_unparted else examples


def _in_pieces(examples: Examples, scheme: str | None) -> Examples:
    """Long sentences as short ones, with no span cut in two."""
    pieces, places = Examples([], []), []
    for index, (tokens, tags) in enumerate(zip(examples.tokens, examples.tags, strict=True)):
        spans = schemes.spans(tags, strict=scheme) if scheme else []
        inside = {place for span in spans for place in range(span.start + 1, span.stop)}
        start = 0
        for stop in range(1, len(tokens) + 1):
            if stop == len(tokens) or (stop - start >= _PIECE_LENGTH and stop not in inside):
                piece = tags[start:stop]
                pieces.tokens.append(tokens[start:stop])
                pieces.tags.append(schemes.convert(piece, scheme) if scheme == "IOB1" else piece)
                places.append((index, slice(start, stop)))
                start = stop
    features = examples.features and [examples.features[index][part] for index, part in places]
    return examples._replace(tokens=pieces.tokens, tags=pieces.tags, features=features)


def development_scheme(spec: Spec) -> str | None:
    """IOB1 tags pass for IO in a training file where no two spans of a type happen to touch."""
    is_prefixed_io = spec.scheme == "IO" and not schemes.are_bare_types(spec.labels)
    return "IOB1" if is_prefixed_io else spec.scheme


def repair_development(
    examples: Examples, spec: Spec, *, characters: bool, any_scheme: bool
) -> Examples:
    """Some unseen tags are usual. Most of them unseen is another column or another task."""
    if bool(examples.features) != spec.has_features:
        raise ValueError(
            "expected features of your own in both the training and the development sentences, "
            f"but only the {'training' if spec.has_features else 'development'} ones have any"
        )
    documents = examples.documents if spec.scheme and not examples.tokens else ()
    examples = examples.cut(spec.segmenter(), development_scheme(spec) or "BIO", spec.labels)
    check_spelt_alike(examples.labels(), spec.labels, "the development", "the model")
    if scheme := development_scheme(spec):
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
    return examples._replace(documents=documents)
