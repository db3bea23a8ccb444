"""Other tools' tables that look a layer up by its exact type, and so would miss ours."""

import sys
from collections.abc import Mapping
from operator import attrgetter

_TABLES = (
    ("thop.profile", "register_hooks"),
    ("ptflops.pytorch_ops", "MODULES_MAPPING"),
    ("opacus.validators.module_validator", "ModuleValidator.VALIDATORS"),
    ("opacus.validators.module_validator", "ModuleValidator.FIXERS"),
)


def register_like(layers: Mapping[type, type]) -> None:
    """In each tool that has been imported, give our layers the entries of PyTorch's."""
    for module, name in _TABLES:
        try:
            table = attrgetter(name)(sys.modules.get(module))
        except AttributeError:
            continue
        for theirs in layers.keys() & table.keys():
            table.setdefault(layers[theirs], table[theirs])
