"""Builds the interpreter, and an extension that launches nvcc's kernels in it."""

import json
import platform
from dataclasses import replace
from pathlib import Path

from builder.compiler import words_of
from builder.cuda import cuda_part, find_toolkit
from builder.extension import run_ninja
from builder.plan import BuildError, Unit, object_name

from ..emulator.suite import OBJECTS, build_module
from .listing import DISASSEMBLERS, kernels_of

HERE = Path(__file__).resolve().parent
RUNTIME = HERE / "runtime.cpp"
LIBRARY = OBJECTS / "interpreter/libsass.so"
LISTINGS = "listings.json"  # beside the extension

COMPILER = ("g++", "-std=c++20", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror")
# A loop over lanes should become vector code, and fuse only what the machine code fuses.
VECTORS = (
    *("-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
    *(["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else []),
    "-fno-strict-aliasing",
)


def build_library():
    command = (*COMPILER, *VECTORS, *words_of("CXXFLAGS"))
    sources = sorted(set(HERE.rglob("*.cpp")) - {RUNTIME})
    units = [Unit(source, object_name("interpreter", source), command) for source in sources]
    run_ninja(OBJECTS, units, (COMPILER[0], "-shared"), (), str(LIBRARY.relative_to(OBJECTS)))


def what_is_missing():
    if find_toolkit() is None:
        return "The interpreter needs nvcc. Put it on PATH, or set CUDA_HOME."
    if not DISASSEMBLERS.exists():
        return "The interpreter needs NVIDIA's disassemblers, which `make test-sass` installs."
    return None


def build_extension():
    """The kernels' objects are those of a user's build: only the runtime differs."""
    if missing := what_is_missing():
        raise BuildError(missing)
    if not (part := cuda_part()).units:
        raise BuildError("The interpreter needs a build that has the CUDA kernels.")
    kernels = [
        replace(unit, name=object_name("nvcc", unit.source))
        for unit in part.units
        if unit.source.name != "availability.cu"  # which only questions the driver
    ]
    includes = [f"-isystem{folder}" for folder in find_toolkit().includes]
    runtime = Unit(RUNTIME, "interpreter/runtime", (*COMPILER, *includes))
    build_library()
    module = build_module("sass", [*kernels, runtime], (str(LIBRARY),))
    listings = [kernel for unit in kernels for kernel in kernels_of(OBJECTS / f"{unit.name}.o")]
    module.with_name(LISTINGS).write_text(json.dumps(listings))
    return module
