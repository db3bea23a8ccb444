"""The one way into every format."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus._documents import sentences_of
from seqlabel_fast.corpus._formats import FORMATS, TABLE, open_format
from seqlabel_fast.corpus._formats._base import Format, Request
from seqlabel_fast.corpus._formats._span_data import SpanData
from seqlabel_fast.corpus._formats._splitter import usual_width
from seqlabel_fast.corpus._formats._table import Table
from seqlabel_fast.corpus._formats.brat import annotation_files
from seqlabel_fast.corpus._pairing import pair_documents, pair_sentences
from seqlabel_fast.corpus._source import CorpusError, File, Line, Source, open_lines, path_of
from seqlabel_fast.corpus._tags import Check, check_spelling
from seqlabel_fast.corpus._types import Need, Options, Sentence
from seqlabel_fast.corpus._writer import Writer

Files = File | list[File] | tuple[File, ...]


@dataclass(frozen=True, kw_only=True)
class Reader(Options):
    """Reads sentences lazily from a path, ``"-"`` (standard input) or a binary stream.

    Args:
        format: one of `FORMATS`; by default told from the file's first lines.
        encoding: that of the file.
        delimiter: what parts columns; by default tabs if the first rows have them, else spaces.
        token_column, tag_column, predicted_column: a number from 1, or from -1 at the end; or a
            name from the header, from CoNLL-U (``"xpos"``, ``"upos+feats"``, ``"misc:name"``)
            or a JSON key.
        sentence_column: a column of ids that part the sentences.
        feature_columns: more columns, which fill each sentence's `features`.
        token_file: the words of a file that holds only tags.
        scheme: that of the tags made from character spans; by default BIO.
        labels: the names of integer tags.
        outside: a tag to read as ``O``.

    Bad content raises `CorpusError`, and whatever is skipped or assumed gives a `CorpusWarning`.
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
            schemes.check_label_list(self.labels)
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise ValueError(
                f"unknown encoding {self.encoding!r}: expected a name such as utf-8 or cp1252"
            ) from None

    def read(
        self, file: Files, *, check: Check | None = check_spelling, predicted: bool = False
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
        self, file: File, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence]:
        """Sentences with gold `tags` and `predicted` tags, by default the last two columns.

        >>> from io import BytesIO
        >>> next(Reader().read_predictions(BytesIO(b"Ana B-PER O\\n")))
        Sentence(tokens=['Ana'], tags=['B-PER'], predicted=['O'], lines=[1])
        """
        return self._read(file, Need.PREDICTIONS, check)

    def read_pair(
        self, gold: File, predicted: File, *, check: Check | None = check_spelling
    ) -> Iterator[Sentence]:
        """The same from two files, whose tokens must match, or whose texts if both have spans.

        `predicted_column` is then a column of the second file, by default `tag_column`.

        >>> from io import BytesIO
        >>> next(Reader().read_pair(BytesIO(b"Ana B-PER\\n"), BytesIO(b"Ana O\\n")))
        Sentence(tokens=['Ana'], tags=['B-PER'], predicted=['O'], lines=[1])
        """
        if gold == predicted == "-":
            raise ValueError("only one of the two files can be standard input")
        second = replace(self, tag_column=self.predicted_column or self.tag_column)
        with (
            self._open(gold, Need.TAGS, is_paired=True) as left,
            second._open(predicted, Need.PREDICTED_TAGS, is_paired=True) as right,
        ):
            names = left.source.name, right.source.name
            if isinstance(left, SpanData) and isinstance(right, SpanData):
                documents = pair_documents(left.documents(), right.documents(), names)
                yield from (x for each in documents for x in sentences_of(each, self.scheme))
            else:
                yield from pair_sentences(_checked(left, check), _checked(right, check), names)

    def read_tokens(
        self, file: File, known_tags: Collection[str] = (), *, check: Check | None = check_spelling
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
        change: Callable[[list[str]], list[str]],
        *,
        check: Check | None = check_spelling,
        format: str | None = None,
        in_place: bool = False,
    ) -> Iterator[str]:
        """Every line of the file, without its ending, after `change` to each sentence's tags.

        With a `format` other than the file's (columns, csv or jsonl), the lines are written anew
        and hold only tokens and tags. So are those of span data and JSON arrays, by default as
        columns. `in_place` refuses that, for lines that are to replace their file.

        >>> from io import BytesIO
        >>> list(Reader().rewrite(BytesIO(b"Ana  I-PER\\n"), lambda x: schemes.convert(x, "BIO")))
        ['Ana  B-PER']
        """
        pending: deque[Line] = deque()
        with self._open(file, Need.TAGS, record=pending) as parser:
            sentences = _checked(parser, check)
            if not parser.can_retag or (format and type(parser) is not TABLE.get(format)):
                writer = Writer(format, parser.source.name)
                if in_place:
                    cause = "tokens and tags cannot take this file's place; choose another output"
                    raise parser.request.error(cause)
                if isinstance(parser, Table) and usual_width(parser.request.rows) > 2:
                    parser.source.warn(1, f"only the tokens and their tags are written as {format}")
                for sentence in sentences:
                    pending.clear()
                    changed = replace(sentence, tags=change(sentence.tags or []))
                    yield from writer.text([changed]).split("\n")[:-1]
                return
            for sentence in sentences:
                tags = zip(sentence.lines, change(sentence.tags or []), strict=True)
                for number, on_line in groupby(tags, itemgetter(0)):
                    while pending[0][0] < number:
                        yield pending.popleft()[1]
                    yield parser.retag(*pending.popleft(), [tag for _, tag in on_line])
            yield from (line for _, line in pending)

    def _read(
        self, files: Files, need: Need, check: Check | None, known_tags: Collection[str] = ()
    ) -> Iterator[Sentence]:
        for file in files if isinstance(files, list | tuple) else [files]:
            with self._open(file, need, known_tags=known_tags) as parser:
                yield from _checked(parser, check)

    @contextmanager
    def _open(
        self, file: File, need: Need, record: deque[Line] | None = None, **details: Any
    ) -> Iterator[Format]:
        path = path_of(file)
        is_folder = path is not None and path.is_dir() and self.format in (None, "brat")
        with open_lines(BytesIO() if is_folder else file, self.encoding) as lines:
            source = Source(file, lines if record is None else _recorded(lines, record))
            yield open_format(Request(source, self, need, **details))


def files_behind(file: str) -> list[Path]:
    """Those besides itself that reading a file or folder may open."""
    found = annotation_files(Path(file)) if file != "-" else []
    pairs = [(x, x.with_suffix(".txt")) for x in found if x.suffix == ".ann" and x.is_file()]
    return [path for pair in pairs for path in pair]


def _checked(parser: Format, check: Check | None) -> Iterator[Sentence]:
    sentence = None
    for sentence in parser.sentences():
        yield sentence
    if sentence is None and parser.need is not Need.TOKENS:
        raise CorpusError(f"{parser.source.name}:1: expected tagged sentences, but there are none")
    if sentence is not None and sentence.tags and check is not None:
        parser.tag_set.finish(check)


def _recorded(lines: Iterable[Line], record: deque[Line]) -> Iterator[Line]:
    for line in lines:
        record.append(line)
        yield line
