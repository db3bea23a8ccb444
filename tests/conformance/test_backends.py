"""The suite really runs on the kernels that this machine should have."""

import importlib.util

import pytest
import torch

import seqlabel_fast as sf

# What torch finds in the processor, and the kernels that must then be on offer, best first.
INSTRUCTION_SETS = {"AVX512": ["avx512", "avx2", "baseline"], "AVX2": ["avx2", "baseline"]}


def test_every_instruction_set_of_this_processor_has_its_kernels():
    if importlib.util.find_spec("_seqlabel_fast") is None:
        pytest.skip("a reference-only install has no kernels")
    expected = INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), ["baseline"])
    available = sf.available_backends()
    assert [name for name in available if name in expected] == expected
    assert available[-1] == "reference"


def test_the_forced_backend_is_the_one_in_use(backend):
    assert sf.backend(backend.device) == backend.name
