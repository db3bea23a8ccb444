"""The one way into every format."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from seqlabel_fast import schemes

from ._document import NO_TOKEN, Document, Sentence
from ._formats import FORMATS, parse
from ._reading import Check, Column, Need, Reading, check_spelling, names_by_id
from ._records import ahead
from ._source import CorpusError, File, is_file, name_of, shown
from ._spans import OFFSETS, Text, in_form
from ._writer import Change, rewritten

Corpus = File | Iterable[Any]  # a file, or records


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Reads sentences lazily from a path, ``"-"`` (standard input), a binary stream or records.

    Args:
        format: one of `FORMATS`; by default told from the file's suffix or first lines.
        encoding: that of the file.
        delimiter: what separates columns; by default tabs if the first rows have them, else spaces.
        token_column, tag_column, predicted_column: a number from 1, or from -1 at the end; or a
            name from the header, from CoNLL-U (``"xpos"``, ``"upos+feats"``, ``"misc:name"``)
            or a JSON key.
        sentence_column: a column of ids that separate the sentences.
        feature_columns: more columns, which fill each sentence's `features`.
        token_file: the words of a file that holds only tags.
        scheme: that of the tags made from character spans; by default BIO.
        labels: the names of integer tags: a list, or a map between names and ids.
        outside: a tag to read as ``O``.
        single_tokens: read each tag that has no prefix as an entity of one token.
        offsets: how character spans count, such as ``"utf-16"`` or ``"code-points+inclusive"``.
        annotator: whose annotations to read where there are several, or ``"last"``.
        overlaps: ``"longest"`` keeps only the longest of spans that overlap, where tags are made.
        split_fragments: read each fragment of one of brat's discontinuous spans as a span.
        ignore_tokens: pair the tags of two files though their tokens differ.

    Bad content raises `CorpusError`. A `CorpusWarning` counts rejected texts and the like.
    """

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    token_column: Column | None = None
    tag_column: Column | None = None
    predicted_column: Column | None = None
    sentence_column: Column | None = None
    feature_columns: Sequence[Column] = ()
    token_file: File | None = None
    scheme: str | None = None
    labels: Sequence[str] | Mapping[Any, Any] | None = None
    outside: str = "O"
    single_tokens: bool = False
    offsets: str | None = None
    annotator: str | None = None
    overlaps: str | None = None
    split_fragments: bool = False
    ignore_tokens: bool = False

    def __post_init__(self) -> None:
        for name, choices in ("format", FORMATS), ("offsets", OFFSETS):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"unknown {name} {value!r}: expected {', '.join(choices)}")
        if self.delimiter == "":
            raise ValueError("expected a delimiter of at least one character, got an empty one")
        if isinstance(self.feature_columns, str | int):
            raise TypeError(f"expected a list of feature columns, got {self.feature_columns!r}")
        columns = self.token_column, self.tag_column, self.predicted_column, self.sentence_column
        if 0 in (*columns, *self.feature_columns):
            raise ValueError("there is no column 0: the first is 1 and the last is -1")
        if self.scheme is not None:
            schemes.scheme_name(self.scheme)
        if self.labels is not None:
            names_by_id(self.labels)
        Document("").flat(self.overlaps)
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            cause = f"unknown encoding {self.encoding!r}: expected a name such as utf-8 or cp1252"
            raise ValueError(cause) from None

    def read(
        self, file: Corpus, *, check: Check | None = check_spelling, predicted: bool = False
    ) -> Iterator[Sentence]:
        """Sentences with `tags`, from one file or from each in a list.

        Where a header or JSON keys name both, these are the gold tags, or the `predicted` ones.

        At the end of the file `check` gets its distinct tags, and a `LabelError` from it gains
        the file and line. The default refuses misspelt span labels; `schemes.detect_scheme` also
        refuses a mixture of schemes; None takes any tags.

        >>> from io import BytesIO
        >>> next(Reader().read(BytesIO(b"Ana B-PER\\nsings O\\n")))
        Sentence(tokens=['Ana', 'sings'], tags=['B-PER', 'O'], predicted=None, lines=[1, 2])
        """
        return self._read(file, "tags", Need.PREDICTED_TAGS if predicted else Need.TAGS, check)

    def read_predictions(
        self, file: Corpus, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence]:
        """Sentences with gold `tags` and `predicted` tags, by default the last two columns.

        >>> from io import BytesIO
        >>> next(Reader().read_predictions(BytesIO(b"Ana B-PER O\\n")))
        Sentence(tokens=['Ana'], tags=['B-PER'], predicted=['O'], lines=[1])
        """
        return self._read(file, "tags", Need.PREDICTIONS, check)

    def read_pair(
        self, gold: Corpus, predicted: Corpus, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence]:
        """The same from two files, whose tokens must match, or whose texts if both have spans.

        `predicted_column` is then a column of the second file, by default `tag_column`.

        >>> from io import BytesIO
        >>> next(Reader().read_pair(BytesIO(b"Ana B-PER\\n"), BytesIO(b"Ana O\\n")))
        Sentence(tokens=['Ana'], tags=['B-PER'], predicted=['O'], lines=[1])
        """
        return self._pair((gold, predicted), "tags", check)

    def read_scored(
        self, file: Corpus, predicted: Corpus | None = None, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence | Document]:
        """As `read_predictions` or `read_pair`, but texts with spans stay whole documents."""
        if predicted is None:
            return self._read(file, "whole", Need.PREDICTIONS, check)
        return self._pair((file, predicted), "whole", check)

    def read_uncut(
        self,
        files: Corpus,
        *,
        check: Check | None = check_spelling,
        known_tags: Collection[str] | None = None,
        flat: bool = False,
    ) -> Iterator[Sentence | Document]:
        """As `read`, or with `known_tags` as `read_tokens`, but span data stays documents.

        With `flat`, spans that overlap are refused, or chosen among as `overlaps` says.
        """
        need = Need.TAGS if known_tags is None else Need.TOKENS
        return self._read(files, "flat" if flat else "whole", need, check, known_tags or ())

    def read_documents(
        self, file: Corpus, predicted: Corpus | None = None, *, check: Check | None = check_spelling
    ) -> Iterator[Document]:
        """Texts with all their spans, and those of a `predicted` file. A tagged sentence is one.

        >>> next(Reader().read_documents([("Ana sings", {"entities": [(0, 3, "PER")]})])).spans
        (Entity(start=0, end=3, type='PER'),)
        """
        alone, seen = self.read_uncut(file, check=check), set[str]()
        are_plain = not self.scheme
        for item in alone if predicted is None else self.read_scored(file, predicted, check=check):
            if isinstance(item, Sentence):
                if new := {*(item.tags or ()), *(item.predicted or ())} - seen:
                    seen |= new
                    are_plain = not (self.scheme or schemes.marks_spans(seen))  # one may be E
                item = Document.from_sentence(item, self.scheme, are_plain)
            yield item
        if check and not self.scheme and schemes.may_be_io(seen):
            advice = 'pass `scheme="IO"` if they are types of spans, or else `check=None`'
            raise CorpusError(f"{name_of(file)}:1: the tags have an O but no prefixes; {advice}")

    def read_tokens(
        self,
        file: Corpus,
        known_tags: Collection[str] = (),
        *,
        check: Check | None = check_spelling,
    ) -> Iterator[Sentence]:
        """Sentences to be tagged. Their `tags` are None unless the file has them.

        `known_tags` help to tell columns separated by spaces from a sentence a line.

        >>> from io import BytesIO
        >>> next(Reader().read_tokens(BytesIO(b"Ana sings well\\n"))).tokens
        ['Ana', 'sings', 'well']
        """
        return self._read(file, "tags", Need.TOKENS, check, known_tags)

    def rewrite(
        self,
        file: File,
        change: Change,
        *,
        check: Check | None = check_spelling,
        format: str | None = None,
    ) -> Iterator[str]:
        """Every line of the file, without its ending, after `change` to each sentence's tags.

        With a `format` other than the file's (columns, csv or jsonl), the lines are written anew
        and hold only tokens and tags. So are those of span data and JSON arrays, by default as
        columns.

        >>> from io import BytesIO
        >>> list(Reader().rewrite(BytesIO(b"Ana  I-PER\\n"), lambda x: schemes.convert(x, "BIO")))
        ['Ana  B-PER']
        """
        for text in filter(None, rewritten(Reading(file, self, Need.TAGS, check), change, format)):
            yield from text.removesuffix("\n").split("\n")

    def repair(
        self, file: File, change: Change, *, check: Check | None = check_spelling
    ) -> Iterator[str]:
        """The file's text in pieces, with other tags and all else as it is, to replace the file."""
        return rewritten(Reading(file, self, Need.TAGS, check), change, None, in_place=True)

    def _read(self, files: Any, form: str, *wanted: Any) -> Iterator[Any]:
        are_files = isinstance(files, list | tuple) and all(map(is_file, files))
        for file in files if are_files else [files]:
            reading = Reading(file, self, *wanted)
            yield from in_form(reading, parse(reading), form)

    def _pair(self, files: Sequence[Corpus], form: str, check: Check | None) -> Iterator[Any]:
        if all(isinstance(x, str) and x == "-" for x in files):
            raise ValueError("only one of the two files can be standard input")
        second = replace(self, tag_column=self.predicted_column or self.tag_column)
        gold = Reading(files[0], self, Need.TAGS, check)
        predicted = Reading(files[1], second, Need.PREDICTED_TAGS, check)
        return in_form(gold, _paired(gold, predicted), form)


def _paired(gold: Reading, predicted: Reading) -> Iterator[Sentence | Text]:
    """The gold file's sentences or texts, with the other's tags or spans as their `predicted`."""
    (first, left), (other, right) = (ahead(parse(x), 1) for x in (gold, predicted))
    if isinstance(first[0], Text) and isinstance(other[0], Text):
        yield from _paired_texts(left, right, gold.name, predicted.name)
        return
    both = zip_longest(in_form(gold, left, "tags"), in_form(predicted, right, "tags"))
    for number, (a, b) in enumerate(both, 1):
        if a is None or b is None:
            longer, shorter = (gold, predicted) if a else (predicted, gold)
            cause = f"begins sentence {number}, but {shorter.name} ends after sentence {number - 1}"
            raise CorpusError(f"{_token(longer, a or b, 0)} {cause}")
        is_free = gold.options.ignore_tokens or NO_TOKEN in (a.tokens[0], b.tokens[0])
        if len(a.tokens) != len(b.tokens) or not (is_free or a.tokens == b.tokens):
            at = len(os.path.commonprefix([a.tokens, b.tokens]))  # noqa: RUF071
            place = f"first at {_token(gold, a, at)} against {_token(predicted, b, at)}"
            if len(a.tokens) == len(b.tokens):
                advice = "to pair the tags by their places alone, pass `ignore_tokens=True`"
                raise CorpusError(f"the tokens differ, {place}; {advice}")
            counts = f"{len(a.tokens)} gold tokens and {len(b.tokens)} predicted"
            if a.cut_from:
                place += "; what `seqlabel tag` wrote holds the gold too, so score it alone"
            raise CorpusError(f"sentence {number} has {counts}; they differ {place}")
        a.predicted = b.tags
        yield a


def _paired_texts(gold: Iterator[Text], predicted: Iterator[Text], *names: str) -> Iterator[Text]:
    """In order. A text that is left out of the gold file may be in the other."""
    other = next(predicted, None)
    for place, document, is_kept in gold:
        if other and other.document.text.rstrip() == document.text.rstrip():
            yield Text(place, replace(document, predicted=other.document.spans), is_kept)
            other = next(predicted, None)
        elif is_kept and other is None:
            raise CorpusError(f"{place}: {names[1]} ends before this text")
        elif is_kept and other:
            at = len(os.path.commonprefix([document.text, other.document.text]))  # noqa: RUF071
            a, b = (shown(x.text[at : at + 30]) for x in (document, other.document))
            cause = f"expected the same text at {other.place}, but from character {at} they read"
            raise CorpusError(f"{place}: {cause} {a} and {b}")
    if other:
        raise CorpusError(f"{other.place}: {names[0]} ends before this text")


def _token(reading: Reading, sentence: Sentence, position: int) -> str:
    if position == len(sentence.tokens):
        return f"{reading.name}:{sentence.lines[-1]}: the end of the sentence"
    return f"{reading.name}:{sentence.lines[position]}: {shown(sentence.tokens[position])}"
