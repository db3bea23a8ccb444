"""The most used kernels again, in tuned PyTorch, for a device that has none.

This module stands in for a backend of the extension, so its functions take the arguments that
csrc/operations.h describes. They take a few operations a step, and keep no (B, T, K, K) tensor.
"""

import sys

import torch

from ..._inputs import Chain
from ..._ops import Kernels, rescale
from .best import crf_decode, crf_paths_backward, crf_viterbi
from .sums import crf_expectation, crf_loss

__all__ = [
    "crf_decode",
    "crf_expectation",
    "crf_loss",
    "crf_paths_backward",
    "crf_viterbi",
    "rescale",
]

KERNELS: Kernels = sys.modules[__name__]


def takes(chain: Chain) -> bool:
    """It waits for the device, which a CUDA graph cannot."""
    emissions = chain.emissions
    is_captured = emissions.is_cuda and torch.cuda.is_current_stream_capturing()
    return emissions.numel() > 0 and not is_captured
