"""How raw text is cut for a token classifier: at marks, by its subwords, and within its window."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqlabel_fast import hf
from seqlabel_fast.segmentation import Segmenter
from seqlabel_fast.taggers import Tagger

from . import tiny

FAMILIES = ["bert", "roberta", "t5"]  # WordPiece, byte-level BPE and SentencePiece
HARD = {
    "in Paris.Maria Keller left": ["Paris", "Maria Keller"],
    "Contact:Maria Keller": ["Maria Keller"],
    "Thanks to @Siemens for this": ["Siemens"],
    "an ex-Microsoft engineer": ["Microsoft"],
    "She lives in Ft. Worth now": ["Ft. Worth"],
    "He works for Yahoo! Japan now": ["Yahoo! Japan"],
}


@pytest.fixture(scope="module")
def taggers(tmp_path_factory):
    return {
        family: Tagger.from_pretrained(
            tiny.save(tmp_path_factory.mktemp(family), *tiny.make_classifier(tiny.LABELS, family))
        )
        for family in FAMILIES
    }


def read(tagger, text, **options):
    """The tokens, and the rows of ids that the network was given."""
    rows = []

    def keep(_, __, inputs):
        pairs = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        rows.extend(ids[mask != 0].tolist() for ids, mask in pairs)

    with tagger._model.classifier.network.register_forward_pre_hook(keep, with_kwargs=True):
        (result,) = tagger.annotate([text], **options)
    return [token.text for token in result.tokens], rows


@pytest.mark.parametrize("family", FAMILIES)
def test_a_word_may_end_at_any_mark(taggers, family):
    words, _ = read(taggers[family], "paris.maria to:bo @siemens ex-ibm oslo🙂")
    assert "|".join(words) == "paris|.|maria|to|:|bo|@|siemens|ex|-|ibm|oslo|🙂"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("text", ["a.b@c.org", "www.a.org/b", "12-45-67", "3.5"])
def test_a_link_or_a_number_is_read_in_its_own_subwords(taggers, family, text):
    words, rows = read(taggers[family], text)
    assert rows == [hf.align(taggers[family]._model.classifier.tokenizer, [text])["input_ids"]]
    assert (words == [text]) == (family != "bert")


@pytest.mark.parametrize("text", [*HARD, "Ana's in the U.S.\n\nBo: 3.5 (www.a.org)"])
def test_wordpiece_gets_the_words_and_the_one_row_that_pipeline_gives_it(taggers, text):
    tokenizer = tiny.wordpiece()
    pieces = tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert read(taggers["bert"], text) == ([x for x, _ in pieces], [tokenizer(text)["input_ids"]])


@pytest.mark.parametrize(
    ("sentence", "gap"), [("In Ft. Worth it rains.", " "), ("In Yahoo! Japan", "\n")]
)
def test_a_text_past_the_window_is_cut_where_no_name_goes_on(taggers, sentence, gap):
    (row,) = read(taggers["bert"], sentence)[1]
    assert read(taggers["bert"], gap.join([sentence] * 9))[1] == [row] * 9


def test_a_very_long_line_is_tokenized_in_parts(taggers):
    text = "Ana Bobby. " * 5000
    parts = list(taggers["bert"]._model.classifier.split_sentences(text))
    assert ("".join(parts), len(parts)) == (text, 3)


def test_the_users_own_way_of_cutting_comes_first(taggers, monkeypatch):
    tagger, text = taggers["bert"], "Ex-ibm left. Bo sang"
    words, rows = read(tagger, text, split_words=str.split)
    assert (words, len(rows)) == (text.split(), 1)
    assert len(read(tagger, text, split_sentences=str.split)[1]) == 4
    monkeypatch.setattr(tagger, "segmenter", Segmenter(unit="characters"))
    assert read(tagger, text)[0] == list(text.replace(" ", ""))


@pytest.mark.parametrize("family", FAMILIES)
@given(st.text("ab1 .-@'\n北のソกิ\u0301🙂\u200d", max_size=12))
def test_any_text_is_covered_by_tokens_that_tag_reads_alike(taggers, family, text):
    (result,) = taggers[family].annotate([text], split_sentences=lambda whole: [whole])
    words = [x.text for x in result.tokens]
    assert "".join(words) == "".join(text.split())
    assert [x.tag for x in result.tokens] == taggers[family].tag([words])[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_any_script_gets_its_tokens(taggers, family):
    text = "我在北京,ana 東京へ行くソニー。ที่กรุงเทพ" + "ก" * 150
    assert "".join(read(taggers[family], text)[0]) == text.replace(" ", "")


def chinese():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", "▁我", "▁ok", "在", "北京", *"北京。"]
    return transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])


def test_text_without_spaces_is_read_in_the_subwords_that_running_text_has(tmp_path):
    text, tokenizer = "我在北京。 ok", chinese()
    model, _ = tiny.make_classifier(tiny.LABELS, "roberta")
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer))
    assert read(tagger, text) == (["我", "在", "北京", "。", "ok"], [tokenizer(text)["input_ids"]])
    assert len(tagger.tag([list("我在北京")])[0]) == 4


def test_a_subword_joins_a_mark_to_a_word_only_if_it_holds_all_of_that_word(tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", "▁ana", "'s", ".b", *"'s.bo"]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    model, _ = tiny.make_classifier(tiny.LABELS, "roberta")
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer))
    assert read(tagger, "ana's ana.bo")[0] == ["ana", "'s", "ana", ".", "bo"]


def test_our_own_model_reads_characters_as_it_learnt_them(encoder, tmp_path):
    model, tokenizer, words = tiny.make_model(encoder), chinese(), list("我在北京。")
    batch = hf.Collator(tokenizer)([hf.align(tokenizer, words)])
    with torch.no_grad():
        chances = model(**batch).logits[batch["word_mask"] != 0].amax(1).exp()
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer), scheme="BIO")
    (result,) = tagger.annotate(["".join(words)])
    assert [x.confidence for x in result.tokens] == pytest.approx(chances.tolist(), abs=1e-5)


@pytest.mark.slow
def test_a_published_model_finds_the_names_that_touch_marks():
    results = Tagger.from_pretrained("dslim/bert-base-NER").annotate(list(HARD))
    assert {x.text: [entity.text for entity in x.entities] for x in results} == HARD
