"""The share reaches every kernel on every architecture, and no test can swallow a fault."""

import json
import os
import subprocess
import sys

import pytest

from .build import HERE, LISTINGS
from .listing import ARCHITECTURES
from .plugin import ENOUGH_TESTS

pytestmark = pytest.mark.slow

TESTS = """
import pytest
from tests.sass.library import Interpreter

@pytest.fixture
def backend():
    return Interpreter([])

@pytest.mark.parametrize("number", range(60))
def test_common(backend, number):
    with open("runs", "a") as runs:
        print(number, file=runs)
    assert backend.launch("common", 1, 32)

def test_rare(backend):
    assert backend.launch("rare", 1, 32)

def test_careless(backend):
    backend.launch("faulty_on_80", 1, 32)
"""


@pytest.fixture(scope="module")
def folder(interpreter, tmp_path_factory):
    """In which a share of those tests has run."""
    folder = tmp_path_factory.mktemp("share")
    listings = [
        (each, name, f"{name}\n8 0 0\ninstruction 0 0 {'NEW' if str(each) in name else 'EXIT'}")
        for each in ARCHITECTURES
        for name in ("common", "rare", "faulty_on_80")
    ]
    (folder / LISTINGS).write_text(json.dumps(listings))
    (folder / "test_share.py").write_text(TESTS)
    (folder / "conftest.py").write_text(
        "from pathlib import Path\n"
        "def pytest_addoption(parser): parser.addoption('--extension', default=Path())"
    )
    options = ["-q", "-p", f"{__package__}.plugin", *(f"--arch={each}" for each in ARCHITECTURES)]
    variables = {**os.environ, "PYTHONPATH": str(HERE.parents[1]), "EMULATOR_LOG": "kernels"}
    with (folder / "output").open("w") as output:
        command = [sys.executable, "-m", "pytest", *options]
        subprocess.run(command, cwd=folder, env=variables, stdout=output, check=False)
    return folder


def test_a_kernel_of_one_test_runs_on_every_architecture(folder):
    assert {f"{each} rare" for each in ARCHITECTURES} <= set(
        (folder / "kernels").read_text().splitlines()
    )


def test_every_test_runs_and_most_only_once(folder):
    runs = (folder / "runs").read_text().split()
    assert (len(set(runs)), len(runs)) == (60, 60 + 2 * ENOUGH_TESTS)


def test_a_fault_on_one_architecture_fails_a_test_that_ignores_it(folder):
    output = (folder / "output").read_text()
    assert "sm_80: unknown instructions in faulty_on_80" in output
    assert "1 failed, 61 passed" in output
