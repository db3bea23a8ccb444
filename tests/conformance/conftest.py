import pytest
import torch

import seqlabel_fast as sf

pytest.register_assert_rewrite(
    *(f"{__package__}.{name}" for name in ("accuracy", "errors", "rows"))
)


def pytest_itemcollected(item):
    """These queries take little code of their own, so the sweeps over sizes and inputs can wait."""
    query = item.callspec.params.get("query") if hasattr(item, "callspec") else None
    is_quick = item.path.stem in ("test_definitions", "test_module", "test_varying")
    if query == "reverse_kl_divergence" or (query in ("score", "kl_divergence") and not is_quick):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _poison_fresh_memory():
    """In this mode `torch.empty` holds NaN, so an entry that a kernel never writes shows."""
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode("default")


@pytest.fixture
def checked_tags():
    sf.set_check_tags(True)
    yield
    sf.set_check_tags(False)
