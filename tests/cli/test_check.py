"""`seqlabel check` passes the kernels as they are, and fails each one once it is broken."""

from collections import defaultdict

import _seqlabel_fast as extension
import numpy as np
import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast import _check
from seqlabel_fast._check import comparisons_for, judge, races_for

CPU = torch.device("cpu")
COMPARISONS = {comparison.name: comparison for comparison in comparisons_for(CPU)}
ONLY_CHECKS = ("check_chain", "is_right_padded")
ONLY_ON_CUDA = ("rescale_sequences", "cross_entropy_early", "cross_entropy_early_backward")
LEFT_OUT = (*ONLY_CHECKS, *ONLY_ON_CUDA)
KERNELS = [
    name
    for name, member in vars(extension.Kernels).items()
    if callable(member) and not name.startswith("_") and name not in LEFT_OUT
]


def first_input_of(name):
    return COMPARISONS[name]._replace(cases=COMPARISONS[name].cases[:1])


def replace_kernel(patch, name, wrapper):
    kernel = getattr(extension.Kernels, name)
    patch.setattr(extension.Kernels, name, lambda *a, **k: wrapper(kernel, *a, **k))


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value.data
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def slightly_wrong(kernel, *arguments, **keywords):
    """Spoils whatever the kernel writes: numbers by a thousandth, and tags by their order."""
    tensors = list(tensors_in([*arguments, *keywords.values()]))
    before = [tensor.clone() for tensor in tensors]
    result = kernel(*arguments, **keywords)
    for tensor, old in zip(tensors, before, strict=True):
        if not torch.equal(tensor, old):
            tensor.copy_(tensor * 1.001 if tensor.is_floating_point() else tensor.flip(-1))
    if isinstance(result, np.ndarray):
        return result[::-1].copy()
    if isinstance(result, tuple):  # of the taggers' arrays
        first = result[0] * 1.001 if result[0].dtype == np.float32 else result[0]
        return first, result[1][::-1].copy(), *result[2:]
    return [path[::-1] for path in result] if isinstance(result, list) else result


@pytest.fixture(scope="module")
def users():
    """The comparisons whose first input reaches each kernel."""
    found = defaultdict(set)

    def noting(name, user):
        return lambda kernel, *a, **k: found[name].add(user) or kernel(*a, **k)

    for user in COMPARISONS:
        with pytest.MonkeyPatch.context() as patch:
            for name in KERNELS:
                replace_kernel(patch, name, noting(name, user))
            assert judge(first_input_of(user), CPU).faults == []
    return found


@pytest.fixture
def brief(monkeypatch):
    """One comparison and two races, all tiny."""
    races = [race._replace(shape=(2, 3, 4)) for race in races_for(CPU)[:2]]
    races[1] = races[1]._replace(theirs="no_such_peer.CRF")
    monkeypatch.setattr(_check, "comparisons_for", lambda _: [first_input_of("CRF loss")])
    monkeypatch.setattr(_check, "races_for", lambda _: races)


@pytest.fixture
def _filled_memory():
    """Else an output may reuse memory that holds the same result, and seem unwritten."""
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode("default")


@pytest.mark.usefixtures("_filled_memory")
@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_is_found_out_when_it_is_slightly_wrong(users, monkeypatch, name):
    assert not any(judge(first_input_of(user), CPU).faults for user in users[name])
    replace_kernel(monkeypatch, name, slightly_wrong)
    assert any(judge(first_input_of(user), CPU).faults for user in sorted(users[name]))


@pytest.mark.usefixtures("brief")
def test_the_report_names_the_set_up_and_times_the_peers_that_are_there(seqlabel):
    status, out, err = seqlabel("check")
    assert (status, err) == (0, "")
    assert f"torch          {torch.__version__}" in out
    assert f"Checking the {sf.backend()} kernels on cpu" in out
    rows = [line.strip("| ").split("|") for line in out.splitlines() if line.startswith("| CRF")]
    result, lead, no_lead = (row[-1].strip() for row in rows)
    assert (result, no_lead) == ("ok", "absent")
    assert float(lead) > 0


def raising(*_, **__):
    raise RuntimeError("an illegal memory access\nand a backtrace")


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    ("wrapper", "fault"),
    [(slightly_wrong, "off by 1.0e-03"), (raising, "RuntimeError: an illegal memory access")],
)
def test_a_broken_kernel_fails_the_command_and_is_named(seqlabel, monkeypatch, wrapper, fault):
    replace_kernel(monkeypatch, "crf_loss", wrapper)
    status, out, err = seqlabel("check")
    assert status == 1
    assert "MISMATCH" in out
    assert f"- CRF loss at (5, 40, 9) float32: {fault}\n" in out
    assert "wrong results" in err


def test_pure_pytorch_does_not_pass_for_the_kernels(seqlabel):
    with sf.use_backend("reference"):
        status, _, err = seqlabel("check")
    assert status == 1
    assert "no kernels to check on cpu" in err


def test_a_device_that_is_not_there_is_refused(seqlabel):
    status, _, err = seqlabel("check", "--device", "cuda:99")
    assert status == 1
    assert "cannot check the device 'cuda:99': this machine has cpu" in err
