"""From a call in any of PyTorch's forms to the kernels or to PyTorch's recurrences, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.utils.rnn import PackedSequence

from .. import _ops
from .._inputs import check_dense, read_flags
from .._ops import REGISTERED, keepable
from .._torch import is_exporting, recurrent_weights, whole_or_eager
from .operation import Layer, Recurrence
from .pytorch import Stack, States, padded
from .scripts import Scriptable, permuted
from .unpacking import plain, quick_to_pad

Results = tuple[Any, States] | None  # the output and the final states, or None for PyTorch's layer
Weights = tuple[Any, Any, Any, Any, Any, Any, Any, Any]


class Lengths(NamedTuple):
    """The fields of a `Layer` that say which positions a sequence has."""

    mask: Tensor | None = None
    batch_sizes: Tensor | None = None
    sorted_indices: Tensor | None = None


# torch.compile breaks its graph at a recurrent layer, and would compile each helper here apart.
@whole_or_eager
def run(module: Scriptable, input: Any, hx: Any, mask: Tensor | None) -> tuple[Any, Any] | None:
    """None leaves the call to PyTorch's `forward`, which also has the errors for bad input."""
    if mask is not None:
        input, mask = _with_checked_mask(input, mask)
    states = () if hx is None else tuple(hx) if module.mode == "LSTM" else (hx,)
    if isinstance(input, PackedSequence):
        results = _run_packed(module, input, states)
    elif not isinstance(input, Tensor) or (rank := input.ndim) not in (2, 3):
        return None
    else:
        check_dense("input", input)
        results = (_run_padded if rank == 3 else _run_unbatched)(module, input, states, mask)
    if results is None:
        return None
    output, finals = results
    return output, finals[0] if len(finals) == 1 else finals


def _run_unbatched(module: Scriptable, input: Tensor, states: States, mask: Any) -> Results:
    axis, states = 0 if module.batch_first else 1, tuple(state.unsqueeze(1) for state in states)
    mask = None if mask is None else mask.unsqueeze(axis)
    if (results := _run_padded(module, input.unsqueeze(axis), states, mask)) is None:
        return None
    output, finals = results
    return output.squeeze(axis), tuple(state.squeeze(1) for state in finals)


def _run_padded(module: Scriptable, input: Tensor, states: States, mask: Any) -> Results:
    weights, batch_size = recurrent_weights(module), input.shape[0 if module.batch_first else 1]
    kernels = _kernels_for(module, input, weights, mask, *states)
    if kernels is not None and input.numel() and (not states or _fit(module, states, batch_size)):
        return _run_layers(kernels, module, weights, input, states, batch_size, Lengths(mask))
    if mask is None:
        return None
    states = tuple(module._initial(input, None, [*states]))
    stack = Stack(module.mode, weights, *(getattr(module, name) for name in Stack._fields[2:]))
    return padded(stack, input, mask, states, module.batch_first)


def _run_packed(module: Scriptable, input: PackedSequence, states: States) -> Results:
    rows, batch_sizes, sorted_indices, unsorted_indices = input
    weights, batch_sizes, order = recurrent_weights(module), plain(batch_sizes), sorted_indices
    kernels = _kernels_for(module, rows, weights, *states)
    if kernels is None or rows.ndim != 2:
        return None
    batch_size = batch_sizes.tolist()[0]
    if states and not _fit(module, states, batch_size):
        return None
    order = order.long() if order is not None and order.dtype is torch.int32 else order
    lengths = Lengths(None, batch_sizes, order)
    rows, finals = _run_layers(kernels, module, weights, rows, states, batch_size, lengths)
    # The kernels undo `sorted_indices`, whereas PyTorch applies `unsorted_indices`.
    if not _are_inverse(order, unsorted_indices):
        finals = tuple(permuted(permuted([*finals], order), unsorted_indices))
    batch_sizes = quick_to_pad(batch_sizes, rows)
    return PackedSequence._make((rows, batch_sizes, sorted_indices, unsorted_indices)), finals


def _are_inverse(order: Tensor | None, back: Tensor | None) -> bool:
    """False too where a graph must serve any indices."""
    if order is None or back is None:
        return order is back
    if is_compiling():
        return False
    sequences = order.tolist()
    return back.tolist() == sorted(range(len(sequences)), key=sequences.__getitem__)


def _run_layers(
    kernels: Any,
    module: Scriptable,
    weights: Sequence[Tensor],
    input: Tensor,
    states: States,
    batch_size: int,
    lengths: Lengths,
) -> tuple[Tensor, States]:
    mode, batch_first, mask = module.mode, module.batch_first and input.ndim == 3, lengths.mask
    tensors = *weights, input, *states
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    kept = input.numel() // input.shape[-1] if is_tracked else 0  # a graph must serve any mask
    if is_tracked and kernels is not REGISTERED:
        kept = kept if mask is None else int(mask.count_nonzero())
        # The kernels keep these for their backward pass, and PyTorch's layer does not. So a program
        # may change them in place, as in `x += layer(x)[0]`, or make them in inference mode.
        time_first = input.detach().transpose(0, 1) if batch_first else input
        if mask is None and not (time_first.is_contiguous() and weights[0].requires_grad):
            input = input.clone()
        if lengths.sorted_indices is not None:
            states = tuple(state.clone() for state in states)
        lengths = Lengths(*map(keepable, lengths))
    finals: list[Any] = []
    for depth, own in enumerate(layers := _by_layer(module, weights)):
        if depth > 0 and module.training:
            input = nn.functional.dropout(input, module.dropout)
        initial: Any = [x.chunk(len(layers))[depth] for x in states] if len(layers) > 1 else states
        hidden, cell = (*initial, None)[:2] if states else (None, None)
        layer = Layer(input, hidden, cell, *own, *lengths, mode, batch_first, batch_size, kept)
        if is_tracked or kernels is REGISTERED:
            input, hidden, cell, _ = _ops.run(Recurrence(layer))
        else:  # routed already, and a short sentence would notice a second time
            input, hidden, cell = layer.allocate_results()
            kernels.recurrence(layer, input, hidden, cell, None)
        finals.append((hidden, cell) if mode == "LSTM" else (hidden,))
    return input, (*map(torch.cat, zip(*finals, strict=True)),) if depth else finals[0]


def _kernels_for(
    module: Scriptable, input: Tensor, weights: Sequence[Tensor], *others: Tensor | None
) -> Any:
    """The kernels that take these tensors, REGISTERED under `torch.compile`, or None."""
    if not (input.is_cpu and input.dtype is torch.float32 is weights[0].dtype):
        return None
    if module.proj_size or input.shape[-1] != module.input_size or torch.is_autocast_enabled("cpu"):
        return None
    way = _ops.route((input, *weights, *others), "recurrence")
    if way is REGISTERED:
        return way if is_compiling() and not is_exporting() else None
    return None if way is _ops.REFERENCE else way


def _fit(module: Scriptable, states: States, batch_size: int) -> bool:
    """Whether the kernels take these initial states."""
    shape = module.num_layers * (1 + module.bidirectional), batch_size, module.hidden_size
    return len(states) == (2 if module.mode == "LSTM" else 1) and all(
        state.shape == shape and state.dtype is torch.float32 and state.is_cpu for state in states
    )


def _by_layer(module: Scriptable, weights: Any) -> list[Weights]:
    """Each layer's weights and biases in the order of `Layer`, with None for those it lacks."""
    if module.bias and module.bidirectional and module.num_layers == 1:
        return [weights]
    every = weights
    if not module.bias:
        every = [x for i in range(0, len(weights), 2) for x in (*weights[i : i + 2], None, None)]
    size = 8 if module.bidirectional else 4
    return [(*every[i : i + size], *[None] * (8 - size)) for i in range(0, len(every), size)]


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
