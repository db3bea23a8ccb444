"""The emulator catches each kind of fault that it is trusted to, and passes sound kernels."""

import re
import subprocess

import pytest

from .build import CHECKERS, HERE, build_program, environment_for

pytestmark = pytest.mark.slow

ORDERS = ["forward", "reverse"]
HANDOVERS = [
    f"{who}over_before_{what}" for who in ("hand", "take") for what in ("barrier", "fence")
]
# What each kernel of faults.cu gives at the first thread of its four warps.
OUTPUTS = {
    "missing_barrier": "63 31 63 31",
    "missing_last_barrier": "7 7 7 7",
    "missing_warp_barrier": "3 35 3 35",
    "blocks_collide": "0 0 1 1",
    "device_overrun": "1 1 1 1",
    "shared_overrun": "1 1 1 1",
    "misaligned_load": "0 0 0 0",
    "unwritten_shared": "3 3 3 3",
    "divergent_shuffle": "5 37 5 37",
    "divergent_barrier": "0 0 1 1",
    "halves_collide": "4 4 4 4",
    "write_after_broadcast": "2 2 2 2",
    "grid_missing_barrier": "64 96 0 32",
    "grid_divergent_barrier": "6 6 6 6",
    "uncooperative_launch": "8 8 8 8",
    **dict.fromkeys(HANDOVERS, "9 9 0 9"),
}
DIVERGENCE = r"divergence: thread \d+ is at .*faults.cu:\d+ but thread {} is at the end"
REPORTS = [
    ("missing_barrier", "races", "a race in shared memory"),
    ("missing_last_barrier", "races", "a race in shared memory"),
    ("missing_warp_barrier", "races", "a race in shared memory"),
    ("blocks_collide", "races", "a race in device memory"),
    ("halves_collide", "races", "a race in shared memory"),
    ("write_after_broadcast", "races", "a race in shared memory"),
    ("grid_missing_barrier", "races", "a race in device memory"),
    *((kernel, "races", "a race in device memory") for kernel in HANDOVERS),
    ("grid_divergent_barrier", "races", "divergence: block 0 is at .* but block 1 is at the end"),
    ("uncooperative_launch", "races", "needs a cooperative launch"),
    ("unwritten_shared", "races", "a read of unwritten shared memory"),
    ("device_overrun", "memory", "heap-buffer-overflow"),
    ("shared_overrun", "memory", "index 64 out of bounds"),
    ("misaligned_load", "memory", "misaligned address"),
    *(("divergent_shuffle", checker, DIVERGENCE.format(40)) for checker in CHECKERS),
    *(("divergent_barrier", checker, DIVERGENCE.format(32)) for checker in CHECKERS),
]


@pytest.fixture(scope="module")
def run(build_folder):
    programs = {
        name: build_program(build_folder, name, checker, [HERE / "faults.cu"])
        for name, checker in CHECKERS.items()
    }

    def run(checker, order, *words):
        environment = environment_for(checker, order)
        command = [programs[checker], *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.parametrize("kernel", OUTPUTS)
def test_a_sound_kernel_gives_its_result(run, kernel, checker, order):
    result = run(checker, order, kernel, "sound")
    assert (result.returncode, result.stdout.strip(), result.stderr) == (0, OUTPUTS[kernel], "")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("kernel", "checker", "report"), REPORTS)
def test_a_fault_is_reported(run, kernel, checker, report, order):
    result = run(checker, order, kernel, "faulty")
    assert result.returncode != 0
    assert re.search(report, result.stdout + result.stderr)


@pytest.mark.parametrize(
    ("kernel", "forward", "reverse"),
    [("missing_barrier", "0 31 0 31", "63 0 63 0"), ("blocks_collide", "1 1 0 0", "0 0 0 0")],
)
def test_the_two_orders_settle_a_race_in_opposite_ways(run, kernel, forward, reverse):
    outputs = [run("memory", order, kernel, "faulty").stdout.strip() for order in ORDERS]
    assert outputs == [forward, reverse]
