"""Training on texts with spans: the score that is reported is the one that `annotate` gets."""

import json
import random
from dataclasses import replace

import pytest

from seqlabel_fast.corpus import Document, Reader
from seqlabel_fast.scoring import score_spans
from seqlabel_fast.segmentation import Segmenter, reaching, running_on
from seqlabel_fast.taggers import Tagger, train
from seqlabel_fast.taggers._training.development import hold_out_documents
from seqlabel_fast.taggers._training.examples import recut, repair
from seqlabel_fast.taggers._training.sources import collect
from seqlabel_fast.taggers._weights import Weights

NAMES = ["Zorbin", "Maltek", "Quenal", "Trivan", "Olmax", "Berisol"]
TEMPLATES = {
    "line break": "Send to [{number} {name} St\nLeeds] now",
    "number": "See ticket_[{number}] today",
    "hyphen": "A [{name}]-induced rash",
    "full stop": "We met in [Ft. {name}] again. It rained.",
    "suffix": "Two [{name}]s left",
    "letters": "id [{number}]x{name} found",
}


def documents(template, count=30, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        marked = template.format(number=rng.randrange(10, 10**5), name=rng.choice(NAMES))
        text = marked.replace("[", "").replace("]", "")
        yield Document(text, [(marked.index("["), marked.index("]") - 1, "X")])


def delivered(tagger, gold):
    found = tagger.annotate([x.text for x in gold])
    spans = [[(x.start, x.end, x.type) for x in each.entities] for each in found]
    return score_spans([x.spans for x in gold], spans).f1


def best_f1(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return max(json.loads(line)["f1"] for line in lines)


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_annotate_reaches_spans_that_the_default_rules_do_not(template):
    tagger = train(list(documents(template)), model="crf", epochs=3, progress=False)
    assert delivered(tagger, list(documents(template, 10, seed=1))) == 1


def test_development_spans_decide_no_cut(tmp_path, seqlabel):
    dev = [*documents("A [{name}] rash", 6), *documents(TEMPLATES["hyphen"], 2)]
    corpus = list(documents("A [{name}] rash"))
    tagger = train(corpus, dev=dev, out=tmp_path / "m", model="crf", epochs=3, progress=False)
    assert best_f1(tmp_path / "m") == delivered(tagger, dev) < 0.9

    records = (json.dumps({"text": x.text, "label": x.spans}) + "\n" for x in dev)
    (tmp_path / "dev.jsonl").write_text("".join(records))
    for name in "tagged.txt", "tagged.jsonl":
        seqlabel("tag", tmp_path / "m", tmp_path / "dev.jsonl", "--output", tmp_path / name)
        scores = json.loads(seqlabel("score", tmp_path / name, "--json").out)
        assert scores["f1"] == pytest.approx(delivered(tagger, dev))


@pytest.mark.parametrize("name", ["full stop", "hyphen"])
def test_sentences_that_a_reader_cut_at_gold_edges_train_as_their_texts_do(name):
    corpus, options = list(documents(TEMPLATES[name])), {"model": "crf", "progress": False}
    whole = train(corpus, scheme="BIOES", epochs=1, **options)
    cut = train(Reader(scheme="BIOES").read(corpus), epochs=1, **options)
    assert (cut.labels, cut.segmenter) == (whole.labels, whole.segmenter)
    assert cut.annotate([corpus[0].text]) == whole.annotate([corpus[0].text])


def learnt(corpus):
    return reaching(Segmenter(), [x.text for x in corpus], [x.spans for x in corpus])


def test_a_few_careless_edges_do_not_shatter_words():
    rest = " and a great many other words that nobody has marked at all"
    corpus = [*documents("[{name}]" + rest, 97), Document("Zorbin" + rest, [(0, 5, "X")])]
    assert learnt(corpus) == Segmenter()


def test_words_lose_a_common_suffix_or_else_become_characters():
    plain, plural = (list(documents(x, 10)) for x in ("One [{name}] left", TEMPLATES["suffix"]))
    assert learnt(plain * 9 + plural).tokens("Two Zorbins") == ["Two", "Zorbin", "s"]
    assert learnt(plain + plural).tokens("Two Zorbins") == list("Two Zorbins")


def test_no_rule_spells_the_name_that_ends_a_line():
    corpus = [Document("Ana Kowal\nLeeds\nThanks", [(0, 15, "X")])] * 5
    assert learnt(corpus).runs_on == {"a\n"}


def test_no_rule_spells_a_rare_word():
    corpus = [Document("Kowalskiego left Qz. Today", [(0, 8, "X"), (17, 26, "X")])] * 2
    segmenter = learnt([*corpus, *documents("A [{name}]")])
    assert (segmenter.suffixes, segmenter.runs_on) == (set(), {"."})


def test_a_model_of_unspaced_words_also_learns_how_annotate_cuts():
    rng = random.Random(0)
    names = ["".join(rng.sample("林小舟陈大河王明华李文山", 3)) for _ in range(60)]
    corpus = [(["我们", "喜欢", x, "老师"], ["O", "O", "B-PER", "O"]) for x in names]
    tagger = train(corpus, model="crf", epochs=3, progress=False)
    assert [x.text for x in tagger.annotate(["我们喜欢山文李老师"])[0].entities] == ["山文李"]
    assert tagger.tag([["我们", "喜欢", "山文李", "老师"]]) == [["O", "O", "B-PER", "O"]]


def test_a_word_that_comes_once_in_both_cuts_is_still_rare(tmp_path):
    common = [(["我们", "喜欢", "北京"], ["O", "O", "B-LOC"])] * 4
    for name in "Qzjw", "Vxkf":
        corpus = [*common, (["我们", name], ["O", "B-LOC"])]
        train(corpus, dev=common, out=tmp_path / name, model="crf", epochs=1, progress=False)
    first, second = (x.read_bytes() for x in tmp_path.glob("*/*/vocabularies.safetensors"))
    assert first == second


def test_without_a_folder_nothing_is_left_and_nothing_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    corpus = list(documents(TEMPLATES["number"], 4))
    assert train(corpus, model="crf", epochs=1, progress=False).labels == ("B-X", "O")
    assert not list(tmp_path.glob("seqlabel*"))
    with pytest.raises(ValueError, match="needs `out=`"):
        train(corpus, resume=True)


def test_a_tagger_saves_itself_with_its_segmenter_and_over_nothing(tmp_path):
    tagger = train(list(documents(TEMPLATES["number"])), model="crf", epochs=1, progress=False)
    tagger.segmenter = replace(tagger.segmenter, cut_pairs=frozenset(["_0", "00"]))
    tagger.save(tmp_path / "m")
    assert Tagger.load(tmp_path / "m").annotate(["a_12"]) == tagger.annotate(["a_12"])
    with pytest.raises(FileExistsError, match="new or empty"):
        tagger.save(tmp_path / "m")


def test_spans_that_tags_cannot_hold_are_refused():
    with pytest.raises(ValueError, match=r"text 'New York', the spans .* overlap.*`overlaps="):
        train([Document("New York", [(0, 8, "X"), (4, 8, "Y")])])
    with pytest.raises(ValueError, match="IO would merge"):
        train([Document("Ana Bo", [(0, 3, "X"), (4, 6, "X")])], scheme="IO")


def trained(corpus, **options):
    return train(corpus, model="crf", epochs=3, progress=False, **options)


def test_spans_may_have_no_type(tmp_path, seqlabel):
    (tmp_path / "gold.txt").write_text("北京 B\n大学 I\n很好 O\n\n" * 12, "utf-8")
    (document, *_) = Reader().read_documents(tmp_path / "gold.txt")
    assert next(document.sentences()).tags == ["B", "I", "O"]
    assert trained(tmp_path / "gold.txt", out=tmp_path / "m").labels == ("B", "I", "O")
    (tmp_path / "a.jsonl").write_text('{"text": "北京大学很好", "label": [[0, 4, "X"]]}', "utf-8")
    assert "\tB-X\tB\n" in seqlabel("tag", tmp_path / "m", tmp_path / "a.jsonl").out
    seqlabel("annotate", tmp_path / "m", tmp_path / "a.jsonl", "--output", tmp_path / "b.jsonl")
    assert json.loads(seqlabel("score", tmp_path / "b.jsonl", "--json").out)["found"] == 1


@pytest.mark.filterwarnings("error:repaired")
@pytest.mark.parametrize(
    ("tags", "scheme"), [("B_X I_X O", None), ("B-X E-X O", None), ("X X O", "IO")]
)
def test_texts_get_the_tags_of_the_sentences_beside_them(tags, scheme):
    texts = list(documents("[{name} {name}] left", 4))
    corpus = [(["Ana", "Li", "left"], tags.split()), *texts]
    assert set(trained(corpus, dev=texts, scheme=scheme).labels) == set(tags.split())


def test_plain_tags_beside_spans_and_texts_with_no_span_are_refused():
    with pytest.raises(ValueError, match="expected a prefix on 'NOUN'"):
        trained([(["dogs"], ["NOUN"]), *documents("[{name}] left", 2)])
    with pytest.raises(ValueError, match="expected spans to learn from"):
        trained([Document("Nobody came")])


def test_a_text_may_come_with_a_list_of_spans_that_hold_spaces():
    pairs = [("So Ana left", [(2, 7, "X")])] * 12
    assert delivered(trained(pairs), [Document("So Ana left", [(3, 6, "X")])]) == 1
    assert collect([Document(*pairs[0])], "training").documents[0].spans == ((3, 6, "X"),)


def test_one_long_text_is_neither_held_out_nor_scored_by_a_scrap():
    short = list(documents("[{name}] left.", 10))
    for at in range(10):
        texts = [*short[:at], Document("Ana left. " * 300, [(0, 3, "X")]), *short[at + 1 :]]
        assert hold_out_documents(collect(texts, "training"))[1] is None


def test_no_sentence_ends_at_a_stop_that_a_corpus_has_inside_its_spans():
    corpus = [(["Hr", ".", x, "ging", "."], ["B-X", "I-X", "I-X", "O", "O"]) for x in NAMES]
    rare = (["Qx", ".", "Li"], ["B-X", "I-X", "I-X"])
    tagger = trained([*corpus, rare])
    assert tagger.segmenter.runs_on == {"Aa. A"}  # which names no rare word
    assert delivered(tagger, [Document("Hr. Olmax ging.", [(0, 9, "X")])]) == 1
    assert len(tagger.segmenter.split("Hr. Olmax ging. Qx. Li ging.")) == 2


def test_no_sentence_ends_at_a_stop_that_a_corpus_has_inside_its_sentences():
    rows = [["See", x, ".", "12", "here", "."] for x in ("fig", "tab", "vol", "ch")]
    segmenter = running_on(Segmenter(), rows, [["NOUN"] * 6] * 4)
    assert list(map(len, segmenter.split("See eq. 3 here. Go"))) == [6, 1]
    assert running_on(Segmenter(), rows[:2], [["NOUN"] * 6] * 2) == Segmenter()


def test_a_corpus_with_no_final_stops_does_not_teach_that_no_sentence_ends():
    rows = [["call", x, ".", "Li", "now"] for x in ("Fr", "Hr", "Pr", "Capt", "Sgt")]
    rows += [["Play", "some", "jazz"]] * 20
    segmenter = running_on(Segmenter(), rows, [["O"] * len(x) for x in rows])
    assert len(segmenter.split("Call Hr. Weiss now. Play jazz. Stop")) == 3


def test_a_model_of_korean_morphemes_finds_entities_inside_words():
    tokens = ["한석규", "는", "사진", "을", "찍", "었다"]
    tagger = trained([(tokens, ["B-X", *"OOOOO"])] * 12)
    assert tagger.tag([tokens]) == [["B-X", *"OOOOO"]]
    assert delivered(tagger, [Document("한석규는 사진을 찍었다", [(0, 3, "X")])]) == 1


def nested(count, seed=0):
    """Each name is a span too, inside that of its street."""
    for x in documents("See [{name} Street] today", count, seed):
        yield replace(x, spans=[*x.spans, (4, x.spans[0].end - 7, "NAME")])


@pytest.mark.parametrize("beside", [[], [(["Hi", "Olmax", "Street"], ["O", "B-X", "I-X"])] * 2])
def test_the_development_f1_counts_the_spans_that_overlaps_leaves_out(tmp_path, beside):
    dev = list(nested(6, seed=1))
    tagger = trained([*nested(30), *beside], dev=dev + beside, out=tmp_path, overlaps="longest")
    gold = dev + [Document("Hi Olmax Street", [(3, 15, "X")])] * len(beside)
    assert best_f1(tmp_path) == delivered(tagger, gold) < 0.75
    assert tagger.labels == ("B-X", "I-X", "O")


@pytest.mark.parametrize("count", [1, 30], ids=["sentences", "texts"])
def test_so_does_that_of_what_is_held_out(tmp_path, count):
    spans = [(at + 4, at + end, x) for at in range(0, 480, 24) for end, x in [(9, "N"), (16, "X")]]
    corpus = [Document("See Olmax Street today. " * 20, spans)] * count
    tagger = trained(corpus, out=tmp_path, overlaps="longest")
    assert best_f1(tmp_path) == delivered(tagger, corpus) == 2 / 3


def test_the_command_reports_what_annotate_and_score_give(seqlabel):
    text = "".join(json.dumps({"text": x.text, "label": x.spans}) + "\n" for x in nested(12))
    command = ["train", "a.jsonl", "--dev", "a.jsonl", "--model", "crf", "--out", "m"]
    refusal = seqlabel(*command, **{"a.jsonl": '{"text": "Hi", "label": []}\n' + text}).err
    assert "on line 2, the spans" in refusal
    assert "pass --overlaps longest" in refusal
    assert "F1 66.67\n" in seqlabel(*command, "--overlaps", "longest").err
    annotated = seqlabel("annotate", "m", "a.jsonl").out
    assert json.loads(seqlabel("score", "-", "--json", stdin=annotated).out)["f1"] == 2 / 3


def test_development_spans_may_overlap_unasked(tmp_path):
    trained(list(documents("See [{name} Street] today")), dev=list(nested(4)), out=tmp_path)
    assert best_f1(tmp_path) == 2 / 3


def test_the_development_text_is_tagged_once_an_epoch_and_once_to_calibrate(monkeypatch):
    sizes, emit = [], Weights.emit
    monkeypatch.setattr(Weights, "emit", lambda *x: sizes.append(x[1].lengths.sum()) or emit(*x))
    trained(list(documents("[{name}] left")), dev=list(documents("[{name}] left", 5)))
    assert sizes == [10] * 4


def test_a_latin_name_among_unspaced_words_is_scored_without_the_space_after_it(tmp_path):
    corpus = [(["我们", "喜欢", "老师", x, "2"], ["O", "O", "O", "B-X", "O"]) for x in NAMES]
    corpus += [(["山文", x], ["O", "O"]) for x in ("大河", "小舟", "明华")]
    trained(corpus * 2, dev=corpus, out=tmp_path)
    assert best_f1(tmp_path) == 1


def scores(count):
    """A corpus that has `2-3` whole as a range, and in three tokens as a result."""
    for a, b in ((str(x), str(x + 1)) for x in range(count)):
        yield ["won", a, "-", b, "today"], ["O", "B-X", "O", "B-X", "O"]
        yield ["pages", f"{a}-{b}", "follow"], ["O", "B-Y", "O"]
        yield ["in", "New", "York"], ["O", "B-Y", "I-Y"]


def test_a_shape_that_swallows_the_edges_of_spans_is_cut_and_learnt_in_pieces():
    tagger = trained(list(scores(20)))
    gold = [
        Document("won 70-41 today", [(4, 6, "X"), (7, 9, "X")]),
        Document("pages 70-41 follow", [(6, 11, "Y")]),
    ]
    assert delivered(tagger, gold) == 1
    assert tagger.tag([["pages", "70-41", "follow"]]) == [["O", "B-Y", "O"]]


def test_a_shape_stays_whole_where_the_model_cannot_learn_its_pieces():
    described = [([{"word": x, "size": len(x)} for x in y], tags) for y, tags in scores(20)]
    for tagger in trained(described), trained(list(scores(20)), raw=True):
        assert tagger.segmenter.tokens("70-41") == ["70-41"]


def test_a_listed_word_that_swallows_the_edges_of_spans_is_cut():
    corpus = [(["他", "会长", "很高"], ["O"] * 3), (["开会", "会", "长江"], ["O", "O", "B-X"])] * 6
    assert "会长" in Segmenter.learn([x for x, _ in corpus]).whole_words
    assert delivered(trained(corpus), [Document("开会会长江", [(3, 5, "X")])]) == 1


@pytest.mark.filterwarnings("error")
def test_spans_that_touch_only_in_the_other_cut_are_no_trouble_in_io():
    corpus = [(["他", "喜欢", "和平"], ["O"] * 3)] * 20
    corpus += [(["中国", "和", "平壤"], ["I-X", "O", "I-X"])]
    assert trained(corpus, dev=corpus).labels == ("I-X", "O")


@pytest.mark.parametrize("words", [["we", "call"], ["我们", "喜欢"]], ids=["spaced", "unspaced"])
def test_no_piece_of_a_long_number_is_stored_from_the_other_cut(tmp_path, words):
    common = [([*words, "1", "-", "2", *words], [*"OO", "B-X", "O", "B-X", *"OO"])] * 40
    for secret in "4111-2983", "5276-8034":
        corpus = common + [([*words, secret], ["O", "O", "B-X"])] * 3
        tagger = trained(corpus, dev=common, out=tmp_path / secret)
        assert tagger.segmenter.tokens(secret) == [secret[:4], "-", secret[5:]]
    first, second = (x.read_bytes() for x in tmp_path.glob("*/*/vocabularies.safetensors"))
    assert first == second


def test_no_sentence_ends_at_a_stop_that_often_stands_before_a_span():
    rows = [["See", x, ".", "Iliad", "now", "."] for x in ("cp", "cf", "ib", "op")]
    ends = [["It", "is", "so", "."], ["Then", "go", "."], ["He", "is", "."]] * 5
    plain = [["O"] * len(x) for x in ends]
    for tag, count in ("O", 2), ("B-X", 1):
        segmenter = running_on(Segmenter(), rows + ends, [[*"OOO", tag, *"OO"]] * 4 + plain)
        assert len(segmenter.split("See qv. Odyssey now.")) == count


def test_a_model_learns_the_sentences_that_its_segmenter_joins():
    corpus = [([x, "left", "."], ["B-X", "O", "O"]) for x in ("ana", "bo")]
    corpus.insert(0, (["Long", "before", "that", "Li", "left", "!"], [*"OOO", "B-X", *"OO"]))
    corpus.append((["No", "name", "."], ["O"] * 3))
    examples, spec = repair(collect(corpus, "training"), "crf", None, False)
    joined = recut(examples, spec, "BIO", every=False)
    assert joined.tokens == [["ana", "left", ".", "bo", "left", "."]]
    assert joined.tags == [["B-X", "O", "O"] * 2]
