"""Models that earlier releases wrote. Never make them again: every later release must open them."""

import json
import pickle
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from seqlabel_fast import backend, use_backend
from seqlabel_fast.segmentation import Segmenter
from seqlabel_fast.taggers import Tagger
from tests.taggers.sample import TOKENS, edit_manifest, reseal, train, weights_of

STORED = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/tagger.json"))


def test_a_model_is_stored_with_and_without_a_crf():
    assert {"format-1-bilstm-crf", "format-1-rnn", "format-2-features"} <= {x.name for x in STORED}


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
@pytest.mark.parametrize("kernels", [backend(), "reference"])
def test_a_stored_model_predicts_what_it_did_when_it_was_saved(folder, kernels):
    tagger = Tagger.load(folder)
    for line in (folder / "expected.jsonl").read_text(encoding="utf-8").splitlines():
        expected = json.loads(line)
        with use_backend(kernels):
            (prediction,) = tagger.predict([expected["tokens"]])
        assert prediction.tags == expected["predicted"]
        assert prediction.confidences == pytest.approx(expected["confidences"], abs=2e-4)
        spans = [pytest.approx(span, abs=2e-4) for span in expected["spans"]]
        assert [asdict(span) for span in prediction.spans] == spans


def test_a_tagger_can_be_sent_to_another_process():
    tagger = Tagger.load(STORED[0])
    tagger.segmenter = Segmenter(unit="characters")
    copy = pickle.loads(pickle.dumps(tagger))
    assert (copy.predict(TOKENS), copy.segmenter) == (tagger.predict(TOKENS), tagger.segmenter)


def test_a_folder_of_format_1_opens_whole_with_or_without_its_spec_file(tmp_path):
    """The last release wrote a spec.json of four keys, and the stored folders are older still."""
    folder = shutil.copytree(STORED[0].with_name("format-1-rnn"), tmp_path / "model")
    expected = Tagger.load(folder)
    spec = {"name": "rnn", "labels": expected.labels, "scheme": None, "by_character": False}
    (weights_of(folder) / "spec.json").write_text(json.dumps(spec))
    reseal(folder)
    tagger = Tagger.load(folder)
    assert tagger.predict(TOKENS) == expected.predict(TOKENS)
    assert (tagger.has_features, tagger.feature_columns) == (False, ())
    assert tagger._model.spec.segmentation is None


def test_an_old_model_with_a_label_that_it_never_gives_opens_but_does_not_go_on(tmp_path):
    """Release 0.1.0 let `init` take a BIO model into BIOES, where its old spans could not end."""
    folder = shutil.copytree(STORED[0], tmp_path / "model")
    edit_manifest(folder, scheme="BIOES")
    assert Tagger.load(folder).tag([["in", "Oslo"]]) == [["O", "O"]]
    with pytest.raises(ValueError, match="no legal BIOES sequence can hold"):
        train(
            tmp_path / "next",
            [(["Ana"], ["S-PER"])],
            init=folder,
            keep_old_hashes=True,
            model=None,
            dev=None,
        )
