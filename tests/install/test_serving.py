"""The install with no PyTorch and the Spark recipe, as docs/serving.md prints them."""

import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from seqlabel_fast.taggers import Tagger

from .environment import Environment

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
MODEL = ROOT / "tests" / "taggers" / "stored" / "format-3-crf"
TEXTS = (ROOT / "examples" / "sample" / "train.txt").read_text(encoding="utf-8").split("\n\n")[:8]
TEXTS = [" ".join(line.split()[0] for line in text.splitlines()) for text in TEXTS]
# One process on the loopback address, with no web page.
LOCAL_SPARK = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "localhost",
    "PYSPARK_SUBMIT_ARGS": "--master local[1] --conf spark.ui.enabled=false pyspark-shell",
}


@pytest.fixture(scope="module")
def serving(pytestconfig, tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("serving")
    environment = Environment.create(folder, pytestconfig.getoption("--python"))
    environment.install("--no-deps", wheel)
    environment.install(*re.search(r"^pip install (\w.*)", PAGE, re.MULTILINE)[1].split())
    shutil.copytree(MODEL, folder / "model")
    yield environment
    shutil.rmtree(folder)


def entities_of(texts):
    found = [x.to_dict(digits=4)["entities"] for x in Tagger.load(MODEL).annotate(texts)]
    assert any(found)
    return [[pytest.approx(entity, abs=2e-4) for entity in entities] for entities in found]


def test_a_tagger_runs_where_there_is_no_pytorch(serving):
    assert "torch          none" in serving.run("seqlabel", "info")
    (serving.folder / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    lines = serving.run("seqlabel", "annotate", "model", "texts.txt").splitlines()
    assert [json.loads(line)["entities"] for line in lines] == entities_of(TEXTS)
    assert "B-" in serving.run("seqlabel", "tag", "model", "texts.txt")


@pytest.mark.slow
def test_the_spark_recipe_annotates_a_parquet_data_set(serving):
    serving.install("pyspark", "pandas", "pyarrow")
    folder, texts = serving.folder, [*TEXTS, None, "", "\U0001f600 " + TEXTS[0]]
    table = pa.table({"id": range(len(texts)), "text": texts})
    parquet.write_to_dataset(table, folder / "texts", max_rows_per_file=4, row_group_size=4)
    (folder / "recipe.py").write_text(re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1])
    serving.run("python", "recipe.py", PYSPARK_PYTHON=folder / ".venv/bin/python", **LOCAL_SPARK)
    result = parquet.read_table(folder / "annotated").sort_by("id").to_pydict()
    assert (result["text"], result["entities"]) == (texts, entities_of(texts))
