"""Recurrent layers that replace PyTorch's by a change of import, and also take a mask."""

from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ._inputs import fill_if_missing
from ._recurrent import Scriptable, run

__all__ = ["GRU", "LSTM", "RNN"]


class _Initialised(Scriptable):
    """transformers leaves a layer that a checkpoint lacks to `_init_weights`, which may pass it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Parameter):
            fill_if_missing(self, name, value, self.hidden_size**-0.5)
        super().__setattr__(name, value)


class LSTM(_Initialised, nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, parameters and results, and a mask.

    Example:
        >>> lstm = LSTM(3, 4, batch_first=True, bidirectional=True)
        >>> mask = torch.tensor([[True, True, True], [True, False, False]])
        >>> output, (hidden, cell) = lstm(torch.randn(2, 3, 3), mask=mask)
        >>> output.shape, bool(output[1, 1:].any())
        (torch.Size([2, 3, 8]), False)
    """

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: tuple[Tensor, Tensor] | None = None,
        *,
        mask: Tensor | None = None,
    ) -> tuple[Any, tuple[Tensor, Tensor]]:
        """The last layer's output at each position, and each layer's final (hidden, cell) states.

        Args:
            input: (T, B, input_size), or B first with `batch_first`; (T, input_size); or packed.
            hx: The initial states, each (num_layers * directions, B, hidden_size). Zeros if None.
            mask: Shaped like the input without its last axis. Positions where it is false are
                skipped wherever they lie, and their outputs are zero.

        Example:
            >>> LSTM(3, 4)(torch.randn(5, 2, 3))[0].shape
            torch.Size([5, 2, 4])
        """
        return run(self, input, hx, mask) or super().forward(input, hx)


class _WithOneState(_Initialised):
    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Tensor | None = None,
        *,
        mask: Tensor | None = None,
    ) -> tuple[Any, Tensor]:
        """As `LSTM.forward`, with one state of (num_layers * directions, B, hidden_size).

        Example:
            >>> GRU(3, 4, num_layers=3)(torch.randn(5, 2, 3))[1].shape
            torch.Size([3, 2, 4])
            >>> RNN(3, 4, bidirectional=True)(torch.randn(5, 2, 3))[0].shape
            torch.Size([5, 2, 8])
        """
        return run(self, input, hx, mask) or super().forward(input, hx)


class GRU(_WithOneState, nn.GRU):
    """`torch.nn.GRU`, with the same arguments, parameters and results, and a mask.

    Example:
        >>> output, hidden = GRU(3, 4)(torch.randn(2, 3), mask=torch.tensor([True, False]))
        >>> torch.equal(hidden[0], output[0])
        True
    """


class RNN(_WithOneState, nn.RNN):
    """`torch.nn.RNN`, with the same arguments, parameters and results, and a mask.

    Example:
        >>> rnn = RNN(3, 4, nonlinearity="relu")
        >>> rnn(torch.randn(1, 3), mask=torch.tensor([False]))[1].tolist()
        [[0.0, 0.0, 0.0, 0.0]]
    """
