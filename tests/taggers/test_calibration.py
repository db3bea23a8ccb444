"""The temperature that training fits."""

import json

import numpy as np
import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast.taggers import Tagger, _folder
from seqlabel_fast.taggers._tagger import tagger_of
from seqlabel_fast.taggers._training import development
from seqlabel_fast.taggers._training.development import calibration_error
from seqlabel_fast.taggers._training.examples import Example, Examples
from tests.taggers.sample import TOKENS, outcome, train
from tests.taggers.test_annotating import Table


def calibrate(tagger, sentences, tags):
    return development.calibrate(tagger, Examples(map(Example, sentences, tags)))


@pytest.mark.parametrize(
    ("scheme", "labels"), [("BIO", "O B-X I-X"), ("IO", "O person place"), (None, "A B C")]
)
@pytest.mark.parametrize("excess", [0.5, 1, 3])
def test_the_temperature_finds_by_how_much_a_models_scores_are_too_large(scheme, labels, excess):
    model = Table(tuple(labels.split()), scheme)
    model.scores.data *= 2
    torch.manual_seed(0)
    words = torch.randint(10, (2000, 6))
    (paths,) = (
        sf.functional.crf_sample(
            model.scores[words], 1, *model.transitions(), constraints=model.spec.constraints()
        )
        .view(1, 2000, 6)
        .tolist()
    )
    model.scores.data *= excess
    model.moves *= excess
    sentences = [[*map(str, row)] for row in words.tolist()]
    tags = [[model.spec.labels[x] for x in path] for path in paths]
    found = calibrate(tagger_of(model), sentences, tags)
    assert found.temperature == pytest.approx(excess, rel=0.08)
    assert found.after < 0.02
    assert (found.before > 0.05) == (excess != 1)


def test_a_few_right_answers_do_not_make_a_model_sure():
    tagger = tagger_of(Table(("O", "B-X", "I-X"), "BIO"))
    sentences = [[*"0123"]]
    assert 0.7 < calibrate(tagger, sentences, tagger.tag(sentences)).temperature < 1


def test_a_model_that_finds_no_entity_is_left_alone():
    model = Table(("O", "B-X", "I-X"), "BIO")
    model.scores.data[:, 0] += 50
    assert calibrate(tagger_of(model), [["1"]], [["B-X"]]) is None


def test_the_error_is_the_mean_gap_within_bins():
    confidences, is_right = np.array([1, 0.9, 0.3, 0.3]), np.array([True, False, True, False])
    assert calibration_error(confidences, is_right) == pytest.approx((0.9 + 0.4) / 4)


def test_training_stores_and_reports_a_temperature_that_changes_no_tag(tmp_path, capsys):
    tagger = train(tmp_path / "model", epochs=4, progress=True)
    manifest = json.loads((tmp_path / "model" / "tagger.json").read_text())
    before, after = manifest["calibration_errors"]
    assert f"calibration error from {before:.1%} to {after:.1%}" in capsys.readouterr().err
    assert manifest["temperature"] != 1
    (tmp_path / "plain").mkdir()
    _folder.save_model(tagger._model, tmp_path / "plain", temperature=1.0)
    plain = Tagger.load(tmp_path / "plain")
    assert [x.tags for x in tagger.predict(TOKENS)] == plain.tag(TOKENS)
    assert tagger.predict(TOKENS) != plain.predict(TOKENS)


def test_a_run_killed_once_it_has_calibrated_resumes_to_the_same_model(tmp_path, monkeypatch):
    def interrupt(path):
        if path.name == _folder.UNFINISHED:
            raise KeyboardInterrupt
        discard(path)

    discard = _folder.discard
    with monkeypatch.context() as patch:
        patch.setattr(_folder, "discard", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "killed", epochs=9, patience=1)
    train(tmp_path / "killed", epochs=9, patience=1, resume=True)
    train(tmp_path / "whole", epochs=9, patience=1)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")
