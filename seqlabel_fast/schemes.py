"""Tag schemes: which transitions they allow, which spans they mark, and how to go between them.

A label is a prefix and a type (``B-PER`` or ``B_PER``), a prefix alone (``B``), or has no prefix
(``O``, ``<pad>``, ``NOUN``) and then lies outside every span. The exception is a set of bare types
(``O``, ``person``, ``location``), which marks spans once its scheme is named as IO.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

__all__ = [
    "SCHEMES",
    "LabelError",
    "Moves",
    "Span",
    "allowed_moves",
    "convert",
    "detect_scheme",
    "spans",
]


class LabelError(ValueError):
    """Labels that fit no scheme, or not the one named. `labels` holds those at fault."""

    def __init__(self, message: str, labels: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.labels = tuple(labels)


class Span(NamedTuple):
    """The tokens `[start, stop)` of a sentence. The type of untyped labels is ``""``."""

    type: str
    start: int
    stop: int


class Moves(NamedTuple):
    """What a scheme allows: `transitions[i][j]` from label i to j, and the first and last label."""

    transitions: list[list[bool]]
    start: list[bool]
    end: list[bool]


# The prefixes of a span's first, middle and last token, and of a span of one token. Detection takes
# the first scheme that fits. IOB1 has the prefixes of BIO, so it is never detected.
_PREFIXES = {
    "IO": "IIII",
    "BIO": "BIIB",
    "IOB1": "IIII",
    "BIOES": "BIES",
    "BILOU": "BILU",
    "BMES": "BMES",
    "BIS": "BIIS",
}
_ALIASES = {"IOB2": "BIO", "IOBES": "BIOES", "BIOUL": "BILOU", "BIOS": "BIS"}
_ALIASES |= {"BMEOS": "BMES", "BMESO": "BMES"}
SCHEMES = tuple(_PREFIXES)

_OPEN = frozenset("BIM")  # a span may go on after these
_INNER = frozenset("IMEL")  # and these may join the span before them
_PREFIXED = re.compile(r"([BIESMLU])(?:[-_](.+))?", re.DOTALL)
# Q-PER, b-per, B-, B.PER, i_per, PER-B
_MISSPELT = re.compile(r"[A-Za-z][-\u2010-\u2015].*|[BIbi][_.:/].*|.+[-_][BI]", re.DOTALL)
_SUFFIXED = re.compile(r".+[-_][ESMLU]", re.DOTALL)  # the rest of a set that has PER-B
_FILLER = re.compile(r"[Oo]|X|<.*>|\[.*\]|_*(PAD|UNK|START|STOP|END)_*")
# Persian and the scripts of India spell with these two. After an ASCII tag one is a stray.
_JOINER = re.compile(r"(?<=[^\0-\x7f])[\u200c\u200d]|(?<=\w)[\u200c\u200d](?=\w)")
_LABELS_SHOWN = 8


def detect_scheme(labels: Iterable[str], scheme: str | None = None) -> str | None:
    """Name the scheme of a label set, or return None for plain tags such as parts of speech.

    A given `scheme` is checked instead, and returned as `SCHEMES` spells it. Raises `LabelError`
    if the labels do not fit.

    >>> detect_scheme(["O", "B-V", "E-V"])
    'BIOES'
    """
    labels = list(dict.fromkeys(labels))
    if scheme is not None:
        scheme = scheme_name(scheme)
        labels = with_prefixes(labels, scheme)
    elif not marks_spans(labels):
        return None
    check_spelling(labels)
    candidates = SCHEMES if scheme is None else (scheme,)
    if scheme is None and {"I", "S"} <= {_split(x)[0] for x in labels} <= {"", *"BIS"}:
        return "BIS"  # which fits BIOES too, but there its longer spans could never end
    nearest = min(candidates, key=lambda name: len(misfits(labels, name)))
    if at_fault := misfits(labels, nearest):
        cause = f"the labels fit no scheme: the nearest, {nearest}," if scheme is None else scheme
        raise LabelError(
            f"{cause} has only the prefixes {', '.join(_prefixes_of(nearest))}, but got "
            f"{listed(at_fault)}; rename these labels or use another of {', '.join(SCHEMES)}",
            at_fault,
        )
    return nearest


def allowed_moves(labels: Sequence[str], scheme: str | None = None) -> Moves:
    """The legal starts (K), transitions (K, K) and ends (K) of K labels in the order of their ids.

    Raises `LabelError` for a label that no legal sequence can hold, such as BIO's ``I-X`` without
    a ``B-X``: a constrained model could never predict it.

    >>> allowed_moves(["O", "B-X", "I-X"]).start
    [True, True, False]
    """
    check_label_list(labels)
    label_set = LabelSet(tuple(labels), detect_scheme(labels, scheme))
    label_set.check_usable()
    return label_set.moves()


def spans(tags: Sequence[str], *, strict: str | None = None) -> list[Span]:
    """The spans of one sentence in any scheme, read as conlleval does: a stray ``I-X`` opens one.

    With `strict`, the name of a scheme, only the spans that are well formed in it.

    >>> spans(["B-PER", "I-PER", "O", "I-LOC"])
    [Span(type='PER', start=0, stop=2), Span(type='LOC', start=3, stop=4)]
    >>> spans(["B-PER", "I-PER", "O", "I-LOC"], strict="BIO")
    [Span(type='PER', start=0, stop=2)]
    """
    if strict is not None:
        strict = scheme_name(strict)
        tags = with_prefixes(tags, strict)
    found: list[Span] = []
    for position, (previous, tag) in enumerate(pairwise(["O", *tags])):
        if tag == "O":  # most are, and the calls below would take twice the time
            continue
        if continues(previous, tag):
            found[-1] = Span(found[-1].type, found[-1].start, position + 1)
        elif has_prefix(tag):
            found.append(Span(type_of(tag), position, position + 1))
    if strict is None:
        return found
    detect_scheme(tags, strict)
    return [
        Span(type_, start, stop)
        for type_, start, stop in found
        if well_formed(tags[start - 1] if start else "O", tags[start], tags[stop - 1], strict)
    ]


def convert(tags: Sequence[str], scheme: str) -> list[str]:
    """Write one sentence's spans in `scheme`. Converting to the tags' own scheme repairs them.

    Labels with no prefix stay as they are. IO cannot separate neighbouring spans of one type.

    >>> convert(["I-PER", "I-PER", "O", "B-LOC"], "BIOES")
    ['B-PER', 'E-PER', 'O', 'S-LOC']
    """
    scheme = scheme_name(scheme)
    first, middle, last, alone = tuple(_PREFIXES[scheme])
    converted, previous = list(tags), None
    for type_, start, stop in spans(tags):
        prefixes = alone if stop - start == 1 else first + middle * (stop - start - 2) + last
        if scheme == "IOB1" and previous == (type_, start):
            prefixes = "B" + prefixes[1:]
        for position, prefix in enumerate(prefixes, start):
            converted[position] = prefix + tags[position][1:]
        previous = (type_, stop)
    return converted


# The rest is not public. Names without an underscore serve scoring and the corpus readers.


def convert_losslessly(tags: Sequence[str], scheme: str) -> list[str]:
    """As `convert`, but refuses what only IO cannot hold."""
    converted = convert(tags, scheme)
    if scheme_name(scheme) == "IO" and spans(converted) != spans(tags):
        raise ValueError("IO would merge neighbouring spans of one type; choose another `scheme=`")
    return converted


@dataclass(frozen=True)
class LabelSet:
    """Labels in the order of their ids, and the scheme that they are read in: None if plain."""

    names: tuple[str, ...]
    scheme: str | None

    @classmethod
    def resolve(
        cls, labels: Iterable[str], scheme: str | None = None, *, raw: bool = False
    ) -> "LabelSet":
        """Bare types with an ``O`` may be IO or plain tags, so one of the two must be named."""
        names = tuple(dict.fromkeys(labels))
        if raw:
            return cls(names, None)
        if may_be_io(names) and (scheme is None or scheme_name(scheme) != "IO"):
            raise LabelError(
                "the tags have an O but no prefixes; if a run of one tag is one entity, pass "
                '`scheme="IO"`; if each token is an entity, read them with `single_tokens=True`; '
                "and if they are plain tags, pass `raw=True`",
                plain_labels(names),
            )
        return cls(names, detect_scheme(names, scheme))

    @cached_property
    def marks(self) -> list[str]:
        """The labels as `spans` and `continues` read them."""
        return with_prefixes(self.names, self.scheme)

    @cached_property
    def types(self) -> set[str]:
        """Those of the spans that the labels mark. With no scheme, the labels other than O."""
        if self.scheme is None:
            return set(self.names) - {"O"}
        return set(map(type_of, filter(has_prefix, self.marks)))

    def moves(self) -> Moves:
        """A stored model must open even with a label that it never gives, so none is refused."""
        labels, scheme = self.names, self.scheme or "IO"  # which forbids nothing
        if not labels:
            raise LabelError("expected at least one label, got none")
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise LabelError(f"expected each label once, but {listed(repeated)} repeat", repeated)
        by_type: dict[str, list[int]] = {}
        for index, label in enumerate(labels):
            by_type.setdefault(type_of(label), []).append(index)
        # A transition into another type depends on the two prefixes alone.
        into_others = {
            prefix: [_may_follow(f"{prefix}-\0", label, scheme) for label in labels]
            for prefix in {_split(label)[0] for label in labels}
        }
        transitions = [into_others[_split(label)[0]].copy() for label in labels]
        for previous, row in zip(labels, transitions, strict=True):
            for index in by_type[type_of(previous)] if has_prefix(previous) else ():
                row[index] = _may_follow(previous, labels[index], scheme)
        start = [_may_follow("O", label, scheme) for label in labels]
        return Moves(transitions, start, [_may_follow(label, "O", scheme) for label in labels])

    def check_usable(self) -> None:
        """Refuse labels of a type whose spans cannot begin or end: they are never decoded."""
        first, _, last, alone = tuple(_PREFIXES[self.scheme or "IO"])
        needed, present = {first} if first == alone else {first, last}, {*map(_split, self.marks)}
        lacking = {
            label: [x + label[1:] for x in sorted(needed) if (x, type_of(label)) not in present]
            for label in self.marks
            if self.scheme and _split(label)[0] not in ("", alone)
        }
        if unusable := [label for label in lacking if lacking[label]]:
            more = listed(list(dict.fromkeys(x for y in lacking.values() for x in y)))
            other = "IOB1, if a span may open with I" if self.scheme == "BIO" else "another scheme"
            raise LabelError(
                f"no legal {self.scheme} sequence can hold {listed(unusable)}, so a constrained "
                f"model would never predict them. Add {more} to the labels, or name {other}",
                unusable,
            )


def scheme_name(scheme: str) -> str:
    if (name := _ALIASES.get(str(scheme).upper(), str(scheme).upper())) not in SCHEMES:
        raise ValueError(f"unknown scheme {scheme!r}: expected one of {', '.join(SCHEMES)}")
    return name


@lru_cache(maxsize=4096)
def _split(label: str) -> tuple[str, str]:
    """The prefix and the type; both are empty for a label outside every span."""
    match = _PREFIXED.fullmatch(label)
    return (match[1], match[2] or "") if match else ("", "")


def has_prefix(label: str) -> bool:
    return bool(_split(label)[0])


def type_of(label: str) -> str:
    return _split(label)[1]


def tags_of(tokens: Sequence[tuple[int, int]], found: Iterable[tuple[int, int, str]]) -> list[str]:
    """BIO tags from offsets. A span takes each token that it touches, and that no earlier has."""
    tags, stop = ["O"] * len(tokens), 0
    for start, end, type_ in found:
        first = max(stop, bisect_right(tokens, start, key=itemgetter(1)))
        stop = max(first, bisect_left(tokens, (end,)))
        tags[first:stop] = ["BI"[x > first] + (type_ and f"-{type_}") for x in range(first, stop)]
    return tags


def is_span_label(label: str) -> bool:
    return label == "O" or has_prefix(label)


def plain_labels(labels: Iterable[str]) -> list[str]:
    """Those with no prefix, other than the ``O`` and padding labels that span label sets hold."""
    return [label for label in labels if not has_prefix(label) and not _FILLER.fullmatch(label)]


def are_bare_types(labels: Collection[str]) -> bool:
    """Whether the labels may be types with no prefix, as ``person`` and ``location`` are."""
    has_names = "X" in labels or bool(plain_labels(labels))
    return has_names and "I" not in labels and not any(map(type_of, labels))


def as_inside(label: str) -> str:
    """A bare type as IO spells it. ``O`` and padding stay as they are."""
    return label if label != "X" and _FILLER.fullmatch(label) else f"I-{label}"


def with_prefixes(labels: Sequence[str], scheme: str | None) -> list[str]:
    """A label set as `spans` and `continues` read it: in IO, bare types gain their ``I-``."""
    return list(map(as_inside, labels) if scheme == "IO" and are_bare_types(labels) else labels)


def may_be_io(labels: Collection[str]) -> bool:
    """Parts of speech seldom have an ``O`` among them, whereas the types of entities do."""
    has_names = "O" in labels and bool(plain_labels(labels))
    return has_names and are_bare_types(labels) and not marks_spans(labels)


def is_visible(label: str) -> bool:
    """Whether a label holds no character that would hide its difference from another."""
    return bool(label) and _JOINER.sub("", label).isprintable()


def _prefixes_of(scheme: str) -> list[str]:
    return list(dict.fromkeys(_PREFIXES["BIO" if scheme == "IOB1" else scheme]))


def listed(labels: Sequence[str]) -> str:
    shown = ", ".join(f"{label!r:.80}" for label in labels[:_LABELS_SHOWN])
    hidden = len(labels) - _LABELS_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def marks_spans(labels: Collection[str]) -> bool:
    """Tell span labels from parts of speech, whose sets may hold an ``M``, ``E`` or ``S``."""
    prefixed = [_split(label) for label in labels if has_prefix(label)]
    others = plain_labels(labels)
    if not prefixed:
        misspelt = [label for label in others if not _SUFFIXED.fullmatch(label)]
        has_outside = "O" in labels or "o" in labels
        return has_outside and bool(misspelt) and all(map(_MISSPELT.fullmatch, misspelt))
    mostly_prefixed = len(prefixed) > len(others)
    # Positional tag sets fill their empty places with hyphens, as in B-- and S--+PS3.
    if typed := {prefix for prefix, type_ in prefixed if type_ and not type_.startswith("-")}:
        return "B" in typed or "O" in labels or mostly_prefixed
    return not others or ("B" in labels and mostly_prefixed)


def check_spelling(labels: Iterable[str]) -> None:
    if misspelt := [x for x in labels if not has_prefix(x) and _MISSPELT.fullmatch(x)]:
        expected = "a prefix (B, I, E, S, M, L or U), a hyphen and a type, as in 'B-PER'"
        raise LabelError(f"cannot read {listed(misspelt)}: expected {expected}", misspelt)


def check_prefixes(labels: Collection[str]) -> None:
    """Among span labels, the likes of ``PER`` or ``NOUN`` would act as ``O``."""
    plain = plain_labels(labels)
    is_paired = any(x[1:] and f"B{x[1:]}" in labels for x in plain if x[0] == "I")
    if is_paired and "O" in labels and all(has_prefix(x[0]) for x in plain):
        cause = f"expected a hyphen after the prefix, as in 'B-PER', got {listed(plain)}"
        raise LabelError(f"{cause}; add it in the file", plain)
    if plain and marks_spans(labels):
        cause = f"expected a prefix on {listed(plain)}, as the other tags have"
        raise LabelError(f"{cause}; add it, or name a tag that stands for O with `outside=`", plain)


def misfits(labels: Iterable[str], scheme: str) -> list[str]:
    known = {"", *_prefixes_of(scheme)}
    return [label for label in labels if _split(label)[0] not in known]


def check_label_list(labels: Sequence[str]) -> None:
    is_list = not isinstance(labels, str | Mapping | Set | Iterator)
    if not (is_list and all(isinstance(x, str) for x in labels)):
        raise TypeError(f"expected a list of strings in the order of their ids, got {labels!r}")


def continues(previous: str, label: str) -> bool:
    """Whether two neighbouring labels lie in one span."""
    (before, old), (prefix, new) = _split(previous), _split(label)
    return prefix in _INNER and before in _OPEN and old == new


def _may_follow(previous: str, label: str, scheme: str) -> bool:
    (before, old), (prefix, new) = _split(previous), _split(label)
    if scheme in ("IO", "IOB1"):  # whose B only separates neighbours of one type
        return scheme == "IO" or prefix != "B" or bool(before and old == new)
    is_closed = not before or before in _PREFIXES[scheme][2:]
    return continues(previous, label) if prefix in _INNER else is_closed


def well_formed(previous: str, first: str, last: str, scheme: str) -> bool:
    """Whether a span begins and ends legally. Only in IOB1 does the label before it matter."""
    before = previous if scheme == "IOB1" else "O"
    return _may_follow(before, first, scheme) and _may_follow(last, "O", scheme)
