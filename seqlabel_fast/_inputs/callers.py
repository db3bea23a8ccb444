"""What depends on who is calling: the place of a warning, and memory that transformers assigns."""

import inspect
import traceback
import warnings

import torch
from torch import nn


def warn(message: str) -> None:
    """At the first line outside this package and `nn.Module.__call__`."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith(("seqlabel_fast.", "torch.nn.")):
            break
        level += 1
    warnings.warn(message, stacklevel=level)


def fill_if_missing(module: nn.Module, name: str, value: object, bound: float) -> None:
    """For `__setattr__`: draws a parameter from -bound to bound if it is only fresh memory.

    transformers builds a model on the meta device, gives each missing parameter `empty_like`
    memory, and then initialises only the layers that it knows. Nothing but the caller tells that
    memory from loaded weights. A model's own `_init_weights` comes later, and so still wins.
    """
    old = vars(module).get("_parameters", {}).get(name)
    if old is None or not old.is_meta or not isinstance(value, nn.Parameter):
        return
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe()))
    if "_move_missing_keys_from_meta_to_device" in callers:
        with torch.no_grad():
            value.uniform_(-bound, bound)
