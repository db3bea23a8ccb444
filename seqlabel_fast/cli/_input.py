"""What `tag` reads, and the signs that it is not what the model learnt from."""

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from seqlabel_fast import schemes
from seqlabel_fast.corpus import (
    CorpusError,
    CorpusWarning,
    Document,
    Reader,
    Sentence,
    name_of,
    names_by_id,
    shown,
)

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Tagger

_HAN_OR_HIRAGANA = "[\u3041-\u309f\u3400-\u9fff\U00020000-\U000323af]"
_THAI_LAO_BURMESE_OR_KHMER = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
_STOP = "[\u3001\u3002\uff01\uff0c\uff1b\uff1f]"
# Longer than nearly all words of these scripts, or with punctuation that no word holds.
_RUNNING_TEXT = re.compile(
    f"{_HAN_OR_HIRAGANA}({_HAN_OR_HIRAGANA}{{5}}|{_STOP})|{_THAI_LAO_BURMESE_OR_KHMER}{{30}}"
)
# "Paris," and "(see", but not "Mr." or "U.S.": a full stop counts only on a sentence's last word.
_WITH_PUNCTUATION = re.compile(r'\w\w[,;:!?)"\u201d]+( |$)|(^| )[("\u201c]\w\w|[^\W\dA-Z_]{3}\.$')
_RAW_SHARE = 4  # one sentence in so many has such a token
_LONG_SENTENCE = 10_000  # tokens
_ANNOTATE = "`seqlabel annotate` cuts raw text as the model's corpus was cut"


class Input:
    def __init__(self, reader: Reader, file: str, tagger: "Tagger", *, characters: bool) -> None:
        self._reader, self._file, self._tagger = reader, file, tagger
        self._is_cut = characters or reader.format == "chars"  # into characters
        self._is_first = True

    def sentences(self) -> Iterator[Sentence | Document]:
        """Gold tags are only passed on, so they may be spelt in any way, as raw ones are."""
        numbers = names_by_id(self._reader.labels or ())
        known = {*self._tagger.labels, *numbers}
        return self._reader.read_uncut(self._file, check=None, known_tags=known, flat=True)

    def check(self, chunk: list[Sentence]) -> None:
        """The first chunk shows the file's layout."""
        if self._is_first:
            self._is_first = False
            if chunk[0].tags:
                self._doubt_gold_tags(chunk)
            self._check_token_size(chunk)
            self._check_feature_columns(chunk)
        if not (chunk[0].tags or chunk[0].record or self._reader.format):
            self._check_not_raw(chunk)
        longest = max(chunk, key=lambda sentence: len(sentence.tokens))
        if len(longest.tokens) > _LONG_SENTENCE:
            cause = f"a sentence of {len(longest.tokens)} tokens is tagged whole, in one batch"
            self._warn(longest.lines[0], f"{cause}; part sentences with line breaks or blank lines")
        for sentence in () if chunk[0].tags or chunk[0].record or self._is_cut else chunk:
            if not self._reader.format and _RUNNING_TEXT.search(" ".join(sentence.tokens)):
                at = next(i for i, x in enumerate(sentence.tokens) if _RUNNING_TEXT.search(x))
                cause = f"{self._too_long(sentence.tokens[at])}; --format text takes it as it is"
                raise self._error(sentence.lines[at], cause)

    def _check_not_raw(self, chunk: list[Sentence]) -> None:
        lines = [x for x in chunk if x.lines[0] == x.lines[-1]]
        raw = [x for x in lines if _WITH_PUNCTUATION.search(" ".join(x.tokens))]
        if raw and _RAW_SHARE * len(raw) >= len(chunk):
            cause = "this looks like raw text, whose punctuation stays on its words here"
            advice = f"{_ANNOTATE}, and --format text takes these tokens as they are"
            raise self._error(raw[0].lines[0], f"{cause}; {advice}")

    def _check_feature_columns(self, chunk: list[Sentence]) -> None:
        """In a labelled file that lacks a column, the gold tags take its place."""
        from seqlabel_fast.taggers import knows_any

        labels = set(self._tagger.labels)
        rows = [features for sentence in chunk for features in sentence.features or ()]
        if chunk[0].tags or not rows:
            return
        for known, given in zip(self._tagger.feature_columns, rows[0], strict=True):
            values = {row[given] for row in rows}
            tags = (values & labels) - {"O"}
            if (
                2 * len(values & labels) > len(values)
                and tags
                and not knows_any(self._tagger, known, tags)
            ):
                raise self._error(
                    chunk[0].lines[0],
                    f"the feature column {given} holds tags, such as {shown(min(tags))}, and did "
                    "not in training; add the column, or name its place with --feature-columns",
                )

    def _doubt_gold_tags(self, chunk: list[Sentence]) -> None:
        """A few unseen tags are usual, and count as errors."""
        known = set(self._tagger.labels)
        gold = [x for s in chunk for x in zip(s.tags or (), s.lines, strict=True) if x[0] != "O"]
        unseen = [(tag, line) for tag, line in gold if tag not in known]
        if 2 * len(unseen) <= len(gold):
            scheme = self._tagger.scheme
            unseen = [x for x in unseen if scheme and schemes.misfits(x[:1], scheme)]
        if unseen:
            tag, line = unseen[0]
            advice = "name them with --labels" if tag.isdecimal() else "see --tag-column"
            self._warn(
                line,
                f"gold tags such as {shown(tag)} are of another kind than the model's "
                f"({schemes.listed(self._tagger.labels[:3])}), so scores would mislead; {advice}",
            )

    def _check_token_size(self, chunk: list[Sentence]) -> None:
        from seqlabel_fast.taggers import MODELS

        tagger = self._tagger
        if self._is_cut:
            # Nothing says what somebody else's model learnt from.
            if not tagger.by_character and tagger.name in MODELS:
                cause = "the model learnt from words; give it those, and not characters"
                raise self._error(chunk[0].lines[0], cause)
            return
        tokens = [
            x for sentence in chunk for x in zip(sentence.tokens, sentence.lines, strict=True)
        ]
        long = [x for x in tokens if self._is_too_long(x[0])]
        if 2 * sum(len(x) for x, _ in long) > sum(len(x) for x, _ in tokens):
            token, line = long[0]
            raise self._error(line, self._too_long(token))

    def _is_too_long(self, token: str) -> bool:
        if self._tagger.by_character:
            return len(token) > 1 and len(self._tagger.segmenter.tokens(token)) > 1
        return bool(_RUNNING_TEXT.search(token))

    def _too_long(self, token: str) -> str:
        if self._tagger.by_character:
            advice = "the model learnt from characters; pass --format chars, or else --characters"
        else:
            advice = (
                "looks like running text; separate its words with spaces, since the model learnt "
                "from words (--format chars is for a model of characters)"
            )
        return f"{shown(token)} is read as one token, but {advice}; {_ANNOTATE}"

    def _warn(self, line: int, cause: str) -> None:
        warnings.warn(self._place(line, cause), CorpusWarning, stacklevel=2)

    def _error(self, line: int, cause: str) -> CorpusError:
        return CorpusError(self._place(line, cause))

    def _place(self, line: int, cause: str) -> str:
        return f"{name_of(self._file)}:{line}: {cause}"
