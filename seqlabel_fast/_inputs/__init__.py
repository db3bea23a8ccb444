"""What every operation shares: checks of users' arguments, dtypes, and the meaning of tags."""

from typing import NamedTuple

from torch import Tensor

from .callers import fill_if_missing, warn
from .checks import (
    FLOATS,
    as_indices,
    check_count,
    check_dense,
    check_floats,
    check_per_tag,
    has_values,
    read_flags,
    refuse_additive,
    result_dtype,
    widest_dtype,
)
from .tags import (
    IGNORED_TAG,
    checks_before_launch,
    counted_positions,
    divisor,
    find_bad_tags,
    pick,
    previous_tags,
    set_check_tags,
)


# Pickles and scripted modules name this class by this module, so it cannot move.
class Paths(NamedTuple):
    """Decoded tags, aligned with the input and -100 where masked, and each path's score."""

    tags: Tensor
    score: Tensor
