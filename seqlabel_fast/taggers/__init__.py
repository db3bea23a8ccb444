"""Ready-made taggers: train one on labelled sentences, keep it in a folder, and tag with it."""

from typing import TYPE_CHECKING

from ._cpu import cpu_kernels as cpu_kernels  # for the commands
from ._cpu import thread_count as thread_count  # for the commands
from ._folder import ModelError
from ._folder import is_part_of_model as is_part_of_model  # for the commands
from ._results import Annotation, Entity, PredictedSpan, Prediction, TaggedToken
from ._spec import MODELS
from ._tagger import Tagger
from ._tagger import knows_any as knows_any  # for the commands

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

if TYPE_CHECKING:
    from ._training import train
else:

    def __getattr__(name: str) -> object:
        """Training needs PyTorch, and tagging on the CPU does not."""
        if name != "train":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._training import train

        return train

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
