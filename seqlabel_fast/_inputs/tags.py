"""Which positions count, and what happens to a tag that is out of range."""

import os

import torch
from torch import Tensor

IGNORED_TAG = -100

_check_everywhere = os.environ.get("SEQLABEL_FAST_CHECK_TAGS", "0") not in ("", "0")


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
