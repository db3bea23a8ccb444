"""The ways in which CRFs take a batch. Each writes one as arguments, for probes, and reads it."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from .._inputs import FLOATS, Paths
from .._torch import version_of

# A method's arguments by their roles, which `families.ROLES` lists.
Arguments = dict[str, Any]

Job = Enum("Job", "PARTITION SCORE LOSS DECODE SUMS")


class Holes(Enum):
    """How a method reads a mask with holes.

    A partition skips them. A gold score takes each counted transition from the tag just before it,
    counted or not, and ends on the tag at the position that the number of counted ones gives.
    """

    FIRST_COUNTS = 1  # whatever the mask says
    ALL_MASKED = 2  # the start too
    LAST_EMITS_THE_END = 3  # the last position emits the tag on which the score ends


@dataclass
class Problem:
    """One call, batch-first. It is read from the arguments, and a form then completes it."""

    emissions: Tensor  # (B, T, K)
    tags: Any  # (B, T), or None
    mask: Any  # likewise
    transitions: Any  # from row to column
    is_padded: bool  # whether the mask is known to have no holes
    given: Arguments
    start: Any = None
    end: Any = None
    crf: Any = None
    job: Job | None = None
    can_look: bool = False  # at values
    holes: Holes | None = None  # where the mask may have some
    best: Paths | None = None


class Call:
    """By the axis of the batch in the emissions, and in the tags and mask. None is one sentence."""

    def __init__(self, emissions_axis: int | None = 0, axis: int | None = 0) -> None:
        self.emissions_axis, self.axis = emissions_axis, axis

    def write(self, emissions: Tensor, tags: Tensor, mask: Tensor, matrix: Tensor) -> Arguments:
        given = {"lengths": mask.sum(1).long(), "transitions": matrix}
        for role, values in {"emissions": emissions, "tags": tags, "mask": mask}.items():
            axis = self.emissions_axis if role == "emissions" else self.axis
            given[role] = values[0] if axis is None else values.transpose(0, axis).contiguous()
        return given

    def read(self, given: Arguments) -> Problem | None:
        """None for anything but a well-formed batch."""
        emissions = _batch_first(given["emissions"], self.emissions_axis, 3)
        if emissions is None or emissions.dtype not in FLOATS or emissions.numel() == 0:
            return None
        tags = _batch_first(given.get("tags"), self.axis, 2)
        if "tags" in given and (tags is None or tags.dtype is not torch.long):
            return None
        mask, is_padded = _batch_first(given.get("mask"), self.axis, 2), given.get("mask") is None
        if "lengths" in given:
            mask = _mask_of(given["lengths"], emissions)
        if mask is None and ("lengths" in given or not is_padded):
            return None
        fitting = emissions.shape[:2], emissions.device
        if any(each is not None and (each.shape, each.device) != fitting for each in (tags, mask)):
            return None
        return Problem(emissions, tags, mask, given.get("transitions"), is_padded, given)


def _batch_first(values: Any, axis: int | None, dimensions: int) -> Any:
    if not isinstance(values, Tensor) or values.dim() != dimensions - (axis is None):
        return None
    return values.unsqueeze(0) if axis is None else values.transpose(0, 1) if axis else values


def _mask_of(lengths: Any, emissions: Tensor) -> Tensor | None:
    lengths, length = torch.as_tensor(() if lengths is None else lengths), emissions.shape[1]
    if lengths.dim() != 1 or lengths.is_floating_point():
        return None
    if lengths.is_cpu and not all(0 < each <= length for each in lengths.tolist()):
        return None
    lengths = lengths.to(emissions.device, non_blocking=lengths.is_cpu)
    return torch.arange(length, device=emissions.device) < lengths[:, None]


class NcrfSums(Call):
    """(T, B, K, K) sums of the emissions and the CRF's own matrix."""

    @staticmethod
    def add(emissions: Tensor, transitions: Tensor) -> Tensor:
        sums = emissions.transpose(0, 1).contiguous().unsqueeze(2) + transitions
        return _with_terms(sums, emissions, transitions)

    def write(self, emissions: Tensor, tags: Tensor, mask: Tensor, matrix: Tensor) -> Arguments:
        return {"emissions": self.add(emissions, matrix), "tags": tags, "mask": mask}

    def read(self, given: Arguments) -> Problem | None:
        terms = _terms_of(given["emissions"])
        return super().read(given | terms) if terms else None


class FlairSums(Call):
    """((B, T, K, K) sums, lengths, transitions), longest first, and all tags end to end."""

    @staticmethod
    def add(emissions: Tensor, transitions: Tensor) -> Tensor:
        return _with_terms(emissions.unsqueeze(-1) + transitions, emissions, transitions)

    def write(self, emissions: Tensor, tags: Tensor, mask: Tensor, matrix: Tensor) -> Arguments:
        lengths, order = mask.sum(1).sort(descending=True)
        sums = self.add(emissions[order], matrix)
        return {"emissions": (sums, lengths.cpu(), matrix), "tags": tags[order][mask[order]]}

    def read(self, given: Arguments) -> Problem | None:
        if not (type(given["emissions"]) is tuple and len(given["emissions"]) == 3):
            return None
        sums, lengths, transitions = given["emissions"]
        if not (terms := _terms_of(sums)) or terms["transitions"] is not transitions:
            return None
        batch = super().read(terms | {"lengths": lengths}) if isinstance(lengths, Tensor) else None
        counts = lengths.tolist() if batch and lengths.is_cpu else []
        if not batch or counts != sorted(counts, reverse=True) or sums.shape[1] not in counts:
            return None
        if (tags := given.get("tags")) is None:
            return batch
        if tags.shape != (sum(counts),) or tags.dtype != torch.long or tags.device != sums.device:
            return None
        batch.tags = tags.new_zeros(sums.shape[:2]).masked_scatter(batch.mask, tags)
        return batch


def _with_terms(sums: Tensor, *terms: Tensor) -> Tensor:
    """The method that is handed the sums can then work on their terms, which are K times fewer."""
    if not (torch.compiler.is_compiling() or any(x.is_inference() for x in (sums, *terms))):
        vars(sums)["_terms"] = terms, [*map(version_of, (sums, *terms))]
    return sums


def _terms_of(sums: Any) -> Arguments | None:
    """None if anything has changed since, or the sums' own gradient is wanted."""
    terms, versions = getattr(sums, "_terms", (None, None))
    if terms is None or sums.retains_grad or versions != [*map(version_of, (sums, *terms))]:
        return None
    if torch.is_grad_enabled() and not sums.requires_grad and any(x.requires_grad for x in terms):
        return None  # They were added under `no_grad`, so no gradient may reach the terms.
    return dict(zip(("emissions", "transitions"), terms, strict=True))
