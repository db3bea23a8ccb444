"""The device guard, the stream, launch errors and the advice for a device that cannot be used."""

import re
import subprocess

import pytest

from builder.plan import SOURCES

from .build import HERE, Checker, build_program

pytestmark = pytest.mark.slow

# Values of cudaError_t.
NO_MEMORY, OLD_DRIVER, BUSY, NO_DEVICE, NO_IMAGE, NEW_PTX, NO_JIT = 2, 35, 46, 100, 209, 222, 223
ILLEGAL_ADDRESS, NO_RESOURCES, FAILED_ASSERTION = 700, 701, 710
REBUILD = ". In the source folder on this machine, `SEQLABEL_FAST_CUDA=1 pip install .`"


@pytest.fixture(scope="module")
def run(build_folder):
    sources = [HERE / "host.cu", SOURCES / "cuda" / "availability.cu"]
    program = build_program(build_folder, "host", Checker((), ()), sources)

    def run(*words):
        *lines, last = subprocess.check_output([program, *map(str, words)], text=True).splitlines()
        assert last == "left on device 0"
        return lines

    return run


@pytest.mark.parametrize("device", [0, 1])
def test_a_launch_goes_to_the_tensors_device_and_stream(run, device):
    assert run("launch", device, 77, 0) == [f"device {device}, stream 77"]


def test_a_failed_launch_raises(run):
    _, error = run("launch", 1, 77, NO_RESOURCES)
    assert error == "raised: CUDA could not launch a kernel of seqlabel_fast: the runtime's words"


@pytest.mark.parametrize("status", [ILLEGAL_ADDRESS, FAILED_ASSERTION])
def test_an_earlier_kernels_failure_is_not_blamed_on_this_call(run, status):
    for *_, error in (run("launch", 1, 77, status), why_unavailable(run, load=status)):
        assert re.match("raised: .* the runtime's words.* earlier .* CUDA_LAUNCH_BLOCKING=1", error)
        assert "seqlabel_fast" not in error


def test_nothing_is_launched_if_the_device_cannot_be_made_current(run):
    assert run("launch", 2, 77, 0) == [
        "raised: CUDA could not switch to the tensors' device: the runtime's words"
    ]


def why_unavailable(run, device=1, driver=12040, card=90, start=0, load=0):
    return run("available", device, driver, card, start, load)


def test_a_device_that_loads_the_kernels_is_available(run):
    assert why_unavailable(run) == []


@pytest.mark.parametrize("status", [NO_MEMORY, BUSY])
def test_what_may_pass_raises_so_that_it_is_not_remembered(run, status):
    assert why_unavailable(run, load=status) == [
        "raised: CUDA could not load the kernels of seqlabel_fast: the runtime's words"
    ]


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        ({"start": OLD_DRIVER, "driver": 0}, "no NVIDIA driver was found; install one"),
        ({"start": OLD_DRIVER}, rf"built with CUDA \d+\.\d .* only 12\.4{REBUILD}"),
        ({"load": NEW_PTX}, rf"only 12\.4{REBUILD}"),
        ({"load": NO_IMAGE, "card": 70}, rf"not built for compute capability 7\.0{REBUILD}"),
        ({"load": NO_JIT, "card": 120}, rf"not built for compute capability 12\.0{REBUILD}"),
        ({"load": NO_IMAGE, "card": 61}, r"need compute capability 7\.0 and this card has 6\.1"),
        ({"start": NO_DEVICE}, "the runtime's words.* CUDA_VISIBLE_DEVICES"),
        ({"device": 2}, "for device 2; check nvidia-smi"),
    ],
    ids=str,
)
def test_an_unavailable_device_says_what_to_do(run, machine, advice):
    (message,) = why_unavailable(run, **machine)
    assert re.search(advice, message)
    assert not message.startswith("raised")
