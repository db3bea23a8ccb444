"""Checks of single arguments, and the dtypes of results. Each error names the argument."""

from numbers import Integral

import torch
from torch import Tensor

from .._torch import is_transformed, needs_dispatcher
from .tags import checks_before_launch

FLOATS = frozenset((torch.float32, torch.float64, torch.float16, torch.bfloat16))
_SIGNED = FLOATS | {torch.int8, torch.int16, torch.int32, torch.int64}
_FLAGS = (torch.bool, torch.uint8)
_DENSE = torch.strided


def result_dtype(scores: list[Tensor | None]) -> torch.dtype:
    for tensor in scores:
        if tensor is not None and tensor.dtype == torch.float64:
            return torch.float64
    return torch.float32


def widest_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_mps else torch.float64


def has_values(tensor: Tensor) -> bool:
    """Whether Python may branch on them: no trace or transform is on, and the tensor is real."""
    return not (needs_dispatcher((tensor,)) or is_transformed() or tensor.is_meta)


def check_count(name: str, count: int | torch.SymInt) -> None:
    if not isinstance(count, (int, Integral, torch.SymInt)):
        raise TypeError(f"{name} must be an integer, got {type(count).__name__}")
    if count < 1:
        raise ValueError(f"{name} must be at least 1, got {count}")


def check_dense(name: str, values: object) -> None:
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(values).__name__}")
    if values.layout is not _DENSE:
        raise TypeError(
            f"{name} must be a dense tensor, got one with the layout {values.layout}. "
            "Call .to_dense() on it, which fills the gaps with zeros."
        )


def check_floats(name: str, scores: Tensor) -> None:
    if not (isinstance(scores, Tensor) and scores.dtype in FLOATS and scores.layout is _DENSE):
        check_dense(name, scores)
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {scores.dtype}")


def check_per_tag(name: str, scores: Tensor | None, num_tags: int) -> None:
    is_dense = isinstance(scores, Tensor) and scores.layout is _DENSE
    if scores is not None and not (
        is_dense and scores.dtype in FLOATS and scores.shape == (num_tags,)
    ):
        check_floats(name, scores)
        raise ValueError(f"{name} must have shape ({num_tags},), got {tuple(scores.shape)}")


def as_indices(name: str, values: Tensor) -> Tensor:
    check_dense(name, values)
    if values.dtype is torch.int64:
        return values
    if values.is_floating_point() or values.is_complex():
        raise TypeError(f"{name} must be integers, got {values.dtype}")
    return values.long()


def read_flags(name: str, values: Tensor) -> tuple[Tensor, Tensor | None]:
    """A mask or candidates, true where not 0. Scores raise, where looking costs no wait.

    Elsewhere the second result says whether they are scores, and the caller then gives NaN.
    """
    check_dense(name, values)
    if values.dtype in _FLAGS:
        return values, None
    if values.dtype not in _SIGNED:
        return values != 0, None
    is_soft = values.frac().any() if name == "candidates" and values.dtype in FLOATS else None
    if not _can_look(values):
        is_bad = ~(values >= 0).all()
        if values.dtype in FLOATS:
            is_bad |= _is_minus_zero(values)
        return values != 0, is_bad if is_soft is None else is_bad | is_soft
    refuse_additive(name, values)
    if is_soft:
        raise ValueError(
            "candidates has fractions, like probabilities or scores, but a tag is either "
            "allowed or not. Pass booleans, such as `probabilities > 0.1`."
        )
    return values.bool(), None


def refuse_additive(name: str, values: Tensor) -> None:
    if values.numel() == 0:
        return
    least = values.min().item()
    if not least >= 0 or (least == 0 and values.is_floating_point() and _is_minus_zero(values)):
        raise ValueError(
            f"{name} has negative entries or NaN, like a mask that is added to scores, but here 0 "
            f"means false and all else true. If 0 marks what counts, pass `{name} == 0`."
        )


def _is_minus_zero(values: Tensor) -> Tensor:
    """As `(1 - mask) * -10000` is for a batch without padding."""
    return (values.reciprocal() < 0).all() & (values.numel() > 0)


def _can_look(values: Tensor) -> bool:
    return (values.is_cpu or checks_before_launch()) and has_values(values)
