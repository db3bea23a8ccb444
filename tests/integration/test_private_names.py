"""A later PyTorch that has dropped one of its private names costs speed, and nothing else."""

import ctypes
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from seqlabel_fast import _torch
from seqlabel_fast._ops import backends

from .private_names import Gone
from .processes import output_of

SOURCE = Path(_torch.__file__).read_text(encoding="utf-8")
LOOKED_UP = [
    *(f"torch.{name}" for name in re.findall(r'= _(?:private|holder)\("(.*?)"', SOURCE)),
    *(f"torch.DispatchKey.{key}" for key in _torch._TRANSFORM_KEYS),
    "torch.Tensor.__dlpack_c_exchange_api__",
]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    names = ["", *LOOKED_UP]
    output_of(f"from {__package__}.private_names import main; main({names}, 'found')", folder)
    return pickle.loads((folder / "found").read_bytes())


@pytest.mark.slow
def test_without_any_one_name_the_results_stay_and_a_warning_says_why(outcomes, subtests):
    expected, warned = outcomes[""]
    assert (len(expected), warned) == (10, [])
    for name in LOOKED_UP:
        with subtests.test(name):
            found, warned = outcomes[name]
            assert isinstance(found, dict), found
            torch.testing.assert_close(found, expected)
            assert "Upgrade seqlabel_fast" in warned[0]


def test_this_pytorch_has_every_name():
    assert _torch._missing == []


def test_no_name_is_imported_or_used_but_through_the_lookup():
    """Each of these has its own way round, and its own test."""
    used = re.findall(r"\btorch[\w.]*\._[\w.]+|from torch.* import [(_]", SOURCE)
    assert set(used) == {
        "torch.__version__",
        "torch._C.__file__",
        "torch._C._dynamo.eval_frame",
        "torch._higher_order_ops.scan",
    }


@pytest.mark.parametrize("name", ["torch_parallel_for", "torch_get_num_threads"])
def test_without_a_c_function_the_extension_is_set_aside(monkeypatch, name):
    class Renamed(ctypes.CDLL):
        def __getattr__(self, asked):
            return self[asked.replace(name, f"{name}_2")]

    monkeypatch.setattr(ctypes, "CDLL", Renamed)
    extension, reason = backends._load_extension()
    assert extension is None
    assert re.search(f"{name}.*Upgrade seqlabel_fast", reason)


def test_without_the_library_the_extension_is_set_aside(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert _torch.library_file() == "torch_cpu.dll"  # with no folder, which conda-forge changes
    extension, reason = backends._load_extension()
    assert extension is None
    assert "torch_cpu.dll" in reason


@pytest.mark.parametrize(("title", "major"), [(b"dlpack_exchange_api", 2), (b"other_api", 1)])
def test_with_an_exchange_table_of_another_kind_the_extension_is_set_aside(
    monkeypatch, title, major
):
    table = (ctypes.c_uint32 * 32)(major, *[1] * 31)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = signature(("PyCapsule_New", ctypes.pythonapi))(table, title, None)
    monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", capsule)
    extension, reason = backends._load_extension()
    assert extension is None
    assert "Upgrade seqlabel_fast" in reason


@pytest.mark.parametrize("name", ["_flat_weights", "_parameters", "_update_flat_weights"])
def test_recurrent_weights_need_no_private_attribute(name):
    layer = torch.nn.LSTM(2, 3, num_layers=2, bidirectional=True, proj_size=1)
    attributes = {"all_weights": layer.all_weights, **vars(layer), "_flat_weights": []}
    attributes["_update_flat_weights"] = None
    del attributes[name]
    found = _torch.recurrent_weights(SimpleNamespace(**attributes))
    assert list(map(id, found)) == list(map(id, layer._flat_weights))


def test_a_node_needs_no_private_class_for_its_backward_pass():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, upstream: 2 * upstream)

    kept, Double._backward_cls = Double._backward_cls, Gone()
    apply = _torch.direct_apply(Double)
    Double._backward_cls = kept
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(apply(x), x)[0] == 2


def test_without_scan_only_the_export_to_onnx_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._higher_order_ops.scan", None)
    with pytest.raises(RuntimeError, match=r"ONNX\. Upgrade seqlabel_fast"):
        _torch.scan()
