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
    codes: dict[Any, int] = defaultdict(count().__next__)
    gold_codes, lengths = _encode("gold", gold, codes)
    predicted_codes, predicted_lengths = _encode("predicted", predicted, codes)

    counted = np.array([not _is_ignored(value) for value in codes], bool)[gold_codes]
    if mask is not None:
        counted &= _flatten_mask(mask, lengths)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    counted_offsets = np.concatenate([[0], np.cumsum(counted)])[offsets]
    counted_lengths = np.diff(counted_offsets)
    # Predictions are aligned with the gold tags, or compacted as `CRF.decode` returns them.
    if np.array_equal(predicted_lengths, lengths):
        predicted_codes = predicted_codes[counted]
    elif not np.array_equal(predicted_lengths, counted_lengths):
        raise _length_error("predicted", predicted_lengths, lengths, counted_lengths)

    names = {"O": 0}
    gold_codes, predicted_codes = (
        _rename(side, tags, list(codes), labels, names, counted_offsets)
        for side, tags in (("gold", gold_codes[counted]), ("predicted", predicted_codes))
    )
    return Tags(list(names), gold_codes, predicted_codes, counted_offsets)


def as_list(items: Any) -> list[Any]:
    return items.tolist() if hasattr(items, "tolist") else list(items)


def _rows(side: str, sentences: Any) -> list[Any]:
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in as_list(sentences)]
    for kind in set(map(type, rows)):
        if issubclass(kind, str | bytes) or not issubclass(kind, Sequence):
            raise TypeError(
                f"expected {side} to hold a list for each sentence, or to have the shape (B, T), "
                f"got {kind.__name__} for a sentence; wrap a single sentence in a list"
            )
    return rows


def _lengths(rows: Sequence[Any]) -> Codes:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def _encode(side: str, sentences: Sentences, codes: dict[Any, int]) -> tuple[Codes, Codes]:
    rows = _rows(side, sentences)
    lengths = _lengths(rows)
    tags = map(codes.__getitem__, chain.from_iterable(rows))
    try:
        return np.fromiter(tags, np.int64, lengths.sum()), lengths
    except TypeError:
        raise TypeError(
            f"expected {side} to hold a string or an id for each token, got lists; "
            "decode scores of shape (B, T, K) to tags first"
        ) from None


def _flatten_mask(mask: Sentences, lengths: Codes) -> Flags:
    rows = _rows("mask", mask)
    if not np.array_equal(_lengths(rows), lengths):
        raise _length_error("mask", _lengths(rows), lengths, lengths)
    flags = np.array(list(chain.from_iterable(rows)), bool)
    if flags.ndim != 1:
        raise TypeError("expected mask to hold a number for each token, as (B, T) does, got lists")
    return flags


def _length_error(side: str, found: Codes, lengths: Codes, counted: Codes) -> ValueError:
    if len(found) != len(lengths):
        return ValueError(
            f"gold has {len(lengths)} sentences but {side} has {len(found)}: "
            f"sentence {min(len(found), len(lengths))} (from 0) is in only one of them"
        )
    # Blame the reading, aligned or compacted, that fits more sentences.
    expected = min(lengths, counted, key=lambda reading: np.count_nonzero(reading != found))
    sentence = np.flatnonzero(expected != found)[0]
    return ValueError(
        f"sentence {sentence} (from 0) has {expected[sentence]} gold tags, "
        f"but its length in {side} is {found[sentence]}"
    )


def _rename(
    side: str,
    tags: Codes,
    values: Sequence[Any],
    labels: Sequence[str] | None,
    names: dict[str, int],
    offsets: Codes,
) -> Codes:
    """Recode from `values` to `names`, judging only the values that counted positions hold."""
    renamed = np.zeros(len(values), np.min_scalar_type(len(values) + 1))  # scores keep the codes
    for code in np.flatnonzero(np.bincount(tags)).tolist():
        try:
            renamed[code] = names.setdefault(_label(values[code], labels), len(names))
        except (TypeError, ValueError) as error:
            sentence = np.searchsorted(offsets, np.argmax(tags == code), "right") - 1
            raise type(error)(f"{side} sentence {sentence} (from 0): {error}") from None
    return renamed[tags]


def _value(tag: Any) -> Any:
    """Iterating over a tensor gives tensors of no dimension."""
    return tag.item() if getattr(tag, "ndim", None) == 0 else tag


def _is_ignored(tag: Any) -> bool:
    return isinstance(value := _value(tag), int) and value == IGNORED_TAG


def _label(tag: Any, labels: Sequence[str] | None) -> str:
    if isinstance(tag, str):
        return str(tag)
    tag = _value(tag)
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
