"""One recurrent layer, in one direction or both, on the CPU kernels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor

from .._ops import Gradients, Kernels, Operation, register
from . import pytorch

# How many numbers the backward pass needs of each unit at each position.
_SAVED_WIDTHS = {"LSTM": 6, "GRU": 5, "RNN_TANH": 1, "RNN_RELU": 1}

Results = tuple[Tensor, Tensor, Tensor, Tensor]


class Layer(NamedTuple):
    """In float32, for H units in D directions. `RecurrentLayer` in operations.h has the rest."""

    input: Tensor  # (T, B, I), (B, T, I) or packed rows
    hidden: Tensor | None  # (D, B, H)
    cell: Tensor | None
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_ih_reverse: Tensor | None
    weight_hh_reverse: Tensor | None
    bias_ih_reverse: Tensor | None
    bias_hh_reverse: Tensor | None
    mask: Tensor | None = None
    batch_sizes: Tensor | None = None
    sorted_indices: Tensor | None = None
    mode: str = "LSTM"
    batch_first: bool = False
    batch_size: int | SymInt = 0  # of the final states
    saved_rows: int | SymInt = 0  # at least the counted positions, if a backward pass follows

    @property
    def directions(self) -> int:
        return 1 if self.weight_ih_reverse is None else 2

    @property
    def saved_shape(self) -> tuple[Any, ...]:
        return self.directions, self.saved_rows, _SAVED_WIDTHS[self.mode] * self.weight_hh.shape[1]

    def allocate_results(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The output and the final states."""
        input, directions, units = self.input, self.directions, self.weight_hh.shape[1]
        *positions, _ = input.shape
        width = directions * units
        if self.batch_first and self.mask is None:  # time-first in memory, as PyTorch's is
            output = input.new_empty_strided((*positions, width), (width, positions[0] * width, 1))
        else:
            output = input.new_empty(*positions, width)
        hidden = input.new_empty(directions, self.batch_size, units)
        return output, hidden, torch.empty_like(hidden) if self.mode == "LSTM" else None


_WEIGHTS = slice(Layer._fields.index("weight_ih"), Layer._fields.index("mask"))


@register("seqlabel_fast::recurrence")
@dataclass
class Recurrence(Operation):
    layer: Layer

    outputs = ("output", "hidden", "cell", "saved")  # the cell is empty but in an LSTM
    differentiable_outputs = ("output", "hidden", "cell")
    kept_outputs = ("saved",)
    differentiable_inputs = Layer._fields[: _WEIGHTS.stop]

    def allocate(self) -> Results:
        output, hidden, cell = self.layer.allocate_results()
        cell = output.new_empty(0) if cell is None else cell
        return output, hidden, cell, output.new_empty(*self.layer.saved_shape)

    def launch(self, kernels: Kernels, outputs: Results) -> None:
        layer = self.layer
        output, hidden, cell, saved = outputs
        optional = cell if layer.mode == "LSTM" else None, saved if layer.saved_rows else None
        kernels.recurrence(layer, output, hidden, *optional)

    def allocate_gradients(self) -> Gradients:
        inputs: tuple[Any, ...] = self.layer[: _WEIGHTS.stop]
        empty: Any = self.layer.input.new_empty
        if self.needed is None:
            return tuple(empty(0 if x is None else x.shape) for x in inputs)
        each = zip(inputs, self.needed, strict=True)
        gradients: list[Any] = [empty(*x.shape) if is_needed else None for x, is_needed in each]
        return tuple(gradients)

    def launch_backward(
        self,
        kernels: Kernels,
        gradients: Gradients,
        output: Tensor | None,
        hidden: Tensor | None,
        cell: Tensor | None,
        saved: Tensor,
    ) -> None:
        layer = self.layer
        if self.needed is None and saved.shape == layer.saved_shape and saved[:1, :1].isnan().any():
            saved = self.compute(kernels)[-1]  # a graph's forward may have run on another backend
        each = zip(layer, gradients, strict=False)
        wanted = tuple([None if x is None else gradient for x, gradient in each])
        cell = cell if layer.mode == "LSTM" else None
        kernels.recurrence_backward(layer, saved, output, hidden, cell, wanted)

    def reference(self) -> Results:
        """By PyTorch's recurrence. It has nothing to save, and says so by NaN."""
        layer, directions = self.layer, self.layer.directions
        weights = [x for x in tuple(layer)[_WEIGHTS] if isinstance(x, Tensor)]
        has_bias, rows = layer.bias_ih is not None, layer.input
        stack = pytorch.Stack(layer.mode, weights, has_bias, bidirectional=directions == 2)
        zeros = rows.new_zeros(directions, layer.batch_size, layer.weight_hh.shape[1])
        given = (layer.hidden, layer.cell)[: 2 if layer.mode == "LSTM" else 1]
        states = tuple(zeros if state is None else state for state in given)
        if (sizes := layer.batch_sizes) is None:
            output, finals = pytorch.padded(stack, rows, layer.mask, states, layer.batch_first)
        else:
            output, finals = pytorch.packed(stack, rows, sizes, layer.sorted_indices, states)
        cell = finals[1] if layer.mode == "LSTM" else zeros.new_empty(0)
        return output, finals[0], cell, zeros.new_full((), torch.nan).expand(layer.saved_shape)
