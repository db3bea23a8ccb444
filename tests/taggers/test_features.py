import tracemalloc
import unicodedata
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqlabel_fast import available_backends, use_backend
from seqlabel_fast.taggers import Tagger
from seqlabel_fast.taggers._devices import table_kernels
from seqlabel_fast.taggers._features import CONTEXT, Spellings, Text, Vocabulary
from seqlabel_fast.taggers._models import Network
from seqlabel_fast.taggers._models.model import tagging_batches, training_batches
from seqlabel_fast.taggers._models.tables import Bags, Encoded, Table, TableAdagrad
from seqlabel_fast.taggers._spec import Block, Located, Spec

words = st.lists(st.text("abAB1-中", min_size=1, max_size=9), min_size=1, max_size=12)
# With letters that change their length in lower case or under NFKC, a NUL and half a pair.
any_word = st.text(
    "aZ9-\0 \xc9\u0130\u03a3\u0301\ufb03\ufdfa\ud800\U0001f600中", max_size=30
) | st.text("abAZ09.\0", max_size=30)
FEATURES = ("word", "shape", "ngrams", "vectors", "spelling", CONTEXT)
keys = st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 20) | st.just(2**64 - 1), max_size=40)


def assert_one_to_one(strings, hashes):
    pairs = set(zip(strings, hashes.tolist(), strict=True))
    assert len(pairs) == len(set(strings)) == len(set(hashes.tolist()))


def present(hashes):
    return hashes[hashes != 0]


@given(words)
def test_hashes_are_equal_exactly_where_the_parts_of_words_are(words):
    spellings, lower = Spellings(words), [word.lower() for word in words]
    assert_one_to_one(words, spellings.cased)
    assert_one_to_one(lower, spellings.lower)
    sizes = [(word, size) for word in lower for size in range(1, min(len(word), 3) + 1)]
    assert_one_to_one([word[:size] for word, size in sizes], present(spellings.prefixes(3)))
    assert_one_to_one([word[-size:] for word, size in sizes], present(spellings.suffixes(3)))
    ngrams = [
        f"<{word}>"[start : start + size]
        for word in lower
        for size in range(1, 5)
        for start in range(len(word) + 3 - size)
    ]
    assert_one_to_one(ngrams, present(spellings.ngrams(4)))
    kinds = str.maketrans("abAB1中", "xxXXdc")
    shapes = ["".join(kind for kind, _ in groupby(word.translate(kinds))) for word in words]
    assert_one_to_one(shapes, spellings.shape)


def test_spellings_that_look_alike_are_one_word():
    composed, decomposed, narrow, wide = Spellings(["Jos\xe9", "Jose\u0301", "1", "\uff11"]).cased
    assert composed == decomposed != narrow == wide


def test_a_huge_token_takes_no_more_room_than_a_long_one():
    assert Spellings(["x" * 10**6]).ngrams(4).shape == Spellings(["x" * 30]).ngrams(4).shape


def test_a_huge_token_that_looks_like_a_file_costs_training_little_memory():
    sentences = [["x" * 60_000 + ".txt", "a", "b"]] * 3 + [[f"w{x}"] for x in range(1000)]
    tracemalloc.start()
    Network.create(Spec("bilstm-crf", ("A", "B"), None), sentences, None).encode(sentences)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    "changes",
    [
        {"owners": [1]},
        {"owners": [-1]},
        {"lengths": [2]},
        {"starts": [-1]},
        {"ends": [5]},
        {"ends": []},
    ],
    ids=str,
)
def test_the_extension_refuses_tokens_that_leave_their_text(trained, changes):
    weights = Tagger.load(trained("crf"))._model

    def emissions(**parts):
        parts = {"owners": [0], "lengths": [1], "starts": [0], "ends": [4], **parts}
        located = Located(["Oslo"], **{key: np.array(x, np.int64) for key, x in parts.items()})
        return weights.emit(Block(located.lengths, located))

    assert np.array_equal(emissions(), weights.emit(Block(np.array([1]), [["Oslo"]])))
    with pytest.raises((IndexError, ValueError)):
        emissions(**changes)


def test_only_the_ends_of_a_huge_token_are_normalised(monkeypatch):
    """Unicode sorts a run of combining marks, in quadratic time."""
    sizes, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, x: sizes.append(len(x)) or normalize(form, x)
    )
    for kernels in (table_kernels(), None):
        Encoded([["a" + "\u0301\u0316" * 40_000]], {}, kernels)
    assert sizes.count(256) == 2
    assert max(sizes) == 256


@given(st.lists(words, min_size=2, max_size=4))
def test_context_stops_at_a_sentence_boundary(sentences):
    apart = np.concatenate([Text([sentence]).keys(CONTEXT) for sentence in sentences])
    assert np.array_equal(Text(sentences).keys(CONTEXT), apart)


@given(keys, keys)
def test_a_vocabulary_finds_what_a_dictionary_finds(known, others):
    vocabulary = Vocabulary.fit(np.array(known, np.uint64))
    rows = {key: row for row, key in enumerate(sorted({0, *known}))}
    wanted = known + others
    assert vocabulary.rows(np.array(wanted, np.uint64)).tolist() == [rows.get(x, 0) for x in wanted]


def test_a_full_vocabulary_keeps_the_commonest_keys():
    assert Vocabulary.fit(np.array([9, 9, 3, 7, 7, 7, 0, 0, 0], np.uint64), 2).keys.tolist() == [
        0,
        7,
        9,
    ]


@given(st.lists(st.lists(any_word, min_size=1, max_size=6), min_size=1, max_size=5))
def test_the_extension_finds_the_rows_and_bags_that_numpy_finds(sentences):
    seen = Text([*sentences[::2], ["Ana", "left"]])
    known = {name: Vocabulary.fit(seen.keys(name)) for name in FEATURES}
    ours, numpys = (Encoded(sentences, known, x) for x in (table_kernels(), None))
    assert ours.kernels is not None
    np.testing.assert_equal(
        [ours.lengths, ours.words, ours.rows], [numpys.lengths, numpys.words, numpys.rows]
    )

    def bags(encoded):
        torch.manual_seed(0)
        batch = encoded.batch(range(len(sentences)))
        return [batch.known("ngrams", 0.3, balanced=True), batch.known(CONTEXT)]

    np.testing.assert_equal(bags(ours), bags(numpys))


@given(st.lists(words, min_size=2, max_size=6), st.randoms())
def test_a_batch_is_packed_and_knows_where_each_token_went(sentences, random):
    chosen = random.sample(range(len(sentences)), random.randint(1, len(sentences)))
    batch = Encoded(sentences, {}, None).batch(chosen)
    tokens = torch.arange(sum(map(len, sentences))).split(list(map(len, sentences)))
    longest_first = sorted((tokens[index] for index in chosen), key=len, reverse=True)
    packed = torch.nn.utils.rnn.pack_sequence(longest_first)
    assert batch.tokens.tolist() == packed.data.tolist()
    assert batch.step_sizes.tolist() == packed.batch_sizes.tolist()
    for index, places in zip(chosen, batch.places, strict=True):
        assert batch.tokens[places[: len(tokens[index])]].tolist() == tokens[index].tolist()


@pytest.fixture(params=available_backends())
def each_backend(request):
    with use_backend(request.param):
        yield


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("sparse", "width"), [(True, 5), (False, 16), (True, 83)])
def test_tables_learn_as_torchs_embedding_and_adagrad_do(sparse, width):
    torch.manual_seed(0)
    ours = Table(30, width, std=1)
    ours.sparse = sparse
    theirs = torch.nn.Embedding.from_pretrained(ours.weight.detach().clone(), freeze=False)
    optimizers = [
        TableAdagrad([{"params": [ours.weight], "eps": 0.01}], lr=0.1),
        torch.optim.Adagrad(theirs.parameters(), lr=0.1, initial_accumulator_value=0.01, eps=0),
    ]
    for highest in (12, 30, 1, 20):  # 1 leaves every bag empty
        rows, target = torch.randint(highest, (7, 4), dtype=torch.int32), torch.randn(7, width)
        weights = (rows > 0) * (torch.rand(7, 4) if highest == 30 else 1.0)
        starts = np.array([0, *(rows > 0).sum(1).cumsum(0)], np.int32)
        given = weights[rows > 0].numpy() if highest == 30 else None
        bags = Bags(starts, rows[rows > 0].numpy(), given)
        sums = ours(bags), (theirs(rows) * weights[..., None]).sum(1)
        torch.testing.assert_close(*sums)
        for optimizer, total in zip(optimizers, sums, strict=True):
            optimizer.zero_grad()
            (total - target).square().sum().backward()
            optimizer.step()
        assert ours.weight.grad.is_sparse == sparse
        torch.testing.assert_close(ours.weight.grad.to_dense(), theirs.weight.grad)
        torch.testing.assert_close(ours.weight, theirs.weight)


def test_dropout_drops_its_share_of_rows():
    torch.manual_seed(0)
    text = [["a"] * 20_000]
    known = {"word": Vocabulary.fit(Text(text).keys("word"))}
    batch = Encoded(text, known, table_kernels()).batch([0])
    assert len(batch.known("word", 0.3).rows) / 20_000 == pytest.approx(0.7, abs=0.015)
    assert batch.one("word", 0.5).rows.mean() == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize(
    ("starts", "rows"), [([0, 1], [3]), ([0, 1], [-1]), ([0, 2], [1]), ([0, 2, 1], [1])]
)
def test_the_extension_refuses_bags_that_leave_their_table(starts, rows):
    with pytest.raises((IndexError, ValueError), match=r"out of range|do not agree"):
        Table(3, 2, std=1)(Bags(np.array(starts, np.int32), np.array(rows, np.int32)))


@given(st.lists(st.integers(1, 60) | st.just(5000), min_size=1, max_size=80))
def test_batches_hold_each_sentence_once_and_bound_their_padding(lengths):
    for batches in (training_batches(lengths, 8, [0]), list(tagging_batches(lengths, 2048))):
        assert sorted(i for batch in batches for i in batch) == list(range(len(lengths)))
        assert all(len(x) == 1 or len(x) * max(lengths[i] for i in x) <= 2048 for x in batches)
