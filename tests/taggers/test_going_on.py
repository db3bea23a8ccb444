"""`init`: a trained model goes on with new data."""

import shutil
from dataclasses import replace

import pytest
import torch

from seqlabel_fast.taggers import Tagger
from seqlabel_fast.taggers._folder import load_model
from seqlabel_fast.taggers._training.trainer import Trainer
from tests.taggers.sample import PAIRS, TOKENS, outcome, random_network, train
from tests.taggers.test_resuming import interrupt
from tests.taggers.test_stored_models import STORED

NEW = [(["We", "met", "on", day], ["O", "O", "O", "B-DAY"]) for day in ["Zonday", "Quizday"] * 4]
MIXED = NEW + PAIRS[:4]


def scores(network, sentences, features):
    network.eval()
    with torch.no_grad():
        batch = network.collate(network.encode(sentences, features), range(len(sentences)))
        return network.emissions(batch), network.transitions()


@pytest.mark.parametrize("name", ["crf", "rnn", "bilstm-crf", "features"])
def test_a_grown_model_begins_with_the_old_scores_for_the_old_labels(name):
    old = load_model(STORED[2]) if name == "features" else random_network(name)[0]
    # Words that it knows, and new ones of which no part could change the count of its n-grams.
    known, new = [tokens for tokens, _ in PAIRS[:3]], [["\u0436\u0436", "\u0436", "\u0436\u044f"]]
    features = [[{"word": x, "size": len(x)} for x in row] for row in known]
    new_features = [[{"word": x, "size": 900, "new": x} for x in new[0]]]
    spec = replace(old.spec, labels=tuple(sorted({*old.spec.labels, "B-DAY", "I-DAY", "B-ZONE"})))
    grown, tags = old.grown(spec, new, new_features), spec.ids_of(old.spec.labels)
    assert sum(map(len, grown.vocabularies.values())) > sum(map(len, old.vocabularies.values()))
    sentences = (
        known if old.spec.has_features else [*known, ["\u0436\u044f"]][: 3 + (name == "crf")]
    )
    (before, old_moves), (after, moves) = (scores(x, sentences, features) for x in (old, grown))
    torch.testing.assert_close(after[..., tags], before)
    if moves is not None:
        kept = moves.steps[tags][:, tags], moves.start[tags], moves.end[tags]
        torch.testing.assert_close(kept, tuple(old_moves))


@pytest.mark.parametrize("name", ["crf", "bilstm-crf"])
def test_a_model_learns_a_new_label_and_keeps_what_it_knew(trained, tmp_path, name):
    first = Tagger.load(trained(name))
    options = {"init": trained(name), "model": None, "epochs": 8}
    tagger = train(tmp_path, NEW + PAIRS[:8], dev=NEW, **options)
    assert (tagger.name, tagger.labels) == (name, ("B-DAY", *first.labels))
    assert tagger.tag([NEW[0][0]]) == [NEW[0][1]]
    pairs = zip(*(sum(x.tag(TOKENS), []) for x in (first, tagger)), strict=True)  # noqa: RUF017
    kept = [new == old for old, new in pairs if old != "O"]
    assert sum(kept) > 0.7 * len(kept)


def test_a_model_of_format_1_gains_features_and_may_replace_itself(tmp_path):
    pairs = [
        ([{"word": x, "day": x[-3:] == "day"} for x in tokens], tags) for tokens, tags in MIXED
    ]
    options = {"dev": None, "model": "bilstm-crf"}
    with pytest.raises(ValueError, match="stored hashes of rare words"):
        train(tmp_path, MIXED, init=STORED[0], **options)
    train(tmp_path, MIXED, init=STORED[0], keep_old_hashes=True, **options)
    assert train(tmp_path, pairs, init=tmp_path, overwrite=True, **options).has_features
    with pytest.raises(ValueError, match="learnt from features beside the words, but these"):
        train(tmp_path / "next", NEW, init=tmp_path, **options)


def test_such_a_run_resumes_only_from_the_same_initial_model(trained, folder, tmp_path):
    train(tmp_path / "whole", init=trained("crf"))
    interrupt(tmp_path / "parts", 2, init=trained("crf"))
    train(folder, overwrite=True)
    with pytest.raises(ValueError, match="cannot resume, since the initial model"):
        train(tmp_path / "parts", init=folder, resume=True)
    train(tmp_path / "parts", init=trained("crf"), resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("tags", "options", "message"),
    [
        ("O B-PER", {"model": "rnn"}, "holds a crf, which cannot become a rnn"),
        ("O B-PER", {"model": "bilstm-crf"}, "holds a crf, which cannot become a bilstm-crf"),
        ("O B-per", {}, "have 'B-per' where the model of `init=` has 'B-PER'"),
        ("B-LOC B-per", {}, "have 'B-per' where"),
        ("B-LOC B_PER", {}, "have 'B_PER' where"),
        ("O B-PERSON", {}, "which it would forget"),
        ("O O", {}, "which it would forget"),
        ("O B-PER", {"characters": True}, "learnt from words, but these tokens are characters"),
        ("O B-PER", {"vectors": "x"}, "keeps its own encoder or vectors"),
        ("PRON VERB", {}, "for another task, train a new model"),
        ("O S-PER", {"scheme": "BIO"}, "BIO has only the prefixes"),
    ],
)
def test_data_or_options_that_do_not_fit_the_model_are_refused(
    trained, tmp_path, tags, options, message
):
    with pytest.raises(ValueError, match=message):
        train(tmp_path, [(["Hi", "Ana"], tags.split())], init=trained("crf"), **options)


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("B-DAY E-DAY S-LOC O", None),
        ("B-DAY L-DAY U-LOC O", None),
        ("B-DAY E-DAY S-LOC O", "BIOES"),
    ],
)
def test_spans_in_another_scheme_are_learnt_in_the_models(trained, tmp_path, tags, scheme):
    pairs = [(["Good", "Zonday", "Oslo", "then"], tags.split())] * 4
    with pytest.warns(UserWarning, match="repaired 8 (training|development) tags .* in BIO"):
        tagger = train(tmp_path, pairs, init=trained("crf"), dev=pairs, scheme=scheme, epochs=8)
    assert (tagger.scheme, tagger.tag([pairs[0][0]])) == ("BIO", [["B-DAY", "I-DAY", "B-LOC", "O"]])


def test_a_model_of_characters_does_not_go_on_with_words(tmp_path):
    train(tmp_path / "first", characters=True, epochs=1)
    with pytest.raises(ValueError, match="these tokens are words; pass `characters=True`"):
        train(tmp_path / "next", init=tmp_path / "first")


def test_a_run_that_replaces_its_initial_model_ends_once(folder, tmp_path, monkeypatch):
    options = {"sentences": MIXED, "overwrite": True, "resume": True}
    whole = shutil.copytree(folder, tmp_path / "whole")
    train(whole, init=whole, **options)
    interrupt(folder, 2, init=folder, **options)
    train(folder, init=folder, **options)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_learn", None)
        train(folder, init=folder / ".." / folder.name, **options)
    assert outcome(folder) == outcome(whole)
    train(folder, MIXED, init=folder, overwrite=True)
    assert outcome(folder) != outcome(whole)


def test_the_command_takes_several_files_and_a_model(seqlabel, trained):
    files = {
        "a": "Ana B-PER\nZonday B-DAY\n",
        "b.jsonl": '{"tokens": ["Vega"], "tags": ["B-STAR"]}\n',
    }
    result = seqlabel(
        "train", *files, "--init", trained("crf"), "--out", "m", "--epochs", 1, **files
    )
    assert result.status == 0
    assert "training crf on 2 sentences with 9 BIO labels" in result.err
