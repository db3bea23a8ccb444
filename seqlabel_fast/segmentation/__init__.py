"""Cuts raw text into sentences and tokens, as a training corpus was cut. It never imports torch."""

from ._cutter import Cuts as Cuts
from ._cutter import Offsets as Offsets
from ._cutter import Splitter as Splitter
from ._learning import KNOWN_CLITICS as KNOWN_CLITICS
from ._pieces import encodable as encodable
from ._rarity import MIN_COUNT as MIN_COUNT
from ._rarity import countable as countable
from ._rarity import is_identifier as is_identifier
from ._segmenter import Segmenter
from ._spans import RunningText as RunningText
from ._spans import into_characters as into_characters
from ._spans import reaching as reaching
from ._spans import running_on as running_on
from ._spans import sparing as sparing

# The other names serve this library's own packages.
__all__ = ["Segmenter"]
