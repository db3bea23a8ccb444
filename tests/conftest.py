"""Fixtures and options for every test folder.

torch is imported only for the tests whose fixtures need it, so that the others can do without.
"""

import importlib
import os
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

EXTENSION = "_seqlabel_fast"
NO_SKIPS_IN_CI = "only tests marked `gpu` may skip in CI: {}"
# The fallback has no code of its own for these queries.
LEFT_TO_THE_REFERENCE = ("weighted_loss", "partial_loss", "entropy", "topk", "sample")
LEFT_TO_THE_REFERENCE += ("score", "kl_divergence", "reverse_kl_divergence")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    # `backend` holds nothing that one example could leave behind for the next.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Backend:
    """What a test must know of the backend that it runs on."""

    name: str

    @property
    def device(self):
        return "cuda" if self.name == "cuda" else "cpu"

    @property
    def raises_on_bad_tags(self):
        """The CUDA code cannot raise without waiting, and gives NaN instead."""
        return self.name not in ("cuda", "emulated")

    def size(self, usual, **exceptions):
        """A size or count, smaller on the backends named: `size(4000, emulated=200)`."""
        return exceptions.get(self.name, usual)


def pytest_addoption(parser):
    parser.addoption(
        "--extension",
        metavar="DIR",
        type=Path,
        help=f"test the build of {EXTENSION} in DIR, such as a sanitised or emulated one",
    )
    parser.addoption(
        "--backend",
        metavar="NAME",
        action="append",
        help="run on this backend; repeat for several (default: all that this machine can run)",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "not_on(*names): deselected on these backends, where it is too slow or moot"
    )
    if folder := config.getoption("--extension"):
        load_extension(str(folder.resolve()))


def load_extension(folder):
    if PathFinder.find_spec(EXTENSION, [folder]) is None:
        raise pytest.UsageError(f"expected a build of {EXTENSION} in {folder}, found none")
    sys.path.insert(0, folder)
    # Import it now: collection puts the checkout, which may hold another build, first on the path.
    importlib.import_module(EXTENSION)


def usable_backends():
    import torch

    import seqlabel_fast as sf

    has_cuda = torch.cuda.is_available() and "cuda" in sf.available_backends("cuda")
    return [*sf.available_backends(), *(["cuda"] if has_cuda else [])]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("--backend") or usable_backends()
        marks = {"cuda": pytest.mark.gpu, "fallback": pytest.mark.slow}
        cases = [pytest.param(name, marks=marks.get(name, ())) for name in names]
        metafunc.parametrize("backend", cases, indirect=True)


def is_ruled_out(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    name = parameters.get("backend")
    if name == "fallback" and parameters.get("query") in LEFT_TO_THE_REFERENCE:
        return True
    return any(name in mark.args for mark in item.iter_markers("not_on"))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if is_ruled_out(item)])
    items[:] = [item for item in items if not is_ruled_out(item)]


def fail_a_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = NO_SKIPS_IN_CI.format(reason)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else fail_a_skip_in_ci(report)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))


@pytest.fixture
def backend(request):
    """Runs the test once on each backend, with that backend forced."""
    import seqlabel_fast as sf

    with sf.use_backend(request.param):
        yield Backend(request.param)


@pytest.fixture(params=[1, 2], ids=["one_thread", "two_threads"])
def threads(request):
    """Runs the test with torch on one thread, and on two."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def process_group():
    """A group of one that has no threads. The tests with gloo have processes of their own.

    A DDP wrapper that outlives its group waits for gloo's threads as it is freed, holding the GIL,
    which one of them may still need. That stops the process for good.
    """
    from torch import distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.fixture(scope="session")
def shared_data():
    """The folder that holds `corpora/` and `scoring/`."""
    folder = os.environ.get("SEQLABEL_DATA")
    if not folder:
        pytest.skip("set SEQLABEL_DATA to a folder with corpora/ and scoring/")
    return Path(folder)
