from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import torch

from seqlabel_fast import available_backends, schemes, use_backend
from seqlabel_fast.scoring import score
from seqlabel_fast.taggers import Prediction, Tagger
from seqlabel_fast.taggers._models import Scorer, Spec
from seqlabel_fast.taggers._spec import Block
from seqlabel_fast.taggers._tagger import tagger_of
from tests.taggers.sample import NETWORKS, OUTER_STATES, PAIRS, TAGS, TOKENS, random_network, train

each_network = pytest.mark.parametrize("name", NETWORKS)


@each_network
def test_the_sample_is_learnt_and_most_names_unseen_in_it_are_found(trained, name):
    tagger = Tagger.load(trained(name))
    assert (tagger.name, tagger.scheme, len(tagger.labels)) == (name, "BIO", 7)
    tokens, tags = zip(*PAIRS, strict=True)
    assert score(tags, tagger.tag(tokens)).f1 > 0.9
    assert score(TAGS, tagger.tag(TOKENS)).recall > 0.5


@each_network
def test_a_sentences_tags_do_not_depend_on_its_batch(name):
    tagger = tagger_of(random_network(name)[0])
    sentences = [*TOKENS, ["Lima"], TOKENS[0] * 9]
    for sentence, together in zip(sentences, tagger.predict(sentences), strict=True):
        (alone,) = tagger.predict([sentence])
        assert alone.tags == together.tags
        assert alone.confidences == pytest.approx(together.confidences, abs=1e-4)


@each_network
@pytest.mark.parametrize("count", [1, len(TOKENS)])
def test_the_kernels_give_the_scores_of_pure_pytorch(name, count, tmp_path):
    (tmp_path / "vectors").write_text(f"{TOKENS[0][0].lower()} 1 2\n{TOKENS[0][1]} -1 3\nto 0 1\n")
    network, _ = random_network(name, vectors=None if name == "crf" else str(tmp_path / "vectors"))
    sentences = TOKENS[:count]
    lengths = torch.tensor(list(map(len, sentences)))
    real = torch.arange(max(lengths)) < lengths[:, None]
    with torch.no_grad():
        with use_backend("reference"):
            expected = network.eval().score(sentences)[real]
        torch.testing.assert_close(network.score(sentences)[real], expected)
    block = Block(np.array([0, *lengths]), [[], *sentences])
    for backend in available_backends()[:-2]:
        with use_backend(backend):
            torch.testing.assert_close(torch.tensor(network.for_tagging().emit(block)), expected)


def test_threads_that_share_a_tagger_each_get_their_own_tags(trained):
    tagger = Tagger.load(trained("bilstm-crf"))
    parts = [TOKENS[start::step] for start in range(4) for step in (1, 3, len(TOKENS))]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(tagger.tag, parts)) == list(map(tagger.tag, parts))


@each_network
def test_even_an_untrained_model_gives_legal_tags(name):
    for tags in tagger_of(random_network(name)[0]).tag(TOKENS):
        assert schemes.convert(tags, "BIO") == tags


@pytest.mark.parametrize("name", ["rnn", "bilstm-crf"])
@pytest.mark.usefixtures("with_and_without_kernels")
def test_confidences_are_those_of_all_legal_paths_listed(name):
    network, _ = random_network(name)
    tagger, sentence = tagger_of(network.eval()), ["Ana", "Costa", "left", "Oslo"]
    labels = tagger.labels
    with torch.no_grad():
        emissions = network.emissions(network.collate(network.encode([sentence]), [0]))[0]
        steps, start, end = network.transitions() or (torch.zeros(7, 7), *torch.zeros(2, 7))
    named = {path: [labels[i] for i in path] for path in product(range(7), repeat=4)}
    paths = torch.tensor([x for x, tags in named.items() if schemes.convert(tags, "BIO") == tags])
    scores = emissions[range(4), paths].sum(1) + steps[paths[:, :-1], paths[:, 1:]].sum(1)
    chances = (scores + start[paths[:, 0]] + end[paths[:, -1]]).softmax(0)
    best = paths[chances.argmax()]

    (prediction,) = tagger.predict([sentence], probabilities=True)
    for tags, found in zip(paths.T, prediction.probabilities, strict=True):
        expected = {x: chances[tags == tag].sum().item() for tag, x in enumerate(labels)}
        assert found == pytest.approx(expected, abs=1e-6)
    assert prediction.tags == named[tuple(best.tolist())] == tagger.tag([sentence])[0]
    assert prediction.confidences == pytest.approx(
        (chances @ (paths == best).float()).tolist(), 1e-4
    )
    places = [(span.type, span.start, span.stop) for span in prediction.spans]
    assert places == schemes.spans(prediction.tags) != []
    for span in prediction.spans:
        agrees = (paths == best)[:, span.start : span.stop].all(1)
        assert span.confidence == pytest.approx(chances[agrees].sum().item(), 1e-4)


@pytest.mark.parametrize("name", ["crf", "rnn"])
def test_plain_tags_have_no_spans_and_unknown_words_go_by_their_affixes(tmp_path, name):
    stems = [a + b + c for a in "bdkl" for b in "aiu" for c in "mt"]
    pairs = [([stem + end], [tag]) for stem in stems for end, tag in [("ing", "V"), ("ness", "N")]]
    tagger = train(tmp_path, pairs, dev=None, model=name, epochs=6)
    verb, noun = tagger.predict([["zorping"], ["zorpness"]])
    assert (tagger.scheme, verb.tags, noun.tags, verb.spans) == (None, ["V"], ["N"], [])
    assert 0.5 < verb.confidences[0] <= 1


@pytest.mark.usefixtures("with_and_without_kernels")
def test_odd_tokens_and_empty_sentences_keep_their_places(trained):
    tagger = Tagger.load(trained("bilstm-crf"))
    odd = [[], ["", " ", "\0", "\u0301", "\ud800", "İ" * 50, "\U0010ffff"], [], [""], ("a", "b")]
    assert [len(tags) for tags in tagger.tag(iter(odd))] == [0, 7, 0, 1, 2]
    assert tagger.predict([[]]) == [Prediction(tags=[], confidences=[], spans=[])]
    assert tagger.tag([]) == []
    assert len(tagger.tag([[""]])[0]) == 1


def test_order_holds_across_chunks_and_for_a_very_long_sentence(trained):
    tagger = Tagger.load(trained("crf"))
    tags = tagger.tag([*TOKENS, ["Oslo"] * 60_000, *TOKENS])
    assert tags[: len(TOKENS)] == tags[-len(TOKENS) :] == tagger.tag(TOKENS)
    assert len(tags[len(TOKENS)]) == 60_000


@pytest.mark.parametrize(
    ("sentences", "name"),
    [
        ("Ana sings", "the str 'Ana sings'"),
        ("", "the str ''"),
        (["Ana", "sings"], "the str 'Ana'; split it"),
        ([[1, 2]], "the list"),
        ([None], "the NoneType"),
        ([b"Ana"], "the bytes"),
        ({"tokens": ["Ana"]}, "the dict"),
        ([{"tokens": ["Ana"]}], "the dict"),
        ([{"Ana"}], "the set"),
        ([[("Ana", "B-PER")]], "pass only the words"),
    ],
)
def test_text_that_is_not_split_into_tokens_is_refused(trained, sentences, name):
    with pytest.raises(TypeError, match=f"list of strings.*{name}"):
        Tagger.load(trained("crf")).tag(sentences)


def test_a_tagger_is_not_made_by_its_constructor():
    with pytest.raises(TypeError, match=r"Tagger\.load\(folder\)"):
        Tagger("model")


@pytest.mark.parametrize("name", ["rnn", "bilstm-crf"])
@pytest.mark.parametrize("state", OUTER_STATES)
def test_the_callers_torch_settings_do_not_change_predictions(trained, name, state):
    def predictions(folder):
        tagger = Tagger.load(folder)
        return tagger.predict(TOKENS), tagger.predict(TOKENS[:1])

    folder = trained(name)
    with OUTER_STATES[state]():
        found = predictions(folder)
    assert found == predictions(folder)


@pytest.mark.usefixtures("with_and_without_kernels")
def test_a_sentence_with_no_legal_path_is_refused(tmp_path):
    tagger = train(tmp_path, [(["a", "b"], ["B-V", "E-V"])], dev=None)
    for call in tagger.tag, tagger.predict:
        with pytest.raises(ValueError, match=r"no legal BIOES sequence .* has the length 1"):
            call([["a", "b"], ["a"]])


@pytest.mark.parametrize("scheme", ["BIO", None])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("tag", [0, 2])
@pytest.mark.usefixtures("with_and_without_kernels")
def test_no_tags_come_from_scores_that_are_not_finite_except_in_padding(scheme, value, tag):
    class Damaged(Scorer):
        def __init__(self):
            super().__init__(Spec("damaged", ("B-X", "I-X", "O"), scheme))
            self.weight = torch.nn.Parameter(torch.tensor([0.0, 0.0, 1.0]))

        def transitions(self):
            return None

        def score(self, sentences):
            scores = self.weight.repeat(len(sentences), max(map(len, sentences)), 1)
            for row, words in zip(scores, sentences, strict=True):
                row[words.index("bad") if "bad" in words else len(words) :, tag] = value
            return scores

    tagger = tagger_of(Damaged())
    assert tagger.tag([["a"], ["a", "b"]]) == [["O"], ["O", "O"]]
    for call in tagger.tag, tagger.predict:
        with pytest.raises(ValueError, match="sentence of 2 tokens are not finite"):
            call([["a"], ["a", "bad"]])


def test_a_data_frame_is_not_taken_for_the_names_of_its_columns(trained, tmp_path):
    class DataFrame:
        columns = ("text", "label")

        def __iter__(self):
            return iter(self.columns)

    tagger = Tagger.load(trained("crf"))
    for call in (
        tagger.annotate,
        lambda x: tagger.tag([x]),
        lambda x: train(tmp_path, x),
        lambda x: train(tmp_path, [(x, ["O", "O"])]),
    ):
        with pytest.raises(TypeError, match="got a whole DataFrame; take what is meant from"):
            call(DataFrame())
