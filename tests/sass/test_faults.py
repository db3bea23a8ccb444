"""The interpreter refuses what it does not know, and what would stop a card."""

import pytest

pytestmark = pytest.mark.slow

LANE_0 = ("S2R R0, SR_TID.X", "ISETP.EQ.AND P0, PT, R0, RZ, PT")
NO_SCOREBOARDS = 0b111111 << 46


@pytest.fixture
def run(interpreter):
    """Gives the faults of a block of two warps, with 16 bytes of stack and of shared memory."""

    def run(*code, blocks=1, stall=1, timed=False, **options):
        lines = [f"instruction 0x0 {NO_SCOREBOARDS | stall << 41:#x} {text}" for text in code]
        interpreter.add_kernel(90, "by_hand", "\n".join(["by_hand", "8 16 16", *lines]))
        interpreter.use_card(90, timed)
        ran = interpreter.launch("by_hand", blocks, 64, **options)
        faults = interpreter.take_faults()
        assert ran == (not faults)
        return faults

    return run


def test_what_it_knows_runs(run):
    assert run(*LANE_0, "FADD.FTZ R1, -|R0|.reuse, 0.5", "STS [RZ+0xc], R1", "EXIT") == ""


@pytest.mark.parametrize(
    "text",
    [
        "HMMA.16816.F32 R0, R2, R4, R0",
        "FADD.NEW R0, R1, R2",
        "FADD.HI R0, R1, R2",  # another instruction's modifier
        "F2F.F32.F16 R0, R1",  # those of F2F.F16.F32, in another order
        "FADD R0, R1, R2, R3",
        "FADD R0, R1",
        "FADD R0, ~R1, R2",
        "FADD R0, R1.H1_H1, R2",
        "MOV R0, -R1",
        "MOV R0, c[0x4][0x0]",
        "LDS R0, [R1.X2]",
        "S2R R0, SR_CLOCKLO",
        "@Q0 NOP",
    ],
)
def test_an_unknown_instruction_fails_even_where_it_would_not_run(run, text):
    assert run("EXIT", text) == f"sm_90: unknown instructions in by_hand:\n  {text}\n"


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        (["LDS R0, [RZ+0x10]"], "an address out of bounds in by_hand at 0x0: LDS R0, [RZ+0x10]"),
        (["NOP", "LDS.64 R0, [RZ+0x4]"], "a misaligned address in by_hand at 0x10"),
        (["LDG.E R0, [RZ]"], "an address out of bounds"),
        (["LDC R1, c[0x0][0x28]", "STL [R1+-0x10], RZ", "STL [R1+-0x14], RZ"], "by_hand at 0x20"),
        (["LDC R0, c[0x2][0x0]"], "a constant is out of bounds"),
        (["BPT.TRAP 0x1"], "a trap"),
        (["BAR.SYNC 0x1, 0x60"], "a barrier never opens"),
        ([*LANE_0, "@P0 BAR.SYNC 0x0", "WARPSYNC.ALL"], "the lanes of a warp wait for each other"),
    ],
)
def test_a_fault_is_reported(run, code, fault):
    assert fault in run(*code, "EXIT")


def test_a_cooperative_launch_must_fit_the_card(run):
    assert run("EXIT", blocks=320, cooperative=True) == ""
    assert "cannot hold" in run("EXIT", blocks=321, cooperative=True)


def test_cycles_follow_the_stall_counts(run, interpreter):
    run("NOP", "NOP", "NOP", "EXIT", stall=5, timed=True)
    launch = interpreter.take_launches()[-1]
    assert (launch.cycles, launch.instructions) == (15, 8)
