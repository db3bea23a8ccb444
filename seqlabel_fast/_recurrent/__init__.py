"""What runs behind `LSTM`, `GRU` and `RNN`: the kernels where they can, and else PyTorch's code."""

from .calls import run
from .scripts import Scriptable
