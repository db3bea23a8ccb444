"""Streaming readers for labelled and unlabelled text, in each of `FORMATS`."""

from seqlabel_fast.corpus._document import NO_TOKEN as NO_TOKEN
from seqlabel_fast.corpus._document import Document, Sentence
from seqlabel_fast.corpus._document import Record as Record
from seqlabel_fast.corpus._document import in_chunks as in_chunks
from seqlabel_fast.corpus._format import check_spelling as check_spelling
from seqlabel_fast.corpus._format import names_by_id as names_by_id
from seqlabel_fast.corpus._formats import FORMATS
from seqlabel_fast.corpus._reader import Reader
from seqlabel_fast.corpus._reader import files_behind as files_behind
from seqlabel_fast.corpus._source import CorpusError, CorpusWarning
from seqlabel_fast.corpus._source import name_of as name_of
from seqlabel_fast.corpus._source import open_bytes as open_bytes
from seqlabel_fast.corpus._source import shown as shown
from seqlabel_fast.corpus._texts import TEXT_FORMATS as TEXT_FORMATS
from seqlabel_fast.corpus._texts import read_texts as read_texts
from seqlabel_fast.corpus._writer import Writer as Writer
from seqlabel_fast.corpus._writer import format_of as format_of
from seqlabel_fast.corpus._writer import json_line as json_line
from seqlabel_fast.corpus._writer import with_annotation as with_annotation

# The other names serve this library's own packages.
__all__ = ["FORMATS", "CorpusError", "CorpusWarning", "Document", "Reader", "Sentence"]
