"""A CRF that is time-first only by default refuses input that may be batch-first."""

import copy
import pickle
from collections import deque
from types import SimpleNamespace

import pytest
import torch
import torchcrf
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

import seqlabel_fast as sf
from seqlabel_fast._chain import layout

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


@pytest.fixture
def waits(monkeypatch):
    """The host's tensors pass for a GPU's. This grows whenever one is waited for."""
    found, download = [], torch.Tensor.cpu
    monkeypatch.setattr(layout, "_is_on_a_gpu", lambda _: True)
    monkeypatch.setattr(layout, "_has_seen_a_gpu", False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(layout, "_downloads", deque())
    stream = SimpleNamespace(record_event=lambda: SimpleNamespace(query=lambda: True))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda x: found.append(x) or download(x))
    return found


def test_a_gpu_is_waited_for_until_a_call_has_passed_and_by_decode(waits):
    crf = sf.CRF(4)
    for _ in range(2):
        with refused():
            call(crf, RIGHT)
    call(crf, RIGHT.t())
    waits.clear()
    call(crf, RIGHT.t())
    assert not waits
    with refused():
        call(crf, RIGHT, "decode")


def test_after_that_a_wrong_mask_is_refused_as_soon_as_its_copy_has_arrived(waits):
    crf = sf.CRF(4)
    call(crf, RIGHT.t())
    waits.clear()
    call(crf, RIGHT)
    with pytest.raises(ValueError, match=r"shape \(3, 5\).*an earlier call's"):
        call(crf, RIGHT.t())
    assert not waits
    with refused():
        call(crf, RIGHT)


@pytest.mark.not_on("reference", "fallback")
@pytest.mark.parametrize("name", ["forward", "ignored tags", "marginals"])
def test_in_a_captured_graph_the_wrong_call_gives_nan(backend, waits, monkeypatch, name):
    crf, stated = sf.CRF(4).to(backend.device), sf.CRF(4, batch_first=False).to(backend.device)
    stated.load_state_dict(crf.state_dict())
    emissions = torch.randn(3, 5, 4, device=backend.device)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    for padding, mask in MASKS.items():
        inputs = emissions, mask.to(backend.device)
        if padding in SAME_BOTH_WAYS:
            assert torch.equal(CALLS[name](crf, *inputs), CALLS[name](stated, *inputs))
        else:
            assert CALLS[name](crf, *inputs).isnan().all()
    holes = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [1, 0, 1, 0, 0]]).bool()
    inputs = emissions, holes.to(backend.device)
    assert torch.equal(CALLS[name](crf, *inputs), CALLS[name](stated, *inputs))
    assert not waits


def test_a_transform_inside_a_compiled_graph_gives_nan():
    torch.compiler.reset()
    crf, square = sf.CRF(4), RIGHT[:2, 1:4]
    mapped = torch.vmap(lambda mask: call(crf, mask))
    good, bad = torch.compile(mapped, fullgraph=True, backend="eager")(
        torch.stack([square.flip(0), square])
    )
    torch.testing.assert_close(good, call(crf, square.flip(0)))
    assert bad.isnan()


def test_a_graph_for_another_device_holds_the_verdict_and_no_operator_that_waits():
    crf, emissions = sf.CRF(4).to("meta"), torch.empty(3, 5, 4, device="meta")
    code = make_fx(lambda mask: CALLS["forward"](crf, emissions, mask))(RIGHT.to("meta")).code
    assert "aten.masked_fill" in code
    assert "checked_layout" not in code


def test_a_compiled_call_may_have_neither_mask_nor_tags():
    crf, emissions = sf.CRF(4), torch.randn(3, 5, 4)
    compiled = torch.compile(crf.log_partition, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(emissions), crf.log_partition(emissions))
