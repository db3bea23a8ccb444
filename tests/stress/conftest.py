import pytest

import seqlabel_fast as sf


@pytest.fixture(autouse=True)
def _needs_kernels():
    if sf.backend() in ("fallback", "reference"):
        pytest.skip("these sizes need the compiled kernels")
