"""Fused cross-entropy, CRF loss and Viterbi decoding for PyTorch sequence taggers.

Names load on first use, so that scoring tags and reading corpora never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.5.0"

__all__ = [
    "CRF",
    "GRU",
    "LSTM",
    "RNN",
    "Constraints",
    "CrossEntropyLoss",
    "Paths",
    "Violation",
    "available_backends",
    "backend",
    "cross_entropy",
    "functional",
    "masked_cross_entropy",
    "reference",
    "set_check_tags",
    "swap_modules",
    "use_backend",
]

if TYPE_CHECKING:
    from . import functional, reference
    from ._inputs import Paths, set_check_tags
    from ._ops import available_backends, backend, use_backend
    from ._swap import swap_modules
    from .constraints import Constraints, Violation
    from .crf import CRF
    from .losses import CrossEntropyLoss, cross_entropy, masked_cross_entropy
    from .recurrent import GRU, LSTM, RNN
else:
    _MODULES = ("corpus", "functional", "hf", "reference", "schemes", "scoring", "taggers")
    _HOMES = {
        "_inputs": ("Paths", "set_check_tags"),
        "_ops": ("available_backends", "backend", "use_backend"),
        "_swap": ("swap_modules",),
        "constraints": ("Constraints", "Violation"),
        "crf": ("CRF",),
        "losses": ("CrossEntropyLoss", "cross_entropy", "masked_cross_entropy"),
        "recurrent": ("GRU", "LSTM", "RNN"),
    }

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f".{home}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
