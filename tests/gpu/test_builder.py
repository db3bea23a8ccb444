"""How the build chooses nvcc and cards. The toolkits, the driver and pip here are shell scripts."""

import re
import shutil
import subprocess
from functools import partial
from importlib.metadata import distributions

import pytest

from builder import extension
from builder.cuda import SWITCH, cuda_part, cuda_requirements, find_toolkit
from builder.nvcc import WHEELS
from builder.plan import BuildError

COMPILER = shutil.which("c++")
CODES = {
    11: "sm_60 sm_70 sm_75 sm_80 sm_86 sm_89 sm_90",
    12: "sm_60 sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 sm_120",
    13: "sm_75 sm_80 sm_86 sm_87 sm_89 sm_90 sm_120",
}
# Faults, as the real tools word them. The clash shows only in a compilation.
NEW_GCC = 'case $* in *-E*) echo "#$ TOP=/"; echo "a.h:1: error: unsupported GNU"; exit 1;; esac'
CLASH = 'case $* in *.cu\\ *) echo "mathcalls.h(206): error: \\"rsqrt\\""; exit 2;; esac'
OFFLINE = "echo 'WARNING: Retrying'; echo 'ERROR: No matching distribution found'; exit 1"


class Machine:
    """Has a C++ compiler and a pip that can fetch the wheels, and at first nothing else."""

    def __init__(self, folder):
        self.folder = folder
        self.fetched = folder / "fetched/nvidia/cu13/bin/nvcc"
        self.script("bin/c++", "echo works")
        self.index()

    def script(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{text}\n")
        path.chmod(0o755)
        return path

    def nvcc(self, version, fault=":", home="."):
        return self.script(
            f"{home}/bin/nvcc",
            f"""
            {{ {fault}; }} >&2
            echo '#$ _HERE_=/a kit/bin' >&2
            echo '#$ INCLUDES="-I/a kit/include"' >&2
            echo '#$ LIBRARIES= "-L/a kit/lib64/stubs" "-L/a kit/lib64"' >&2
            echo 'Cuda compilation tools, release {version}, V{version}.1'
            echo {CODES[int(version)]}
            """,
        )

    def driver(self, cuda, *cards, label="CUDA Version"):
        banner = f"| NVIDIA-SMI 1.2.3    Driver Version: 1.2.3    {label}: {cuda}     |"
        listing = "; ".join(f"echo {card}" for card in cards) or "echo 'not a valid field'; exit 2"
        self.script(
            "bin/nvidia-smi", f"case $* in *compute_cap*) {listing};; *) echo '{banner}';; esac"
        )

    def index(self, pip_fault=":", nvcc_fault=":"):
        self.nvcc(13.2, nvcc_fault, home="index/nvidia/cu13")
        self.script(
            "python",
            f"""
            case $* in *install*) echo "$@" >> {self.folder}/asked;; *) exit;; esac
            {{ {pip_fault}; }} >&2
            cp -rT {self.folder}/index {self.folder}/fetched
            """,
        )

    def fetches(self):
        log = self.folder / "asked"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    for name in (SWITCH, "TORCH_CUDA_ARCH_LIST", "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("builder.nvcc._USUAL_NVCC", str(tmp_path / "absent"))
    monkeypatch.setattr("builder.nvcc._FETCHED", tmp_path / "fetched")
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    monkeypatch.setattr(
        "builder.nvcc.distributions", partial(distributions, path=[f"{tmp_path}/site"])
    )
    # It remembers by name, so later tests would take the script for the real compiler.
    monkeypatch.setattr("builder.compiler._probe", lambda command: "works")
    return Machine(tmp_path)


def chosen():
    (program,) = {unit.command[0] for unit in cuda_part().units}
    return program


def reason(part=None):
    """Why the build has no kernels, as the module will say it."""
    part = part or cuda_part()
    (define,) = part.defines
    assert (part.units, part.link_flags) == ([], ())
    return define.removeprefix("SEQLABEL_WHY_NO_CUDA=").encode().decode("unicode_escape")


def codes(unit):
    return re.findall(r"code=\[(.*?)\]", " ".join(unit.command))


def extra_code():
    return [code for code in codes(cuda_part().units[0]) if "sm_75" not in code]


def test_nvcc_on_the_path_brings_in_the_kernels_and_the_static_runtime(machine):
    nvcc = machine.nvcc(12.8)
    part = cuda_part()
    assert all(unit.command[0] == str(nvcc) for unit in part.units)
    for unit in part.units:
        ptx = "compute_80" if unit.source.parent.name == "cross_entropy" else "compute_75"
        assert all(code in " ".join(codes(unit)) for code in ("sm_75", "sm_80", "sm_90", ptx))
    assert part.link_flags[:3] == ("-L/a kit/lib64", "-L/a kit/lib", "-lcudart_static")
    assert find_toolkit().includes == ["/a kit/include"]


def test_cuda_home_and_cxx_are_honoured(machine, monkeypatch):
    machine.nvcc(13.0)
    nvcc = machine.nvcc(12.8, home="chosen")
    monkeypatch.setenv("CUDA_HOME", str(nvcc.parents[1]))
    monkeypatch.setenv("CXX", "g++-12")
    assert cuda_part().units[0].command[:3] == (str(nvcc), "-ccbin", "g++-12")


@pytest.mark.parametrize("label", ["CUDA Version", "CUDA UMD Version"])
@pytest.mark.parametrize(("cuda", "is_served"), [(12.9, False), (13.0, True), (14.1, True)])
def test_a_card_without_nvcc_gets_the_wheels_if_its_driver_suits(machine, label, cuda, is_served):
    machine.driver(cuda, 8.9, label=label)
    assert cuda_requirements() == []  # or an index without them would end the install
    assert bool(cuda_part().units) == bool(machine.fetches()) == is_served


def test_the_wheels_are_fetched_once(machine):
    machine.driver(13.0, 7.5)
    assert find_toolkit() is None
    assert chosen() == chosen() == find_toolkit().nvcc[0] == str(machine.fetched)
    (arguments,) = machine.fetches()
    assert arguments.endswith(f"--target={machine.folder}/fetched {WHEELS}")


def test_wheels_that_an_interrupted_build_left_broken_are_fetched_again(machine):
    machine.driver(13.0, 7.5)
    machine.nvcc(13.2, "exit 1", home="fetched/nvidia/cu13")
    assert chosen() == str(machine.fetched)


def test_a_python_without_pip_gets_one_from_venv(machine):
    machine.driver(13.0, 7.5)
    with_pip = (machine.folder / "python").rename(machine.folder / "with pip")
    machine.script("python", f'[ $3 = venv ] && mkdir $4/bin && cp "{with_pip}" $4/bin/python')
    assert chosen() == str(machine.fetched)


@pytest.mark.parametrize(("cuda", "card"), [(11.8, 8.6), (12.0, 7.0), (12.4, 9.0), (13.0, 7.0)])
def test_a_toolkit_that_suits_is_used_and_nothing_is_fetched(machine, cuda, card):
    machine.driver(cuda, card)
    nvcc = machine.nvcc(11.8 if cuda < 12 else 12.8)
    assert (chosen(), machine.fetches()) == (str(nvcc), [])


@pytest.mark.parametrize(
    ("cuda", "cards", "cause", "cure"),
    [
        (
            12.8,
            [9.0],
            "driver for CUDA 13.0, and this one supports only 12.8",
            "nvcc=12.* or update",
        ),
        (12.8, [7.0], "capability 7.5, and the card has 7.0", "cuda-nvcc=12` does, and run"),
        (13.0, [7.0], "capability 7.5, and the card has 7.0", "cuda-nvcc=12` does, and run"),
        (13.0, [6.1], "the card has 6.1", "None builds them for a card before 7.0"),
        (11.4, [], "supports only 11.4", "Update the driver"),
    ],
)
@pytest.mark.parametrize("has_nvcc", [False, True])
def test_kernels_that_could_not_load_are_neither_built_nor_advised(
    machine, monkeypatch, has_nvcc, cuda, cards, cause, cure
):
    machine.driver(cuda, *cards)
    if has_nvcc:
        machine.nvcc(13.0)
    assert re.search(f"{cause}.*{cure}", reason())
    assert "=pip" not in reason()
    for demand in ("1", "pip"):
        monkeypatch.setenv(SWITCH, demand)
        with pytest.raises(BuildError, match=f"(?s){cause}.*{cure}.*{SWITCH}=0"):
            cuda_part()
    assert machine.fetches() == []


def test_a_toolkit_too_new_for_the_driver_gives_way_to_an_older_one(machine, monkeypatch):
    machine.driver(12.4, 8.0)
    monkeypatch.setenv("CUDA_HOME", str(machine.nvcc(13.0, home="new").parents[1]))
    assert str(machine.nvcc(12.8)) == chosen()


def test_with_the_cards_hidden_the_build_is_for_another_machine(machine, monkeypatch):
    machine.driver(12.4, 8.9)
    nvcc = machine.nvcc(13.0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (chosen(), extra_code()) == (str(nvcc), [])


@pytest.mark.parametrize(
    ("version", "fault", "cause"),
    [
        (11.5, ":", r"is not nvcc 11\.8 or later"),
        (12.0, NEW_GCC, r"does not work \(a.h:1: error: unsupported GNU\)"),
        (13.0, CLASH, r'cannot build a kernel \(mathcalls.h\(206\): error: "rsqrt"\)'),
        (12.8, "exit 3", r"does not work \(exit status 3\)"),
    ],
    ids=["old", "new_gcc", "new_glibc", "mute"],
)
def test_a_faulty_nvcc_gives_way_to_the_wheels_or_to_a_cpu_build_that_says_why(
    machine, monkeypatch, version, fault, cause
):
    nvcc = machine.nvcc(version, fault)
    monkeypatch.setenv("CUDA_HOME", str(machine.folder))
    assert re.search(f"{nvcc} {cause}", reason())
    machine.driver(13.0, 8.0)
    assert chosen() == str(machine.fetched)
    monkeypatch.setenv(SWITCH, "1")  # which makes CUDA_HOME a choice
    with pytest.raises(BuildError, match=f"(?s){cause}. Set CUDA_HOME.*{SWITCH}=0"):
        cuda_part()


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ({"pip_fault": OFFLINE}, r"could not be fetched \(ERROR: No matching distribution"),
        ({"pip_fault": "exit"}, r"does not work \(No such file"),
        ({"nvcc_fault": NEW_GCC}, "unsupported GNU.*CXX"),
    ],
    ids=["offline", "empty", "new_gcc"],
)
def test_wheels_that_fail_end_only_an_install_that_demands_cuda(
    machine, monkeypatch, faults, cause
):
    machine.driver(13.0, 8.0)
    machine.index(**faults)
    assert re.search(cause, reason())
    monkeypatch.setenv(SWITCH, "1")
    with pytest.raises(BuildError, match=cause):
        cuda_part()


def test_kernels_that_fail_after_the_probe_do_likewise(machine, monkeypatch, tmp_path):
    def build(out, work, parts):
        if parts[0].units:
            raise BuildError("did not compile")
        return parts[0]

    nvcc = machine.nvcc(12.8)
    monkeypatch.setattr(extension, "build_extension", build)
    assert f"with {nvcc} failed" in reason(extension.build_for_this_machine(tmp_path, tmp_path))
    monkeypatch.setenv(SWITCH, "1")
    with pytest.raises(BuildError, match=f"with {nvcc} failed"):
        extension.build_for_this_machine(tmp_path, tmp_path)


def test_pip_is_asked_for_nvidias_wheels_which_then_come_before_any_toolkit(machine, monkeypatch):
    machine.nvcc(12.8)
    monkeypatch.setenv(SWITCH, "pip")
    assert cuda_requirements() == [WHEELS]
    assert chosen() == str(machine.fetched)  # where the build is not isolated
    nvcc = machine.nvcc(13.2, home="site/nvidia/cu13")
    (machine.folder / "site/nvidia_cuda_nvcc-13.2.dist-info").mkdir()
    assert chosen() == str(nvcc)


@pytest.mark.parametrize(
    ("platform", "cause"),
    [("win32", "only on Linux, which includes WSL"), ("linux", "GCC or Clang")],
)
def test_windows_and_zig_get_the_cpu_kernels_whatever_toolkit_there_is(
    machine, monkeypatch, platform, cause
):
    machine.nvcc(12.8)
    (machine.folder / "bin/c++").unlink()
    monkeypatch.setattr("sys.platform", platform)
    assert cause in reason()
    monkeypatch.setenv(SWITCH, "1")
    with pytest.raises(BuildError, match=cause):
        cuda_part()


@pytest.mark.parametrize("driver", [None, "echo 'NVIDIA-SMI has failed'; exit 9", "exec sleep 9"])
def test_without_nvcc_or_a_card_the_build_is_for_the_cpu_unless_cuda_is_demanded(
    machine, monkeypatch, driver
):
    if driver:
        machine.script("bin/nvidia-smi", driver)
    monkeypatch.setattr("builder.cards._PATIENCE", 0.02)
    assert "saw no card" in reason()
    monkeypatch.setenv(SWITCH, "1")
    with pytest.raises(BuildError, match="saw no card"):
        cuda_part()
    assert machine.fetches() == []


def test_switched_off_nothing_is_fetched(machine, monkeypatch):
    machine.driver(13.0, 8.0)
    monkeypatch.setenv(SWITCH, "0")
    assert f"{SWITCH}=0 left them out" in reason()
    assert machine.fetches() == []


def test_a_reason_reaches_the_module_as_text(machine, monkeypatch, tmp_path):
    said = 'error: "a\\n" ??/ $HOME `é` %s'
    machine.nvcc(12.8, f"printf %s '{said}'; exit 1")
    (define,) = cuda_part().defines
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    source = 'extern "C" int puts(const char*); int main() { puts(SEQLABEL_WHY_NO_CUDA); }'
    command = [
        COMPILER,
        "-Wall",
        "-Werror",
        f"-D{define}",
        "-x",
        "c++",
        "-",
        "-o",
        tmp_path / "say",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    assert f"({said})" in subprocess.check_output([tmp_path / "say"], text=True)


def test_a_value_that_means_nothing_is_refused(machine, monkeypatch):
    machine.nvcc(12.8)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "maybe")
    assert re.search("TORCH_CUDA_ARCH_LIST.*'maybe'", reason())
    for value, name in (("1", "TORCH_CUDA_ARCH_LIST"), ("maybe", SWITCH)):
        monkeypatch.setenv(SWITCH, value)
        with pytest.raises(BuildError, match=f"{name}.*'maybe'"):
            cuda_part()


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("", ["sm_89"]),
        ("native", ["sm_89"]),
        ("8.0;9.0a+PTX", ["sm_89"]),
        ("7.5 8.6+PTX 8.9+PTX", ["sm_86,compute_86", "sm_89,compute_89"]),
        ('"12.0; 8.6;"', ["sm_86", "sm_89", "sm_120"]),
        ("Turing;Ampere+Tegra", ["sm_87", "sm_89"]),
    ],
)
def test_listed_cards_and_visible_ones_join_the_defaults(machine, monkeypatch, listed, expected):
    """A driver that is older than the toolkit could not compile its PTX for a visible card."""
    machine.driver(13.0, 8.9, 9.0, 8.9)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert extra_code() == expected


@pytest.mark.parametrize("card", [6.1, 15.0])
def test_a_card_that_cannot_be_built_for_is_left_out_with_a_warning(machine, card):
    machine.driver(13.0, card, 8.0)
    machine.nvcc(12.8)
    with pytest.warns(UserWarning, match=f"sm_{card * 10:.0f}"):
        assert extra_code() == []
