"""The commands as users run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import seqlabel_fast as sf
from benchmarks import worker
from benchmarks.__main__ import main
from benchmarks.case import Case
from benchmarks.results import Figure, Run

from .runs import run_here

ROOT = Path(__file__).parents[2]


def python(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=ROOT, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shape 32", "expected B,T,K or N,K"),
        ("--shape 4,0,9", "expected B,T,K or N,K"),
        ("--threads 0", "expected 1 to"),
        ("--operation loss --shape 64,9", "no case passes these filters"),
        ("train.txt", "only taggers and annotate suites take a training file"),
        ("--suite=taggers --dev dev.txt", "need a training file"),
        ("--suite=taggers absent.txt", "absent.txt"),
        ("--suite=raw-text", "need --model and --test"),
    ],
)
def test_bad_options_are_explained(arguments, message, capsys, tmp_path):
    with pytest.raises(SystemExit):
        run_here(*arguments.split(), "--out", tmp_path)
    assert message in capsys.readouterr().err


def test_each_case_is_on_disk_before_the_next_and_only_a_whole_run_takes_the_name(
    tmp_path, monkeypatch
):
    stem = f"cliffs-{sf.backend()}"

    def suite(options):
        for count, place in enumerate(["first", "second"], 1):
            yield Case("Call", place, {"plain": lambda: Figure(1.0)})
            assert len(Run.load(tmp_path / f"{stem}-partial.json").rows) == count
            assert place in (tmp_path / f"{stem}-partial.md").read_text("utf-8")

    monkeypatch.setattr(worker, "_function_of", lambda _: suite)
    monkeypatch.setattr("benchmarks.report.find_spec", lambda _: None)  # no chart
    for options, name in (["--quick"], f"{stem}-partial"), ([], stem):
        run_here(*options, "--suite=cliffs", "--out", tmp_path)
        assert {path.name for path in tmp_path.iterdir()} == {f"{name}.json", f"{name}.md"}


@pytest.mark.slow
def test_an_unknown_backend_is_explained(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["--backend", "avx3", "--out", str(tmp_path)])
    assert "cannot use the backend 'avx3'" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_run_writes_its_figures_and_their_origin(tmp_path):
    options = "--quick --threads 1 --suite peers memory --shape 64,9 --backend reference --out"
    assert "## Targets" in python("-m", "benchmarks", *options.split(), tmp_path)
    run = Run.load(tmp_path / "peers-memory-reference-partial.json")
    assert [(row.unit, list(row.figures)) for row in run.rows] == [
        ("seconds", ["seqlabel_fast", "torch", "copy"]),
        ("bytes", ["seqlabel_fast", "torch"]),
    ]
    assert run.environment["versions"]["pytorch-crf"] == "0.7.2"
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".md", ".png"}


@pytest.mark.slow
def test_peak_memory_counts_freed_blocks_and_kept_workspaces():
    # In a process of its own, since measuring changes malloc.
    script = """
import threading
from benchmarks import memory

def free_each_time():
    for _ in range(3):
        b"x" * 90_000_000

def keep_for_the_thread(kept=threading.local()):
    kept.workspace = getattr(kept, "workspace", None) or b"x" * 500_000

memory.hold_freed_pages(one_arena=True)
for call in free_each_time, keep_for_the_thread, keep_for_the_thread:
    print(memory.peak_bytes(call, lambda: None, "cpu")[1])
"""
    peaks = [int(line) for line in python("-c", script).split()]
    assert peaks == pytest.approx([90_000_000, 500_000, 500_000], abs=64_000)


@pytest.mark.slow
def test_the_example_trains_alike_with_both_packages(shared_data):
    files = [shared_data / f"corpora/id-pos/id-ud-{split}.conllu" for split in ("train", "test")]
    run_as_script = (
        "import runpy; runpy.run_path('examples/pos_tagger_comparison.py', None, '__main__')"
    )
    output = python("-c", run_as_script, *files, "--epochs", 1)
    ours, theirs = map(float, re.findall(r"([\d.]+)%", output))
    assert ours > 85
    assert abs(ours - theirs) < 0.5
    assert float(re.search(r"first 50 losses differ by at most (\S+)", output)[1]) < 1e-3
