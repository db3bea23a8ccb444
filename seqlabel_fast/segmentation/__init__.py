"""Cuts raw text into sentences and tokens, as a training corpus was cut. It never imports torch."""

from seqlabel_fast.segmentation._cutter import Cuts as Cuts
from seqlabel_fast.segmentation._cutter import Offsets as Offsets
from seqlabel_fast.segmentation._cutter import Splitter as Splitter
from seqlabel_fast.segmentation._learning import KNOWN_CLITICS as KNOWN_CLITICS
from seqlabel_fast.segmentation._pieces import encodable as encodable
from seqlabel_fast.segmentation._rarity import MIN_COUNT as MIN_COUNT
from seqlabel_fast.segmentation._rarity import countable as countable
from seqlabel_fast.segmentation._rarity import is_identifier as is_identifier
from seqlabel_fast.segmentation._segmenter import Segmenter
from seqlabel_fast.segmentation._spans import RunningText as RunningText
from seqlabel_fast.segmentation._spans import into_characters as into_characters
from seqlabel_fast.segmentation._spans import reaching as reaching
from seqlabel_fast.segmentation._spans import running_on as running_on
from seqlabel_fast.segmentation._spans import sparing as sparing

# The other names serve this library's own packages.
__all__ = ["Segmenter"]
