"""What TorchScript compiles in place of a layer's `forward`: PyTorch's recurrence, with no mask.

To hand it PyTorch's own layer would be shorter, but `torch.jit.script` writes whatever it is handed
into the user's model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

Hx = Tensor | tuple[Tensor, Tensor] | None

_FORMS = ["_script_padded", "_script_packed"]


class Scriptable(nn.RNNBase):
    """The states are a list of one or two. TorchScript infers the type that `hx` comes back in."""

    def __prepare_scriptable__(self) -> nn.Module:
        if type(self).forward.__module__ == "seqlabel_fast.recurrent":  # a subclass's own must run
            self.__overloads__: Any = {"forward": _FORMS}
            if self.mode != "LSTM":
                self._with_one_state = getattr(torch, self.mode.lower())
        return self

    def __dir__(self) -> list[str]:
        """A trace compiles any exported method that it finds, which a parametrised layer fails."""
        return [x for x in super().__dir__() if x not in _FORMS or "__overloads__" in vars(self)]

    @torch.jit.export
    def _script_padded(self, input: Tensor, hx: Hx = None):  # type: ignore[no-untyped-def]
        if input.dim() != 2:
            output, finals = self._recur(input, None, _listed(hx))
            return output, self._as_hx(finals)
        axis, states = 0 if self.batch_first else 1, [x.unsqueeze(1) for x in _listed(hx)]
        output, finals = self._recur(input.unsqueeze(axis), None, states)
        return output.squeeze(axis), self._as_hx([x.squeeze(1) for x in finals])

    @torch.jit.export
    def _script_packed(self, input: PackedSequence, hx: Hx = None):  # type: ignore[no-untyped-def]
        rows, batch_sizes, order, back = input
        rows, finals = self._recur(rows, batch_sizes, permuted(_listed(hx), order))
        return PackedSequence(rows, batch_sizes, order, back), self._as_hx(permuted(finals, back))

    def _as_hx(self, states: list[Tensor]):  # type: ignore[no-untyped-def]
        return states[0] if hasattr(self, "_with_one_state") else (states[0], states[1])

    def _initial(self, input: Tensor, sizes: Tensor | None, states: list[Tensor]) -> list[Tensor]:
        """Checks the input and the states, which are zeros if there are none."""
        self.check_input(input, sizes)
        shape = self.get_expected_hidden_size(input, sizes)
        shapes = [shape, (shape[0], shape[1], self.hidden_size)] if self.mode == "LSTM" else [shape]
        for index, state in enumerate(states):
            self.check_hidden_size(state, shapes[index])
        return states if len(states) > 0 else [input.new_zeros(each) for each in shapes]

    def _recur(
        self, input: Tensor, batch_sizes: Tensor | None, states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        states = self._initial(input, batch_sizes, states)
        weights: list[Tensor] = self._flat_weights  # type: ignore[assignment]
        stack = weights, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        if hasattr(self, "_with_one_state"):  # which TorchScript decides as it compiles
            if batch_sizes is None:
                output, hidden = self._with_one_state(input, states[0], *stack, self.batch_first)
            else:
                output, hidden = self._with_one_state(input, batch_sizes, states[0], *stack)
            return output, [hidden]
        if batch_sizes is None:
            output, hidden, cell = torch.lstm(input, states, *stack, self.batch_first)
        else:
            output, hidden, cell = torch.lstm(input, batch_sizes, states, *stack)
        return output, [hidden, cell]


def _listed(hx: Hx) -> list[Tensor]:
    if hx is None:
        return []
    return [hx] if isinstance(hx, Tensor) else [hx[0], hx[1]]


def permuted(states: list[Tensor], indices: Tensor | None) -> list[Tensor]:
    return states if indices is None else [state.index_select(1, indices) for state in states]
