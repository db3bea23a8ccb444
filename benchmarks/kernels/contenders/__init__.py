"""This package and its peers, each set up in the form in which it is fastest.

A peer is imported on first use, so one that is absent troubles no other.
"""

from importlib import import_module

from torch import Tensor

from benchmarks.case import Contender
from benchmarks.kernels.contenders import cross_entropy, hmms, ours, pytorch
from benchmarks.kernels.contenders.base import graphed
from benchmarks.kernels.inputs import Batch, Rows
from benchmarks.results import GRAPHED, OURS

OURS_ON_A_CORE, OUR_FUNCTION = f"{OURS}-cpu", f"{OURS}.functional"
_PEERS = {
    "pytorch-crf": pytorch.pytorch_crf,
    "jax": lambda *problem: import_module(f"{__name__}.jax_scan").build(*problem),
    "torch-struct": pytorch.torch_struct,
    "torch-loop": pytorch.loop,
    "torch": pytorch.loop,  # which is graphed
    "numba": hmms.numba,
    "librosa": hmms.librosa,
    "hmmlearn": hmms.hmmlearn,
}


def build(name: str, operation: str, inputs: Batch | Rows) -> Contender:
    """Sets a contender up. Raises ImportError if it is not installed."""
    if name.endswith(GRAPHED):
        return graphed(build(name.removesuffix(GRAPHED), operation, inputs))
    if name == OURS_ON_A_CORE:
        inputs = inputs._make(x.cpu() if isinstance(x, Tensor) else x for x in inputs)
    if isinstance(inputs, Rows):
        return cross_entropy.BUILDERS[name](inputs)
    if name.startswith(OURS):
        return ours.build(operation, inputs, as_function=name == OUR_FUNCTION)
    return _PEERS[name](operation, inputs)
