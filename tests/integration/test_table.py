"""The table of what runs where is the manual's, and says what happens."""

import re
from pathlib import Path

import pytest

import seqlabel_fast as sf
from seqlabel_fast._chain import reference
from seqlabel_fast._ops.table import ALL, FORWARD, NONE, TABLE

from ..conformance.problems import seeded
from ..conformance.queries import ask, differentiate
from ..conformance.test_derivatives import gradients_of_examples, second_derivatives
from ..conformance.test_varying import varying

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "api.md"
# The query that takes each row. The expectation is tested as the second derivatives, and
# spans reach the reference only where the conditionals do.
QUERIES = {row.removeprefix("crf_"): row for row in TABLE if row.startswith("crf_")}
QUERIES["span_probability"] = QUERIES.pop("conditionals")
del QUERIES["expectation"], QUERIES["spans"]


def test_the_manual_has_a_true_copy():
    section = MANUAL.read_text(encoding="utf-8").partition("### What runs where")[2].split("\n#")[0]
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| (.+) \|$", section, re.MULTILINE)
    assert rows == [(name, " | ".join(cell.value for cell in row)) for name, row in TABLE.items()]


@pytest.fixture
def references(monkeypatch):
    """Grows whenever the reference runs."""
    calls, plain = [], reference.lattice_of
    monkeypatch.setattr(reference, "lattice_of", lambda *x: calls.append(x) or plain(*x))
    return calls


@pytest.mark.not_on("reference")
@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.parametrize("varies", [False, True])
def test_the_reference_runs_just_where_the_table_says(backend, references, name, varies):
    problem, row = seeded(2, 3, 4), TABLE[QUERIES[name]]
    serves = row.cpu if backend.raises_on_bad_tags else row.cuda
    serves = row.fallback if backend.name == "fallback" else serves
    problem = (varying(problem) if varies else problem).to(backend.device)
    ask(name, problem)
    assert bool(references) == (serves is not ALL if varies else serves is NONE)
    differentiate(name, problem)
    assert bool(references) == (serves is not ALL if varies else serves in (FORWARD, NONE))


@pytest.mark.not_on("reference", "fallback")
@pytest.mark.parametrize("query", ["loss", "partial_loss", "log_partition", "score", "viterbi"])
@pytest.mark.parametrize("varies", [False, True])
def test_second_derivatives_need_no_reference(backend, references, query, varies):
    problem = seeded(2, 3, 4).but(reduction="token_mean")
    second_derivatives(query, (varying(problem) if varies else problem).to(backend.device))
    assert not references


@pytest.mark.not_on("reference", "fallback")
@pytest.mark.parametrize("query", [name for name in QUERIES if name != "sample"])
def test_in_float32_no_double_backward_needs_the_reference(backend, references, query):
    second_derivatives(query, seeded(2, 3, 4).but(reduction="token_mean").to(backend.device))
    assert not references


@pytest.mark.not_on("reference", "fallback")
@pytest.mark.parametrize("query", [name for name in QUERIES if name != "sample"])
def test_per_example_gradients_need_no_reference(backend, references, query):
    problem = seeded(4, 3, 4).but(reduction="token_mean").to(backend.device)
    gradients_of_examples(query, problem, sf.functional, by_vmap=True)
    assert not references
