"""The registered operators keep their promises to the dispatcher."""

import pytest
import torch
from torch.testing._internal.optests import aot_autograd_check

from ..conformance.layouts import time_first, unchanged
from .operators import FORWARD, OPERATORS, examples_of, operator_named, recorded_calls

SCORES = {"logits", "emissions", "transitions", "start", "end"}
SCORES |= {f"other_{name}" for name in SCORES}
TAGS_FIRST = ["crf_viterbi", "crf_topk", "crf_score"]


def prepared(name, reorder=unchanged):
    for example in examples_of(name):
        for key in SCORES & example.keys():
            example[key] = reorder(example[key]).requires_grad_(name in FORWARD)
        yield tuple(example.values())


def opcheck(name, checks, reorder=unchanged):
    for arguments in prepared(name, reorder):
        outcomes = torch.library.opcheck(operator_named(name), arguments, test_utils=checks)
        assert outcomes == dict.fromkeys(checks, "SUCCESS")


def test_these_are_all_the_operators_and_a_dispatch_mode_sees_each():
    names = torch._C._dispatch_get_all_op_names()
    registered = {name.partition("::")[2] for name in names if name.startswith("seqlabel_fast::")}
    registered -= {"recurrence", "recurrence_backward"}  # a mode sees PyTorch's layers instead
    assert registered - {"checked_layout"} == set(OPERATORS) == recorded_calls().keys()


@pytest.mark.parametrize("name", OPERATORS)
def test_schema_autograd_and_fake_kernel(name):
    opcheck(name, ["test_schema", "test_autograd_registration", "test_faketensor"])


@pytest.mark.parametrize("name", OPERATORS)
def test_the_fake_kernel_predicts_dtypes_and_strides_for_time_first_halves(either_backend, name):
    opcheck(name, ["test_faketensor"], lambda tensor: time_first(tensor).bfloat16())


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OPERATORS if name not in TAGS_FIRST])
def test_tracing_with_dynamic_shapes(name):
    opcheck(name, ["test_aot_dispatch_dynamic"])


@pytest.mark.slow
@pytest.mark.parametrize("name", TAGS_FIRST)
def test_tracing_paths_with_dynamic_shapes(name):
    """The same check. It adds the outputs up in the first one's dtype, so the scores go first."""
    operator = operator_named(name)
    for arguments in prepared(name):
        aot_autograd_check(lambda *given: operator(*given)[::-1], arguments, {}, dynamic=True)
