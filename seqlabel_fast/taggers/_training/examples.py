"""The labelled sentences of a run, and the model that they call for."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from seqlabel_fast import schemes
from seqlabel_fast._inputs import warn
from seqlabel_fast.corpus import Document
from seqlabel_fast.segmentation import (
    KNOWN_CLITICS,
    Offsets,
    RunningText,
    Segmenter,
    into_characters,
    reaching,
    running_on,
    sparing,
)

from .._features import Entries, Features
from .._own import features_of
from .._spec import MAX_LABELS, Spec, architecture_of

_CHARACTER_SHARE = 0.9  # corpora of characters may keep numbers and foreign words whole
_UNSPACED_SHARE = 0.2  # of tokens that are words whose edges running text would not show

# The type of each span that begins in a token, and its size in tokens: 0 if it cuts one.
Openings = tuple[tuple[str, int], ...]


class Example(NamedTuple):
    """A sentence. Each field is empty, or has an item for each token."""

    tokens: list[str]
    tags: list[str]
    features: Sequence[Entries] = ()  # each with its token's word
    gold: Sequence[Openings] = ()  # in raw text: all spans, even those that the tags cannot hold


class Examples(list[Example]):
    @property
    def tokens(self) -> list[list[str]]:
        return [x.tokens for x in self]

    @property
    def tags(self) -> list[list[str]]:
        return [x.tags for x in self]

    @property
    def features(self) -> Features:
        return [x.features for x in self if x.features]

    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(set(chain(*self.tags))))

    def are_characters(self) -> bool:
        sizes = Counter(map(len, chain(*self.tokens)))
        return sizes[1] >= _CHARACTER_SHARE * sizes.total()

    def made_legal(self, scheme: str, role: str) -> "Examples":
        if scheme == "IO" and schemes.are_bare_types(self.labels()):
            return self
        legal = Examples(x._replace(tags=schemes.convert(x.tags, scheme)) for x in self)
        if count := sum(map(str.__ne__, chain(*self.tags), chain(*legal.tags))):
            warn(
                f"repaired {count} {role} tags that are illegal in {scheme}, "
                "keeping the spans that conlleval reads"
            )
        return legal

    def in_characters(self, scheme: str | None) -> "Examples":
        """Those from raw text have been cut so already."""
        if self.features:
            raise ValueError(
                "features belong to whole tokens, so they cannot go with `characters=True`"
            )
        return Examples(
            x if x.gold else Example(*into_characters(x.tokens, x.tags, scheme)) for x in self
        )


class Corpus(NamedTuple):
    """What a user gives: tagged sentences, and raw texts with spans."""

    sentences: Examples
    documents: Sequence[Document] = ()
    feature_columns: tuple[str, ...] = ()  # of the file that features were read from
    spelling: tuple[str, ...] = ()  # the labels that marked the documents' spans, if any did

    def cut(self, segmenter: Segmenter, scheme: str | None, known: Sequence[str]) -> Examples:
        """All sentences, with the documents cut as `annotate` cuts them."""
        cuts = segmenter.cut([x.text for x in self.documents]).to_lists()
        examples = chain.from_iterable(map(_in_bio, self.documents, cuts))
        return Examples([*self.sentences, *_spelt(examples, scheme, known)])


def _in_bio(document: Document, sentences: list[list[Offsets]]) -> Iterator[Example]:
    offsets = list(chain(*sentences))
    words = [document.text[start:end] for start, end in offsets]
    tags, ends = schemes.tags_of(offsets, document.flat("longest").spans), [x[1] for x in offsets]
    gold: list[Openings] = [()] * len(offsets)
    for start, end, type_ in document.spans if offsets else ():
        first, stop = min(bisect_right(ends, start), len(ends) - 1), bisect_right(ends, end)
        is_whole = (offsets[first][0], ends[stop - 1]) == (start, end)
        gold[first] += ((type_, stop - first if is_whole else 0),)
    for a, b in pairwise([0, *accumulate(map(len, sentences))]):
        yield Example(words[a:b], tags[a:b], gold=gold[a:b])


def _spelt(
    in_bio: Iterable[Example], scheme: str | None, known: Sequence[str]
) -> Iterator[Example]:
    """With tags that are spelt as the `known` labels are. Plain tags are the spans' types."""
    is_bare = scheme is None or (scheme == "IO" and schemes.are_bare_types(known))
    mark = "_" if any(schemes.has_prefix(x) and x[1:2] == "_" for x in known) else "-"
    for example in in_bio:
        tags = schemes.convert_losslessly(example.tags, scheme or "BIO")
        yield example._replace(
            tags=[x[2:] or x if is_bare else x.replace("-", mark, 1) for x in tags]
        )


def types_of(labels: Collection[str], scheme: str | None) -> set[str]:
    return schemes.LabelSet(tuple(labels), scheme).types


def repair(
    corpus: Corpus,
    name: str,
    scheme: str | None,
    raw: bool,
    *,
    characters: bool = False,
    initial: Spec | None = None,
) -> tuple[Examples, Spec]:
    """Make the tags legal in their scheme, and find the labels. They add to those of `initial`."""
    if raw and scheme is not None:
        raise ValueError("`raw=True` takes tags that have no scheme, so leave out `scheme=`")
    known = initial.labels if initial else ()
    examples, segmenter = corpus.sentences, _segmenter(corpus, raw, characters, initial)
    if corpus.documents:
        own, named = examples.labels() or corpus.spelling, initial.scheme if initial else scheme
        if not (named or raw) and (found := schemes.detect_scheme(own)) != "IO":
            named = found
        examples = corpus.cut(segmenter, named or "BIO", own or known)
    by_character = characters or examples.are_characters()
    _check_no_gold_feature(examples)
    if initial is not None:
        _check_fit(corpus, initial, by_character)
        if initial.scheme is not None and not raw:
            examples, scheme = _in_scheme_of(initial, examples, scheme), initial.scheme
        raw = scheme is None
        _check_labels(examples.labels(), known, scheme)
    scheme = schemes.LabelSet.resolve(known + examples.labels(), scheme, raw=raw).scheme
    if scheme is not None:
        schemes.check_prefixes(schemes.with_prefixes(examples.labels(), scheme))
        examples = examples.made_legal(scheme, "training")
    if characters:
        examples = examples.in_characters(scheme)
    labels = tuple(sorted({*known, *examples.labels()}))
    if len(labels) > MAX_LABELS:
        raise ValueError(
            f"expected at most {MAX_LABELS} different tags, got {len(labels)}; "
            "if these are words, choose another column with `tag_column=`"
        )
    if initial is not None and scheme is not None:
        schemes.LabelSet(labels, scheme).check_usable()  # or it could not predict its old labels
    if examples.features and architecture_of(name).encoder:
        raise ValueError(
            f"the model {name} reads only the words; for features of your own, choose crf, rnn, "
            "bilstm or bilstm-crf"
        )
    return examples, Spec(
        name=name,
        labels=labels,
        scheme=scheme,
        by_character=by_character,
        has_features=bool(examples.features),
        feature_columns=corpus.feature_columns,
        segmentation=segmenter.to_json(),
    )


def _in_scheme_of(initial: Spec, examples: Examples, named: str | None) -> Examples:
    """`named` is the scheme of the sentences, if the user gave it."""
    labels = examples.labels()
    if named is not None:
        named = schemes.detect_scheme(labels, named)
    if initial.scheme is None or initial.scheme == "IO":  # which would merge the spans that touch
        return examples
    prefixed = dict(zip(labels, schemes.with_prefixes(labels, named), strict=True))
    examples = Examples(x._replace(tags=[prefixed[tag] for tag in x.tags]) for x in examples)
    return examples.made_legal(initial.scheme, "training")


def _segmenter(corpus: Corpus, raw: bool, characters: bool, initial: Spec | None) -> Segmenter:
    """One that cuts raw text as the sentences were cut, and can reach the documents' spans."""
    examples, documents = corpus.sentences, [x.flat("longest") for x in corpus.documents]
    old = initial.segmenter() if initial and initial.segmentation is not None else None
    if characters and not (old and old.unit != "words"):
        segmenter = Segmenter(unit="characters", keeps_spaces=not examples)
    elif initial and old and not initial.is_from_0_1:  # it learnt from more text
        segmenter = old
    elif not (old or examples.features) and _are_morphemes(examples):
        segmenter = Segmenter(unit="characters")  # which the model then learns as well
    else:
        given = [[x.text[a:b] for a, b in row] for x in documents for row in x.tokens or ()]
        segmenter = Segmenter.learn(examples.tokens + given)
        if old:
            clitics = segmenter.clitics | (old.clitics & KNOWN_CLITICS)
            segmenter = replace(old, whole_words=segmenter.whole_words, clitics=clitics)
    # Any other model does not learn the finer tokens.
    if any(map(schemes.has_prefix, examples.labels())) and not (raw or examples.features):
        segmenter = sparing(segmenter, examples.tokens, examples.tags)
    segmenter = running_on(segmenter, examples.tokens, examples.tags)
    return reaching(segmenter, [x.text for x in documents], [x.spans for x in documents])


def _are_morphemes(examples: Examples) -> bool:
    """Korean writes these particles as part of the word before them, where no rule finds them."""
    particles = sum(x in ("을", "를", "는") for x in chain(*examples.tokens))
    return 100 * particles > sum(map(len, examples.tokens)) and not examples.are_characters()


def is_unspaced(examples: Examples, spec: Spec) -> bool:
    """Whether its tokens are words that no rule finds in running text, as Chinese ones are."""
    counts, plain = Counter(chain(*examples.tokens)), Segmenter(unit=spec.segmenter().unit)
    words = [x for x in counts if x.isalpha() and not x.isascii()]
    parts = zip(words, plain.cut(words).to_lists(), strict=True)
    unspaced = sum(counts[word] for word, found in parts if len(found[0]) > 1)
    return unspaced > _UNSPACED_SHARE * counts.total()


def recut(examples: Examples, spec: Spec, scheme: str | None, *, every: bool = True) -> Examples:
    """Tagged sentences as running text, cut by `annotate`. Plain tags span each word.

    Unless it is `every` sentence, only those in which the cut matters to a span.
    """
    tagged = Examples(x for x in examples if not x.gold)
    tags = tagged.tags if scheme else [[f"B-{tag}" for tag in row] for row in tagged.tags]
    running = RunningText(spec.segmenter(), tagged.tokens, tags)
    document = Document(running.text, [x for x in running.spans if x[0] < x[1]])
    sentences = running.cuts.to_lists()[0] if every else running.unsettled()
    return Examples(_spelt(_in_bio(document, sentences), scheme, spec.labels))


def _check_fit(corpus: Corpus, initial: Spec, by_character: bool) -> None:
    """Whether a model can go on with these sentences."""
    columns = corpus.feature_columns
    if initial.has_features and not corpus.sentences.features:
        raise ValueError(
            "the model of `init=` learnt from features beside the words, but these sentences have "
            "none; give them with `feature_columns=`, or as a dict for each token"
        )
    if columns and not set(initial.feature_columns) <= set(columns):
        raise ValueError(
            f"the model of `init=` has the feature columns {list(initial.feature_columns)}, "
            f"got {list(columns)}; name the same ones, and any new ones besides"
        )
    if initial.by_character and not by_character:
        raise ValueError(
            "the model of `init=` learnt from characters, but these tokens are words; pass "
            "`characters=True`"
        )
    if by_character and not initial.by_character:
        raise ValueError(
            "the model of `init=` learnt from words, but these tokens are characters; give it "
            "words, or train a new model"
        )


def check_spelt_alike(labels: Sequence[str], known: Sequence[str], whose: str, owner: str) -> None:
    """`B-per` or `B_PER` for a known `B-PER` would count as another label."""

    def spelling(label: str) -> str:
        return label.casefold().replace("_", "-")

    spelt = {spelling(label): label for label in known}
    for label in labels:
        if label not in known and spelling(label) in spelt:
            raise ValueError(
                f"{whose} sentences have {label!r:.60} where {owner} has "
                f"{spelt[spelling(label)]!r:.60}; spell the tags as the model does"
            )


def _check_labels(labels: Sequence[str], known: Sequence[str], scheme: str | None) -> None:
    """A model unlearns the labels that the new sentences give another name, or do not have."""
    check_spelt_alike(labels, known, "these", "the model of `init=`")
    if (types := types_of(known, scheme)) and types.isdisjoint(types_of(labels, scheme)):
        raise ValueError(
            f"the model of `init=` has tags such as {schemes.listed(known[:3])}, which it would "
            "forget, since these sentences have none of them but O; add some of its old files or, "
            "for another task, train a new model"
        )


def _check_no_gold_feature(examples: Examples) -> None:
    """In any scheme. A model would learn to copy it, and be lost on text that has no tags."""
    if not examples.features or len(examples.labels()) < 2:
        return
    copies: set[str] | None = None
    for token, tag in zip(chain(*examples.features), chain(*examples.tags), strict=True):
        prefix = "[A-Z][-_]?" if schemes.has_prefix(tag) else ""
        end = re.compile(f":{prefix}{re.escape(schemes.type_of(tag) if prefix else tag)}$")
        keys = {x[: found.start()] for x, _ in features_of(token) if (found := end.search(x))}
        if not (copies := keys if copies is None else copies & keys):
            return
    raise ValueError(
        f"the feature {min(copies or ())!r:.60} is the gold tag of every token, so the model would "
        "only copy it; leave it out of `feature_columns=` or the dicts"
    )
