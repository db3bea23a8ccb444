"""The CRF in standard operators, for programs that run where this package is not installed."""

from . import loops as torchscript
from .loops import require_paths
from .scans import marginals as onnx_marginals
from .scans import viterbi as onnx_viterbi

__all__ = ["onnx_marginals", "onnx_viterbi", "require_paths", "torchscript"]
