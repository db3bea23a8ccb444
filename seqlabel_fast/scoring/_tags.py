"""Sentences of tag strings or ids, checked, laid end to end as codes, and read as spans."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqlabel_fast import schemes
from seqlabel_fast.scoring._spans import Codes, Match, Spans, distinct

Flags = NDArray[np.bool_]
Sentences = Iterable[Any]  # lists, arrays or tensors

IGNORED_TAG = -100  # as in `_inputs`, which would import torch


class Reading(NamedTuple):
    """How tags mark spans. By default as conlleval has it."""

    by_token: bool = False
    bare_types: bool = False
    strict: str | None = None  # a scheme


class Tags(NamedTuple):
    """N counted tokens. Codes index `labels`, whose first is ``O``."""

    labels: list[str]
    gold: Codes  # (N,)
    predicted: Codes  # (N,)
    offsets: Codes  # where each sentence begins, and N

    def totals(self) -> Counter[str]:
        return Counter(tokens=len(self.gold), equal_tags=int((self.gold == self.predicted).sum()))

    def match(self, reading: Reading) -> Match:
        labels = [*map(schemes.as_inside, self.labels)] if reading.bare_types else self.labels
        # Each token holds 0, or the span that starts there: (length - 1) * len(labels) + type.
        types, gold, predicted, totals = labels, self.gold, self.predicted, self.totals()
        if not reading.by_token:
            types = [*map(schemes.type_of, labels)]
            gold, ill_formed = self._read(gold, labels, reading.strict)
            if ill_formed:
                raise ValueError(
                    f"`strict=True` would leave out at least {ill_formed} ill-formed gold spans; "
                    "repair them with `seqlabel convert`, or name their scheme with `scheme=`"
                )
            predicted, totals["ill_formed"] = self._read(predicted, labels, reading.strict)

        def spans(side: Codes, where: Flags) -> Spans:
            start = np.flatnonzero(where & (side > 0))
            more = (found := side[start]) // len(labels)
            return Spans(start, start + 1 + more, found - more * len(labels))

        same = gold == predicted
        sets = spans(gold, same), spans(gold, ~same), spans(predicted, ~same)
        return Match(types, self.offsets, *sets, totals)

    def _read(self, tags: Codes, labels: list[str], strict: str | None) -> tuple[Codes, int]:
        """Also counts the spans that are left out. What a label means is left to `schemes`."""

        def holds(rule: Callable[..., bool], *columns: Codes) -> Flags:
            rows, inverse = distinct(*columns, return_inverse=True)
            return np.array([rule(*(labels[code] for code in row)) for row in rows], bool)[inverse]

        before = np.insert(tags, 0, 0)
        before[self.offsets] = 0
        inside = np.flatnonzero(np.array([*map(schemes.has_prefix, labels)]).take(tags))
        opens = ~holds(schemes.continues, before[inside], tags[inside])
        # A span's last token comes just before the next span's first.
        start, last = inside[opens], inside[np.roll(opens, -1)]
        if strict:
            rule = partial(schemes.well_formed, scheme=strict)
            kept = holds(rule, before[start], tags[start], tags[last])
            start, last = start[kept], last[kept]
        codes = {schemes.type_of(x): code for code, x in enumerate(labels)}  # a type's last label
        types = np.array([codes[schemes.type_of(x)] for x in labels])
        spans = np.zeros(len(tags), np.int64)
        spans[start] = (last - start) * len(labels) + types[tags[start]]
        return spans, int(opens.sum()) - len(start)


def encode_tags(
    gold: Sentences, predicted: Sentences, labels: Sequence[str] | None, mask: Sentences | None
) -> Tags:
    gold_values, gold_codes, lengths = _encode("gold", gold)
    counted = np.array([not (isinstance(x, int) and x == IGNORED_TAG) for x in gold_values], bool)
    counted = counted[gold_codes]
    if mask is not None:
        flags, codes, _ = _encode("mask", mask, lengths)
        counted &= np.array(flags, bool)[codes]
    offsets = np.cumsum(np.insert(counted, 0, False))[np.cumsum(np.insert(lengths, 0, 0))]
    # Predictions are aligned with the gold tags, or compacted as `CRF.decode` returns them.
    values, codes, _ = _encode("predicted", predicted, lengths, np.diff(offsets))
    names = {"O": 0}
    small = np.min_scalar_type(len(gold_values) + len(values) + 1)  # since scores keep the codes

    def renamed(side: str, values: list[Any], tags: Codes) -> Codes:
        """Only the values at counted positions are judged."""
        tags, new = tags[counted] if len(tags) > offsets[-1] else tags, [0] * len(values)
        for code in np.flatnonzero(np.bincount(tags)).tolist():
            try:
                new[code] = names.setdefault(_label(values[code], labels), len(names))
            except (TypeError, ValueError) as error:
                sentence = np.searchsorted(offsets, np.argmax(tags == code), "right") - 1
                raise type(error)(f"{side} sentence {sentence} (from 0): {error}") from None
        return np.array(new, small)[tags]

    sides = renamed("gold", gold_values, gold_codes), renamed("predicted", values, codes)
    return Tags(list(names), *sides, offsets)


def as_list(items: Any) -> list[Any]:
    return items.tolist() if hasattr(items, "tolist") else list(items)


def _encode(side: str, sentences: Sentences, *allowed: Codes) -> tuple[list[Any], Codes, Codes]:
    """The distinct values, each token's place among them, and the sentences' lengths."""
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in as_list(sentences)]
    for kind in set(map(type, rows)):
        if issubclass(kind, str | bytes) or not issubclass(kind, Sequence):
            raise TypeError(
                f"expected {side} to hold a list for each sentence, or to have the shape (B, T), "
                f"got {kind.__name__} for a sentence; wrap a single sentence in a list"
            )
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    if allowed and len(rows) != len(allowed[0]):
        raise ValueError(f"gold has {len(allowed[0])} sentences but {side} has {len(rows)}")
    nearest = min(allowed, key=lambda x: np.count_nonzero(x != lengths), default=lengths)
    for at in np.flatnonzero(nearest != lengths):
        raise ValueError(
            f"sentence {at} (from 0) has {nearest[at]} gold tags, "
            f"but its length in {side} is {lengths[at]}"
        )
    seen: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(seen.__getitem__, chain.from_iterable(rows)), int, lengths.sum())
    except TypeError:
        raise TypeError(
            f"expected {side} to hold a number or a string for each token, got lists; "
            "decode scores of shape (B, T, K) to tags first"
        ) from None
    # Iterating over a tensor gives tensors of no dimension.
    return [x.item() if getattr(x, "ndim", None) == 0 else x for x in seen], codes, lengths


def _label(tag: Any, labels: Sequence[str] | None) -> str:
    if isinstance(tag, str):
        return str(tag)
    if not isinstance(tag, int):
        raise TypeError(f"expected a string or an integer id, got {tag!r}")
    if labels is None:
        raise TypeError(f"got the id {tag} and no labels; pass the list of their names as `labels`")
    if not 0 <= tag < len(labels):
        raise ValueError(
            f"expected an id from 0 to {len(labels) - 1}, got {tag}; "
            f"leave a position out with `mask`, or with {IGNORED_TAG} in gold"
        )
    return labels[tag]
