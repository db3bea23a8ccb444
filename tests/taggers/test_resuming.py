"""A run may die at any moment, and loses at most the epoch that it was in."""

import errno
import shutil
from pathlib import Path

import pytest

from seqlabel_fast.taggers import ModelError, Tagger, _folder
from seqlabel_fast.taggers._models.network import Network
from seqlabel_fast.taggers._training.output import CHECKPOINT, UNFINISHED
from seqlabel_fast.taggers._training.trainer import Trainer
from tests.taggers.sample import PAIRS, TOKENS, metrics, outcome, train


def interrupt(folder, epoch, **options):
    learn = Trainer._learn

    def learn_until(self, number):
        if number == epoch:
            raise KeyboardInterrupt
        return learn(self, number)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Trainer, "_learn", learn_until)
        train(folder, **options)


@pytest.mark.parametrize(
    "options", [{"model": "bilstm-crf"}, {"model": "rnn", "precision": "fp16"}], ids=str
)
def test_a_resumed_run_ends_with_the_same_bytes(tmp_path, options):
    train(tmp_path / "whole", epochs=4, **options)
    interrupt(tmp_path / "parts", 2, epochs=4, **options)
    interrupt(tmp_path / "parts", 4, epochs=4, resume=True, **options)
    train(tmp_path / "parts", epochs=4, resume=True, **options)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_folder_as_it_stands_at_each_rename_loads_and_resumes(tmp_path, overwrite):
    """Copies of the folder stand for kills: nothing has had the chance to tidy up in them."""
    folder, copies = tmp_path / "run", []
    data = {"sentences": PAIRS[:4], "dev": PAIRS[:2]}
    if overwrite:
        train(folder, seed=1, **data)

    def copying(function):
        def call(*arguments):
            function(*arguments)
            copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_folder, "_sync", copying(_folder._sync))
        patch.setattr(Path, "replace", copying(Path.replace))
        train(folder, overwrite=overwrite, **data)
    has_model = [(copy / "tagger.json").exists() for copy in copies]
    assert has_model == sorted(has_model)
    assert any(len(list(copy.glob("weights-*"))) == 2 for copy in copies)
    for copy in copies:
        if (copy / "tagger.json").exists():
            assert len(Tagger.load(copy).tag(TOKENS[:2])) == 2
        if (
            overwrite
            and not (copy / CHECKPOINT).exists()
            and outcome(copy)[1] != outcome(folder)[1]
        ):
            continue  # the old model, before there was anything to resume
        train(copy, resume=True, **data)
        assert outcome(copy) == outcome(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "the seed was 0 and is now 1"),
        ({"epochs": 9}, "epochs was 2 and is now 9"),
        ({"model": "rnn"}, "the model was crf and is now rnn"),
        ({"sentences": PAIRS[1:17]}, "the training data was"),
    ],
)
def test_a_run_is_not_resumed_with_other_settings(tmp_path, options, message):
    interrupt(tmp_path, 2)
    before = outcome(tmp_path)
    with pytest.raises(ValueError, match=f"cannot resume, since {message}"):
        train(tmp_path, resume=True, **options)
    assert outcome(tmp_path) == before


def test_a_disk_that_fills_in_a_save_leaves_the_last_model_and_resumes(tmp_path, monkeypatch):
    def fill(network, folder):
        (folder / "weights.safetensors").write_bytes(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    full = tmp_path / "full"
    interrupt(full, 2)
    before = outcome(full)
    with monkeypatch.context() as patch:
        patch.setattr(Network, "save", fill)
        with pytest.raises(OSError, match="cannot save: No space left on device"):
            train(full, resume=True)
    assert outcome(full) == before
    assert Tagger.load(full).name == "crf"
    train(full, resume=True)
    train(tmp_path / "whole")
    assert outcome(full) == outcome(tmp_path / "whole")


def test_an_unfinished_run_is_not_overwritten_unasked(tmp_path):
    interrupt(tmp_path, 2)
    with pytest.raises(FileExistsError, match="unfinished run; go on with `resume=True`"):
        train(tmp_path)


def test_a_damaged_checkpoint_is_refused_and_the_model_stays(tmp_path):
    interrupt(tmp_path, 2)
    path = tmp_path / CHECKPOINT
    content = path.read_bytes()
    for damaged in (content[:-1], content[:-1] + b"\x55", content.replace(b"weight/", b"weighs/")):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="the checkpoint is damaged"):
            train(tmp_path, resume=True)
    assert Tagger.load(tmp_path).name == "crf"


@pytest.mark.parametrize("lost", ["weights-*/weights.safetensors", "tagger.json"])
def test_a_run_whose_best_model_is_lost_has_it_in_its_checkpoint(tmp_path, monkeypatch, lost):
    monkeypatch.setattr(Trainer, "_score", lambda x: (0.9, 0.5 / (len(x.folder.history) + 1)))
    train(tmp_path / "whole", epochs=4)
    interrupt(folder := tmp_path / "parts", 3, epochs=4)
    first = Tagger.load(folder).predict(TOKENS)
    next(folder.glob(lost)).unlink()
    interrupt(folder, 4, epochs=4, resume=True)
    assert Tagger.load(folder).predict(TOKENS) == first
    next(folder.glob(lost)).unlink()
    train(folder, epochs=4, resume=True)
    assert outcome(folder) == outcome(tmp_path / "whole")


def test_the_old_model_stays_until_the_run_that_overwrites_it_ends(folder, tmp_path):
    old = Tagger.load(folder).predict(TOKENS), metrics(folder)
    interrupt(folder, 1, model="rnn", overwrite=True)
    with pytest.raises(FileExistsError, match="other data or options, and no run to resume"):
        train(folder, model="rnn", resume=True)
    interrupt(folder, 2, model="rnn", overwrite=True)
    assert (Tagger.load(folder).predict(TOKENS), metrics(folder)) == old
    train(folder, model="rnn", resume=True)
    train(tmp_path / "whole", model="rnn")
    assert outcome(folder) == outcome(tmp_path / "whole")


def test_resuming_a_run_that_has_ended_gives_its_model(tmp_path, monkeypatch, capsys):
    expected = train(tmp_path).predict(TOKENS)
    monkeypatch.setattr(Trainer, "_learn", None)
    assert train(tmp_path, resume=True, progress=True).predict(TOKENS) == expected
    assert "has ended already" in capsys.readouterr().err


def test_one_command_overwrites_resumes_and_then_does_nothing(folder, tmp_path, monkeypatch):
    options = {"model": "rnn", "overwrite": True, "resume": True}
    train(tmp_path / "whole", model="rnn")
    interrupt(folder, 2, **options)
    train(folder, **options)
    monkeypatch.setattr(Trainer, "_learn", None)
    train(folder, **options)
    assert outcome(folder) == outcome(tmp_path / "whole")


def test_a_run_without_its_checkpoint_is_called_that(tmp_path):
    interrupt(tmp_path, 2)
    shutil.rmtree(tmp_path / UNFINISHED)
    with pytest.raises(FileExistsError, match="checkpoint is gone"):
        train(tmp_path, resume=True)


def test_another_releases_run_is_called_that(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("seqlabel_fast.taggers._training.api.__version__", "0.0.9")
        patch.setattr(_folder, "WRITER", "seqlabel_fast 0.0.9")
        train(tmp_path / "ended")
        interrupt(tmp_path / "begun", 2)
    with pytest.raises(FileExistsError, match=r"of another release, seqlabel_fast 0\.0\.9"):
        train(tmp_path / "ended", resume=True)
    with pytest.raises(ValueError, match=r"the release was 0\.0\.9 .* end the run with that one"):
        train(tmp_path / "begun", resume=True)
