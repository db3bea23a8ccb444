"""How the build chooses and drives its compiler, and what it says when it cannot."""

import os
import re

import pytest

from builder.compiler import _probe, compiler_requirements, words_of
from builder.extension import build_for_this_machine
from builder.plan import BuildError

from ..builds.floors import REQUIREMENTS


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("program", ["no-such-compiler", "false"])
def test_a_missing_or_broken_compiler_is_named_with_the_way_out(monkeypatch, tmp_path, program):
    monkeypatch.setenv("CXX", program)
    with pytest.raises(BuildError, match=f"'{program}' is missing.*REFERENCE_ONLY=1"):
        build_for_this_machine(tmp_path, tmp_path)


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_unsafe_arithmetic_is_refused(monkeypatch, tmp_path, flag):
    monkeypatch.setenv("CXXFLAGS", flag)
    with pytest.raises(BuildError, match="out of CXXFLAGS"):
        build_for_this_machine(tmp_path, tmp_path)


def test_a_system_with_no_compiler_or_only_a_stub_has_pip_fetch_zig(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    assert compiler_requirements() == []
    monkeypatch.setenv("PATH", str(tmp_path))
    script(tmp_path / "clang++", "exit 1")
    monkeypatch.setattr("builder.compiler._probe", _probe.__wrapped__)  # which remembers by name
    assert [name.partition("==")[0] for name in compiler_requirements()] == ["ziglang"]


def test_windows_takes_zig_whatever_is_on_its_path(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr("sys.platform", "win32")
    assert [name.partition("==")[0] for name in compiler_requirements()] == ["ziglang"]


@pytest.mark.parametrize(
    ("platform", "text", "words"),
    [
        ("win32", r"C:\llvm\bin\clang++.exe -g", [r"C:\llvm\bin\clang++.exe", "-g"]),
        ("win32", r'"C:\Program Files\c++" -I\\a\b', [r"C:\Program Files\c++", r"-I\\a\b"]),
        ("win32", r"C:\O'Neil\C#\c++", [r"C:\O'Neil\C#\c++"]),
        ("linux", r"ccache /my\ tools/c++ '-DA=b c'", ["ccache", "/my tools/c++", "-DA=b c"]),
    ],
)
def test_cxx_is_split_as_its_platform_writes_it(monkeypatch, platform, text, words):
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setenv("CXX", text)
    assert words_of("CXX") == words


@pytest.fixture
def mac(monkeypatch, tmp_path):
    """Apple's tools as scripts, whose every output is their command line and their inputs."""
    tools = tmp_path / "Apple tools"
    write = """
        for last; do :; done
        echo "$@" > "$last"
        for file; do case $file in "$last") ;; *.o | *.so) cat "$file" >> "$last";; esac; done
    """
    probe = 'case $* in *"x86_64 -E"*) echo target_is_x86_64;; esac; echo target_is_macos'
    script(tools / "c++", f'case $* in *" -E "*) {probe}; exit;; esac\n{write}')
    script(tools / "lipo", write)
    monkeypatch.setenv("CXX", str(tools / "c++"))
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    return tools


@pytest.mark.parametrize("names", [["arm64"], ["arm64", "x86_64"]])
def test_archflags_gives_each_processor_its_own_kernels(mac, monkeypatch, tmp_path, names):
    monkeypatch.setenv("ARCHFLAGS", " ".join(f"-arch {name}" for name in names))
    made = build_for_this_machine(tmp_path, tmp_path / "objects").read_text()
    avx2 = set(re.findall(r"-arch (\w+).*-mavx2", made))
    linked = re.findall(r"-arch (\w+) -shared.*-undefined dynamic_lookup", made)
    assert (linked, avx2) == (names, set(names) - {"arm64"})


def test_every_requirement_has_a_floor():
    floored = r"[\w-]+[>=]=[\d.]+(post\d+)?(; \w+ == '\w+')?"
    assert [each for each in REQUIREMENTS if not re.fullmatch(floored, each)] == []
