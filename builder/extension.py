"""Adds the bindings to the backends, and has ninja compile and link them."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import ninja
import pybind11

from .compiler import architectures, compiler, target, words_of
from .cpu import cpu_part
from .cuda import cuda_part, in_place_of
from .plan import SOURCES, BuildError, Part, Unit

MODULE = "_seqlabel_fast"

# Where packages keep upstream's dlpack.h. The first is the build's requirement. PyTorch's copy
# serves a machine on which nothing may be installed.
_DLPACK_FOLDERS = {"tvm_ffi": "include/dlpack", "torch": "include/ATen"}


def build_for_this_machine(out: Path, work: Path) -> Path:
    """The build that users get: every CPU backend, and CUDA wherever that can be built."""
    target()  # nvcc needs the compiler too, and would explain a missing one less well
    cuda = cuda_part()
    if named := architectures():
        slices = [build_extension(work / name, work / name, [cuda], named[name]) for name in named]
        return _publish(_universal(slices, work), out)
    try:
        return build_extension(out, work, [cuda])
    except BuildError:
        if not cuda.units:
            raise
    return build_extension(out, work, [in_place_of(cuda)])


def build_extension(
    out: Path,
    work: Path,
    extra: Sequence[Part],
    flags: Sequence[str] = (),
    vectorised: bool = True,
) -> Path:
    """Build the module into the folder `out`, with the CPU backends and any `extra` ones.

    `flags` apply to the CPU kernels, the bindings and the link. Objects stay in `work`, so that a
    second build compiles only what changed.
    """
    parts = [cpu_part(flags, vectorised), *extra]
    units = [_bindings(parts, flags), *(unit for part in parts for unit in part.units)]
    link = [*compiler(), *flags, "-shared", *words_of("LDFLAGS")]
    libraries = [*(flag for part in parts for flag in part.link_flags), *_python_link_flags(flags)]
    name = MODULE + sysconfig.get_config_var("EXT_SUFFIX")
    run_ninja(work, units, link, libraries, name)
    return _publish(work / name, out)


def run_ninja(
    work: Path, units: Sequence[Unit], link: Sequence[str], libraries: Sequence[str], output: str
) -> None:
    """Compile the units and link them into `work / output`."""
    work.mkdir(parents=True, exist_ok=True)
    with (work / "build.ninja").open("w", encoding="utf-8") as file:
        writer = ninja.Writer(file, width=sys.maxsize)
        command = "$command_line -MD -MF $out.d -c $in -o $out"
        writer.rule("compile", command, "compile $out", depfile="$out.d", deps="gcc")
        writer.rule("link", "$command_line $in $libraries -o $out", "link $out")
        for unit in units:
            variables = {"command_line": _quote(unit.command)}
            writer.build(
                f"{unit.name}.o", "compile", str(unit.source.resolve()), variables=variables
            )
        variables = {"command_line": _quote(link), "libraries": _quote(libraries)}
        writer.build(output, "link", [f"{unit.name}.o" for unit in units], variables=variables)
    program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
    if subprocess.run(
        [program, "-j", os.environ.get("MAX_JOBS") or str(_cores())], cwd=work, check=False
    ).returncode:
        raise BuildError("seqlabel_fast did not compile; the compiler's messages are above.")


def _bindings(parts: Sequence[Part], flags: Sequence[str]) -> Unit:
    defines = [f"-D{define}" for part in parts for define in part.defines]
    if any(flag.startswith("-fsanitize=") for flag in flags):
        defines.append("-DSEQLABEL_SANITIZED")
    if target(flags).is_windows:
        defines.append("-DMS_WIN64")  # which Python's headers define only for MSVC
    includes = ("-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include"))
    command = (*compiler(), *flags, "-DNDEBUG", *defines, *includes, "-idirafter", _dlpack_folder())
    return Unit(SOURCES / "bindings" / "module.cpp", "bindings", command)


def _dlpack_folder() -> str:
    for name, folder in _DLPACK_FOLDERS.items():
        if (package := find_spec(name)) and package.origin:
            return str(Path(package.origin).parent / folder)
    raise BuildError("seqlabel_fast needs dlpack.h. Run `pip install apache-tvm-ffi`.")


def _python_link_flags(flags: Sequence[str]) -> list[str]:
    """How the module finds Python's functions, which on Linux it does by itself."""
    if target(flags).is_windows:
        return [f"-L{Path(sys.base_prefix, 'libs')}", "-lpython{}{}".format(*sys.version_info)]
    return ["-undefined", "dynamic_lookup"] if target(flags).is_macos else []


def _universal(slices: Sequence[Path], work: Path) -> Path:
    """One file for macOS with the code of several architectures."""
    if len(slices) == 1:
        return slices[0]
    joined = work / slices[0].name
    try:
        subprocess.run(["lipo", "-create", *slices, "-output", joined], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(
            "ARCHFLAGS names several architectures, and lipo could not join them. "
            "Run `xcode-select --install`, or name one."
        ) from error
    return joined


def _publish(module: Path, out: Path) -> Path:
    """Replaces the old module and does not overwrite it, as a program may have it mapped."""
    out.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy2(module, out / f"{module.name}.new")).replace(out / module.name)


def _cores() -> int:
    """A container or a job scheduler may grant far fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _quote(words: Sequence[str]) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return ninja.escape(join(words))
