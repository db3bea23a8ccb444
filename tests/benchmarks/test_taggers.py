"""The benchmark of whole taggers."""

from collections import Counter

import pytest

from benchmarks.case import WrongResultError
from benchmarks.results import Run
from benchmarks.taggers import forms
from tests.taggers.sample import DEV, TEST, TRAIN

from .runs import run_here


@pytest.mark.slow
def test_the_quick_benchmark_measures_every_form(tmp_path, capsys):
    run_here("--suite=taggers", "--quick", "--out", tmp_path)
    [path] = tmp_path.glob("taggers-*-partial.json")
    figures = Counter(row.suite for row in Run.load(path).rows for _ in row.figures)
    assert figures == {"taggers-speed": 3 * 15, "taggers-serving": 7 + 24, "taggers-accuracy": 12}
    assert path.with_suffix(".md").read_text("utf-8") in capsys.readouterr().out


@pytest.mark.slow
def test_the_recall_curve_covers_more_tokens_at_each_step(tmp_path):
    files = [TRAIN, "--dev", DEV, "--test", TEST, "--out", tmp_path]
    run_here("--suite=annotate-recall", *files, "--quick")
    [path] = tmp_path.glob("*.json")
    found = (row.figures.get("Recall of tokens") for row in Run.load(path).rows)
    covered = [x.value for x in found if x]
    assert covered == sorted(covered)
    assert covered[0] < covered[-1]


def test_the_benchmark_refuses_to_time_a_form_whose_results_differ(tmp_path, monkeypatch):
    monkeypatch.setattr(forms.Usual, "tag", lambda _, text: [["?"] * len(x) for x in text])
    files = [TRAIN, "--dev", DEV, "--test", TEST, "--out", tmp_path]
    with pytest.raises(WrongResultError, match="of the tags are the same as ours"):
        run_here("--suite=taggers", *files, "--quick", "--speed", "bilstm-crf")
