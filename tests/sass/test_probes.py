"""On what nvcc makes of probes.cu, the interpreter gives the results that CUDA documents."""

import ctypes
import operator
from functools import reduce

import pytest
import torch

from .listing import ARCHITECTURES

pytestmark = pytest.mark.slow

LANES = torch.arange(32)


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["untimed", "timed"])
def launch(interpreter, architecture, request):
    interpreter.use_card(architecture, timed=request.param)

    def launch(name, blocks, threads, *arguments, **options):
        values = [
            ctypes.c_void_p(each.data_ptr()) if torch.is_tensor(each) else ctypes.c_int(each)
            for each in arguments
        ]
        ran = interpreter.launch(name, blocks, threads, *values, **options)
        assert (interpreter.take_faults(), ran) == ("", True)

    return launch


def drawn(count, low=-1000, high=1000):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(low, high, (count,), dtype=torch.int32, generator=generator)


def blank(*shape):
    return torch.full(shape, -7, dtype=torch.int32)


def as_mask(holds):
    return (holds.long() << LANES).sum(-1).int()


@pytest.mark.parametrize(("distance", "width"), [(1, 32), (19, 32), (3, 8), (9, 8), (8, 16)])
def test_shuffles_keep_to_their_segments(launch, distance, width):
    values, out = drawn(32), blank(4, 32)
    launch("shuffles", 1, 32, values, out, distance, width)
    first = LANES // width * width
    sources = [
        first + distance % width,
        (LANES - distance).where(LANES - distance >= first, LANES),
        (LANES + distance).where(LANES + distance < first + width, LANES),
        (LANES ^ distance).where(LANES ^ distance < first + width, LANES),
    ]
    assert torch.equal(out, values[torch.stack(sources)])


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (1, 4), (-3, 0)])
def test_votes_of_a_warp_and_of_a_block(launch, low, high):
    values, out = drawn(64, low, high).view(2, 32), blank(7, 2, 32)
    launch("votes", 1, 64, values, out)
    holds = values > 0
    of_warps = [as_mask(holds)[:, None], holds.any(1, keepdim=True), holds.all(1, keepdim=True)]
    peers = as_mask(values[:, :, None] == values[:, None, :])
    expected = [*of_warps, peers, holds.any(), holds.all(), holds.sum()]
    assert torch.equal(out, torch.stack([each.int().expand(2, 32) for each in expected]))


def test_the_halves_of_a_warp_part_and_meet_again(launch):
    values, out = drawn(32), blank(32)
    launch("halves", 1, 32, values, out)
    assert torch.equal(out[LANES ^ 16], (values + values[LANES ^ 1]) * (1 + LANES.int() // 16))


@pytest.mark.parametrize("architecture", [80, 90])
def test_reductions_of_a_warp(launch):
    values, out = drawn(32) & ~8 | 4, blank(8, 32)
    launch("reductions", 1, 32, values, out)
    numbers = values.tolist()
    unsigned = sorted(numbers, key=lambda number: number % 2**32)
    bits = [reduce(each, numbers) for each in (operator.and_, operator.or_, operator.xor)]
    expected = [sum(numbers), min(numbers), max(numbers), unsigned[0], unsigned[-1], *bits]
    assert out.T.tolist() == [expected] * 32


def test_named_barriers_hold_only_their_own_warps(launch):
    values, out = drawn(128).view(4, 32), blank(4, 32)
    launch("named_barriers", 1, 128, values, out, 64)
    assert torch.equal(out, torch.stack([values[1], values[0], values[2] + 1, values[1]]) + 1)


def test_atomics(launch):
    values, out = drawn(3 * 64, 5, 900).view(3, 64) * 2, blank(2, 3, 64)
    totals = torch.tensor([0, 0, 10**6, 0, 77, -1], dtype=torch.int32)
    sums = torch.zeros(1), torch.zeros(1).double(), torch.zeros(1).long()
    launch("atomics", 3, 64, values, out, totals, *sums)
    total, either = values.sum().item(), reduce(operator.or_, values.flatten().tolist())
    assert totals.tolist() == [total, either, values.min(), 0, total, 4]
    assert [each.item() for each in sums] == [total, total, total * 0xFFFFFFFF]
    assert torch.equal(out[0], values.amax(1, keepdim=True).expand(3, 64) + 32)
    assert out[1][out[1] != 0].tolist() == [77]


def test_dynamic_shared_memory_follows_the_static(launch):
    values, out = drawn(256).view(64, 4), blank(64, 4)
    launch("dynamic_shared", 1, 64, values, out, shared_bytes=64 * 16)
    assert torch.equal(out, values.flip(0) + values[0, 0] * (torch.arange(4) == 0))


def test_each_thread_has_a_stack_of_its_own(launch):
    values, out, threads = drawn(64, 0, 64), blank(64), torch.arange(64, dtype=torch.int32)
    values[40] = 40
    launch("stack", 1, 64, values, out)
    assert torch.equal(out, (values[values] * threads).where(values != threads, 1))


def test_rounding_and_the_slow_paths_of_division(launch):
    values, out = drawn(33) / 77, torch.empty(6, 32)
    values[:5] = torch.tensor([1e-40, 3e-39, 1e-8, -130, 1e-7])
    launch("rounding", 1, 32, values, out)
    x, y = values[:-1], values[1:]
    down, up, quotient, root, power, rough_root = out
    exact = x.double() + y.double()
    assert ((down <= exact) & (exact <= up) & (up == down.nextafter(up))).all()
    assert (down < up).any()
    assert torch.equal(quotient, x / y)
    assert torch.equal(root, x.abs().double().sqrt().float())
    torch.testing.assert_close(power, x.exp2().where(x > -126, 0), rtol=1e-6, atol=0)
    torch.testing.assert_close(rough_root, root.where(x.abs() > 2**-126, 0), rtol=1e-6, atol=0)


def test_conversions_round_and_saturate(launch):
    values, out = drawn(32, -(2**31), 2**31), torch.empty(19, 32, dtype=torch.float64)
    launch("conversions", 1, 32, values, out, 11)
    whole, nearest = values.long(), values.float()
    unsigned, real, large = whole % 2**32, (nearest * 0.75).double(), values.double() * 2.5
    expected = [
        nearest.where(nearest.long().abs() <= whole.abs(), nearest.nextafter(0 * nearest)),
        *(unsigned.float(), unsigned * 0x10001),
        *(whole >> 16, whole % 2**16, whole << 48 >> 56, whole >> 16 & 255),
        *((real / 1024).floor(), real.ceil().clamp(0), real * 4096),
        *(large.trunc().clamp(-(2**31), 2**31 - 1), large.floor().clamp(0, 2**32 - 1)),
        *(large.ceil(), whole // 16, whole << 48 >> 48, unsigned >> 16),
        *(whole << 53 >> 53, whole * 11 >> 12),
        (~whole << 11 | unsigned >> 21) % 2**32,
    ]
    assert out.tolist() == [each.double().tolist() for each in expected]


def test_the_grids_barrier(launch):
    out = blank(20 * 64)
    launch("grid_barrier", 20, 64, blank(20 * 64), out, cooperative=True)
    assert out.tolist() == list(reversed(range(20 * 64)))
