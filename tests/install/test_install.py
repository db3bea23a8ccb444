"""Each way to install gives a package that does its main job."""

import shutil
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest

import seqlabel_fast as sf
from builder.compiler import REFERENCE_ONLY
from builder.cuda import SWITCH

MAIN_JOB = Path(__file__).with_name("main_job.py")
ROOT = MAIN_JOB.parents[2]
NO_COMPILER = {"CXX": "no-such-compiler"}


def assert_works(environment, backend):
    output = environment.run("python", shutil.copy(MAIN_JOB, environment.folder))
    assert output.splitlines()[-1] == backend
    assert ("in pure PyTorch" in output) == (backend == "fallback")
    assert f"CPU backend    {backend} " in environment.run("seqlabel", "info")


def files_under(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    kept = (path for path in paths if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(ROOT).as_posix() for path in kept}


def test_the_sdist_holds_every_source(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert files_under("builder", "csrc", "seqlabel_fast") - names == set()


def test_the_wheel_holds_the_package_the_extension_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    (extension,) = names ^ files_under("seqlabel_fast")
    assert extension.startswith("_seqlabel_fast.")


def test_from_a_wheel(fresh, wheel):
    fresh.install(wheel, **NO_COMPILER)
    assert_works(fresh, sf.backend())
    assert "Every kernel matches" in fresh.run("seqlabel", "check")


def test_without_a_compiler_the_error_names_the_way_out(bare, sdist):
    finished = bare.attempt("pip", "install", "--no-deps", sdist, **NO_COMPILER)
    assert finished.returncode == 1
    assert "needs a C++17 compiler" in finished.stdout
    assert f"{REFERENCE_ONLY}=1" in finished.stdout


def test_an_upgrade_in_one_clone_keeps_no_file_of_the_release_before(bare, sdist, tmp_path):
    shutil.unpack_archive(sdist, tmp_path / "sources")
    (clone,) = (tmp_path / "sources").iterdir()
    (gone := clone / "build/lib/seqlabel_fast/gone.py").parent.mkdir(parents=True)
    gone.touch()
    bare.run("pip", "wheel", "--no-deps", "-w", tmp_path, clone, **{REFERENCE_ONLY: "1"})
    with ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        assert {x for x in archive.namelist() if ".dist-info/" not in x} == files_under(
            "seqlabel_fast"
        )


def test_reference_only_needs_no_compiler(fresh, sdist):
    fresh.install(sdist, **NO_COMPILER, **{REFERENCE_ONLY: "1"})
    assert_works(fresh, "fallback")


@pytest.mark.slow
def test_with_no_compiler_on_the_path_pip_fetches_one(fresh, sdist):
    fresh.install(sdist, PATH=str(fresh.folder), CXX="", CXXFLAGS="", **{SWITCH: "0"})
    assert_works(fresh, sf.backend())
    assert "Every kernel matches" in fresh.run("seqlabel", "check")


@pytest.mark.slow
def test_from_a_git_url(fresh):
    """Installs the last commit, not the working tree."""
    fresh.install(f"git+{ROOT.as_uri()}")
    assert_works(fresh, sf.backend())


@pytest.mark.slow
def test_the_wheel_passes_the_suites(fresh, wheel):
    fresh.install(f"{wheel}[test]")
    shutil.copytree(ROOT / "tests", fresh.folder / "tests")
    shutil.copy(ROOT / "pyproject.toml", fresh.folder)
    suites = ["tests/conformance", "tests/integration"]
    print(fresh.run("python", "-m", "pytest", "-q", *suites, OMP_NUM_THREADS="1"))
