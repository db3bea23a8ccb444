"""Puts this package's kernels into a model that was written without them.

PyTorch's layers become ours. A CRF keeps its class as a base, and only its inner methods are
overridden: `families` names them, `vetting` reads their code, `probes` finds the `forms` that give
their results, and `overrides` installs those.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from .._inputs import warn
from ..losses import CrossEntropyLoss
from ..recurrent import GRU, LSTM, RNN
from .overrides import change_class, swap_crf

Model = TypeVar("Model", bound=nn.Module)

_LAYERS: dict[type, type[nn.Module]] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNN: RNN,
    nn.CrossEntropyLoss: CrossEntropyLoss,
}
# Other tools' tables that look a layer up by its exact type, and so would miss ours.
_REGISTRIES = (
    ("thop.profile", "register_hooks"),
    ("ptflops.pytorch_ops", "MODULES_MAPPING"),
    ("opacus.validators.module_validator", "ModuleValidator.VALIDATORS"),
    ("opacus.validators.module_validator", "ModuleValidator.FIXERS"),
)


def swap_modules(model: Model, *, verbose: bool = False) -> Model:
    """Speed up each CRF, `nn.LSTM`, `nn.GRU`, `nn.RNN` and `nn.CrossEntropyLoss` in a model.

    The model changes in place, and is returned. Its results stay the same, up to rounding and exact
    ties. Each module and parameter stays the same object, so optimisers, tied weights, hooks and
    checkpoints go on working. What looks like a CRF but cannot be swapped is left, with a warning.

    Args:
        model: Any module. Its CRF may be that of pytorch-crf, TorchCRF, NCRF++, AllenNLP, flair or
            PyTorch's tutorial, or a copy of one.
        verbose: Print what was replaced and what was left, with the reason, instead of warning.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Embedding(9, 3), torch.nn.GRU(3, 4))
        >>> model = swap_modules(model, verbose=True)
        1 (GRU): replaced
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"swap_modules takes a torch.nn.Module, got {type(model).__name__}")
    _register_layers()
    lines = []
    for name, part in _parts(model):
        title = f"{name or 'the model'} ({type(part).__name__})"
        if isinstance(part, tuple(_LAYERS)):
            lines.append(f"{title}: {_swap_layer(part)}")
        elif (outcome := swap_crf(part)) is not None:
            replaced = ", ".join(method for method, reason in outcome.items() if not reason)
            left = [f"left {method}, since {why}" for method, why in outcome.items() if why]
            notes = [f"replaced {replaced}", *left] if replaced else left
            lines += [f"{title}: {note}" for note in notes]
            if left and not verbose:
                warn(f"swap_modules, in {title}: {'; '.join(notes)}")
    if verbose:
        print("\n".join(lines) or "found no CRF, recurrent layer or cross-entropy to replace")
    return model


def _parts(model: nn.Module) -> Iterator[tuple[str, Any]]:
    for name, module in model.named_modules():
        yield name, module
        if (decoder := vars(module).get("viterbi_decoder")) is not None:  # flair's is no module
            yield f"{name}.viterbi_decoder".lstrip("."), decoder


def _swap_layer(layer: Any) -> str:
    kind = type_before_parametrizations(layer)
    if kind in _LAYERS:
        change_class(layer, _LAYERS[kind])
    elif not isinstance(layer, tuple(_LAYERS.values())):
        return "left, since it is a subclass. Derive it from seqlabel_fast's class instead"
    return "replaced"


def _register_layers() -> None:
    """In each tool that has been imported, give our layers the entries of PyTorch's."""
    for module, name in _REGISTRIES:
        with suppress(AttributeError):
            table = attrgetter(name)(sys.modules.get(module))
            for theirs in _LAYERS.keys() & table.keys():
                table.setdefault(_LAYERS[theirs], table[theirs])
