"""Checks of single arguments. Each error names the argument."""

from numbers import Integral

import torch
from torch import Tensor

from .dtypes import FLOATS

_DENSE = torch.strided


def check_count(name: str, count: int | torch.SymInt) -> None:
    if not isinstance(count, (int, Integral, torch.SymInt)):
        raise TypeError(f"{name} must be an integer, got {type(count).__name__}")
    if count < 1:
        raise ValueError(f"{name} must be at least 1, got {count}")


def check_dense(name: str, values: object) -> None:
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(values).__name__}")
    if values.layout != _DENSE:
        raise TypeError(
            f"{name} must be a dense tensor, got one with the layout {values.layout}. "
            "Call .to_dense() on it, which fills the gaps with zeros."
        )


def check_floats(name: str, scores: Tensor) -> None:
    if not (isinstance(scores, Tensor) and scores.dtype in FLOATS and scores.layout == _DENSE):
        check_dense(name, scores)
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {scores.dtype}")


def check_per_tag(name: str, scores: Tensor | None, num_tags: int) -> None:
    if scores is not None:
        check_floats(name, scores)
        if scores.shape != (num_tags,):
            raise ValueError(f"{name} must have shape ({num_tags},), got {tuple(scores.shape)}")


def as_indices(name: str, values: Tensor) -> Tensor:
    check_dense(name, values)
    if values.dtype is torch.int64:
        return values
    if values.is_floating_point() or values.is_complex():
        raise TypeError(f"{name} must be integers, got {values.dtype}")
    return values.long()
