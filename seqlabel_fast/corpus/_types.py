"""What every format's reader takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from seqlabel_fast.corpus._source import File

Column = int | str

NO_TOKEN = "<no token>"  # stands for each word of a file that holds only tags


@dataclass
class Sentence:
    """One or more tokens. Each list has an item a token; `lines` holds their line numbers.

    Attributes:
        features: with `Reader(feature_columns=...)`, a dict for each token from a column's name
            or number, as a string, to its value there.
        record: the JSON object that the sentence came from.
    """

    tokens: list[str]
    tags: list[str] | None
    predicted: list[str] | None
    lines: list[int]
    features: list[dict[str, Any]] | None = field(default=None, repr=False)
    record: dict[str, Any] | None = field(default=None, repr=False)


class Need(Enum):
    """What a file must hold."""

    TOKENS = auto()
    TAGS = auto()  # the gold ones, where a header or keys tell them from predicted ones
    PREDICTED_TAGS = auto()  # there the predicted ones
    PREDICTIONS = auto()  # both

    @property
    def width(self) -> int:
        """The number of columns that it takes."""
        return {Need.TOKENS: 1, Need.PREDICTIONS: 3}.get(self, 2)


@dataclass(frozen=True, kw_only=True)
class Options:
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
    labels: Sequence[str] | None = None
    outside: str = "O"
