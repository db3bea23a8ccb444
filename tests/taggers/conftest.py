import shutil
from functools import cache

import pytest

from seqlabel_fast import backend, use_backend
from tests.cli.conftest import seqlabel  # noqa: F401
from tests.taggers import sample


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the folder of a model trained on the whole sample. It is shared: do not change it."""

    @cache
    def folder(name):
        out = tmp_path_factory.mktemp(name)
        options = {"epochs": 10, "seed": 1} if name == "rnn" else {"epochs": 4}
        sample.train(out, sample.TRAIN, model=name, batch_size=None, **options)
        return out

    return folder


@pytest.fixture
def folder(trained, tmp_path):
    """A copy of a trained model."""
    return shutil.copytree(trained("crf"), tmp_path / "model")


@pytest.fixture(params=[backend(), "reference"])
def with_and_without_kernels(request):
    with use_backend(request.param):
        yield
