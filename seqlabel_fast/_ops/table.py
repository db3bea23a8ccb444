"""What runs where: each operation on each kind of backend. docs/api.md has a copy."""

from collections.abc import Callable
from enum import Enum
from typing import Any, Final, NamedTuple, Protocol


class Kernels(Protocol):
    """A backend of the extension, with a method for each function in csrc/bindings/."""

    def __getattr__(self, kernel: str) -> Callable[..., Any]: ...


class Way(Enum):
    """Where a call goes, if not straight to the kernels."""

    REFERENCE = "reference"  # the plain definitions
    FALLBACK = "fallback"  # tuned PyTorch, on a device without kernels
    REGISTERED = "registered"  # through PyTorch's dispatcher, and from there by this table


REFERENCE: Final = Way.REFERENCE
FALLBACK: Final = Way.FALLBACK
REGISTERED: Final = Way.REGISTERED


class Serves(Enum):
    """Which calls a backend has code of its own for. The reference takes the others."""

    ALL = "yes"
    ONE_MATRIX = "(K, K) transitions"
    FORWARD = "(K, K) transitions, not the gradient"
    NONE = "no"


class Row(NamedTuple):
    cpu: Serves
    cuda: Serves
    fallback: Serves


ALL, ONE_MATRIX, FORWARD, NONE = Serves

TABLE = {
    "cross_entropy": Row(ALL, ALL, ALL),
    "recurrence": Row(ALL, NONE, NONE),
    "crf_loss": Row(ALL, ALL, ONE_MATRIX),
    "crf_weighted_loss": Row(ONE_MATRIX, ONE_MATRIX, NONE),
    "crf_partial_loss": Row(ALL, ALL, NONE),
    "crf_log_partition": Row(ALL, ALL, ONE_MATRIX),
    "crf_marginals": Row(ALL, ALL, ONE_MATRIX),
    "crf_pair_marginals": Row(ALL, ALL, NONE),
    "crf_entropy": Row(ALL, ALL, NONE),
    "crf_kl_divergence": Row(ALL, ALL, NONE),
    "crf_expectation": Row(ALL, ALL, NONE),
    "crf_conditionals": Row(ONE_MATRIX, ONE_MATRIX, NONE),
    "crf_spans": Row(ONE_MATRIX, NONE, NONE),  # elsewhere, marginals and conditionals
    "crf_score": Row(ALL, ALL, NONE),
    "crf_viterbi": Row(ALL, ALL, FORWARD),
    "crf_topk": Row(ALL, ALL, NONE),
    "crf_sample": Row(ALL, ALL, NONE),
}

VARYING = ", varying"  # follows a row's name in a call with transitions for each position
ANY = "any"  # in place of a row: the device's own way


def row_for(name: str, transitions: Any) -> str:
    return name + VARYING if transitions.dim() == 4 else name


def ways_of(name: str, own: Kernels | Way) -> dict[str, Kernels | Way]:
    """A backend's column, as the way of each call. Tests run the CUDA code under other names."""
    is_cpu = name in ("avx512", "avx2", "baseline")
    ways = {ANY: own}
    for operation, row in TABLE.items():
        serves = row.fallback if own is FALLBACK else row.cpu if is_cpu else row.cuda
        ways[operation] = REFERENCE if serves is NONE else own
        ways[operation + VARYING] = own if serves is ALL else REFERENCE
    return ways
