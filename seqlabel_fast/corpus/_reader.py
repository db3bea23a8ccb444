"""The one way into every format."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus._columns import Columns
from seqlabel_fast.corpus._conllu import Conllu
from seqlabel_fast.corpus._document import NO_TOKEN, Document, Sentence
from seqlabel_fast.corpus._format import Check, Format, Need, Options, check_spelling, names_by_id
from seqlabel_fast.corpus._formats import FORMATS, open_format
from seqlabel_fast.corpus._pairing import pair_documents, pair_sentences
from seqlabel_fast.corpus._records import TokenRecords
from seqlabel_fast.corpus._rows import usual_width
from seqlabel_fast.corpus._source import File, Line, is_file
from seqlabel_fast.corpus._spans import OFFSETS, SpanData
from seqlabel_fast.corpus._standoff import annotation_files
from seqlabel_fast.corpus._writer import Writer

Corpus = File | Iterable[Any]  # a file, or records
Change = Callable[[list[str]], list[str]]


@dataclass(frozen=True, kw_only=True)
class Reader(Options):
    """Reads sentences lazily from a path, ``"-"`` (standard input), a binary stream or records.

    Args:
        format: one of `FORMATS`; by default told from the file's suffix or first lines.
        encoding: that of the file.
        delimiter: what parts columns; by default tabs if the first rows have them, else spaces.
        token_column, tag_column, predicted_column: a number from 1, or from -1 at the end; or a
            name from the header, from CoNLL-U (``"xpos"``, ``"upos+feats"``, ``"misc:name"``)
            or a JSON key.
        sentence_column: a column of ids that part the sentences.
        feature_columns: more columns, which fill each sentence's `features`.
        token_file: the words of a file that holds only tags.
        scheme: that of the tags made from character spans; by default BIO.
        labels: the names of integer tags: a list, or a map between names and ids.
        outside: a tag to read as ``O``.
        single_tokens: read each tag that has no prefix as an entity of one token.
        offsets: how character spans count, such as ``"utf-16"`` or ``"code-points+inclusive"``.
        annotator: whose annotations to read where there are several, or ``"last"``.
        overlaps: ``"longest"`` keeps only the longest of spans that overlap, where tags are made.
        ignore_tokens: pair the tags of two files though their tokens differ.

    Bad content raises `CorpusError`, and whatever is left out gives a `CorpusWarning`.
    """

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"unknown format {self.format!r}: expected {', '.join(FORMATS)}")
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
        if self.offsets not in (None, *OFFSETS):
            raise ValueError(f"unknown offsets {self.offsets!r}: expected {', '.join(OFFSETS)}")
        Document("").flat(self.overlaps)
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise ValueError(
                f"unknown encoding {self.encoding!r}: expected a name such as utf-8 or cp1252"
            ) from None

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
        return self._read(file, Need.PREDICTED_TAGS if predicted else Need.TAGS, check)

    def read_predictions(
        self, file: Corpus, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence]:
        """Sentences with gold `tags` and `predicted` tags, by default the last two columns.

        >>> from io import BytesIO
        >>> next(Reader().read_predictions(BytesIO(b"Ana B-PER O\\n")))
        Sentence(tokens=['Ana'], tags=['B-PER'], predicted=['O'], lines=[1])
        """
        return self._read(file, Need.PREDICTIONS, check)

    def read_pair(
        self, gold: Corpus, predicted: Corpus, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence]:
        """The same from two files, whose tokens must match, or whose texts if both have spans.

        `predicted_column` is then a column of the second file, by default `tag_column`.

        >>> from io import BytesIO
        >>> next(Reader().read_pair(BytesIO(b"Ana B-PER\\n"), BytesIO(b"Ana O\\n")))
        Sentence(tokens=['Ana'], tags=['B-PER'], predicted=['O'], lines=[1])
        """
        return self._compare(gold, predicted, check, as_tags=True)

    def read_scored(
        self, file: Corpus, predicted: Corpus | None = None, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence | Document]:
        """As `read_predictions` or `read_pair`, but texts with spans stay whole documents."""
        return self._compare(file, predicted, check, as_tags=False)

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
        are_files = isinstance(files, list | tuple) and all(map(is_file, files))
        for file in files if are_files and isinstance(files, list | tuple) else [files]:
            with open_format(file, self, need, check, known_tags or ()) as parser:
                if isinstance(parser, SpanData) and getattr(parser, "_layer", "") != "POS":
                    for draft, document in parser.documents():
                        if document:
                            yield parser.flat(draft.place, document) if flat else document
                    parser.report_losses()
                else:
                    yield from parser.sentences()

    def read_documents(
        self, file: Corpus, predicted: Corpus | None = None, *, check: Check | None = check_spelling
    ) -> Iterator[Document]:
        """Texts with all their spans, and those of a `predicted` file. A tagged sentence is one.

        >>> next(Reader().read_documents([("Ana sings", {"entities": [(0, 3, "PER")]})])).spans
        (Entity(start=0, end=3, type='PER'),)
        """
        for item in self._compare(file, predicted, check, as_tags=False, need=Need.TAGS):
            yield item if isinstance(item, Document) else Document.from_sentence(item, self.scheme)

    def read_tokens(
        self,
        file: Corpus,
        known_tags: Collection[str] = (),
        *,
        check: Check | None = check_spelling,
    ) -> Iterator[Sentence]:
        """Sentences to be tagged. Their `tags` are None unless the file has them.

        `known_tags` help to tell columns parted by spaces from a sentence a line.

        >>> from io import BytesIO
        >>> next(Reader().read_tokens(BytesIO(b"Ana sings well\\n"))).tokens
        ['Ana', 'sings', 'well']
        """
        return self._read(file, Need.TOKENS, check, known_tags)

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
        for text in self._rewritten(file, change, check, format, in_place=False):
            yield from text.removesuffix("\n").split("\n")

    def repair(
        self, file: File, change: Change, *, check: Check | None = check_spelling
    ) -> Iterator[str]:
        """The file's text in pieces, with other tags and all else as it is, to replace the file."""
        return self._rewritten(file, change, check, None, in_place=True)

    def _rewritten(
        self, file: File, change: Change, check: Check | None, format: str | None, *, in_place: bool
    ) -> Iterator[str]:
        pending: deque[Line] = deque()
        with open_format(file, self, Need.TAGS, check, record=pending) as parser:
            if parser.can_retag and format in (None, _written_as(parser)):
                yield from _retagged(parser, change, pending, exactly=in_place)
                return
            writer = Writer(format, parser.source.name)
            if in_place:
                cause = "tokens and tags cannot take this file's place; choose another output"
                raise parser.request.error(cause)
            if (
                isinstance(parser, Columns | Conllu)
                and (more := usual_width(parser.request.rows) - 2) > 0
            ):
                what = f"only the tokens and their tags are written as {format}; columns left out"
                parser.lose(f"{parser.source.name}:1", what, more)
            for sentence in parser.sentences():
                pending.clear()
                if sentence.tokens[0] == NO_TOKEN:
                    raise parser.request.error("the file holds only tags; pass `token_file=`")
                yield writer.text([replace(sentence, tags=change(sentence.tags or []))])

    def _read(self, files: Corpus, *details: Any) -> Iterator[Sentence]:
        are_files = isinstance(files, list | tuple) and all(map(is_file, files))
        for file in files if are_files and isinstance(files, list | tuple) else [files]:
            with open_format(file, self, *details) as parser:
                yield from parser.sentences()

    def _compare(
        self,
        gold: Corpus,
        predicted: Corpus | None,
        check: Check | None,
        *,
        as_tags: bool,
        need: Need = Need.PREDICTIONS,
    ) -> Iterator[Any]:
        if predicted is None:
            with open_format(gold, self, need, check) as parser:
                if isinstance(parser, SpanData):
                    documents = (x for _, x in parser.documents() if x)
                    if (first := next(documents, None)) is None:
                        raise parser.request.error("expected annotated texts, but there are none")
                    yield from chain([first], documents)
                    parser.report_losses()
                else:
                    yield from parser.sentences()
            return
        if all(isinstance(x, str) and x == "-" for x in (gold, predicted)):
            raise ValueError("only one of the two files can be standard input")
        second = replace(self, tag_column=self.predicted_column or self.tag_column)
        with (
            open_format(gold, self, Need.TAGS, check) as left,
            open_format(predicted, second, Need.PREDICTED_TAGS, check) as right,
        ):
            if isinstance(left, SpanData) and isinstance(right, SpanData):
                for place, document in pair_documents(left, right):
                    yield from left.tagged(place, document) if as_tags else [document]
                left.report_losses()
                right.report_losses()
            else:
                yield from pair_sentences(left, right)


def files_behind(file: str) -> list[Path]:
    """Those besides itself that reading a file or folder may open."""
    found = annotation_files(Path(file)) if file != "-" else []
    pairs = [(x, x.with_suffix(".txt")) for x in found if x.suffix == ".ann" and x.is_file()]
    return [path for pair in pairs for path in pair]


def _written_as(parser: Format) -> str | None:
    if isinstance(parser, Columns):
        return "csv" if parser.splitter.delimiter in ",;" else "columns"
    return {TokenRecords: "jsonl", Conllu: "conllu"}.get(type(parser))


def _retagged(
    parser: Format, change: Change, pending: deque[Line], *, exactly: bool
) -> Iterator[str]:
    """Unless `exactly`, lines lose their byte-order marks and end in a line feed."""

    def before(stop: float) -> list[Line]:
        lines = []
        while pending and pending[0][0] < stop:
            number, line, raw = pending.popleft()
            lines.append((number, line, raw if exactly else f"{line}\n"))
        return lines

    for sentence in parser.sentences():
        tags = zip(sentence.lines, change(sentence.tags or []), strict=True)
        for number, row in groupby(tags, itemgetter(0)):
            yield from (raw for *_, raw in before(number))
            yield parser.retag(before(number + parser.heights.pop(number, 1)), [x for _, x in row])
    yield from (raw for *_, raw in before(float("inf")))
