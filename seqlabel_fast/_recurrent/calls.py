"""From a call in any of PyTorch's forms to the kernels or to PyTorch's recurrences, and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.utils.rnn import PackedSequence

from .. import _ops
from .._inputs import check_dense, read_flags
from .._torch import is_exporting, recurrent_weights, whole_or_eager
from . import pytorch
from .operation import Layer, Recurrence
from .pytorch import States
from .unpacking import quick_to_pad, with_plain_sizes

# The output, and the final states in the form of `hx`.
Results = tuple[Any, Any]
# A layer's weights and biases in the order of `Layer`, with None for those that it lacks.
Weights = tuple[Any, Any, Any, Any, Any, Any, Any, Any]


# torch.compile breaks its graph at a recurrent layer, and would compile each helper here apart.
@whole_or_eager
def run(module: nn.RNNBase, input: Any, hx: Any, mask: Tensor | None) -> Results | None:
    """None leaves the call to PyTorch's `forward`, which also has the errors for bad input."""
    if mask is not None:
        input, mask = _with_checked_mask(input, mask)
    if isinstance(input, PackedSequence):
        return _run_packed(module, with_plain_sizes(input), hx)
    if not isinstance(input, Tensor) or (rank := input.ndim) not in (2, 3):
        return None
    check_dense("input", input)
    is_batched = rank == 3
    states = _as_states(module, hx)
    if not is_batched:
        axis = 0 if module.batch_first else 1
        input, mask = input.unsqueeze(axis), None if mask is None else mask.unsqueeze(axis)
        states = tuple(state.unsqueeze(1) for state in states)
    results = _run_padded(module, input, states, mask)
    if results is None:
        return None
    output, finals = results
    if not is_batched:
        output, finals = output.squeeze(axis), tuple(state.squeeze(1) for state in finals)
    return output, _as_hx(finals)


@whole_or_eager
def look_up(module: nn.RNNBase, table: Tensor, indices: Tensor, batch_sizes: Tensor) -> Tensor:
    """The (N, D * H) output for the packed input `table[indices]`, from (W, I) and (N,) int64.

    Without autograd, the kernels project each row of the table once, however often it recurs.
    """
    weights = recurrent_weights(module)
    kernels = _kernels_for(module, table, weights)
    is_usual = module.num_layers == 1 and not torch.is_grad_enabled()
    if kernels is None or kernels is _ops.REGISTERED or not is_usual:
        return module(PackedSequence(table.index_select(0, indices), batch_sizes))[0].data
    [own] = _by_layer(module, weights)
    layer = Layer(table, None, None, *own, mode=module.mode, batch_sizes=batch_sizes)
    output = table.new_empty(indices.numel(), layer.directions * module.hidden_size)
    kernels.recurrence(layer, indices, output, None, None, None)
    return output


def _run_padded(
    module: nn.RNNBase, input: Tensor, states: States, mask: Tensor | None
) -> tuple[Tensor, States] | None:
    weights, batch_first = recurrent_weights(module), module.batch_first
    batch_size = input.shape[0 if batch_first else 1]
    kernels = _kernels_for(module, input, weights, mask, *states)
    if kernels is not None and input.numel() and (not states or _fit(module, states, batch_size)):
        return _run_layers(
            kernels, module, weights, input, states, batch_size, mask=mask, batch_first=batch_first
        )
    if mask is None:
        return None
    if not states:
        rows = module.num_layers * (1 + module.bidirectional)
        widths = module.proj_size or module.hidden_size, module.hidden_size
        count = 2 if module.mode == "LSTM" else 1
        states = tuple(input.new_zeros(rows, batch_size, width) for width in widths[:count])
    module.check_forward_args(input, _as_hx(states), None)
    return pytorch.padded(pytorch.Stack.of(module, weights), input, mask, states, batch_first)


def _run_packed(module: nn.RNNBase, input: PackedSequence, hx: Any) -> Results | None:
    rows, batch_sizes, sorted_indices, unsorted_indices = input
    weights, states = recurrent_weights(module), _as_states(module, hx)
    kernels = _kernels_for(module, rows, weights, *states)
    if kernels is None or rows.ndim != 2:
        return None
    batch_size = batch_sizes.tolist()[0]
    if states and not _fit(module, states, batch_size):
        return None
    order = sorted_indices
    if order is not None and order.dtype is torch.int32:
        order = order.long()
    rows, finals = _run_layers(
        kernels,
        module,
        weights,
        rows,
        states,
        batch_size,
        batch_sizes=batch_sizes,
        sorted_indices=order,
    )
    # The kernels undo `sorted_indices`, whereas PyTorch applies `unsorted_indices`.
    if not _are_inverse(order, unsorted_indices):
        for indices in (order, unsorted_indices):
            if indices is not None:
                finals = tuple(state.index_select(1, indices) for state in finals)
    batch_sizes = quick_to_pad(batch_sizes, rows)
    output = PackedSequence._make((rows, batch_sizes, sorted_indices, unsorted_indices))
    return output, _as_hx(finals)


def _are_inverse(order: Tensor | None, back: Tensor | None) -> bool:
    """False too where a graph must serve any indices."""
    if order is None or back is None:
        return order is back
    if is_compiling():
        return False
    sequences = order.tolist()
    return back.tolist() == sorted(range(len(sequences)), key=sequences.__getitem__)


def _run_layers(
    kernels: _ops.Runner,
    module: nn.RNNBase,
    weights: Sequence[Tensor],
    input: Tensor,
    states: States,
    batch_size: int,
    *,
    mask: Tensor | None = None,
    batch_first: bool = False,
    batch_sizes: Tensor | None = None,
    sorted_indices: Tensor | None = None,
) -> tuple[Tensor, States]:
    is_tracked = torch.is_grad_enabled() and any(
        x.requires_grad for x in (*weights, input, *states)
    )
    saved_rows = _count_positions(input, mask) if is_tracked else 0
    if is_tracked and kernels is not _ops.REGISTERED:
        # The kernels keep these for their backward pass, and PyTorch's layer does not. So a program
        # may change them in place, as in `x += layer(x)[0]`, or make them in inference mode.
        time_first = input.detach().transpose(0, 1) if batch_first else input
        if mask is None and not (time_first.is_contiguous() and weights[0].requires_grad):
            input = input.clone()
        if sorted_indices is not None:
            states = tuple(state.clone() for state in states)
        mask, batch_sizes, sorted_indices = map(_keepable, (mask, batch_sizes, sorted_indices))
    mode = module.mode
    finals: list[Any] = []
    for depth, own in enumerate(_by_layer(module, weights)):
        if depth > 0 and module.training:
            input = nn.functional.dropout(input, module.dropout)
        hidden, cell = _states_at(depth, module, states) if states else (None, None)
        # Each is named for its field. As keywords they would add a fortieth to the smallest calls.
        layer = Layer(
            input,
            hidden,
            cell,
            *own,
            mask,
            batch_sizes,
            sorted_indices,
            mode,
            batch_first,
            batch_size,
            saved_rows,
        )
        if is_tracked or kernels is _ops.REGISTERED:
            input, hidden, cell, _ = _ops.run(Recurrence(layer))
        else:  # routed already, and a short sentence would notice a second time
            input, hidden, cell = layer.allocate_results()
            kernels.recurrence(layer, None, input, hidden, cell, None)
        finals.append((hidden, cell) if mode == "LSTM" else (hidden,))
    if len(finals) == 1:
        return input, finals[0]
    return input, tuple(torch.cat(rows) for rows in zip(*finals, strict=True))


def _keepable(tensor: Tensor | None) -> Tensor | None:
    return tensor.clone() if tensor is not None and tensor.is_inference() else tensor


def _kernels_for(
    module: nn.RNNBase, input: Tensor, weights: Sequence[Tensor], *others: Tensor | None
) -> _ops.Runner | None:
    """The kernels that take these tensors, REGISTERED under `torch.compile`, or None."""
    if not (input.is_cpu and input.dtype is torch.float32 is weights[0].dtype):
        return None
    if module.proj_size or input.shape[-1] != module.input_size or torch.is_autocast_enabled("cpu"):
        return None
    way = _ops.route((input, *weights, *others), "recurrence")
    if way is _ops.REGISTERED:
        return way if is_compiling() and not is_exporting() else None
    return None if way is _ops.REFERENCE or way is _ops.FALLBACK else way


def _fit(module: nn.RNNBase, states: States, batch_size: int) -> bool:
    """Whether the kernels take these initial states."""
    shape = module.num_layers * (1 + module.bidirectional), batch_size, module.hidden_size
    return len(states) == (2 if module.mode == "LSTM" else 1) and all(
        state.shape == shape and state.dtype is torch.float32 and state.is_cpu for state in states
    )


def _count_positions(input: Tensor, mask: Tensor | None) -> int:
    """The counted ones, or all where a graph must serve any mask."""
    if mask is None or is_compiling():
        return input.numel() // input.shape[-1]
    return int(mask.count_nonzero())


def _states_at(depth: int, module: nn.RNNBase, states: States) -> tuple[Tensor | None, ...]:
    """One layer's initial hidden and cell states."""
    if module.num_layers > 1:
        states = tuple(state.chunk(module.num_layers)[depth] for state in states)
    return (*states, None)[:2]


def _by_layer(module: nn.RNNBase, weights: Any) -> list[Weights]:
    if module.bias and module.bidirectional and module.num_layers == 1:
        return [weights]
    every = weights
    if not module.bias:
        every = [x for i in range(0, len(weights), 2) for x in (*weights[i : i + 2], None, None)]
    size = 8 if module.bidirectional else 4
    return [(*every[i : i + size], *[None] * (8 - size)) for i in range(0, len(every), size)]


def _as_states(module: nn.RNNBase, hx: Any) -> States:
    """No states stand for zeros."""
    return () if hx is None else tuple(hx) if module.mode == "LSTM" else (hx,)


def _as_hx(states: States) -> Any:
    return states[0] if len(states) == 1 else states


def _with_checked_mask(input: Tensor | PackedSequence, mask: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(input, PackedSequence):
        raise ValueError("a PackedSequence has no padding to mask. Pass the padded input instead.")
    mask, is_bad = read_flags("mask", mask)
    if input.ndim not in (2, 3):
        raise ValueError(f"input must have 2 or 3 axes, got shape {tuple(input.shape)}")
    if mask.shape != input.shape[:-1]:
        raise ValueError(
            f"mask must have shape {tuple(input.shape[:-1])}, like the input without its last "
            f"axis, got {tuple(mask.shape)}"
        )
    if is_bad is not None:
        return input.masked_fill(is_bad, torch.nan), mask | is_bad
    return input, mask if mask.dtype is torch.bool else mask.bool()
