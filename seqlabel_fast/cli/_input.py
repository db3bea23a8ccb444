"""The signs that what `tag` reads is not what the model learnt from."""

import re
import warnings
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from seqlabel_fast import corpus, schemes
from seqlabel_fast.corpus import Reader, Sentence, shown

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Tagger

Signs = Iterator[tuple[int, str]]  # each a line, and what is wrong there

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


def size_of(item: Sentence | corpus.Document) -> int:
    return len(item.text if isinstance(item, corpus.Document) else item.tokens)


def check_input(
    chunk: list[Sentence], tagger: "Tagger", reader: Reader, name: str, is_cut: bool, is_first: bool
) -> None:
    """The first chunk shows the file's layout. `is_cut` says that it was cut into characters."""
    faults: list[Signs] = []
    doubts: list[tuple[int, str]] = []
    if is_first:
        faults += [_wrong_token_size(chunk, tagger, is_cut), _tags_as_features(chunk, tagger)]
        doubts += _other_gold_tags(chunk, tagger)
    if not (chunk[0].tags or chunk[0].record or reader.format):
        faults.append(_raw_text(chunk, is_cut))
    for line, cause in chain(*faults):
        raise corpus.CorpusError(f"{name}:{line}: {cause}")
    longest = max(chunk, key=lambda sentence: len(sentence.tokens))
    if len(longest.tokens) > _LONG_SENTENCE:
        cause = f"a sentence of {len(longest.tokens)} tokens is tagged whole, in one batch"
        doubts.append((longest.lines[0], f"{cause}; end sentences with line breaks or blank lines"))
    for line, cause in doubts:
        warnings.warn(f"{name}:{line}: {cause}", corpus.CorpusWarning, 2)


def _raw_text(chunk: list[Sentence], is_cut: bool) -> Signs:
    texts = [(x.lines, " ".join(x.tokens)) for x in chunk]
    raw = [x[0] for x, text in texts if x[0] == x[-1] and _WITH_PUNCTUATION.search(text)]
    if _RAW_SHARE * len(raw) >= len(chunk):
        yield raw[0], f"punctuation on words looks like raw text; {_AS_IS}"
    for lines, text in () if is_cut else texts:
        if found := _RUNNING_TEXT.search(text):
            yield lines[0], f"{shown(found[0])} looks like running text; {_AS_IS}"


def _wrong_token_size(chunk: list[Sentence], tagger: "Tagger", is_cut: bool) -> Signs:
    from seqlabel_fast.taggers import MODELS

    if is_cut:
        if not tagger.by_character and tagger.name in MODELS:  # other models do not say
            yield chunk[0].lines[0], "the model learnt from words, and not from characters"
        return
    tokens = [x for sentence in chunk for x in sentence.tokens]
    if tagger.by_character:
        cuts = zip(tokens, tagger.segmenter.cut(tokens).to_lists(), strict=True)
        long = [token for token, sentences in cuts if sum(map(len, sentences)) > 1]
        advice = "the model learnt from characters; pass --format chars, or else --characters"
    else:
        long = list(filter(_RUNNING_TEXT.search, tokens))
        advice = "the model learnt from words; separate its words with spaces"
    if 2 * len("".join(long)) > len("".join(tokens)):
        line = next(x.lines[x.tokens.index(long[0])] for x in chunk if long[0] in x.tokens)
        yield line, f"{shown(long[0])} is one token, but {advice}; {_ANNOTATE}"


def _tags_as_features(chunk: list[Sentence], tagger: "Tagger") -> Signs:
    """In a labelled file that lacks a column, the gold tags take its place."""
    from seqlabel_fast.taggers import knows_any

    rows = [row for sentence in chunk if not sentence.tags for row in sentence.features or ()]
    for known, given in zip(tagger.feature_columns, rows[0] if rows else (), strict=False):
        values = {row[given] for row in rows}
        labels = values.intersection(tagger.labels)
        tags = labels - {"O"} if 2 * len(labels) > len(values) else set()
        if tags and not knows_any(tagger, known, tags):
            cause = f"the feature column {given} holds tags, such as {shown(min(tags))}"
            advice = "add the column, or name its place with --feature-columns"
            yield chunk[0].lines[0], f"{cause}, and did not in training; {advice}"


def _other_gold_tags(chunk: list[Sentence], tagger: "Tagger") -> Signs:
    """A few unseen tags are usual, and count as errors."""
    known, scheme = set(tagger.labels), tagger.scheme
    gold = [x for s in chunk if s.tags for x in zip(s.tags, s.lines, strict=True) if x[0] != "O"]
    unseen = [(tag, line) for tag, line in gold if tag not in known]
    if 2 * len(unseen) <= len(gold):
        unseen = [x for x in unseen if scheme and schemes.misfits(x[:1], scheme)]
    for tag, line in unseen[:1]:
        cause = f"gold tags such as {shown(tag)} are of another kind than the model's"
        advice = "name them with --labels" if tag.isdecimal() else "see --tag-column"
        yield line, f"{cause} ({schemes.listed(tagger.labels[:3])}); {advice}"
