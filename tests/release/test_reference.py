"""The references are made from `functional`, yet must behave as functions of their own."""

import pytest

from ..integration.processes import output_of

pytestmark = pytest.mark.slow


def test_they_compile_one_after_another_with_no_eager_call_first(tmp_path):
    code = """
        import torch
        from seqlabel_fast import reference
        torch._dynamo.config.recompile_limit = 1
        for function in (reference.crf_entropy, reference.crf_log_partition):
            compiled = torch.compile(function, fullgraph=True, backend="eager")
            print(round(compiled(torch.zeros(1, 1, 2), torch.zeros(2, 2)).item(), 3))
    """
    assert output_of(code, tmp_path) == ["0.693", "0.693"]
