"""Builds the extension; everything else about the package is in pyproject.toml."""

import os
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).resolve().parent))

from builder.compiler import REFERENCE_ONLY, compiler_requirements
from builder.cuda import cuda_requirements
from builder.extension import MODULE, build_for_this_machine
from builder.plan import BuildError


class BuildWithNinja(build_ext):
    def build_extension(self, ext: Extension) -> None:
        out = Path(self.get_ext_fullpath(ext.name)).parent
        # An editable install keeps its objects, so that the next compiles only what changed.
        work = Path("build/editable" if self.editable_mode else self.build_temp)
        try:
            build_for_this_machine(out, work)
        except BuildError as error:
            raise CompileError(str(error)) from None


class BuildAfresh(build_py):
    def run(self) -> None:
        # An earlier install from this clone left its files here, and some may be gone since.
        shutil.rmtree(Path(self.build_lib, "seqlabel_fast"), ignore_errors=True)
        super().run()


reference_only = os.environ.get(REFERENCE_ONLY, "0") not in ("", "0")
setup(
    ext_modules=[] if reference_only else [Extension(MODULE, sources=[])],
    # The front end installs these beside the requirements in pyproject.toml.
    setup_requires=[] if reference_only else [*compiler_requirements(), *cuda_requirements()],
    cmdclass={"build_ext": BuildWithNinja, "build_py": BuildAfresh},
)
