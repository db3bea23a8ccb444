"""The starts, steps and ends that a CRF may take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import schemes
from ._inputs import as_indices, counted_positions, find_bad_tags, previous_tags, read_flags

__all__ = ["Constraints", "Violation"]


class Violation(NamedTuple):
    """A forbidden transition. `previous` is None for a start, and `tag` is None for an end."""

    sequence: int
    position: int
    previous: int | None
    tag: int | None


class Constraints:
    """The allowed transitions among K tags. A forbidden one scores exactly -inf.

    Args:
        transitions: (K, K), true where the row's tag may be followed by the column's.
        start: (K,), true where a sequence may start. By default anywhere.
        end: (K,), true where it may end. By default anywhere.

    Example:
        >>> Constraints([[True, True], [False, True]], start=[True, False])
        Constraints(num_tags=2, forbidden=2)
    """

    def __init__(
        self,
        transitions: Tensor | Sequence[Sequence[bool]],
        start: Tensor | Sequence[bool] | None = None,
        end: Tensor | Sequence[bool] | None = None,
    ) -> None:
        if isinstance(transitions, Tensor) and transitions.dim() == 0:
            raise ValueError("allowed transitions must have shape (K, K), got ()")
        num_tags = len(transitions)
        # On the CPU and outside inference mode, so that the table stays usable however the model
        # around it is built. Row K holds the starts and column K the ends.
        with torch.inference_mode(False):
            table = torch.ones(num_tags + 1, num_tags + 1, dtype=torch.bool, device="cpu")
            table[:-1, :-1] = _flags("transitions", transitions, (num_tags, num_tags))
            if start is not None:
                table[-1, :-1] = _flags("start", start, (num_tags,))
            if end is not None:
                table[:-1, -1] = _flags("end", end, (num_tags,))
        self.num_tags = num_tags
        self._table = table
        self._copies: dict[torch.device, Tensor] = {}

    @classmethod
    def from_labels(cls, labels: Sequence[str], scheme: str | None = None) -> "Constraints":
        """The legal transitions of a tag scheme, which by default is told from the labels.

        A label that no legal path can hold, such as `I-X` with no `B-X`, raises `LabelError`.

        Example:
            >>> Constraints.from_labels(["O", "B-X", "I-X"]).start
            tensor([ True,  True, False])
        """
        return cls(*schemes.allowed_moves(labels, scheme))

    @property
    def transitions(self) -> Tensor:
        return self._table[:-1, :-1].clone()

    @property
    def start(self) -> Tensor:
        return self._table[-1, :-1].clone()

    @property
    def end(self) -> Tensor:
        return self._table[:-1, -1].clone()

    def violations(self, tags: Tensor, mask: Tensor | None = None) -> list[Violation]:
        """Every forbidden transition in (B, T) tags, in order: the reasons for an infinite loss.

        Positions index the padded input. A forbidden end is placed at the last counted position.

        Example:
            >>> never_back = Constraints([[True, True], [False, True]])
            >>> never_back.violations(torch.tensor([[0, 1, 0]]))
            [Violation(sequence=0, position=2, previous=1, tag=0)]
        """
        if tags.dim() != 2 or (mask is not None and mask.shape != tags.shape):
            shapes = " and ".join(str(tuple(x.shape)) for x in (tags, mask) if x is not None)
            raise ValueError(f"tags and mask must both have shape (B, T), got {shapes}")
        tags, edge = as_indices("tags", tags).cpu(), self.num_tags
        flags = None if mask is None else read_flags("mask", mask.cpu())[0]
        counted = counted_positions(tags, flags)
        find_bad_tags(tags, counted, self.num_tags)
        previous = previous_tags(tags, counted, edge)
        following = torch.nn.functional.pad(tags * counted, (0, 1), value=edge)
        broken = ~self._table.cpu()[previous, following]
        broken[:, :-1] &= counted

        found = []
        for b, t in broken.nonzero().tolist():
            move = [None if tag == edge else int(tag) for tag in (previous[b, t], following[b, t])]
            position = t if t < tags.shape[1] else int(counted[b].nonzero()[-1])
            found.append(Violation(b, position, *move))
        return found

    def _table_on(self, device: torch.device) -> Tensor:
        """The (K + 1, K + 1) table that the kernels read, copied once to each device."""
        if device == self._table.device:
            return self._table
        if device in self._copies:
            return self._copies[device]
        if torch.compiler.is_compiling():
            return self._table.to(device)
        with torch.inference_mode(False):
            copy = self._table.to(device)
        if type(copy) is Tensor:  # a fake tensor must not outlive its trace
            self._copies[device] = copy
        return copy

    def __getstate__(self) -> dict[str, Any]:
        # Not as a tensor, which `map_location` or inference mode would get hold of on loading.
        return {**self.__dict__, "_table": self._table.tolist(), "_copies": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with torch.inference_mode(False):
            self.__dict__.update(state, _table=torch.tensor(state["_table"], device="cpu"))

    def __deepcopy__(self, memo: dict[int, object]) -> "Constraints":
        return self  # it never changes

    def __repr__(self) -> str:
        return f"Constraints(num_tags={self.num_tags}, forbidden={int((~self._table).sum())})"


def _flags(name: str, values: object, shape: tuple[int, ...]) -> Tensor:
    if isinstance(values, Tensor) and values.is_meta:
        raise ValueError(f"allowed {name} have no values on the meta device; make them on the CPU")
    flags = torch.as_tensor(values, device="cpu")
    if flags.shape != shape:
        raise ValueError(f"allowed {name} must have shape {shape}, got {tuple(flags.shape)}")
    if not ((flags == 0) | (flags == 1)).all():
        raise ValueError(f"allowed {name} must be true or false (1 or 0), not scores or tag ids")
    return flags != 0
