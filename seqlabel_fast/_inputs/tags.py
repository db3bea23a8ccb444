"""Which positions count, and what happens to a tag that is out of range."""

import os

import torch
from torch import Tensor

IGNORED_TAG = -100

_check_everywhere = os.environ.get("SEQLABEL_FAST_CHECK_TAGS", "0") not in ("", "0")


def set_check_tags(enabled: bool) -> None:
    """Choose whether a tag out of range raises `IndexError` on a GPU, as it does on the CPU.

    Raising has to wait for the device, so by default such a tag only makes its loss NaN. The same
    goes for an additive mask and soft candidates, which then raise `ValueError`. The variable
    `SEQLABEL_FAST_CHECK_TAGS=1` turns the checks on without a change of code.

    Example:
        >>> set_check_tags(False)
    """
    global _check_everywhere
    _check_everywhere = enabled


def checks_before_launch() -> bool:
    """Whether a kernel's caller must look for bad tags. A CPU kernel always looks for itself."""
    return _check_everywhere


def counted_positions(tags: Tensor, mask: Tensor | None, ignored: int = IGNORED_TAG) -> Tensor:
    return tags != ignored if mask is None else (tags != ignored) & (mask != 0)


def previous_tags(tags: Tensor, counted: Tensor, first: int) -> Tensor:
    """The last counted tag before each position and before the end, (..., T + 1), or `first`."""
    padded = torch.nn.functional.pad(tags, (1, 0), value=first)
    positions = torch.arange(padded.shape[-1], device=tags.device)
    latest = (positions * torch.nn.functional.pad(counted, (1, 0))).cummax(-1).values
    return padded.gather(-1, latest.expand_as(padded))


def pick(values: Tensor, tags: Tensor) -> Tensor:
    """values[..., tag] for each tag."""
    return values.expand(*tags.shape, values.shape[-1]).gather(-1, tags[..., None])[..., 0]


def edge_places(counted: Tensor, num_tags: int) -> Tensor:
    """A (B, 2, K) index of each sequence's first and last counted position, for T > 0."""
    running = counted.cumsum(1)
    places = torch.stack((running.clamp(max=1), running), 1).argmax(2, keepdim=True)
    return places.expand(-1, -1, num_tags)


def find_bad_tags(tags: Tensor, counted: Tensor, num_tags: int) -> Tensor:
    """Mark the counted tags that are out of range, or raise where looking costs no wait."""
    bad = counted & ((tags < 0) | (tags >= num_tags))
    if not (tags.is_cpu or _check_everywhere) or torch.compiler.is_compiling():
        return bad
    found = torch.func.debug_unwrap(bad)  # vmap forbids a branch on values
    if type(found) is Tensor and not found.is_meta and found.any():
        tag = torch.func.debug_unwrap(tags * bad)[found][0]
        *sequence, position = found.nonzero()[0].tolist()
        place = f"sequence {sequence[-1]}, " if sequence else ""
        raise IndexError(
            f"Target {tag} is out of bounds. It is the tag at {place}position {position}; "
            f"expected 0 to {num_tags - 1}. Mask or ignore padding, or add tags to the model."
        )
    return bad
