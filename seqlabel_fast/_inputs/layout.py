"""Tells batch-first input from time-first, which passes the same shape checks, by its padding.

TorchScript compiles this too.
"""

from torch import Tensor


def may_be_transposed(counted: Tensor) -> Tensor:
    """Of (T, B) booleans: whether a sequence starts late, or the holes are padding along B."""
    has_holes = (counted[1:] > counted[:-1]).any()
    before, after = counted[:, :-1], counted[:, 1:]
    is_padded_right = counted[:, :1].all() & (after <= before).all()
    is_padded_left = counted[:, -1:].all() & (after >= before).all()
    return ~counted[:1].all() | (has_holes & (is_padded_right | is_padded_left))


def layout_message(which: str) -> str:
    """It starts as pytorch-crf's does."""
    return (
        "mask of the first timestep must all be on, no tag there may be -100, and padding must lie "
        f"along time, unless the CRF is told its layout. {which} does not fit the default, which "
        "is (time, batch, tags). If it is (batch, time, tags), make the CRF with batch_first=True. "
        "If it is time-first, batch_first=False allows any mask."
    )
