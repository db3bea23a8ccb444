"""Masked sequences on PyTorch's own recurrences, for all that the kernels do not take.

Below `padded` and `packed` everything is time-first: (T, B, I) inputs and a (T, B) boolean mask.
States are (hidden, cell) for an LSTM and else (hidden,), each of (layers * directions, B, H).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from .._torch import is_transformed, needs_dispatcher

States = tuple[Tensor, ...]

# As a gate's input, it outweighs every other term and still fits in float16.
_SATURATING = 3e4


class Stack(NamedTuple):
    """Layers on top of each other: the arguments of `torch.lstm` and its like, in their order."""

    mode: str
    weights: Sequence[Tensor]
    bias: bool
    num_layers: int = 1
    dropout: float = 0.0
    training: bool = True  # or cuDNN would allow no backward pass
    bidirectional: bool = False


def padded(
    stack: Stack, input: Tensor, mask: Tensor | None, states: States, batch_first: bool
) -> tuple[Tensor, States]:
    if mask is None:
        return _unmasked(stack, states, input, batch_first=batch_first)
    if not batch_first:
        return _masked(stack, input, mask, states)
    output, finals = _masked(stack, input.transpose(0, 1), mask.t(), states)
    return output.transpose(0, 1), finals


def packed(
    stack: Stack, rows: Tensor, batch_sizes: Tensor, sorted_indices: Tensor | None, states: States
) -> tuple[Tensor, States]:
    """By way of padding, since PyTorch cannot read `batch_sizes` under a `torch.func` transform."""
    ranks = torch.arange(states[0].shape[1]) if sorted_indices is None else sorted_indices.argsort()
    mask = ranks < batch_sizes[:, None]
    places = (batch_sizes.cumsum(0) - batch_sizes)[:, None] + ranks
    output, finals = _masked(stack, rows[places.where(mask, 0)], mask, states)
    return output[mask][places[mask].argsort()], finals


def _unmasked(stack: Stack, states: States, *input: Tensor, **layout: Any) -> tuple[Tensor, States]:
    """PyTorch's function, on padded input and `batch_first`, or on rows and their batch sizes."""
    mode, *settings = stack
    hx = states if mode == "LSTM" else states[0]
    output, *finals = getattr(torch, stack.mode.lower())(*input, hx, *settings, **layout)
    return output, tuple(finals)


def _masked(stack: Stack, input: Tensor, mask: Tensor, states: States) -> tuple[Tensor, States]:
    if input.numel() == 0:
        zero = sum(x[:0].sum() for x in (input, *stack.weights))  # which keeps them in the graph
        output = input.new_zeros(*mask.shape, states[0].shape[2] * (1 + stack.bidirectional))
        return output + zero, tuple(state + zero for state in states)
    input = input.where(mask[..., None], 0)
    hides_lengths = is_transformed() or needs_dispatcher((input, mask)) or input.is_meta
    output, finals = (_reordered if hides_lengths else _by_packing)(stack, input, mask, states)
    is_read = mask.any(0)[:, None]
    each = zip(finals, states, strict=True)
    finals = tuple(final.where(is_read, state.to(final.dtype)) for final, state in each)
    return output.where(mask[..., None], 0), finals


def _by_packing(stack: Stack, input: Tensor, mask: Tensor, states: States) -> tuple[Tensor, States]:
    """One call for all layers, as cuDNN wants it. An empty sequence reads one dropped position."""
    length, count = mask.shape
    times = (~mask).argsort(dim=0, stable=True)
    positions = times * count + torch.arange(count, device=mask.device)
    lengths = mask.sum(0).clamp(min=1).cpu()
    rows, batch_sizes, order, back = pack_padded_sequence(positions, lengths, enforce_sorted=False)
    assert order is not None
    input = input.flatten(0, 1).index_select(0, rows)
    states = tuple(state.index_select(1, order) for state in states)
    output, finals = _unmasked(stack, states, input, batch_sizes)
    output = output.new_zeros(length * count, output.shape[1]).index_copy(0, rows, output)
    return output.view(length, count, -1), tuple(final[:, back] for final in finals)


def _reordered(stack: Stack, input: Tensor, mask: Tensor, states: States) -> tuple[Tensor, States]:
    """With shapes that do not depend on the mask, so that a captured graph takes any other.

    Each direction gets the counted positions first, in its own order. The dropped ones then come
    too late to reach them.
    """
    counted, dropped = mask.long().cumsum(0), (~mask).long().cumsum(0)
    lengths = counted[-1:]
    rest = lengths + dropped - 1
    orders = [(counted - 1).where(mask, rest), (lengths - counted).where(mask, rest)]
    orders = orders if stack.bidirectional else orders[:1]
    size = len(stack.weights) // (stack.num_layers * len(orders))
    finals: list[States] = []
    for depth in range(stack.num_layers):
        if depth > 0 and stack.training:
            input = nn.functional.dropout(input, stack.dropout)
        outputs = []
        for turns in orders:
            row = len(finals)
            weights = stack.weights[row * size : (row + 1) * size]
            one = Stack(stack.mode, weights, stack.bias, training=stack.training)
            output, final = _read(one, input, mask, turns, tuple(s[row : row + 1] for s in states))
            outputs.append(output)
            finals.append(final)
        input = torch.cat(outputs, 2)
    return input, tuple(torch.cat(rows) for rows in zip(*finals, strict=True))


def _read(
    one: Stack, input: Tensor, mask: Tensor, turns: Tensor, states: States
) -> tuple[Tensor, States]:
    """One direction of one layer. `turns` is a (T, B) permutation: when each position is read."""
    if one.mode == "LSTM":
        # Only the last position's cell is returned. One more feature carries it there unchanged, by
        # closing the input gate and opening the forget gate at each dropped position.
        weight, *others = one.weights
        column = weight.new_tensor([-_SATURATING, _SATURATING, 0, 0])
        column = column[:, None].expand(4, weight.shape[0] // 4).reshape(-1, 1)
        one = one._replace(weights=[torch.cat([weight, column], 1), *others])
        input = torch.cat([input, (~mask)[..., None].to(input.dtype)], 2)
    # Batch-first, since ONNX's exporter freezes the length of a time-first recurrence.
    input, turns = input.transpose(0, 1), turns.t()[..., None]
    input = torch.zeros_like(input).scatter(1, turns.expand(-1, -1, input.shape[2]), input)
    output, finals = _unmasked(one, states, input, batch_first=True)
    width = states[0].shape[2]
    last = (mask.long().sum(0) - 1).clamp(min=0)[:, None, None]
    hidden = output.gather(1, last.expand(-1, -1, width)).transpose(0, 1)
    return output.gather(1, turns.expand(-1, -1, width)).transpose(0, 1), (hidden, *finals[1:])
