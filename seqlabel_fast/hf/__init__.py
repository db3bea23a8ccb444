"""A tagger for Hugging Face transformers: any encoder, an optional BiLSTM, and the CRF.

Importing this package also registers the model with `AutoModelForTokenClassification`, and has
`pipeline` read its tags.
"""

from importlib.util import find_spec

if find_spec("transformers") is None:
    raise ModuleNotFoundError(
        "transformer models need the hf extra: in the clone's folder, run pip install '.[hf]'",
        name="transformers",
    )

from ._alignment import Collator, align
from ._classifier import WordClassifier as WordClassifier
from ._config import CRFConfig
from ._loading import first_line as first_line
from ._loading import load_tokenizer as load_tokenizer
from ._loading import quietly as quietly
from ._model import CRFForTokenClassification
from ._tools import parameter_groups

# The other names serve the taggers.
__all__ = ["CRFConfig", "CRFForTokenClassification", "Collator", "align", "parameter_groups"]
