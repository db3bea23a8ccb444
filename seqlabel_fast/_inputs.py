"""What every layer asks of its users' input: checks, dtypes, and the meaning of tags and masks.

Each error names its argument.
"""

import inspect
import os
import traceback
import warnings
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._torch import is_transformed, needs_dispatcher

IGNORED_TAG = -100
FLOATS = frozenset((torch.float32, torch.float64, torch.float16, torch.bfloat16))
_SIGNED = FLOATS | {torch.int8, torch.int16, torch.int32, torch.int64}
_FLAGS = (torch.bool, torch.uint8)
_DENSE = torch.strided

_check_everywhere = os.environ.get("SEQLABEL_FAST_CHECK_TAGS", "0") not in ("", "0")


# Pickles and scripted modules name this class by this module, so it cannot move.
class Paths(NamedTuple):
    """Decoded tags, aligned with the input and -100 where masked, and each path's score."""

    tags: Tensor
    score: Tensor


def widest_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_mps else torch.float64


def has_values(tensor: Tensor) -> bool:
    """Whether Python may branch on them: no trace or transform is on, and the tensor is real."""
    return not (needs_dispatcher((tensor,)) or is_transformed() or tensor.is_meta)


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


def set_check_tags(enabled: bool) -> None:
    """Choose whether a tag out of range raises `IndexError` on a GPU, as it does on the CPU.

    Raising has to wait for the device, so by default such a tag only makes its loss NaN. The same
    goes for an additive mask, soft candidates and the wrong layout, which then raise `ValueError`.
    The variable `SEQLABEL_FAST_CHECK_TAGS=1` turns the checks on without a change of code.

    Example:
        >>> set_check_tags(False)
    """
    global _check_everywhere
    _check_everywhere = enabled


def checks_before_launch() -> bool:
    """Whether a kernel's caller must look for bad tags. A CPU kernel always looks for itself."""
    return _check_everywhere


def counted_positions(tags: Tensor, mask: Tensor | None, ignored: int = IGNORED_TAG) -> Tensor:
    return tags != ignored if mask is None else (tags != ignored) & mask.to(torch.bool)


def previous_tags(tags: Tensor, counted: Tensor, first: int) -> Tensor:
    """The last counted tag before each position and before the end, (..., T + 1), or `first`."""
    padded = torch.nn.functional.pad(tags, (1, 0), value=float(first))
    positions = torch.arange(padded.shape[-1], device=tags.device)
    latest = (positions * torch.nn.functional.pad(counted, (1, 0))).cummax(-1).values
    return padded.gather(-1, latest.expand_as(padded))


def pick(values: Tensor, tags: Tensor) -> Tensor:
    """values[..., tag] for each tag."""
    each, _ = torch.broadcast_tensors(values, tags[..., None])
    return each.gather(-1, tags[..., None])[..., 0]


def divisor(reduction: str, count: Tensor, if_zero: float) -> Tensor:
    """What a reduction divides the sum by: for either mean the count, unless that is zero."""
    return count.where(count != 0, if_zero) if "mean" in reduction else torch.ones_like(count)


def find_bad_tags(tags: Tensor, counted: Tensor, num_tags: int) -> Tensor:
    """Mark the counted tags that are out of range, or raise where looking costs no wait."""
    bad = counted & ((tags < 0) | (tags >= num_tags))
    if torch.jit.is_scripting():
        if bad.any():
            raise IndexError(_describe(bad, tags, num_tags))
    elif (tags.is_cpu or _check_everywhere) and not torch.compiler.is_compiling():
        found = torch.func.debug_unwrap(bad)  # vmap forbids a branch on values
        if type(found) is Tensor and not found.is_meta and found.any():
            raise IndexError(_describe(found, torch.func.debug_unwrap(tags * bad), num_tags))
    return bad


def _describe(bad: Tensor, tags: Tensor, num_tags: int) -> str:
    index: list[int] = bad.nonzero()[0].tolist()
    sequence = f"sequence {index[-2]}, " if len(index) > 1 else ""
    return (
        f"Target {int(tags[bad][0])} is out of bounds. It is the tag at {sequence}position "
        f"{index[-1]}; expected 0 to {num_tags - 1}. Mask or ignore padding, or add tags to the "
        "model."
    )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the first line outside this package and `nn.Module.__call__`."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith(("seqlabel_fast.", "torch.nn.")):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)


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
