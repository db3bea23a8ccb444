"""What the CRF's operations share."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .._inputs import Chain, counted_positions, find_bad_tags
from .._ops import VARYING, Backward, Gradients, Operation, Outputs, run_on
from . import fallback
from .transforms import composed


@dataclass
class ChainOperation(Operation):
    chain: Chain

    differentiable_inputs: ClassVar[tuple[str, ...]] = ("emissions", "transitions", "start", "end")
    batch_axis = 0  # of the outputs, and of the tensors beside the chain
    compose = staticmethod(composed)

    def row(self) -> str:
        return self.name + VARYING if self.chain.transitions.dim() == 4 else self.name

    def fallback(self) -> Outputs:
        if not fallback.takes(self.chain):
            return self.reference()
        return run_on(self, fallback.KERNELS, self.arguments())

    def fallback_gradients(self, upstream: Tensor, *kept: Tensor) -> Outputs:
        backward = Backward((upstream,), kept, self)
        if not fallback.takes(self.chain):
            return backward.reference()
        return backward.compute(fallback.KERNELS)

    def counted(self) -> Tensor:
        """Where the operation is given tags, they may drop positions too."""
        tags = getattr(self, "tags", None)
        return self.chain.counted() if tags is None else counted_positions(tags, self.chain.mask)

    def check(self, tags: Tensor) -> None:
        find_bad_tags(tags, self.counted(), self.chain.emissions.shape[2])

    def has_second_derivative(self) -> bool:
        """Whether it has `slope` and `curvature`, which differentiate its gradients by kernels.

        Both take a direction, as a chain. The first is the result's derivative along it, and the
        second that of the gradients.
        """
        return False

    def dtype(self) -> torch.dtype:
        """Of results and gradients. In half precision these could underflow before a loss scale."""
        return self.chain.result_dtype()

    def allocate_gradients(self) -> Gradients:
        emissions = self.like_emissions()
        empty, num_tags = emissions.new_empty, emissions.shape[2]
        return emissions, empty(*self.chain.transitions.shape), empty(num_tags), empty(num_tags)

    def like_emissions(self) -> Tensor:
        """Empty, with tags innermost, and time-first in memory if the emissions are."""
        emissions, dtype = self.chain.emissions, self.dtype()
        batch_size, length, num_tags = shape = emissions.shape
        batch_stride, time_stride, _ = emissions.stride()
        if batch_stride < time_stride:
            strides = (num_tags, batch_size * num_tags, 1)
            return emissions.new_empty_strided(shape, strides, dtype=dtype)
        # Here and elsewhere, sizes go one by one: torch takes twice as long to parse a tuple.
        return emissions.new_empty(batch_size, length, num_tags, dtype=dtype)
