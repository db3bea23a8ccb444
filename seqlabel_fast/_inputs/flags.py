"""Masks and candidates of any dtype. Scores in their place would say the opposite, or nothing."""

import torch
from torch import Tensor

from .checks import check_dense
from .dtypes import FLOATS
from .suspicion import has_values
from .tags import checks_before_launch

_FLAGS = (torch.bool, torch.uint8)
_SIGNED = FLOATS | {torch.int8, torch.int16, torch.int32, torch.int64}


def as_flags(name: str, values: Tensor) -> Tensor:
    """True where not 0. Scores raise where looking costs no wait; else see `holds_scores`."""
    check_dense(name, values)
    if values.dtype in _FLAGS:
        return values
    if values.dtype in _SIGNED and _can_look(values):
        refuse_additive(name, values)
        if name == "candidates" and values.dtype in FLOATS and _are_fractions(values):
            raise ValueError(
                "candidates has entries between 0 and 1, like probabilities, but a tag is either "
                "allowed or not. Pass booleans, such as `probabilities > 0.1`."
            )
    return values != 0


def holds_scores(name: str, values: Tensor) -> Tensor | None:
    """Whether `as_flags` would have raised, if it could not look. The caller then gives NaN."""
    if values.dtype not in _SIGNED or _can_look(values):
        return None
    found = ~(values >= 0).all()
    return found | _are_fractions(values) if name == "candidates" else found


def refuse_additive(name: str, values: Tensor) -> None:
    """TorchScript compiles this too."""
    if values.numel() > 0 and not values.min().item() >= 0:
        raise ValueError(
            f"{name} has negative entries or NaN, like a mask that is added to scores, but here 0 "
            f"means false and all else true. If 0 marks what counts, pass `{name} == 0`."
        )


def _are_fractions(values: Tensor) -> Tensor:
    return ((values > 0) & (values < 1)).any()


def _can_look(values: Tensor) -> bool:
    return (values.is_cpu or checks_before_launch()) and has_values(values)
