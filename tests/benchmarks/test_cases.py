import pytest
import torch

import seqlabel_fast as sf
from benchmarks.kernels.inputs import Problem, bio_labels, generate
from benchmarks.limits import PEAK
from benchmarks.results import OURS
from benchmarks.suites import SUITES, USUAL, named

from .runs import cases


def test_filters_choose_suite_operation_shape_and_peer():
    chosen = cases("--suite=peers", "--shape", "2,3,4", "5,6", "--peer=jax", "--threads=1")
    assert [(case.place, [*case.contenders]) for case in chosen] == [
        ("(2, 3, 4)", [OURS, "jax", PEAK]),
        ("(2, 3, 4)", [OURS]),
        ("(2, 3, 4)", [OURS, "jax"]),
        ("(5, 6)", [OURS, "copy"]),
    ]


def test_a_group_stands_for_its_suites():
    assert named([]) == [*USUAL]
    assert named(["recurrent"]) == [name for name in SUITES if name.startswith("recurrent-")]
    assert named(["recurrent-gru", "drop-in"]) == ["drop-in", "recurrent-gru"]


def test_a_gpu_adds_large_batches_and_graphs(monkeypatch):
    monkeypatch.setattr(sf, "backend", lambda device: device)
    chosen = cases("--device=cuda", "--suite=peers", "--operation=loss")
    assert {"(32, 128, 128)", "(256, 128, 128)"} < {case.place for case in chosen}
    assert all({f"{OURS}-graphed", "torch-graphed"} < {*case.contenders} for case in chosen)


@pytest.mark.parametrize("device", ["cpu", "cuda", "fallback"])
def test_a_target_names_two_contenders_of_its_case(device, monkeypatch):
    monkeypatch.setattr(sf, "backend", lambda _: "avx2" if device == "cpu" else device)
    suites = [name for name in named([*USUAL, "recurrent"]) if name != "calls-text"]
    chosen = cases(f"--device={'cuda' if device == 'cuda' else 'cpu'}", "--suite", *suites)
    pairs = [({x.label, x.base}, {*case.contenders}) for case in chosen for x in case.targets]
    assert pairs
    assert all(len(labels) == 2 and labels <= contenders for labels, contenders in pairs)


def test_growth_multiplies_one_size_at_a_time():
    time, memory = cases("--suite=growth", "--operation=loss", "--shape=2,3,4")
    shapes = [build().call()[1].shape for build in time.contenders.values()]
    assert shapes == [(2, 3, 4), (20, 3, 4), (2, 30, 4), (2, 3, 40)]
    assert (time.unit, memory.unit) == ("seconds", "bytes")


def test_the_limits_count_real_tokens(monkeypatch):
    monkeypatch.setattr("benchmarks.limits._peak", lambda *_: 1e11)
    loss, _, _, rows = cases("--suite=peers", "--shape", "8,9,200", "100,3", "--threads=1")
    tokens = generate(Problem("loss", (8, 9, 200)), "cpu").mask.sum().item()
    assert loss.contenders[PEAK]().value == pytest.approx(3 * 200**2 * tokens / 1e11)
    assert rows.contenders["copy"]().count == 200 / (75 + 75 + 100)


def test_the_memory_bound_rounds_tags_up_to_a_vector(monkeypatch):
    monkeypatch.setattr(sf, "backend", lambda _: "avx512")
    case, _ = cases("--suite=memory", "--operation=loss", "--shape=10,100,17")
    assert case.contenders["our bound"]().value == 4 * (4 * 10 * 100 * 32 + 8 * 32**2) + 64_000


def test_holes_move_the_tokens_of_the_plain_batch():
    plain, holes = (generate(Problem("loss", (50, 20, 5), v), "cpu") for v in ("plain", "holes"))
    lengths = plain.mask.sum(1)
    assert (lengths.min(), lengths.max()) == (10, 20)
    assert torch.equal(holes.mask.sum(1), lengths)
    assert (holes.mask[:, 1:] > holes.mask[:, :-1]).any()


@pytest.mark.parametrize("num_tags", [2, 5, 8])
def test_gold_tags_use_every_label_and_obey_bio(num_tags):
    batch = generate(Problem("loss", (50, 20, num_tags), "constraints"), "cpu")
    assert batch.tags.unique().tolist() == list(range(num_tags))
    assert sf.Constraints.from_labels(bio_labels(num_tags)).violations(batch.tags) == []


def test_a_quarter_of_the_rows_are_ignored():
    assert generate(Problem("cross-entropy", (100, 3)), "cpu").mask.sum() == 75
