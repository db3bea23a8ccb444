"""What `tag` reads, and the signs that it is not what the model learnt from."""

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from seqlabel_fast import corpus, schemes
from seqlabel_fast.corpus import Document, Reader, Sentence, shown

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
_AS_IS = f"{_ANNOTATE}, and --format text takes these tokens as they are"


class Input:
    def __init__(self, reader: Reader, file: str, tagger: "Tagger", *, characters: bool) -> None:
        self._reader, self._file, self._tagger = reader, file, tagger
        self._is_cut = characters or reader.format == "chars"  # into characters
        self._is_first = True

    def sentences(self) -> Iterator[Sentence | Document]:
        """Gold tags are only passed on, so they may be spelt in any way, as raw ones are."""
        known = {*self._tagger.labels, *corpus.names_by_id(self._reader.labels or ())}
        return self._reader.read_uncut(self._file, check=None, known_tags=known, flat=True)

    def check(self, chunk: list[Sentence]) -> None:
        """The first chunk shows the file's layout."""
        if self._is_first:
            self._is_first = False
            self._check_token_size(chunk)
            (self._doubt_gold_tags if chunk[0].tags else self._check_feature_columns)(chunk)
        if not (chunk[0].tags or chunk[0].record or self._reader.format):
            self._check_not_raw(chunk)
        longest = max(chunk, key=lambda sentence: len(sentence.tokens))
        if len(longest.tokens) > _LONG_SENTENCE:
            cause = f"a sentence of {len(longest.tokens)} tokens is tagged whole, in one batch"
            self._warn(longest.lines[0], f"{cause}; end sentences with line breaks or blank lines")

    def _check_not_raw(self, chunk: list[Sentence]) -> None:
        texts = [(x.lines, " ".join(x.tokens)) for x in chunk]
        raw = [x[0] for x, text in texts if x[0] == x[-1] and _WITH_PUNCTUATION.search(text)]
        if _RAW_SHARE * len(raw) >= len(chunk):
            self._refuse(raw[0], f"punctuation on words looks like raw text; {_AS_IS}")
        for lines, text in () if self._is_cut else texts:
            if found := _RUNNING_TEXT.search(text):
                self._refuse(lines[0], f"{shown(found[0])} looks like running text; {_AS_IS}")

    def _check_token_size(self, chunk: list[Sentence]) -> None:
        from seqlabel_fast.taggers import MODELS

        tagger, tokens = self._tagger, [x for sentence in chunk for x in sentence.tokens]
        if self._is_cut and not tagger.by_character and tagger.name in MODELS:  # others do not say
            self._refuse(chunk[0].lines[0], "the model learnt from words, and not from characters")
        if self._is_cut:
            return
        if tagger.by_character:
            cuts = zip(tokens, tagger.segmenter.cut(tokens).to_lists(), strict=True)
            long = [token for token, sentences in cuts if sum(map(len, sentences)) > 1]
            advice = "the model learnt from characters; pass --format chars, or else --characters"
        else:
            long = list(filter(_RUNNING_TEXT.search, tokens))
            advice = "the model learnt from words; separate its words with spaces"
        if 2 * len("".join(long)) > len("".join(tokens)):
            line = next(x.lines[x.tokens.index(long[0])] for x in chunk if long[0] in x.tokens)
            self._refuse(line, f"{shown(long[0])} is one token, but {advice}; {_ANNOTATE}")

    def _check_feature_columns(self, chunk: list[Sentence]) -> None:
        """In a labelled file that lacks a column, the gold tags take its place."""
        from seqlabel_fast.taggers import knows_any

        rows = [features for sentence in chunk for features in sentence.features or ()]
        for known, given in zip(
            self._tagger.feature_columns, rows[0] if rows else (), strict=False
        ):
            values = {row[given] for row in rows}
            labels = values.intersection(self._tagger.labels)
            tags = labels - {"O"} if 2 * len(labels) > len(values) else set()
            if tags and not knows_any(self._tagger, known, tags):
                cause = f"the feature column {given} holds tags, such as {shown(min(tags))}"
                advice = "add the column, or name its place with --feature-columns"
                self._refuse(chunk[0].lines[0], f"{cause}, and did not in training; {advice}")

    def _doubt_gold_tags(self, chunk: list[Sentence]) -> None:
        """A few unseen tags are usual, and count as errors."""
        known, scheme = set(self._tagger.labels), self._tagger.scheme
        gold = [x for s in chunk for x in zip(s.tags or (), s.lines, strict=True) if x[0] != "O"]
        unseen = [(tag, line) for tag, line in gold if tag not in known]
        if 2 * len(unseen) <= len(gold):
            unseen = [x for x in unseen if scheme and schemes.misfits(x[:1], scheme)]
        for tag, line in unseen[:1]:
            cause = f"gold tags such as {shown(tag)} are of another kind than the model's"
            advice = "name them with --labels" if tag.isdecimal() else "see --tag-column"
            self._warn(line, f"{cause} ({schemes.listed(self._tagger.labels[:3])}); {advice}")

    def _warn(self, line: int, cause: str) -> None:
        warnings.warn(f"{corpus.name_of(self._file)}:{line}: {cause}", corpus.CorpusWarning, 2)

    def _refuse(self, line: int, cause: str) -> NoReturn:
        raise corpus.CorpusError(f"{corpus.name_of(self._file)}:{line}: {cause}")
