"""The benchmark of annotating, on tiny models."""

import sys

import pytest
import torch

from seqlabel_fast.taggers import Tagger
from tests.hf import tiny
from tests.hf.test_pretrained import make_classifier, save
from tests.taggers import sample

from .runs import cases, measured


def cells(suite, model, test, *others):
    rows = map(measured, cases("--suite", suite, "--model", model, "--test", test, *others))
    return {row.place: [figure.value for figure in row.figures.values()] for row in rows}


def test_raw_text_is_scored_by_its_offsets(tmp_path):
    corpus = [(["in", "Oslo", ",", "now"], ["O", "B-LOC", "O", "O"])] * 8
    sample.train(tmp_path / "model", corpus, dev=corpus, epochs=4)
    rows = "".join(
        f"{n}\t{x}\t{y}\t-\t-\n" for n, (x, y) in enumerate(zip(*corpus[0], strict=True), 1)
    )
    (tmp_path / "test.iob2").write_text(f"# text = in Oslo, now\n{rows}")
    found = cells("raw-text", tmp_path / "model", tmp_path / "test.iob2")
    assert found["Gold tokens"] == found["Raw text"] == [100]
    assert found["Raw text, split at spaces"] == [0]


def test_a_model_scores_in_full_on_its_own_tags_and_the_argmax_breaks_entities(tmp_path):
    model, tokenizer = make_classifier(tiny.LABELS)
    model.classifier.bias.data += torch.tensor([0, 2, 2, 2, 2])
    tagger = Tagger.from_pretrained(save(tmp_path, model, tokenizer))
    pairs = zip(tiny.WORDS, tagger.tag(tiny.WORDS), strict=True)
    test = tmp_path / "test.txt"
    test.write_text("\n".join("".join(map("{} {}\n".format, *pair)) for pair in pairs))
    found = cells("pretrained", tmp_path, test, "--types=PER=PER,LOC=LOC", "--timed=0")
    assert found["`annotate`"][0] == found["`tag`, gold tokens"][0] == 100
    assert found["`annotate`"][3] == 0
    assert found["Argmax, gold tokens"] == found["`pipeline`, first"]
    assert found["Argmax, gold tokens"][3] > 0
    [seconds] = cells("pretrained", tmp_path, test, "--scored=0", "--timed=2").values()
    assert len(seconds) == 3
    assert min(seconds) > 0


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)  # as if it were not installed
    monkeypatch.setitem(sys.modules, "en_core_web_sm", None)
    (tmp_path / "train.txt").write_text("in O\nOslo B-LOC\nnow O\n\n" * 50)
    return tmp_path / "train.txt"


def test_without_spacy_its_f1_is_missing_with_the_reason(corpus):
    files = [corpus, "--dev", corpus, "--test", corpus]
    [row] = map(measured, cases(*files, "--quick", "--suite", "annotate-accuracy"))
    assert row.figures["crf"].value == 100
    assert row.missing == {"spaCy": "not installed: spacy"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="holds the commands to one core")
def test_every_figure_of_annotate_is_measured(corpus):
    rows = [*map(measured, cases(corpus, "--quick", "--suite", "annotate-speed"))]
    assert all({*row.missing} <= {"spaCy"} for row in rows)
    assert all(figure.value > 0 for row in rows for figure in row.figures.values())
    assert {"Many texts a call", "One sentence", "In bulk"} < {row.title for row in rows}
