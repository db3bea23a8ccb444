import math
import warnings
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqlabel_fast import schemes, taggers, use_backend
from seqlabel_fast.corpus import Reader
from seqlabel_fast.scoring import score
from seqlabel_fast.taggers._tagger import tagger_of
from seqlabel_fast.taggers._training.development import hold_out
from seqlabel_fast.taggers._training.distributed import Processes
from seqlabel_fast.taggers._training.examples import Corpus, Example, Examples, repair
from seqlabel_fast.taggers._training.output import Epoch
from seqlabel_fast.taggers._training.trainer import Learner, best_epoch, has_stalled
from tests.taggers.sample import (
    DEV,
    NETWORKS,
    OUTER_STATES,
    PAIRS,
    TEST,
    metrics,
    outcome,
    random_network,
    train,
)

CPU = Processes(torch.device("cpu"))


def corpus_of(tags):
    return Corpus(Examples(Example(["word"] * len(row), row) for row in tags))


def test_the_seed_decides_the_model_and_leaves_the_callers_generator_alone(tmp_path):
    state = torch.get_rng_state()
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        train(tmp_path / name, model="bilstm-crf", seed=seed)
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b") != outcome(tmp_path / "c")
    assert torch.equal(torch.get_rng_state(), state)


def test_training_stops_early_and_keeps_its_best_epoch(tmp_path):
    tagger = train(tmp_path, epochs=50, patience=2, learning_rate=0.03)
    log = metrics(tmp_path)
    merits = [(epoch["f1"], epoch["accuracy"]) for epoch in log]
    assert len(log) == merits.index(max(merits)) + 3 < 50
    tokens, tags = zip(*((x.tokens, x.tags) for x in Reader().read(DEV)), strict=True)
    kept = score(tags, tagger.tag(tokens))
    assert (kept.f1, kept.accuracy) == max(merits)


def test_patience_waits_for_the_first_right_span_and_ties_keep_the_later_epoch():
    def history(*scores):
        return [Epoch(number, 1.0, 0.9, f1, 1.0, 1.0) for number, f1 in enumerate(scores, 1)]

    assert not has_stalled(history(0, 0, 0, 0), 2)
    assert not has_stalled(history(0.5, 0.6, 0.6), 2)
    assert has_stalled(history(0.5, 0.6, 0.6, 0.4), 2)
    assert best_epoch(history(0.5, 0.6, 0.6, 0.4)).epoch == 3


@pytest.mark.parametrize("name", NETWORKS)
def test_padding_adds_nothing_to_the_loss_or_the_gradient(name):
    network, examples = random_network(name)
    learner = Learner(network.eval(), examples, network.recipe, CPU)

    def measured(batch):
        loss = learner.backward(batch)[None]
        return torch.cat([loss, *(x.grad.to_dense().flatten() for x in network.parameters())])

    assert len(set(learner.lengths[:4])) > 1
    apart = sum(measured([index]) for index in range(4))
    torch.testing.assert_close(measured([0, 1, 2, 3]), apart, rtol=1e-4, atol=1e-4)


def test_without_the_extension_training_takes_the_same_steps():
    def trained():
        network, examples = random_network("bilstm-crf")
        learner = Learner(network, examples, network.recipe, CPU)
        losses = [learner.step(batch, 0.5) for batch in ([0, 1, 2], [3], [2, 0, 4])]
        return losses, tagger_of(network).tag(examples.tokens)

    losses, tags = trained()
    with use_backend("fallback"):
        expected = trained()
    torch.testing.assert_close(losses, expected[0], rtol=1e-4, atol=0)
    assert tags == expected[1]


def test_the_unknown_words_vector_is_trained():
    network, examples = random_network("bilstm")
    unknown = network.paths["deep"].word.weight[0]
    before = unknown.detach().clone()
    Learner(network, examples, network.recipe, CPU).step([0], 0.5)
    assert (unknown != before).any()


def test_illegal_tags_are_repaired_and_counted(tmp_path):
    pairs = [(["Ana", "Costa", "left", "Oslo"], ["I-PER", "I-PER", "O", "I-LOC"])] * 4
    with pytest.warns(UserWarning, match="repaired 8 training tags that are illegal in BIO"):
        tagger = train(tmp_path, pairs, dev=None, scheme="BIO")
    assert tagger.tag([pairs[0][0]]) == [["B-PER", "I-PER", "O", "B-LOC"]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("tags", "options", "scheme"),
    [
        ("I-X B-X O", {"scheme": "iob1"}, "IOB1"),
        ("B-X E-X S-X", {}, "BIOES"),
        ("B-X L-X E-X", {"raw": True}, None),
        ("O O O", {}, None),
    ],
)
def test_legal_tags_are_learnt_as_they_are(tmp_path, tags, options, scheme):
    tagger = train(tmp_path, [(["a", "b", "c"], tags.split())] * 4, dev=None, **options)
    assert (tagger.scheme, tagger.tag([["a", "b", "c"]])) == (scheme, [tags.split()])


@pytest.mark.filterwarnings("ignore:repaired 8 training")
@pytest.mark.parametrize(("tags", "scheme"), [("I-X B-X O I-X", "BIO"), ("I-X O O I-X", "IO")])
def test_iob1_development_tags_are_read_as_the_training_tags_are(tmp_path, recwarn, tags, scheme):
    tokens, dev = list("abcd"), ["I-X", "B-X", "O", "I-X"]
    tagger = train(tmp_path, [(tokens, tags.split())] * 4, dev=[(tokens, dev)])
    assert tagger.scheme == scheme
    last = metrics(tmp_path)[-1]
    assert (last["accuracy"], last["f1"]) == ((1, 1) if scheme == "BIO" else (0.75, 0.8))
    assert any("repaired 2 development" in str(x.message) for x in recwarn) == (scheme == "BIO")


@pytest.mark.parametrize("tag", ["O", "B-OTHER"])
def test_development_sentences_without_spans_are_refused(tmp_path, tag):
    with pytest.raises(ValueError, match="development sentences have no spans"):
        train(tmp_path, dev=[(["It", "rains"], ["O", tag])])


def test_development_tags_in_another_spelling_are_refused(tmp_path):
    with pytest.raises(ValueError, match="development sentences have 'B-per' where the model has"):
        train(tmp_path, dev=[(["Ana", "left", "Oslo"], ["B-per", "O", "B-LOC"])])


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        ([[("Ana", "B-PER"), ("left", "O"), ("us", "O")]], "sentence 1 .* as NLTK has them"),
        ([[["Ana", "B-PER"]]], "as NLTK has them"),
        ([[("Ana", "B-PER"), ("left", "O")]], "as NLTK has them"),
        ({"tokens": [["Ana"]], "tags": [["B-PER"]]}, "got a dict"),
        ([("Ana left", "B-PER O")], "the tokens of training sentence 1 .* the str"),
        ([(["Ana"], [1])], "the tags of training sentence 1 as a list of strings"),
        ([7], r"sentence 1 as \(tokens, tags\)"),
        ([(["Ana"], ["NNP"], ["B-PER"])], r"sentence 1 as \(tokens, tags\)"),
    ],
)
def test_sentences_of_another_shape_are_refused_by_name(tmp_path, sentences, message):
    with pytest.raises(TypeError, match=message):
        train(tmp_path, sentences, dev=None)


def test_a_string_that_names_no_file_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"as \(tokens, tags\), .* no file 'Ana left'"):
        train(tmp_path, ["Ana left"], dev=None)


def test_several_files_are_one_corpus(tmp_path):
    train(tmp_path / "files", [DEV, str(TEST)], epochs=1)
    train(tmp_path / "joined", [*Reader().read(DEV), *Reader().read(TEST)], epochs=1)
    assert outcome(tmp_path / "files") == outcome(tmp_path / "joined")


def test_a_file_is_read_with_the_options_of_the_run(tmp_path):
    (tmp_path / "spans.jsonl").write_text('{"text": "Mira left", "label": [[0, 4, "PER"]]}\n' * 4)
    tagger = train(tmp_path / "spans", tmp_path / "spans.jsonl", dev=None, scheme="BIOES")
    assert tagger.labels == ("O", "S-PER")
    (tmp_path / "raw.tsv").write_text("Mira\tPER-B\nRao\tPER-I\nleft\tO\n\n" * 4)
    tagger = train(tmp_path / "raw", tmp_path / "raw.tsv", dev=None, raw=True)
    assert (tagger.labels, tagger.scheme) == (("O", "PER-B", "PER-I"), None)


def test_types_with_no_prefix_are_spans_in_io_and_refused_without_it(tmp_path):
    tokens, tags = ["New", "Delhi", "hired", "Mira"], ["location", "location", "O", "person"]
    dev = [(tokens, ["location", "O", "O", "person"])]
    with pytest.raises(ValueError, match='pass `scheme="IO"`'):
        train(tmp_path / "plain", [(tokens, tags)] * 4, dev=dev)
    assert train(tmp_path / "plain", [(tokens, tags)] * 4, dev=dev, raw=True).scheme is None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tagger = train(tmp_path / "io", [(tokens, tags)] * 4, dev=dev, scheme="IO")
    assert (tagger.scheme, tagger.tag([tokens])) == ("IO", [tags])
    assert metrics(tmp_path / "io")[-1]["f1"] == 0.5


def test_a_tag_may_be_spelt_with_a_zero_width_non_joiner(tmp_path):
    tag = "B-\u0646\u0627\u0645\u200c\u0647\u0627"
    assert train(tmp_path, [(["a", "b"], [tag, "O"])], dev=None).labels == (tag, "O")


def test_the_advice_for_nltks_sentences_works(tmp_path):
    pairs = [tuple(zip(*[("Ana", "B-PER"), ("left", "O")], strict=True))]
    assert train(tmp_path, pairs, dev=None).labels == ("B-PER", "O")


@pytest.mark.parametrize(
    ("state", "precision"), [*((state, "fp32") for state in OUTER_STATES), ("autocast", "bf16")]
)
def test_the_callers_torch_settings_do_not_change_the_model(tmp_path, state, precision):
    options = {"model": "bilstm-crf", "precision": precision, "epochs": 1}
    train(tmp_path / "plain", **options)
    with OUTER_STATES[state]():
        train(tmp_path / "inside", **options)
    assert outcome(tmp_path / "inside") == outcome(tmp_path / "plain")


def test_a_file_without_sentence_breaks_is_learnt_in_pieces(tmp_path, capsys):
    tokens, tags = ([x for row in rows for x in row] for rows in zip(*PAIRS, strict=True))
    assert len(tokens) > 1000
    train(tmp_path, [(tokens, tags)], epochs=4, batch_size=None, progress=True)
    assert "on 1 sentences" not in capsys.readouterr().err
    assert metrics(tmp_path)[-1]["f1"] > 0.5


def test_every_label_stays_in_the_training_part_and_the_held_out_part_has_spans():
    def split(tags):
        return hold_out(*repair(corpus_of(tags), "crf", None, raw=False))

    for place in range(20):
        tags = [["B-X"]] * 2 + [["O"]] * 17
        tags.insert(place, ["B-RARE"])
        training, development = split(tags)
        assert training.labels() == ("B-RARE", "B-X", "O")
        assert development.labels() == ("B-X", "O")
    assert split([["B-X"]] + [["O"]] * 19)[1] == []


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_every_label_of_a_model_lies_on_a_legal_path_or_training_is_refused(data):
    tag = st.sampled_from(["O", *(f"{x}-{y}" for x in "BIES" for y in "XY")])
    spec = None
    for _ in "first", "going on":
        tags = data.draw(st.lists(tag, min_size=1, max_size=4))
        scheme = data.draw(st.sampled_from([None, "IO", "IOB1", "BIO", "BIOES", "BIS"]))
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter("ignore")
            spec = repair(corpus_of([tags]), "crf", scheme, raw=False, initial=spec)[1]
    if spec and spec.scheme:
        steps, start, end = map(np.array, schemes.allowed_moves(spec.labels, spec.scheme))
        reaches = np.linalg.matrix_power(steps | np.eye(len(start), dtype=bool), len(start))
        assert ((start @ reaches) & (reaches @ end)).all()


def test_without_a_development_file_a_tenth_is_held_out(tmp_path, capsys):
    train(tmp_path, PAIRS[:40], dev=None, progress=True)
    out, err = capsys.readouterr()
    assert "on 36 sentences with 7 BIO labels, and scoring 4 of the same file" in err
    assert "epoch 2/2: loss" in err
    assert out == ""


def test_too_few_sentences_get_no_development_score_and_keep_the_last_epoch(tmp_path, capsys):
    train(tmp_path, PAIRS[:9], dev=None, epochs=4, patience=1, progress=True)
    assert [(x["accuracy"], x["f1"]) for x in metrics(tmp_path)] == [(None, None)] * 4
    err = capsys.readouterr().err
    assert "on 9 sentences with 7 BIO labels, and keeping the last epoch" in err
    assert f"kept epoch 4 in {tmp_path}: no development score" in err


def test_one_long_sentence_is_scored_on_a_part_that_was_not_learnt(tmp_path):
    """Its tags are random, so it can only be learnt by heart."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 7)) for _ in range(480)]
    tokens = np.repeat(words, 2).tolist()  # or they would be too rare to be learnt
    tags = np.repeat(rng.choice(["N", "V"], 480), 2).tolist()
    tagger = train(tmp_path, [(tokens, tags)], dev=None, epochs=4, learning_rate=0.01)
    assert np.mean(np.array(tagger.tag([tokens])[0]) == tags) > 0.8
    assert max(epoch["accuracy"] for epoch in metrics(tmp_path)) < 0.7


@pytest.mark.parametrize("scheme", ["BIO", "IOB1", "BIOES"])
def test_holding_out_of_a_long_sentence_cuts_no_span(scheme):
    tags = schemes.convert(["B-X", *["I-X"] * 6] * 100, scheme)
    examples, spec = repair(corpus_of([tags]), "crf", scheme, raw=False)
    training, development = hold_out(examples, spec)
    found = [
        x for row in training.tags + development.tags for x in schemes.spans(row, strict=scheme)
    ]
    assert [span.stop - span.start for span in found] == [7] * 100


def test_a_terminal_gets_a_progress_bar(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(tmp_path, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["rnn", "bilstm-crf"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_as_float32_does(tmp_path, name, precision):
    losses = []
    for chosen in ("fp32", precision):
        train(tmp_path / chosen, model=name, precision=chosen, epochs=3)
        losses.append([epoch["loss"] for epoch in metrics(tmp_path / chosen)])
    assert losses[1] != losses[0]
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_a_run_that_diverges_says_so_and_saves_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"diverged in epoch 1; lower `learning_rate=`"):
        train(tmp_path / "model", model="rnn", learning_rate=1e36)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lstm"}, "unknown model 'lstm'"),
        ({"model": "crf", "encoder": "x"}, "`encoder=` is for bert"),
        ({"model": "crf", "vectors": "x"}, "`vectors=` is for rnn"),
        ({"epochs": 0}, "`epochs=` to be a whole number above 0"),
        ({"batch_size": 2.5}, "`batch_size=` to be a whole number"),
        ({"learning_rate": math.nan}, "`learning_rate=` to be a number above 0"),
        ({"overlaps": "first"}, "unknown overlaps 'first'"),
        ({"seed": -1}, "a seed from 0"),
        ({"precision": "int8"}, "unknown precision"),
        ({"device": "gpu"}, "cannot use the device 'gpu'"),
        ({"device": "cuda:99"}, "cannot use the device"),
        ({"device": "meta"}, "cannot use the device"),
        ({"learning_rate": 1e39}, "`learning_rate=` to be at most"),
        ({"raw": True, "scheme": "BIO"}, "have no scheme, so leave out `scheme=`"),
        ({"scheme": "BMES"}, "BMES has only the prefixes"),
        ({"sentences": []}, "training sentences, but there are none"),
        ({"sentences": [(["a"], [])]}, "sentence 1 has 1 tokens but 0 tags"),
        ({"sentences": [(["a"], ["A\n"])]}, "invisible character"),
        ({"sentences": [([str(i)], [f"w{i}"]) for i in range(2001)]}, "at most 2000 different"),
        ({"dev": [(["a"], ["NOUN"])]}, "most development tags, such as 'NOUN'"),
        ({"dev": [(list("abc"), ["S-PER", "O", "O"])]}, "development tags are unlike"),
    ],
)
def test_bad_options_and_data_are_refused_and_leave_no_folder(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train(tmp_path / "model", **options)
    assert not list(tmp_path.iterdir())


def test_the_bert_models_say_what_they_need(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="needs `encoder=`"):
        train(tmp_path, model="bert-crf")
    monkeypatch.setattr("seqlabel_fast.taggers._models.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"needs transformers: .*install .*\[hf\]"):
        train(tmp_path, model="bert-crf", encoder="x")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_model_trained_on_a_gpu_tags_alike_on_the_cpu(tmp_path, name, precision):
    tagger = train(tmp_path, PAIRS, model=name, device="cuda", precision=precision, epochs=6)
    tokens, tags = zip(*PAIRS, strict=True)
    assert score(tags, tagger.tag(tokens)).f1 > 0.8
    assert score(tagger.tag(tokens), taggers.Tagger.load(tmp_path).tag(tokens)).accuracy > 0.99


@pytest.mark.slow
def test_the_crf_passes_crfsuites_f1_on_indonesian_names(tmp_path, shared_data):
    files = [
        shared_data / "corpora/id-ner" / f"{x}_preprocess.txt" for x in ("train", "valid", "test")
    ]
    tagger = taggers.train(files[0], dev=files[1], out=tmp_path, model="crf", progress=False)
    tokens, tags = zip(*((x.tokens, x.tags) for x in Reader().read(files[2])), strict=True)
    assert score(tags, tagger.tag(tokens)).f1 > 0.683


@pytest.mark.parametrize(
    "record", [{"tokens": ["Ana"], "tags": ["B-PER"]}, ("Ana", {"entities": [(0, 3, "PER")]})]
)
def test_records_are_sentences_to_train_on(tmp_path, record):
    assert train(tmp_path, [record] * 4, dev=None).tag([["Ana"]]) == [["B-PER"]]
