"""The CUDA kernels that pip alone has built pass the checks of `make check-spills`."""

from pathlib import Path
from zipfile import ZipFile

import pytest

from ..gpu.strict_build import *  # noqa: F403


@pytest.fixture(scope="module")
def module(wheel, tmp_path_factory):
    with ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.startswith("_seqlabel_fast."))
        return Path(archive.extract(name, tmp_path_factory.mktemp("extension")))


FETCHING = """
import sys
from pathlib import Path
from setuptools import setup

sys.path.insert(0, {root!r})
from builder import nvcc

if "bdist_wheel" in sys.argv:
    nvcc._FETCHED = Path({target!r})
    nvcc.probe(nvcc.describe(nvcc.fetch_nvcc()), ["-Xcompiler=-fPIC"])
setup(name="fetching", py_modules=[])
"""


@pytest.mark.slow
def test_an_isolated_build_fetches_an_nvcc_that_works(bare, pytestconfig, tmp_path):
    """A project that only fetches, since ours would take the toolkit that this machine has."""
    script = FETCHING.format(root=str(pytestconfig.rootpath), target=str(tmp_path / "fetched"))
    (tmp_path / "setup.py").write_text(script)
    (tmp_path / "pyproject.toml").write_text("[build-system]\nrequires = ['setuptools']")
    bare.run("pip", "wheel", f"--wheel-dir={tmp_path}", tmp_path)
    assert (tmp_path / "fetched/nvidia/cu13/bin/nvcc").exists()
    assert "nvidia" not in bare.run("pip", "list")
