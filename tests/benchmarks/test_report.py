import pytest

from benchmarks import report, tables
from benchmarks.__main__ import main
from benchmarks.results import OURS, Figure, Row, Run, Target
from benchmarks.tables import TIMES

CRF, JAX = Target("Against pytorch-crf", 80, "pytorch-crf"), Target("Against JAX", 1, "jax")
MEAN = Target("Against JAX", 3, "jax", of_mean=True)


def row(place, values, *targets, title="Loss", unit="seconds", threads=1, missing=None):
    figures = {label: Figure(value) for label, value in values.items()}
    labels = [*values, *(missing or {})]
    peers = [label for label in labels if not label.startswith(OURS)]
    return Row(
        "peers", title, place, threads, unit, labels, peers, [*targets], figures, missing or {}
    )


def run_of(*rows):
    environment = {
        "date": "2000-01-01",
        "commit": "abc",
        "system": "Linux x86_64",
        "processor": "Chip",
        "cores": 2,
        "gpu": None,
        "backend": "avx512",
        "versions": {"jax": None},
    }
    return Run("python -m benchmarks", False, environment, {"peers": "The peers."}, list(rows))


def page(*rows):
    run = run_of(*rows)
    return (report.verdict(run) + report.page(run)).replace(TIMES, "x")


@pytest.fixture
def run():
    absent, unmet = {"jax": "not installed: jax"}, Target("Viterbi", 1, "jax")
    return run_of(
        row("(8, 9, 200)", {OURS: 0.002, "pytorch-crf": 0.2, "jax": 0.016}, CRF, JAX, MEAN),
        row("(1, 2, 3)", {OURS: 0.002, "pytorch-crf": 0.1, "jax": 0.001}, CRF, JAX, MEAN),
        row("(1, 2, 3)", {OURS: 0.002}, unmet, title="Viterbi", missing=absent),
    )


def test_misses_wins_and_absent_peers_are_spelt_out(run):
    text = page(*run.rows)
    assert "| ≥ 80x | 50x to 100x | **missed** in 1 of 2: 50x at (1, 2, 3) |" in text
    assert "| Loss | (1, 2, 3) | jax | 2.00x |" in text
    assert "| Viterbi | ≥ 1x |  | not measured |" in text
    assert "- jax: not installed" in text


def test_a_mean_is_geometric_and_the_peer_has_its_best_time_on_fewer_threads(run):
    run.rows.append(row("(8, 9, 200)", {OURS: 0.001, "jax": 0.5}, MEAN, threads=2))
    assert report.figures_by_target(run)[MEAN] == pytest.approx({"1 thread": 2, "2 threads": 16})


def test_a_target_may_be_for_large_jobs_only():
    target = Target("Threads", 1.7, "one", "two", least=1e-3)
    rows = [row(str(x), {"one": x, "two": 0.002}, target) for x in (0.003, 0.0009)]
    assert report.figures_by_target(run_of(*rows)) == {target: {"0.003": 1.5}}


def test_a_cost_misses_from_above_and_says_which_call_it_was():
    target = Target("Cost", 1 / 3, "query", OURS, at_most=True)
    rows = [row("here", {OURS: 4, "query": x}, target, title=f"Call {x}") for x in (1, 2)]
    assert "| ≤ 0.333x | 0.5x to 0.25x | **missed** in 1 of 2: 0.5x at Call 2, here |" in page(
        *rows
    )


def test_memory_too_small_to_measure_gives_no_ratio():
    text = page(row("(1, 2, 3)", {OURS: 8192, "pytorch-crf": 0}, unit="bytes"))
    assert "| (1, 2, 3) | under 64.0 kB | under 64.0 kB |" in text
    assert "Where a peer wins" not in text


def test_rates_and_scores_are_shown_as_such():
    assert "| 1,000 tokens/s | **4.00x** (250 tokens/s) |" in page(
        row("", {OURS: 0.001, "usual": 0.004}, unit="tokens")
    )
    assert "| 93.76 | 0 |" in page(row("", {"F1": 93.761, "errors": 0}, unit="number"))


def test_a_graphed_peer_meets_our_graphed_call():
    graphed = row("", {OURS: 9, f"{OURS}-graphed": 1, "torch-graphed": 6, "jax": 18})
    assert graphed.leads() == {"torch-graphed": 6, "jax": 2}


def test_a_near_miss_is_not_rounded_into_a_hit():
    assert "| 79.9x |" in page(row("", {OURS: 1, "pytorch-crf": 79.99}, CRF))
    assert "| 1.31x |" in page(row("", {OURS: 1, "x": 1.3001}, Target("", 1.3, "x", at_most=True)))


def test_a_saved_run_loads_unchanged(run, tmp_path):
    report.save(run, tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run


@pytest.mark.slow
def test_page_and_chart_are_redone_from_the_json(run, tmp_path):
    (tmp_path / "my run.json").write_text(run.to_json())
    main(["--report", str(tmp_path / "my run.json")])
    assert (tmp_path / "my run.md").read_text("utf-8") == report.page(run, "my run.png")
    assert (tmp_path / "my run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("content", ["", "[]", '{"rows": []}'])
def test_other_files_are_refused_by_name(content, tmp_path, capsys):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(SystemExit):
        main(["--report", str(tmp_path / "other.json")])
    assert "other.json" in capsys.readouterr().err
    assert (tmp_path / "other.json").read_text() == content


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(4.567e-8, "0.0457 µs"), (2.5e-5, "25.0 µs"), (9.999e-4, "1.00 ms"), (1234, "1,230 s")],
)
def test_durations_have_three_digits(seconds, text):
    assert tables.duration(seconds) == text


def test_outside_text_cannot_break_a_table():
    assert tables.escape("a|b\n<i>*") == r"a\|b \<i\>\*"
