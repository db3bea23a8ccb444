import pytest

from builder.cuda import find_toolkit
from builder.extension import run_ninja
from builder.plan import Unit

from ..emulator.suite import OBJECTS
from .build import HERE, build_library, what_is_missing
from .library import Interpreter
from .listing import ARCHITECTURES, kernels_of


@pytest.fixture(scope="session")
def interpreter():
    """With the kernels of probes.cu."""
    if missing := what_is_missing():
        pytest.skip(missing)
    build_library()
    code = (f"-gencode=arch=compute_{each},code=sm_{each}" for each in ARCHITECTURES)
    unit = Unit(HERE / "probes.cu", "nvcc/sass/probes", (*find_toolkit().nvcc, "-O3", *code))
    run_ninja(OBJECTS, [unit], ("ld", "--relocatable"), (), "nvcc/probes")
    return Interpreter(kernels_of(OBJECTS / f"{unit.name}.o"))
