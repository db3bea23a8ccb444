"""Which backend runs, and how users learn of it."""

import io
from types import SimpleNamespace

import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast._ops import backends
from seqlabel_fast.cli._info import write_facts

from .heads import CALLS, Head, assert_as_eager, batch, total
from .processes import output_of, run_python

TWO_CALLS = """
    import warnings
    import torch
    import seqlabel_fast as sf

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        print(sf.backend())
        print(round(sf.cross_entropy(torch.zeros(1, 2), torch.tensor([0])).item(), 3))
        print(sf.CRF(2).decode(torch.tensor([[[0.0, 9.0]]])))
    for warning in caught:
        print(warning.message)
"""
WITHOUT_EXTENSION = """
    import sys
    sys.modules["_seqlabel_fast"] = None
"""


def test_without_kernels_the_fallback_runs_and_warns_once_how_to_get_them(tmp_path):
    *results, warning = output_of(WITHOUT_EXTENSION + TWO_CALLS, tmp_path)
    assert results == ["fallback", "0.693", "[[1]]"]
    assert "fallback" in warning
    assert "pip install" in warning


@pytest.mark.slow
@pytest.mark.parametrize("place", [-1, -2, -3], ids=["reference", "fallback", "slowest_kernels"])
def test_the_variable_forces_a_backend_without_a_warning(tmp_path, place):
    name = sf.available_backends()[place:][0]
    assert output_of(TWO_CALLS, tmp_path, SEQLABEL_FAST_BACKEND=name) == [name, "0.693", "[[1]]"]


@pytest.mark.slow
def test_an_unknown_name_in_the_variable_is_an_error_that_names_both(tmp_path):
    finished = run_python(TWO_CALLS, tmp_path, SEQLABEL_FAST_BACKEND="avx3")
    assert finished.returncode == 1
    assert "avx3" in finished.stderr.splitlines()[-1]
    assert "SEQLABEL_FAST_BACKEND" in finished.stderr.splitlines()[-1]


@pytest.mark.slow
def test_forcing_cuda_asks_no_card_at_import_and_raises_at_first_use(tmp_path):
    code = """
        import _seqlabel_fast as extension
        extension.cuda_backend = None
        extension.why_cuda_is_unavailable = lambda index: print("asked", index) or "no driver"
        import seqlabel_fast as sf
        print(sf.CRF(2))
        sf.backend("cuda:1")
    """
    finished = run_python(code, tmp_path, SEQLABEL_FAST_BACKEND="cuda")
    assert finished.stdout.splitlines() == ["CRF(num_tags=2)", "asked 1"]
    assert finished.stderr.splitlines()[-1].endswith("'cuda' on cuda:1: no driver")


def test_use_backend_nests_and_restores_after_an_error():
    before, best = sf.backend(), sf.available_backends()[0]
    with sf.use_backend("reference"):
        with pytest.raises(KeyError), sf.use_backend(best):
            raise KeyError(sf.backend())
        assert sf.backend() == "reference"
    assert sf.backend() == before


def test_an_unknown_backend_is_refused():
    before = sf.backend()
    with pytest.raises(ValueError, match="avx3"), sf.use_backend("avx3"):
        pass
    assert sf.backend() == before


def test_a_device_without_kernels_has_only_pure_pytorch():
    assert sf.available_backends("mps") == ["fallback", "reference"]
    assert sf.backend("mps") == "fallback"


@pytest.fixture
def on_the_card(monkeypatch):
    """A stand-in for a tensor there, with every earlier choice forgotten."""
    monkeypatch.setattr(backends, "_warned", set())
    monkeypatch.setattr(backends, "_chosen", {})
    monkeypatch.setattr(backends, "_offer", backends._offer.__wrapped__)
    return SimpleNamespace(is_cpu=False, device=torch.device("cuda", 7))


def test_the_builds_reason_for_no_cuda_reaches_the_warning_and_info(monkeypatch, on_the_card):
    monkeypatch.setattr(backends._extension, "why_cuda_is_unavailable", lambda _: "nvcc is old")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.warns(RuntimeWarning, match="on cuda:7.* because nvcc is old"):
        assert backends.kernels_for(on_the_card) is backends.FALLBACK
    write_facts(facts := io.StringIO())
    (line,) = (line for line in facts.getvalue().splitlines() if "nvcc is old" in line)
    assert line.startswith("CUDA backend   fallback (available: fallback, reference)")


def test_a_rocm_card_is_named_and_not_sent_to_cuda(monkeypatch, on_the_card):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    with pytest.warns(RuntimeWarning, match="ROCm") as caught:
        assert backends.kernels_for(on_the_card) is backends.FALLBACK
    assert "CUDA" not in str(caught[0].message)


def test_backward_works_after_the_backend_has_changed():
    head, inputs = Head(*CALLS), batch()
    loss = total(head(*inputs))
    with sf.use_backend("reference"):
        loss.backward()
    assert_as_eager({"emissions": inputs[0].grad})
