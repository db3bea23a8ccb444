"""Streaming readers for labelled and unlabelled text, in each of `FORMATS`."""

from ._document import NO_TOKEN as NO_TOKEN
from ._document import Document, Sentence
from ._document import Record as Record
from ._document import in_chunks as in_chunks
from ._document import with_tokens as with_tokens
from ._formats import FORMATS
from ._reader import Reader
from ._reading import CorpusWarning
from ._reading import check_spelling as check_spelling
from ._reading import names_by_id as names_by_id
from ._source import CorpusError
from ._source import name_of as name_of
from ._source import open_bytes as open_bytes
from ._source import shown as shown
from ._standoff import files_behind as files_behind
from ._texts import TEXT_FORMATS as TEXT_FORMATS
from ._texts import RawText as RawText
from ._texts import read_texts as read_texts
from ._writer import Writer as Writer
from ._writer import format_of as format_of
from ._writer import json_line as json_line
from ._writer import with_room as with_room

# The other names serve this library's own packages.
__all__ = ["FORMATS", "CorpusError", "CorpusWarning", "Document", "Reader", "Sentence"]
