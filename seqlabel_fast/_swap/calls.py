"""The ways in which CRFs take a batch. Each writes one as arguments, for probes, and reads it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._torch import version_of

# A method's arguments by their roles, which are the fields of `Batch` and "lengths".
Arguments = dict[str, Any]


@dataclass
class Batch:
    emissions: Tensor  # (B, T, K)
    tags: Tensor | None = None  # (B, T)
    mask: Tensor | None = None  # (B, T), in the caller's dtype
    transitions: Tensor | None = None  # where they are an argument
    pad_tag: int | None = None
    is_from_lengths: bool = False  # then the mask has no holes


def can_look(values: Tensor) -> bool:
    """Whether reading them costs no wait, and breaks no graph."""
    return values.is_cpu and not torch.compiler.is_compiling()


def ncrf_sums(emissions: Tensor, transitions: Tensor) -> Tensor:
    """NCRF++'s (T, B, K, K) scores of each move."""
    sums = emissions.transpose(0, 1).contiguous().unsqueeze(2) + transitions
    return _with_terms(sums, emissions, transitions)


def flair_sums(emissions: Tensor, transitions: Tensor) -> Tensor:
    """flair's (B, T, K, K) scores of each move."""
    return _with_terms(emissions.unsqueeze(-1) + transitions, emissions, transitions)


def _with_terms(sums: Tensor, *terms: Tensor) -> Tensor:
    """The method that is handed the sums can then work on their terms, which are K times fewer."""
    if not (torch.compiler.is_compiling() or any(x.is_inference() for x in (sums, *terms))):
        vars(sums)["_terms"] = terms, _versions(sums, *terms)
    return sums


def _terms_of(sums: Any) -> Arguments | None:
    """None if anything has changed since, or the sums' own gradient is wanted."""
    terms, versions = getattr(sums, "_terms", (None, None))
    if terms is None or sums.retains_grad or versions != _versions(sums, *terms):
        return None
    if torch.is_grad_enabled() and not sums.requires_grad and any(x.requires_grad for x in terms):
        return None  # They were added under `no_grad`, so no gradient may reach the terms.
    return dict(zip(("emissions", "transitions"), terms, strict=True))


def _versions(*tensors: Tensor) -> list[object]:
    return [version_of(tensor) for tensor in tensors]


def _same(values: Tensor) -> Tensor:
    return values


def _transposed(values: Tensor) -> Tensor:
    return values.transpose(0, 1)


class Call:
    """Batch-first, as a base for the others."""

    dimensions = 3
    takes_sums = False  # which are made with the CRF's own matrix
    # From the caller's axes to (B, T, ...), for the emissions and for the tags and mask.
    emissions_in: Callable[[Tensor], Tensor] = staticmethod(_same)
    others_in: Callable[[Tensor], Tensor] = staticmethod(_same)

    def write(self, batch: Batch) -> Arguments:
        assert batch.mask is not None
        assert batch.tags is not None
        return {
            "emissions": self.emissions_in(batch.emissions).contiguous(),
            "tags": self.others_in(batch.tags).contiguous(),
            "mask": self.others_in(batch.mask).contiguous(),
            "lengths": batch.mask.sum(1).long(),
            "transitions": batch.transitions,
            "pad_tag": batch.pad_tag,
            "unused": None,
        }

    def read(self, given: Arguments) -> Batch | None:
        """None for anything but a well-formed batch."""
        emissions, tags, mask = given["emissions"], given.get("tags"), given.get("mask")
        if not isinstance(emissions, Tensor) or emissions.dim() != self.dimensions:
            return None
        if not emissions.is_floating_point() or emissions.numel() == 0:
            return None
        for other in (tags, mask):
            if other is not None and not (
                isinstance(other, Tensor)
                and other.dim() == self.dimensions - 1
                and other.device == emissions.device
            ):
                return None
        emissions = self.emissions_in(emissions)
        tags = None if tags is None else self.others_in(tags)
        mask = None if mask is None else self.others_in(mask)
        batch = Batch(emissions, tags, mask, given.get("transitions"), given.get("pad_tag"))
        if (lengths := given.get("lengths")) is not None:
            if mask is not None or (mask := _mask_of(lengths, emissions)) is None:
                return None
            batch.mask, batch.is_from_lengths = mask, True
        shape = emissions.shape[:2]
        if "tags" in given and (tags is None or tags.shape != shape or tags.dtype != torch.long):
            return None
        return batch if mask is None or mask.shape == shape else None


def _mask_of(lengths: Any, emissions: Tensor) -> Tensor | None:
    lengths, length = torch.as_tensor(lengths), emissions.shape[1]
    if lengths.dim() != 1 or lengths.is_floating_point():
        return None
    if lengths.is_cpu and not all(0 < each <= length for each in lengths.tolist()):
        return None
    lengths = lengths.to(emissions.device, non_blocking=lengths.is_cpu)
    return torch.arange(length, device=emissions.device) < lengths[:, None]


class TimeFirst(Call):
    emissions_in = others_in = staticmethod(_transposed)


class TimeFirstEmissions(Call):
    emissions_in = staticmethod(_transposed)


class OneSentence(Call):
    dimensions = 2
    emissions_in = others_in = staticmethod(lambda values: values.unsqueeze(0))

    def write(self, batch: Batch) -> Arguments:
        given = Call().write(batch)
        return given | {role: given[role][0] for role in ("emissions", "tags", "mask")}


class NcrfSums(Call):
    takes_sums = True

    def write(self, batch: Batch) -> Arguments:
        assert batch.transitions is not None
        return super().write(batch) | {"emissions": ncrf_sums(batch.emissions, batch.transitions)}

    def read(self, given: Arguments) -> Batch | None:
        terms = _terms_of(given["emissions"])
        return None if terms is None else super().read(given | terms)


class FlairSums(Call):
    """(sums, lengths, transitions), longest first, and the tags of all sentences end to end."""

    takes_sums = True

    def write(self, batch: Batch) -> Arguments:
        assert batch.transitions is not None
        given = super().write(batch)
        lengths, order = given["lengths"].sort(descending=True)
        sums = flair_sums(batch.emissions[order], batch.transitions)
        tags = given["tags"][order][given["mask"][order].bool()]
        return given | {"emissions": (sums, lengths.cpu(), batch.transitions), "tags": tags}

    def read(self, given: Arguments) -> Batch | None:
        if not (type(given["emissions"]) is tuple and len(given["emissions"]) == 3):
            return None
        sums, lengths, transitions = given["emissions"]
        terms = _terms_of(sums)
        if terms is None or terms["transitions"] is not transitions:
            return None
        if not (isinstance(lengths, Tensor) and lengths.is_cpu):
            return None
        batch = super().read(terms | {"lengths": lengths})
        counts = lengths.tolist()
        if batch is None or counts != sorted(counts, reverse=True) or counts[0] != sums.shape[1]:
            return None
        if (tags := given.get("tags")) is None:
            return batch
        if tags.shape != (sum(counts),) or tags.dtype != torch.long or tags.device != sums.device:
            return None
        assert batch.mask is not None
        return replace(batch, tags=tags.new_zeros(sums.shape[:2]).masked_scatter(batch.mask, tags))
