"""Masks and candidates of any dtype. Scores in their place would say the opposite, or nothing."""

import torch
from torch import Tensor

from .checks import check_dense
from .dtypes import FLOATS
from .suspicion import has_values
from .tags import checks_before_launch

_FLAGS = (torch.bool, torch.uint8)
_SIGNED = FLOATS | {torch.int8, torch.int16, torch.int32, torch.int64}


def read_flags(name: str, values: Tensor) -> tuple[Tensor, Tensor | None]:
    """True where not 0. Scores raise, where looking costs no wait.

    Elsewhere the second result says whether they are scores, and the caller then gives NaN.
    """
    check_dense(name, values)
    dtype = values.dtype
    if dtype in _FLAGS:
        return values, None
    if dtype not in _SIGNED:
        return values != 0, None
    may_be_soft = name == "candidates" and dtype in FLOATS
    if not _can_look(values):
        is_bad = ~(values >= 0).all()
        if dtype in FLOATS:
            is_bad |= _is_minus_zero(values)
        return values != 0, is_bad | _are_fractions(values) if may_be_soft else is_bad
    refuse_additive(name, values)
    if may_be_soft and _are_fractions(values):
        raise ValueError(
            "candidates has fractions, like probabilities or scores, but a tag is either "
            "allowed or not. Pass booleans, such as `probabilities > 0.1`."
        )
    return values.bool(), None


def _is_minus_zero(values: Tensor) -> Tensor:
    """As `(1 - mask) * -10000` is for a batch without padding."""
    return (values.reciprocal() < 0).all() & (values.numel() > 0)


def refuse_additive(name: str, values: Tensor) -> None:
    """TorchScript compiles this too."""
    if values.numel() == 0:
        return
    least = values.min().item()
    if not least >= 0 or (least == 0 and values.is_floating_point() and _is_minus_zero(values)):
        raise ValueError(
            f"{name} has negative entries or NaN, like a mask that is added to scores, but here 0 "
            f"means false and all else true. If 0 marks what counts, pass `{name} == 0`."
        )


def _are_fractions(values: Tensor) -> Tensor:
    return values.frac().any()


def _can_look(values: Tensor) -> bool:
    return (values.is_cpu or checks_before_launch()) and has_values(values)
