"""A CRF that is time-first only by default refuses input that may be batch-first."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
import torchcrf
from hypothesis import given
from hypothesis import strategies as st

import seqlabel_fast as sf
from seqlabel_fast._chain.layout import Downloads

from ..integration.heads import replica_of

# As a data loader makes them: a row for each sequence.
PADDED = {
    "right": [[1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 0, 0]],
    "right, longest first": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [1, 1, 0, 0, 0]],
    "right, shortest first": [[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 1, 1]],
    "right, past the longest": [[1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [1, 1, 1, 0, 0]],
    "right, first is full": [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 1, 1, 0, 0]],
    "left": [[0, 0, 1, 1, 1], [1, 1, 1, 1, 1], [0, 0, 0, 1, 1]],
    "left, first is full": [[1, 1, 1, 1, 1], [0, 0, 0, 1, 1], [0, 0, 1, 1, 1]],
    "holes": [[0, 1, 0, 1, 0], [0, 1, 1, 0, 1], [0, 1, 0, 0, 0]],
    "none": [[1] * 5] * 3,
}
MASKS = {name: torch.tensor(rows).bool() for name, rows in PADDED.items()}
SAME_BOTH_WAYS = ["right, longest first", "none"]
RIGHT = MASKS["right"]
CALLS = {
    "forward": lambda crf, emissions, mask: crf(emissions, torch.zeros_like(mask).long(), mask),
    "ignored tags": lambda crf, emissions, mask: crf.loss(
        emissions, torch.where(mask != 0, 0, -100)
    ),
    "decode": lambda crf, emissions, mask: crf.decode(emissions, mask),
    "marginals": lambda crf, emissions, mask: crf.marginals(emissions, mask),
}


def call(crf, mask, name="forward"):
    return CALLS[name](crf, torch.arange(mask.numel() * 4.0).sin().view(*mask.shape, 4), mask)


def refused():
    return pytest.raises((ValueError, torch.jit.Error), match=r"first=True.*batch_first=False")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("padding", [name for name in MASKS if name not in SAME_BOTH_WAYS])
def test_batch_first_input_raises_on_every_call(padding, name):
    crf = sf.CRF(4)
    for _ in range(2):
        call(crf, MASKS["none"], name)
        call(crf, RIGHT.t(), name)
        with refused():
            call(crf, MASKS[padding], name)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32], ids=str)
def test_any_dtype_of_mask_is_looked_at(backend, dtype):
    crf, mask = sf.CRF(4).to(backend.device), RIGHT.to(backend.device, dtype)
    emissions = torch.zeros(3, 5, 4, device=backend.device)
    assert list(map(len, crf.decode(emissions.transpose(0, 1), mask.t()))) == [3, 5, 2]
    with refused():
        crf.decode(emissions, mask)


@given(st.integers(1, 4).flatmap(lambda n: st.lists(st.tuples(*[st.booleans()] * n), min_size=1)))
def test_it_raises_wherever_pytorch_crf_does_and_alike_without_kernels(rows):
    mask, messages = torch.tensor(rows), []
    best = sf.available_backends()[0]
    for library, backend in ((torchcrf, best), (sf, best), (sf, "reference")):
        try:
            with sf.use_backend(backend):
                call(library.CRF(4), mask, "decode")
            messages.append("")
        except ValueError as error:
            messages.append(str(error))
    theirs, ours, without_kernels = messages
    assert ours.startswith(theirs)
    assert ours == without_kernels
    assert not ours or theirs or (mask[1:] > mask[:-1]).any()


@pytest.mark.parametrize("padding", MASKS)
def test_a_stated_layout_takes_any_mask(padding):
    mask, emissions = MASKS[padding], torch.randn(3, 5, 4)
    crf = sf.CRF(4, batch_first=True)
    expected = crf.decode(emissions, mask)
    assigned, passed = sf.CRF(4), sf.CRF(4, batch_first=False)
    assigned.batch_first = False
    for other in (assigned, passed, pickle.loads(pickle.dumps(passed))):
        other.load_state_dict(crf.state_dict())
        assert other.decode(emissions.transpose(0, 1), mask.t()) == expected
        call(other, mask, "ignored tags")


@pytest.mark.parametrize("rows", [[[1, 0, 1]], [[1, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]]])
def test_holes_that_are_no_padding_need_no_statement(rows):
    assert list(map(len, call(sf.CRF(4), torch.tensor(rows).t(), "decode"))) == list(map(sum, rows))


def as_released(crf):
    """Pickled with the attributes that release 0.1.0 gave it."""
    del crf._is_layout_stated
    crf._layout_seen = [True]
    return pickle.loads(pickle.dumps(crf))


JOURNEYS = {
    "deepcopy": lambda *layout: copy.deepcopy(sf.CRF(4, *layout)),
    "replica": lambda *layout: replica_of(sf.CRF(4, *layout)),
    "released pickle": lambda *layout: as_released(sf.CRF(4, *layout)),
    "script": lambda *layout: torch.jit.script(sf.CRF(4, *layout)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("journey", JOURNEYS)
def test_the_check_survives(journey):
    assert list(map(len, call(JOURNEYS[journey](True), MASKS["left"], "decode"))) == [3, 5, 2]
    crf = JOURNEYS[journey]()
    assert crf.batch_first is False
    assert list(map(len, call(crf, RIGHT.t(), "decode"))) == [3, 5, 2]
    with refused():
        call(crf, RIGHT)
    with refused():
        crf(torch.zeros(3, 5, 4), torch.where(RIGHT, 0, -100))


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", ["forward", "ignored tags"])
def test_a_compiled_graph_checks_each_call(name, compiler):
    torch.compiler.reset()
    crf, square = sf.CRF(4), RIGHT[:, :3]
    compiled = torch.compile(lambda mask: call(crf, mask, name), fullgraph=True, backend=compiler)
    good, bad = square.t().contiguous(), square.flip(0)
    torch.testing.assert_close(compiled(good), call(crf, good, name))
    with refused():
        compiled(bad)


def test_vmap_checks_each_mask():
    crf, good, bad = sf.CRF(4), RIGHT[:, :3].t(), RIGHT[:, :3].flip(0)
    mapped = torch.vmap(lambda mask: call(crf, mask))
    torch.testing.assert_close(mapped(torch.stack([good, good]))[1], call(crf, good))
    with refused():
        mapped(torch.stack([good, bad]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "capture",
    [lambda *example: torch.export.export(*example).module(), torch.jit.trace],
    ids=["export", "trace"],
)
def test_an_export_or_a_trace_checks_each_call(capture):
    crf, square = sf.CRF(4), RIGHT[:, :3]
    inputs = torch.randn(3, 3, 4), torch.zeros(3, 3).long(), square.t()
    captured = capture(crf, inputs)
    torch.testing.assert_close(captured(*inputs), crf(*inputs))
    with pytest.raises((ValueError, RuntimeError), match="batch_first=True"):
        captured(*inputs[:2], square.flip(0))


@pytest.mark.slow
def test_the_operator_is_well_registered():
    torch.library.opcheck(torch.ops.seqlabel_fast.checked_layout.default, (RIGHT.t(),))


def test_from_a_gpu_only_the_first_mask_is_waited_for_and_none_is_missed(monkeypatch):
    device = SimpleNamespace(waits=0, is_idle=False)
    event = SimpleNamespace(query=lambda: device.is_idle)
    stream = SimpleNamespace(record_event=lambda: event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)

    def on_gpu(mask):
        def copy_to_host(_="cpu", non_blocking=False):
            device.waits += not non_blocking
            return mask

        return SimpleNamespace(device=device, cpu=copy_to_host, to=copy_to_host)

    downloads, good, bad = Downloads(), on_gpu(RIGHT.t()), on_gpu(RIGHT)
    with refused():
        downloads.add(bad)
    for mask in (good, good, bad, good):
        downloads.add(mask)
    assert device.waits == 2
    device.is_idle = True
    with pytest.raises(ValueError, match=r"an earlier call's input of shape \(3, 5\)"):
        downloads.add(good)
    with refused():
        downloads.add(bad)
