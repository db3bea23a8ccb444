"""What TorchScript compiles in place of a layer's `forward`: PyTorch's recurrence, with no mask.

To hand it PyTorch's own layer would be shorter, but `torch.jit.script` writes whatever it is handed
into the user's model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

_FORMS = ["_script_padded", "_script_packed"]


class _Scriptable(nn.RNNBase):
    """A subclass has both forms for its kind of `hx`. Here the states are a list of one or two."""

    def __prepare_scriptable__(self) -> nn.Module:
        if type(self).forward.__module__ == "seqlabel_fast.recurrent":  # a subclass's own must run
            self.__overloads__: Any = {"forward": _FORMS}
        return self

    def __dir__(self) -> list[str]:
        """A trace compiles any exported method that it finds, which a parametrised layer fails."""
        return [x for x in super().__dir__() if x not in _FORMS or "__overloads__" in vars(self)]

    def _on_padded(self, input: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if input.dim() != 2:
            return self._recur(input, None, states)
        axis = 0 if self.batch_first else 1
        output, finals = self._recur(input.unsqueeze(axis), None, [x.unsqueeze(1) for x in states])
        return output.squeeze(axis), [x.squeeze(1) for x in finals]

    def _on_packed(
        self, input: PackedSequence, states: list[Tensor]
    ) -> tuple[PackedSequence, list[Tensor]]:
        rows, batch_sizes, order, back = input
        rows, finals = self._recur(rows, batch_sizes, permuted(states, order))
        return PackedSequence(rows, batch_sizes, order, back), permuted(finals, back)

    def _recur(
        self, input: Tensor, batch_sizes: Tensor | None, states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        self.check_input(input, batch_sizes)
        shape = self.get_expected_hidden_size(input, batch_sizes)
        shapes = [shape, (shape[0], shape[1], self.hidden_size)] if self.mode == "LSTM" else [shape]
        if len(states) == 0:
            states = [input.new_zeros(each) for each in shapes]
        for index, state in enumerate(states):
            self.check_hidden_size(state, shapes[index])

        weights: list[Tensor] = self._flat_weights  # type: ignore[assignment]
        stack = weights, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        if self.mode == "LSTM":
            if batch_sizes is None:
                output, hidden, cell = torch.lstm(input, states, *stack, self.batch_first)
            else:
                output, hidden, cell = torch.lstm(input, batch_sizes, states, *stack)
            return output, [hidden, cell]
        if batch_sizes is None:
            if self.mode == "GRU":
                output, hidden = torch.gru(input, states[0], *stack, self.batch_first)
            elif self.mode == "RNN_TANH":
                output, hidden = torch.rnn_tanh(input, states[0], *stack, self.batch_first)
            else:
                output, hidden = torch.rnn_relu(input, states[0], *stack, self.batch_first)
        elif self.mode == "GRU":
            output, hidden = torch.gru(input, batch_sizes, states[0], *stack)
        elif self.mode == "RNN_TANH":
            output, hidden = torch.rnn_tanh(input, batch_sizes, states[0], *stack)
        else:
            output, hidden = torch.rnn_relu(input, batch_sizes, states[0], *stack)
        return output, [hidden]


class _WithOneState(_Scriptable):
    @torch.jit.export
    def _script_padded(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, finals = self._on_padded(input, [] if hx is None else [hx])
        return output, finals[0]

    @torch.jit.export
    def _script_packed(
        self, input: PackedSequence, hx: Tensor | None = None
    ) -> tuple[PackedSequence, Tensor]:
        output, finals = self._on_packed(input, [] if hx is None else [hx])
        return output, finals[0]


class _WithTwoStates(_Scriptable):
    @torch.jit.export
    def _script_padded(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, finals = self._on_padded(input, [] if hx is None else [hx[0], hx[1]])
        return output, (finals[0], finals[1])

    @torch.jit.export
    def _script_packed(
        self, input: PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
        output, finals = self._on_packed(input, [] if hx is None else [hx[0], hx[1]])
        return output, (finals[0], finals[1])


def permuted(states: list[Tensor], indices: Tensor | None) -> list[Tensor]:
    return states if indices is None else [state.index_select(1, indices) for state in states]
