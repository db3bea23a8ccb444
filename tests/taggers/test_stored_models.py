"""Models that earlier releases wrote. Never make them again: every later release must open them."""

import json
import pickle
import pickletools
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from seqlabel_fast import backend, use_backend
from seqlabel_fast.segmentation import Segmenter
from seqlabel_fast.taggers import Tagger
from tests.hf import tiny
from tests.taggers.sample import TOKENS, edit_manifest, reseal, train, weights_of

STORED = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/tagger.json"))


def test_a_model_of_each_format_is_stored():
    names = ["format-1-bilstm-crf", "format-1-rnn", "format-2-features", "format-3-crf"]
    assert [x.name for x in STORED] == [*names, "format-4-crf"]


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


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_tagger_pickles_as_its_folder_with_the_segmenter_that_it_has(folder):
    tagger = Tagger.load(folder)
    tagger.segmenter = Segmenter(unit="characters")
    pickled = pickle.dumps(tagger)
    names = [x for op, x, _ in pickletools.genops(pickled) if op.name == "SHORT_BINUNICODE"]
    assert [x for x in names if x.startswith(("seqlabel", "numpy", "torch"))] == [Tagger.__module__]
    copy = pickle.loads(pickled)
    tokens = (
        [[{"word": x, "size": 3} for x in row] for row in TOKENS] if copy.has_features else TOKENS
    )
    assert (copy.predict(tokens), copy.segmenter) == (tagger.predict(tokens), tagger.segmenter)
    assert copy._model.spec.is_from_0_1 == tagger._model.spec.is_from_0_1


def test_a_stored_model_keeps_its_rules_for_sentences():
    (found,) = Tagger.load(STORED[0].with_name("format-4-crf")).annotate(["See Eqn. 7."])
    assert [x.text for x in found.entities] == ["Eqn. 7"]


def test_a_stored_pickle_opens():
    folder = STORED[0].with_name("format-3-crf")
    tagger = pickle.loads(folder.with_suffix(".pickle").read_bytes())
    assert tagger.predict(TOKENS) == Tagger.load(folder).predict(TOKENS)
    assert tagger.segmenter.unit == "characters"


def test_a_transformer_pickles_too(tmp_path):
    encoder = tiny.save_encoder(tmp_path / "encoder")
    trained = train(tmp_path / "model", model="bert-crf", encoder=encoder, epochs=1)
    for tagger in trained, Tagger.from_pretrained(weights_of(tmp_path / "model")):
        assert pickle.loads(pickle.dumps(tagger)).predict(TOKENS) == tagger.predict(TOKENS)


def test_a_transformers_weights_cut_text_as_their_model_does(tmp_path):
    trained = train(None, model="bert", encoder=tiny.save_encoder(tmp_path / "encoder"), epochs=1)
    trained.segmenter = Segmenter(cut_pairs=frozenset(["0a"]))
    trained.save(tmp_path / "model")
    (found,) = Tagger.from_pretrained(weights_of(tmp_path / "model")).annotate(["30s"])
    assert [x.text for x in found.tokens] == ["30", "s"]
    with pytest.raises(TypeError, match="call its `save`"):
        train(None, init=trained, model=None)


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
