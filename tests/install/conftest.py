import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from builder.cuda import SWITCH

from ..gpu.strict_build import STRICT
from .environment import Environment


def pytest_addoption(parser):
    parser.addoption("--python", default=sys.executable, help="the Python of the environments")
    parser.addoption("--torch", default="torch", help="pip's arguments for their torch")
    parser.addoption("--wheel", type=Path, help="test this wheel, and build none into dist/")


@pytest.fixture(scope="session")
def sdist(pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    command = [sys.executable, "-m", "build", "--sdist", "--outdir", folder, pytestconfig.rootpath]
    subprocess.run(command, check=True)
    return next(folder.iterdir())


@pytest.fixture(scope="session")
def bare(pytestconfig, tmp_path_factory):
    """An environment with pip alone."""
    return Environment.create(tmp_path_factory.mktemp("bare"), pytestconfig.getoption("--python"))


@pytest.fixture(scope="session")
def wheel(pytestconfig, sdist, bare):
    """Built as `pip install` builds the sdist, with no torch at hand and with NVIDIA's wheels."""
    if given := pytestconfig.getoption("--wheel"):
        return given.resolve()
    variables = {SWITCH: "pip", "CUDA_VISIBLE_DEVICES": "", "NVCC_APPEND_FLAGS": " ".join(STRICT)}
    bare.run("pip", "wheel", "--no-deps", sdist, **variables)
    kept = pytestconfig.rootpath / "dist"
    kept.mkdir(exist_ok=True)
    return Path(shutil.copy(next(bare.folder.glob("*.whl")), kept))


@pytest.fixture
def fresh(pytestconfig, tmp_path):
    """An environment with torch alone."""
    environment = Environment.create(tmp_path, pytestconfig.getoption("--python"))
    environment.install(*shlex.split(pytestconfig.getoption("--torch")))
    yield environment
    shutil.rmtree(tmp_path)  # a CUDA build of torch takes 5 GB
