"""Turns the modules of a model that was built on PyTorch and pytorch-crf into this package's."""

import hashlib
import inspect
import sys
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize

from .crf import CRF
from .losses import CrossEntropyLoss
from .recurrent import GRU, LSTM, RNN

Model = TypeVar("Model", bound=nn.Module)

_PYTORCH_CRF = "b1f469e2730cfdb5a528e3888871bff7717dc70eab969bec638c9e6f33be2bc3"  # 0.7.2
_REPLACEMENTS: dict[type, type[nn.Module]] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNN: RNN,
    nn.CrossEntropyLoss: CrossEntropyLoss,
}


def swap_modules(model: Model) -> Model:
    """Replace each `nn.LSTM`, `nn.GRU`, `nn.RNN`, `nn.CrossEntropyLoss` and pytorch-crf `CRF`.

    The model changes in place, and is returned. Each module and parameter stays the same object, so
    optimisers, tied weights, hooks and checkpoints go on working. Subclasses are left alone.

    Example:
        >>> model = swap_modules(torch.nn.Sequential(torch.nn.Embedding(9, 3), torch.nn.GRU(3, 4)))
        >>> type(model[1])
        <class 'seqlabel_fast.recurrent.GRU'>
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"swap_modules takes a torch.nn.Module, got {type(model).__name__}")
    their_crf = getattr(sys.modules.get("torchcrf"), "CRF", None)  # imported, if a model has one
    for module in model.modules():
        kind = parametrize.type_before_parametrizations(module)
        if kind is their_crf and _is_unedited(kind):
            _add_crf_settings(module)
            _change_class(module, CRF)
        elif kind in _REPLACEMENTS:
            _change_class(module, _REPLACEMENTS[kind])
    return model


def _is_unedited(kind: type) -> bool:
    try:
        return hashlib.sha256(inspect.getsource(kind).encode()).hexdigest() == _PYTORCH_CRF
    except (OSError, TypeError):
        return False


def _add_crf_settings(crf: nn.Module) -> None:
    """Those that pytorch-crf lacks, at their defaults."""
    with torch.device("meta"):  # which draws no random numbers
        defaults = vars(CRF(1))
    for name, value in defaults.items():
        vars(crf).setdefault(name, value)
    vars(crf)["_is_layout_stated"] = bool(crf.batch_first)  # a False may be only its default


def _change_class(module: nn.Module, kind: type[nn.Module]) -> None:
    if parametrize.is_parametrized(module):  # its properties are in a subclass made for it
        kind = type(type(module).__name__, (kind,), dict(vars(type(module))))
    module.__class__ = kind
