import errno
import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from seqlabel_fast.taggers import ModelError, Tagger, _folder
from seqlabel_fast.taggers._tagger import tagger_of
from seqlabel_fast.taggers._training.output import OutputFolder
from tests.taggers.sample import (
    NETWORKS,
    TOKENS,
    edit_manifest,
    outcome,
    random_network,
    reseal,
    train,
    weights_of,
)
from tests.taggers.test_stored_models import STORED


@pytest.mark.parametrize("name", NETWORKS)
def test_a_loaded_model_gives_the_same_predictions_and_unpickles_nothing(
    tmp_path, monkeypatch, name
):
    network, _ = random_network(name)
    _folder.save_model(network, tmp_path)
    assert {x.suffix for x in tmp_path.rglob("*") if x.is_file()} == {".json", ".safetensors"}
    for reader in ("torch.load", "pickle.load", "pickle.loads", "numpy.load"):
        monkeypatch.setattr(reader, None)
    loaded = Tagger.load(tmp_path)
    shutil.rmtree(tmp_path)
    assert loaded.predict(TOKENS) == tagger_of(network).predict(TOKENS)


def test_files_follow_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        train(tmp_path / "model")
    finally:
        os.umask(before)
    assert {x.stat().st_mode & 0o777 for x in tmp_path.rglob("*") if x.is_file()} == {0o640}


def test_a_manifest_saved_by_a_windows_editor_still_loads(folder):
    expected = Tagger.load(folder).tag(TOKENS)
    manifest = folder / "tagger.json"
    manifest.write_text(manifest.read_text(), encoding="utf-8-sig", newline="\r\n")
    (weights_of(folder) / ".DS_Store").write_text("x")
    assert Tagger.load(folder).tag(TOKENS) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 5, "labels": None}, "has format 5, but .* up to 4; upgrade"),
        ({"temperature": 0}, "no temperature"),
        ({"temperature": "2"}, "no temperature"),
        ({"temperature": 2}, "no longer agrees"),
        ({"format": "1"}, "no format number"),
        ({"model": "gru"}, "unknown model 'gru'"),
        ({"model": "rnn"}, "does not hold the features of a rnn"),
        pytest.param({"model": "bert"}, "the model is damaged", marks=pytest.mark.slow),
        ({"labels": ["O", "O"]}, "no list of distinct labels"),
        ({"labels": ["O", "B-X"]}, "does not fit a crf of 2 labels"),
        ({"scheme": "BMES"}, "BMES has only the prefixes"),
        ({"scheme": []}, "unknown scheme"),
        ({"weights": "../other"}, "does not name a folder of weights"),
        ({"sha256": {}}, "no checksums"),
        ({"scheme": None}, "no longer agrees"),
        ({"scheme": "IOB1"}, "no longer agrees"),
        ({"by_character": True}, "no longer agrees"),
        ({"has_features": True}, "does not hold the features of a crf"),
        ({"feature_columns": ["2"]}, "no longer agrees"),
        ({"feature_columns": 2}, "no list of feature columns"),
        ({"segmentation": "words"}, "segmentation that is not an object"),
        ({"labels": [*(f"{x}-{y}" for x in "BI" for y in "XYZ"), "O"]}, "no longer agrees"),
    ],
)
def test_a_bad_manifest_names_its_fault(folder, changes, message):
    edit_manifest(folder, **changes)
    with pytest.raises(ModelError, match=message):
        Tagger.load(folder)


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_reordered_labels_and_a_dropped_checksum_are_refused(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "model")
    manifest = json.loads((folder / "tagger.json").read_text())
    edit_manifest(folder, labels=manifest["labels"][::-1])
    with pytest.raises(ModelError, match="no longer in their order"):
        Tagger.load(folder)
    del manifest["sha256"]["weights.safetensors"]
    edit_manifest(folder, **manifest)
    with pytest.raises(ModelError, match=r"the list of checksums .* has changed"):
        Tagger.load(folder)


def test_a_manifest_that_is_not_json_names_the_line_and_can_be_overwritten(folder):
    (folder / "tagger.json").write_text('{\n"format": 1\n"model"')
    with pytest.raises(ModelError, match="line 3"):
        Tagger.load(folder)
    assert train(folder, overwrite=True).name == "crf"


@pytest.mark.parametrize("name", ["weights.safetensors", "vocabularies.safetensors"])
def test_a_changed_short_or_missing_file_is_named(folder, name):
    path = weights_of(folder) / name
    content = path.read_bytes()
    for damaged in (content[:-1] + bytes([content[-1] ^ 1]), content[:100], b""):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match=f"{name} has changed or is cut short"):
            Tagger.load(folder)
    path.unlink()
    with pytest.raises(ModelError, match=f"{name} is missing"):
        Tagger.load(folder)


def test_weights_that_are_not_finite_are_refused(folder):
    path = weights_of(folder) / "weights.safetensors"
    save_file({name: x * torch.nan for name, x in load_file(path).items()}, path)
    reseal(folder)
    with pytest.raises(ModelError, match="not finite"):
        Tagger.load(folder)


def test_what_is_no_model_folder_is_told_from_a_damaged_one(folder):
    for path, cause in [
        (folder / "absent", "there is no such folder"),
        (folder.parent, "it has no tagger.json"),
        (folder / "tagger.json", "it is a file"),
    ]:
        with pytest.raises(ModelError, match=f"expected a model folder .* but {cause}"):
            Tagger.load(path)


def test_a_model_replaced_while_it_loads_gives_the_new_one(folder, monkeypatch):
    verify = _folder._verify

    def replace_first(*arguments):
        monkeypatch.setattr(_folder, "_verify", verify)
        _folder.save_model(random_network("rnn")[0], folder)
        verify(*arguments)

    monkeypatch.setattr(_folder, "_verify", replace_first)
    assert Tagger.load(folder).name == "rnn"


def test_a_model_is_replaced_only_when_asked_and_other_files_stay(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "weights-mine").mkdir()
    before = outcome(folder)
    for options in ({}, {"resume": True}):
        with pytest.raises(FileExistsError, match=r"already holds a .*model.*`overwrite=True`"):
            train(folder, **options)
    with pytest.raises(ValueError, match="there are none"):
        train(folder, [], overwrite=True)
    assert outcome(folder) == before
    assert train(folder, model="rnn", overwrite=True).name == "rnn"
    assert len(list(folder.iterdir())) == len(before[0])
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}], ids=str)
def test_a_users_files_with_names_like_ours_stay(tmp_path, options):
    mine = [tmp_path / "checkpoint.safetensors", tmp_path / "weights-202401311200" / "model.pt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    train(tmp_path, **options)
    assert [path.read_text() for path in mine] == ["mine", "mine"]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_users_file_among_the_old_weights_stays(tmp_path, seed):
    train(tmp_path)
    mine = weights_of(tmp_path) / "model.onnx"
    mine.write_text("mine")
    train(tmp_path, seed=seed, overwrite=True)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["metrics.jsonl", "tagger.json"])
def test_a_users_file_in_the_place_of_ours_is_not_overwritten_even_when_asked(tmp_path, name):
    (tmp_path / name).write_text('{"epoch": 1}')
    with pytest.raises(FileExistsError, match=f"{name}: .* seqlabel did not write"):
        train(tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == '{"epoch": 1}'


def test_training_again_mends_a_damaged_copy_of_the_same_model(tmp_path):
    expected = train(tmp_path, epochs=1).predict(TOKENS)
    (weights_of(tmp_path) / "weights.safetensors").write_bytes(b"")
    assert train(tmp_path, epochs=1, overwrite=True).predict(TOKENS) == expected


def test_two_runs_cannot_share_a_folder(tmp_path):
    refusal = pytest.raises(FileExistsError, match="another run is training")
    with OutputFolder(tmp_path).locked(resume=False, overwrite=False), refusal:
        train(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOLCK, "No locks"), NotImplementedError("No locks")]
)
def test_training_does_not_go_on_without_its_lock(tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("filelock.FileLock.acquire", fail)
    with pytest.raises(OSError, match=r"cannot lock the folder against other runs \(No locks\)"):
        train(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_file_is_not_taken_for_the_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(FileExistsError, match="this is a file"):
        train(tmp_path / "file", overwrite=True)


def test_a_path_that_is_not_utf8_is_refused_before_training_and_not_called_damaged(folder):
    latin = folder.with_name(os.fsdecode(b"mod\xe8le"))
    message = r"mod\\xe8le: the path of a model's folder must be UTF-8"
    with pytest.raises(ValueError, match=message):
        train(latin)
    assert not latin.exists()
    with pytest.raises(ValueError, match=message):
        Tagger.load(folder.rename(latin))
