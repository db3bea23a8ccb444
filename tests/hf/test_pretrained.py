"""Any token classifier as a `Tagger`."""

import itertools
import json
import pickle
from functools import cache

import pytest
import torch
import transformers

import seqlabel_fast as sf
from seqlabel_fast import hf, schemes
from seqlabel_fast.hf._alignment import batches_by_length
from seqlabel_fast.taggers import Tagger
from tests.cli.conftest import seqlabel  # noqa: F401

from . import tiny
from .tiny import make_classifier, save

Auto = transformers.AutoModelForTokenClassification


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def folder(labels=tuple(tiny.LABELS), family="bert"):
        return save(tmp_path_factory.mktemp(family), *make_classifier(labels, family))

    return folder


def word_scores(folder, words):
    encoding = transformers.AutoTokenizer.from_pretrained(folder)(words, is_split_into_words=True)
    logits = Auto.from_pretrained(folder)(torch.tensor([encoding["input_ids"]])).logits[0].detach()
    return logits[[encoding.word_to_tokens(at).start for at in range(len(words))]]


def test_tags_are_the_best_legal_path_and_confidences_are_over_legal_paths(tmp_path):
    words, constraints = tiny.WORDS[0], sf.Constraints.from_labels(tiny.LABELS)
    model, tokenizer = make_classifier(tiny.LABELS)
    model.classifier.bias.data[2::2] += 3  # towards I-PER and I-LOC
    scores = word_scores(save(tmp_path, model, tokenizer), words)
    assert constraints.violations(scores.argmax(1)[None]), "too easy: the argmax would do"
    paths = torch.tensor(list(itertools.product(range(5), repeat=len(words))))
    is_legal = constraints.transitions[paths[:, :-1], paths[:, 1:]].all(1)
    paths = paths[is_legal & constraints.start[paths[:, 0]]]
    chances = scores.gather(1, paths.t()).sum(0).softmax(0)
    best = paths[chances.argmax()]
    tagger = Tagger.from_pretrained(tmp_path, scheme="BIO")
    _, prediction, _ = tagger.predict([tiny.WORDS[2], words, []])
    assert prediction.tags == tagger.tag([words])[0] == [tiny.LABELS[tag] for tag in best]
    assert prediction.confidences == pytest.approx(
        (chances @ (paths == best).float()).tolist(), abs=1e-5
    )


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "gpt2", "t5"])
def test_nothing_is_truncated_and_no_word_is_cut(saved, family):
    tagger = Tagger.from_pretrained(saved(family=family))
    words = [*tiny.WORDS[2] * 20, "y" * 90, "\ud83d", "end"]
    (result,) = tagger.annotate([" ".join(words)])
    assert [token.text for token in result.tokens] == words
    tags = [token.tag for token in result.tokens]
    assert tags == schemes.convert(tags, tagger.scheme) == tagger.tag([words])[0]


@pytest.mark.parametrize("scheme", ["IOB1", "BIO"])
def test_a_model_is_decoded_in_the_scheme_that_it_learnt(tmp_path, scheme):
    model, tokenizer = make_classifier(tiny.LABELS)
    tags = [schemes.convert(row, scheme) for row in tiny.TAGS]
    ids = [[tiny.LABELS.index(tag) for tag in row] for row in tags]
    batch = hf.Collator(tokenizer)(list(map(hf.align, [tokenizer] * 4, tiny.WORDS, ids)))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    tagger = Tagger.from_pretrained(save(tmp_path, model, tokenizer))
    assert (tagger.scheme, tagger.tag(tiny.WORDS)) == (scheme, tags)


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [("O I-PER I-LOC", "IO"), ("O PER LOC", "IO"), ("NOUN VERB X", None)],
)
def test_labels_that_forbid_nothing_give_the_argmax(saved, labels, scheme):
    labels = tuple(labels.split())
    tagger, words = Tagger.from_pretrained(saved(labels)), tiny.WORDS[2]
    (result,) = tagger.annotate([" ".join(words)])
    confidences, best = word_scores(saved(labels), words).softmax(1).max(1)
    assert [x.tag for x in result.tokens] == [labels[tag] for tag in best]
    assert [x.confidence for x in result.tokens] == pytest.approx(confidences.tolist(), abs=1e-5)
    assert (tagger.scheme, bool(result.entities)) == (scheme, bool(scheme))
    assert {x.type for x in result.entities} <= {"PER", "LOC"}


def test_unnamed_labels_can_be_named(saved):
    folder = saved(tuple(f"LABEL_{tag}" for tag in range(5)))
    with pytest.warns(UserWarning, match="without the names of its 5 labels"):
        unnamed = Tagger.from_pretrained(folder)
    assert unnamed.scheme is None
    assert unnamed.tag([["bo"]]) == [[f"LABEL_{word_scores(folder, ['bo']).argmax()}"]]
    for options in {}, {"split_words": str.split}:
        with pytest.raises(ValueError, match=r"which entities 'LABEL_0'.*labels="):
            unnamed.annotate(["ana"], **options)
    named = Tagger.from_pretrained(folder, labels=tiny.LABELS)
    assert named.tag(tiny.WORDS) == Tagger.from_pretrained(saved()).tag(tiny.WORDS)
    with pytest.raises(ValueError, match="each of 5 labels, got 1"):
        Tagger.from_pretrained(folder, labels=["O"])
    with pytest.raises(ValueError, match=r"cannot read 'PER-B'.*labels="):
        Tagger.from_pretrained(folder, labels=["O", "PER-B", "PER-I", "LOC-B", "LOC-I"])


def test_our_own_model_keeps_its_crf_and_constraints(encoder, tokenizer, tmp_path):
    never_outside_twice = sf.Constraints.from_labels(tiny.LABELS)
    steps = never_outside_twice.transitions
    steps[0, 0] = False
    model = tiny.make_model(encoder, constraints=sf.Constraints(steps, never_outside_twice.start))
    tagger = Tagger.from_pretrained(save(tmp_path, model, tokenizer))
    assert tagger.tag(tiny.WORDS) == model.predict(tokenizer, tiny.WORDS)
    assert all(0 < x <= 1 for x in tagger.predict(tiny.WORDS)[2].confidences)


def test_a_tagger_pickles(saved):
    tagger, text = Tagger.from_pretrained(saved()), "ana left ex-oslo"
    assert pickle.loads(pickle.dumps(tagger)).annotate([text]) == tagger.annotate([text])


def test_an_encoder_without_a_head_is_refused(encoder):
    with pytest.raises(ValueError, match="no trained token classifier"):
        Tagger.from_pretrained(encoder)


def test_the_commands_take_such_a_model(saved, seqlabel):  # noqa: F811
    folder, words = saved(), tiny.WORDS[0]
    expected = Tagger.from_pretrained(folder).tag([words])[0]
    tagged = seqlabel("tag", folder, "-", "--json", stdin=" ".join(words))
    assert json.loads(tagged.out)["predicted"] == expected
    status, out, err = seqlabel("annotate", folder, "--model-labels", "a,b,c,d,e", stdin="ana, bo")
    assert (status, err) == (0, "")
    assert [x["tag"] in "abcde" for x in json.loads(out)["tokens"]] == [True] * 3
    refused = seqlabel("annotate", folder, "--output", folder / "config.json")
    assert "overwrite a file of the model" in refused.err


@pytest.mark.parametrize("label", ["LABEL_{}", "{}", "T{}-B"])
def test_the_commands_name_their_own_flag_for_the_labels(saved, seqlabel, label):  # noqa: F811
    result = seqlabel("annotate", saved(("O", *map(label.format, range(1, 5)))), stdin="ana")
    assert (result.status, result.out) == (1, "")
    assert "--model-labels" in result.err.splitlines()[-1]


def test_batches_keep_within_their_area_and_their_padding():
    lengths = dict(enumerate([2, 9, 10, 30, 8, 3, 2]))
    assert list(batches_by_length(lengths, 9, 25)) == [[3], [2, 1], [4, 5, 0], [6]]
    assert list(batches_by_length(lengths, 9, 99, 3)) == [[3], [2, 1, 4], [5, 0, 6]]
