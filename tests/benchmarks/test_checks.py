import sys
from argparse import Namespace

import pytest
import torch

from benchmarks.case import Case, Contender, WrongResultError
from benchmarks.kernels import contenders, suites
from benchmarks.kernels.checks import check_for
from benchmarks.kernels.contenders import OURS_ON_A_CORE, build
from benchmarks.kernels.inputs import BANDS, Problem, generate
from benchmarks.results import OURS

from . import runs

SHAPE = (3, 6, 5)


def measured(operation, *names, variant="plain", device="cpu"):
    entries = suites._race(Problem(operation, SHAPE, variant), names)
    return runs.measured(suites._case(Namespace(device=device), entries), device)


def leave_out_the_mask(monkeypatch, wrong_one):
    def built(name, operation, batch):
        mask = torch.ones_like(batch.mask) if name == wrong_one else batch.mask
        return contenders.build(name, operation, batch._replace(mask=mask))

    monkeypatch.setattr(suites, "build", built)


def test_every_variant_and_query_passes_its_check():
    small = runs.cases("--suite", "cliffs", "queries", "calls-kernels", "--shape", "3,6,5", "9,4")
    for case in small + runs.cases("--suite", "drop-in", "bands", "--quick"):
        assert [*runs.measured(case).figures] == [*case.contenders]


def test_the_crfs_calls_are_set_against_one_core_from_a_batch_of_eight(monkeypatch):
    monkeypatch.setattr(suites, "generate", lambda problem, _: generate(problem, "cpu"))
    chosen = runs.cases("--device=cuda", "--suite=core", "--shape", "7,3,4", "8,3,4", "8,4")
    rows = [*map(runs.measured, chosen)]
    assert len({row.title for row in rows}) == len(suites.QUERIES) - 1 + 2
    assert all(row.place == "(8, 3, 4)" and row.ratio(OURS_ON_A_CORE, OURS) for row in rows)


@pytest.mark.parametrize(
    ("operation", "peer"),
    [
        ("loss", "pytorch-crf"),
        ("decode", "pytorch-crf"),
        *(
            pytest.param(operation, peer, marks=pytest.mark.slow)
            for operation in ("loss", "viterbi")
            for peer in ("jax", "torch-struct")
        ),
    ],
)
def test_peers_solve_the_same_problem(operation, peer):
    row = measured(operation, peer)
    assert row.missing == {}
    assert row.figures[peer].error < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["numba", "hmmlearn"])  # librosa compiles for half a minute
def test_decoders_of_hidden_markov_models_find_our_paths(peer):
    for variant in BANDS:
        batch = generate(Problem("viterbi", (1, 60, 240), variant), "cpu")
        ours, theirs = (build(name, "viterbi", batch) for name in (OURS, peer))
        assert torch.equal(*ours.read(ours.call()), *theirs.read(theirs.call()))


@pytest.mark.parametrize("operation", ["loss", "viterbi"])
@pytest.mark.parametrize("variant", ["plain", "varying"])
@pytest.mark.parametrize(
    "peer", ["torch-loop", pytest.param("torch-struct", marks=pytest.mark.slow)]
)
def test_the_loops_and_the_scan_agree_with_us_on_both_kinds_of_transitions(
    operation, variant, peer
):
    row = measured(operation, OURS, peer, variant=variant)
    assert row.missing == {}
    assert max(figure.error for figure in row.figures.values()) < 1e-5


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("operation", ["loss", "viterbi"])
def test_graphs_replay_the_right_results(operation):
    row = measured(operation, "seqlabel_fast-graphed", "torch-graphed", device="cuda")
    assert row.missing == {}
    assert max(figure.error for figure in row.figures.values()) < 1e-4


@pytest.mark.parametrize("index", range(5))
@pytest.mark.parametrize("factor", [1.5, torch.nan])
def test_a_fault_in_the_loss_or_any_gradient_is_seen(index, factor):
    problem = Problem("loss", SHAPE)
    batch = generate(problem, "cpu")
    results = list(build(OURS, "loss", batch).call())
    results[index] = results[index] * factor
    assert not check_for(problem, batch)(results) < 0.2


def test_a_worse_path_is_seen():
    problem = Problem("viterbi", SHAPE)
    batch = generate(problem, "cpu")
    assert check_for(problem, batch)([batch.emissions.argmax(2)]) > 0.2


def test_a_wrong_result_of_ours_stops_the_run(monkeypatch):
    leave_out_the_mask(monkeypatch, OURS)
    with pytest.raises(WrongResultError, match="seqlabel_fast is off by"):
        measured("loss", OURS)


def test_a_wrong_peer_is_listed_and_not_timed(monkeypatch):
    leave_out_the_mask(monkeypatch, "pytorch-crf")
    row = measured("loss", OURS, "pytorch-crf")
    assert list(row.figures) == [OURS]
    assert "pytorch-crf is off by" in row.missing["pytorch-crf"]


@pytest.mark.parametrize("theirs", [1.01, torch.nan])
def test_contenders_without_a_check_must_agree_even_if_one_is_a_peer(theirs):
    def giving(value):
        return lambda: Contender(lambda: [torch.zeros(2), torch.tensor([0.5, value])])

    assert runs.measured(Case("", "", {OURS: giving(1), "peer": giving(1)}, ["peer"])).leads()
    with pytest.raises(WrongResultError, match="peer is off by"):
        runs.measured(Case("", "", {OURS: giving(1), "peer": giving(theirs)}, ["peer"]))


def test_an_absent_peer_is_listed(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.delitem(sys.modules, "benchmarks.kernels.contenders.jax_scan", raising=False)
    assert measured("loss", OURS, "jax").missing == {"jax": "not installed: jax"}
