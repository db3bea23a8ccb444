"""The labelled sentences of a run, and the model that they call for."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

from seqlabel_fast import schemes
from seqlabel_fast._inputs import warn
from seqlabel_fast.corpus import Document
from seqlabel_fast.segmentation import (
    KNOWN_CLITICS,
    Segmenter,
    into_characters,
    reaching,
    running_on,
    tags_of,
)

from .._features import Features, features_of
from .._models import MAX_LABELS, Model, Spec, architecture_of

_CHARACTER_SHARE = 0.9  # corpora of characters may keep numbers and foreign words whole
_UNSPACED_SHARE = 0.2  # of tokens that are words whose edges running text would not show


class Examples(NamedTuple):
    tokens: list[list[str]]
    tags: list[list[str]]
    features: Features = ()  # empty, or a dict for each token, which holds its word too
    feature_columns: tuple[str, ...] = ()  # of the file that those were read from, if any
    documents: Sequence[Document] = ()  # raw texts with spans, which `cut` makes sentences of
    spelling: tuple[str, ...] = ()  # the labels that marked those spans, if any did

    def cut(
        self, segmenter: Segmenter, scheme: str | None, known: Sequence[str] = ()
    ) -> "Examples":
        """With the documents' sentences, as `annotate` would cut them. Plain tags are types.

        Their tags are spelt as the `known` labels are.
        """
        tokens, tags = list(self.tokens), list(self.tags)
        is_bare = scheme is None or (scheme == "IO" and schemes.are_bare_types(known))
        mark = "_" if any(schemes.has_prefix(x) and x[1:2] == "_" for x in known) else "-"
        cuts = segmenter.cut([x.text for x in self.documents]).to_lists()
        for document, sentences in zip(self.documents, cuts, strict=True):
            marks = iter(tags_of(list(chain(*sentences)), document.spans))
            for sentence in sentences:
                tokens.append([document.text[start:end] for start, end in sentence])
                own = schemes.convert_losslessly([next(marks) for _ in sentence], scheme or "BIO")
                tags.append([x[2:] or x if is_bare else x.replace("-", mark, 1) for x in own])
        return self._replace(tokens=tokens, tags=tags, documents=())

    def select(self, indices: Sequence[int]) -> "Examples":
        return self._replace(
            tokens=[self.tokens[i] for i in indices],
            tags=[self.tags[i] for i in indices],
            features=self.features and [self.features[i] for i in indices],
        )

    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({tag for tags in self.tags for tag in tags}))

    def are_characters(self) -> bool:
        is_character = [len(token) == 1 for tokens in self.tokens for token in tokens]
        return sum(is_character) >= _CHARACTER_SHARE * len(is_character)

    def digest(self, model: Model) -> str:
        digest = hashlib.sha256(json.dumps(self.tags).encode())
        for part in model.as_seen(self.tokens, self.features):
            digest.update(part)
        return digest.hexdigest()[:12]

    def made_legal(self, scheme: str, role: str) -> "Examples":
        if scheme == "IO" and schemes.are_bare_types(self.labels()):
            return self
        legal = [schemes.convert(tags, scheme) for tags in self.tags]
        pairs = zip(self.tags, legal, strict=True)
        if count := sum(a != b for old, new in pairs for a, b in zip(old, new, strict=True)):
            warn(
                f"repaired {count} {role} tags that are illegal in {scheme}, "
                "keeping the spans that conlleval reads"
            )
        return self._replace(tags=legal)

    def in_characters(self, scheme: str | None) -> "Examples":
        if self.features:
            raise ValueError(
                "features belong to whole tokens, so they cannot go with `characters=True`"
            )
        pairs = [
            into_characters(*pair, scheme) for pair in zip(self.tokens, self.tags, strict=True)
        ]
        return Examples([tokens for tokens, _ in pairs], [tags for _, tags in pairs])


def types_of(labels: Collection[str], scheme: str | None) -> set[str]:
    return schemes.LabelSet(tuple(labels), scheme).types


def repair(
    examples: Examples,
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
    segmenter = _segmenter(examples, characters, initial)
    if examples.documents:
        own, named = examples.labels() or examples.spelling, initial.scheme if initial else scheme
        if not (named or raw) and (found := schemes.detect_scheme(own)) != "IO":
            named = found
        examples = examples.cut(segmenter, named or "BIO", own or known)
    by_character = characters or examples.are_characters()
    _check_no_gold_feature(examples)
    if initial is not None:
        _check_fit(examples, initial, by_character)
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
        feature_columns=examples.feature_columns,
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
    tags = [[prefixed[tag] for tag in row] for row in examples.tags]
    return examples._replace(tags=tags).made_legal(initial.scheme, "training")


def _segmenter(examples: Examples, characters: bool, initial: Spec | None) -> Segmenter:
    """One that cuts raw text as the sentences were cut, and can reach the documents' spans."""
    documents = examples.documents
    old = initial.segmenter() if initial and initial.segmentation is not None else None
    if characters and not (old and old.unit != "words"):
        segmenter = Segmenter(unit="characters", keeps_spaces=not examples.tokens)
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
    return not examples.features and unspaced > _UNSPACED_SHARE * counts.total()


def as_raw_text(examples: Examples, scheme: str | None) -> list[Document]:
    """Sentences of such words. With no scheme, each word is a span of its tag's type."""
    documents = []
    for tokens, tags in zip(examples.tokens, examples.tags, strict=True):
        spaced = [a + " " * (a[-1:] + b[:1]).isascii() for a, b in pairwise([*tokens, ""])]
        starts = [0, *accumulate(map(len, spaced))]
        found = schemes.spans(tags) if scheme else [(x, i, i + 1) for i, x in enumerate(tags)]
        spans: Any = [(starts[a], starts[b], x) for x, a, b in found if starts[a] < starts[b]]
        documents.append(Document("".join(spaced), spans))
    return documents


def _check_fit(examples: Examples, initial: Spec, by_character: bool) -> None:
    """Whether a model can go on with these sentences."""
    columns = examples.feature_columns
    if initial.has_features and not examples.features:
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
        end = _as_feature(tag)
        keys = {x[: found.start()] for x, _ in features_of(token) if (found := end.search(x))}
        if not (copies := keys if copies is None else copies & keys):
            return
    raise ValueError(
        f"the feature {min(copies or ())!r:.60} is the gold tag of every token, so the model would "
        "only copy it; leave it out of `feature_columns=` or the dicts"
    )


def _as_feature(tag: str) -> re.Pattern[str]:
    """The end of a feature whose value is the tag, with this prefix or another."""
    if schemes.has_prefix(tag):
        return re.compile(rf":[A-Z][-_]?{re.escape(schemes.type_of(tag))}$")
    return re.compile(rf":{re.escape(tag)}$")
