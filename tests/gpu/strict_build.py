"""The build with the CUDA kernels, on a machine that needs no card. `make check-spills` runs it.

A plain pytest run passes over this file, as it takes a minute or two to compile.
"""

import ctypes.util
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from builder.cuda import cuda_part
from builder.extension import build_extension

OUT = Path("build/cuda").resolve()
STRICT = ("-Xptxas=-warn-spills,-warn-lmem-usage,-Werror", "-Werror=all-warnings")
CUDA_MACHINE = 190  # ELF's EM_CUDA
# A thousand threads may have 64 registers each.
SPILLING = """
__global__ void __launch_bounds__(1024, 1) spill(volatile float* data) {
  float kept[100];
  #pragma unroll
  for (int i = 0; i < 100; ++i) kept[i] = data[i];
  #pragma unroll
  for (int i = 0; i < 100; ++i) data[i] = kept[99 - i];
}
"""
USER = """
import torch, seqlabel_fast as sf, _seqlabel_fast as extension
print(extension.__file__)
print("baseline" in sf.available_backends(), sf.backend("cuda") == "cuda", end=" ")
print(sf.CRF(2).decode(torch.tensor([[[0.0, 9.0]]])))
print(extension.why_cuda_is_unavailable(0))
"""


@pytest.fixture(scope="module")
def kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQLABEL_FAST_CUDA", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # whatever card and driver there are
        return cuda_part(STRICT)


@pytest.fixture(scope="module")
def module(kernels):
    return build_extension(OUT / "strict", OUT / "objects", [kernels], vectorised=False)


def cards_in(binary):
    """Those of the ELF images for CUDA. Version 8 of their ABI moved the number up by a byte."""
    for found in re.finditer(b"\x7fELF", binary):
        version, machine, flags = struct.unpack_from("<8xB9xH28xI", binary, found.start())
        if machine == CUDA_MACHINE:
            yield (flags >> 8 if version >= 8 else flags) & 0xFF


def test_every_kernel_compiles_for_each_default_card_without_a_spill(module):
    assert {75, 80, 90} <= set(cards_in(module.read_bytes()))


def test_a_spill_stops_that_build(kernels, tmp_path):
    (tmp_path / "spill.cu").write_text(SPILLING)
    command = [*kernels.units[0].command, "-c", "spill.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode != 0
    assert "spilled" in result.stderr


def test_the_runtime_is_private_so_that_it_cannot_meet_torchs(module):
    dynamic = subprocess.check_output(["readelf", "--dynamic", "--dyn-syms", module], text=True)
    assert "PyInit_" in dynamic
    assert "libcuda" not in dynamic
    assert " cuda" not in dynamic


def test_it_works_on_the_cpu_without_a_card_and_says_what_is_missing(module):
    program = f"import sys; sys.path.insert(0, {str(module.parent)!r})\n{USER}"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    path, results, reason = output.splitlines()
    assert (path, results) == (str(module), "True False [[1]]")
    has_driver = ctypes.util.find_library("cuda")
    assert ("CUDA_VISIBLE_DEVICES" if has_driver else "no NVIDIA driver") in reason
