"""Fused cross-entropy, CRF loss and Viterbi decoding for PyTorch sequence taggers.

Names load on first use, so that scoring tags and reading corpora never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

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
        "CRF": "crf",
        "Constraints": "constraints",
        "CrossEntropyLoss": "losses",
        "GRU": "recurrent",
        "LSTM": "recurrent",
        "Paths": "_inputs",
        "RNN": "recurrent",
        "Violation": "constraints",
        "available_backends": "_ops",
        "backend": "_ops",
        "cross_entropy": "losses",
        "masked_cross_entropy": "losses",
        "set_check_tags": "_inputs",
        "swap_modules": "_swap",
        "use_backend": "_ops",
    }

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
