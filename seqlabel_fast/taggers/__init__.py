"""Ready-made taggers: train one on labelled sentences, keep it in a folder, and tag with it."""

from seqlabel_fast.taggers._models import MODELS
from seqlabel_fast.taggers._results import (
    Annotation,
    Entity,
    PredictedSpan,
    Prediction,
    TaggedToken,
)
from seqlabel_fast.taggers._storage import ModelError
from seqlabel_fast.taggers._storage import OutputFolder as OutputFolder  # for the commands
from seqlabel_fast.taggers._tagger import Tagger
from seqlabel_fast.taggers._tagger import knows_any as knows_any  # for the commands
from seqlabel_fast.taggers._training import train

__all__ = [
    "MODELS",
    "Annotation",
    "Entity",
    "ModelError",
    "PredictedSpan",
    "Prediction",
    "TaggedToken",
    "Tagger",
    "train",
]
