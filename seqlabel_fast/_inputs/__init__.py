"""What every operation shares: checks of users' arguments, dtypes, and the meaning of tags."""

from typing import NamedTuple

from torch import Tensor

from .chain import Chain
from .checks import as_indices, check_count, check_dense, check_floats, check_per_tag
from .dtypes import FLOATS, result_dtype, widest_dtype
from .flags import read_flags, refuse_additive
from .layout import layout_message, may_be_transposed
from .parameters import fill_if_missing
from .suspicion import has_values, warn
from .tags import (
    IGNORED_TAG,
    checks_before_launch,
    counted_positions,
    edge_places,
    find_bad_tags,
    pick,
    previous_tags,
    set_check_tags,
)

__all__ = [
    "FLOATS",
    "IGNORED_TAG",
    "Chain",
    "Paths",
    "as_indices",
    "check_count",
    "check_dense",
    "check_floats",
    "check_per_tag",
    "checks_before_launch",
    "counted_positions",
    "edge_places",
    "fill_if_missing",
    "find_bad_tags",
    "has_values",
    "layout_message",
    "may_be_transposed",
    "pick",
    "previous_tags",
    "read_flags",
    "refuse_additive",
    "result_dtype",
    "set_check_tags",
    "warn",
    "widest_dtype",
]


# Pickles and scripted modules name this class by this module, so it cannot move.
class Paths(NamedTuple):
    """Decoded tags, aligned with the input and -100 where masked, and each path's score."""

    tags: Tensor
    score: Tensor
