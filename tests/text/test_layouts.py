"""The layouts of published corpora: each gives its tokens and tags, or says what it assumed."""

from functools import partial

import pytest

from seqlabel_fast import schemes
from seqlabel_fast.corpus import NO_TOKEN, CorpusError, CorpusWarning, Reader, Sentence
from tests.text.test_corpus import read, stream

pytestmark = pytest.mark.filterwarnings("error::seqlabel_fast.corpus.CorpusWarning")

NER = [(["Mira", "sings"], ["B-PER", "O"]), (["Rome"], ["B-LOC"])]
POS = [
    (["Mira", "sings", "."], ["NNP", "VBZ", "."]),
    (["Rome", "sleeps", "."], ["NNP", "VBZ", "."]),
]
INLINE = "Mira/NNP sings/VBZ ./.\nRome/NNP sleeps/VBZ ./.\n"
MISC = (
    "1\tMira\tmira\tPROPN\t_\tCase=Nom\t2\tnsubj\t_\tSpaceAfter=No|name=B-PER\n"
    "2\tsings\tsing\tVERB\t_\t_\t0\troot\t_\t_\n\n"
    "1\tRome\trome\tPROPN\t_\t_\t0\troot\t_\tname=B-LOC|Lang=it\n"
)
PLUS = "# global.columns = {}\n"


def rewritten(text, **options):
    lines = Reader(**options).rewrite(stream(text), partial(schemes.convert, scheme="BIOES"))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        "1\tMira\tB-PER\n2\tsings\tO\n\n1\tRome\tB-LOC\n",
        "0 Mira B-PER\n1 sings O\n0 Rome B-LOC\n",
        "1 Mira NNP B-PER\n2 sings VBZ O\n\n3 Rome NNP B-LOC\n",
        "sentence_id,words,labels\n7,Mira,B-PER\n7,sings,O\n8,Rome,B-LOC\n",
        "Sentence #,Word,POS,Tag\nSentence: 1,Mira,NNP,B-PER\n,sings,VBZ,O\n"
        "Sentence: 2,Rome,NNP,B-LOC\n",
        ",sentence_id,words,labels\n0,7,Mira,B-PER\n1,7,sings,O\n2,8,Rome,B-LOC\n",
        "word;tag;sent\nMira;B-PER;a\nsings;O;a\nRome;B-LOC;b\n",
        "word,tag,sentence\nMira,B-PER,1\n,,\nsings,O,\nRome,B-LOC,2\n",
        "id\ttoken\tlabel\n7\tMira\tB-PER\n7\tsings\tO\n3\tRome\tB-LOC\n",
        "sentence kata label\n1 Mira B-PER\n1 sings O\n2 Rome B-LOC\n",
        "#\turl\t[2009-10-17]\n1\tMira\tB-PER\tO\n2\tsings\tO\tO\n\n#\tx\t[]\n1\tRome\tB-LOC\tO\n",
        "## id\t<Mira:PER> sings\nMira\tB-PER\nsings\tO\n\n## Rome\nRome\tB-LOC\n",
        "## a plan B\nMira\tB-PER\nsings\tO\n\n; so am I\nRome\tB-LOC\n",
        "; Mira sings\n$<Mira:PER> sings\nMira\tB-PER\nsings\tO\n\n; Rome\nRome\tB-LOC\n",
        "#\turl\t[date]\n1\tMira\tB-PER\n2\tsings\tO\n\n1\tRome\tB-LOC\n",
        "; text\nMira B-PER\nsings O\n\nRome B-LOC\n",
        "Sentence #\tWord\tTag\n" + "S: 1\tMira\tB-PER\nS: 1\tsings\tO\nS: 2\tRome\tB-LOC\n",
        '<doc>\n<s id="1">\nMira\tB-PER\nsings\tO\n</s>\n<s>\nRome\tB-LOC\n</s>\n</doc>\n',
        "[CLS] [CLS]\nMira B-PER\nsings O\n[SEP]  [SEP] \n[CLS] [CLS]\nRome B-LOC\n",
        "Mira,B-PER\nsings,O\n,O\nRome,B-LOC\n\n\n",
        "Mira/B-PER sings/O\n\nRome/B-LOC\n",
        "Mira_B-PER\nsings_O\n\nRome_B-LOC\n",
        "Mira|NNP|B-PER sings|VBZ|O\nRome|NNP|B-LOC\n",
        *(
            PLUS.format(f"{name} NE") + "Mira\tB-PER\nsings\tO\n\nRome\tB-LOC\n"
            for name in ("FORM", "TOKEN", "KATA")
        ),
        "doc_id,sent_id,word,tag\n1,0,Mira,B-PER\n1,0,sings,O\n2,0,Rome,B-LOC\n",
        "word sent tag\nMira pos B-PER\nsings neg O\n\nRome pos B-LOC\n",
        "word sent tag\nMira 1 B-PER\nsings 0 O\n\nRome 1 B-LOC\n",
        "sentence\ttag\nMira\tB-PER\nsings\tO\n\nRome\tB-LOC\n",
        "sentence pos tag\nMira NNP B-PER\nsings VBZ O\n\nRome NNP B-LOC\n",
        "sentence,labels\nMira,B-PER\nsings,O\n,\nRome,B-LOC\n",
        "Sentence #, Word, POS, Tag\nSentence: 1, Mira, NNP, B-PER\n, sings, VBZ, O\n"
        "Sentence: 2, Rome, NNP, B-LOC\n",
    ],
)
def test_numbers_ids_and_comments_are_no_tokens(text):
    options = {"tag_column": 3} if "[]" in text else {}
    assert read(text, **options) == NER
    assert [(x.tokens, x.tags) for x in Reader(**options).read_tokens(stream(text))] == NER
    assert rewritten(text, **options) == text.replace("B-PER", "S-PER").replace("B-LOC", "S-LOC")


@pytest.mark.parametrize(
    ("text", "option", "value"),
    [
        ("7,Mira,B-PER\n7,sings,O\n8,Rome,B-LOC\n", "token_column", 2),
        ("s7 Mira B-PER\ns7 sings O\ns3 Rome B-LOC\n", "token_column", 2),
        ("s7,Mira,B-PER\n,sings,O\ns8,Rome,B-LOC\n", "token_column", 2),
        ("1 Mira B-PER\n1 sings O\n\n1 Rome B-LOC\n", "token_column", 2),
        ("0 4 Mira B-PER\n5 10 sings O\n\n0 4 Rome B-LOC\n", "token_column", 3),
        ("Mira a b B-PER\nsings a b c d O\n\nRome B-LOC\n", "tag_column", -1),
        ("Mira\ta\tB-PER\nsings\tO\n\nRome\ta\tB-LOC\n", "tag_column", -1),
        ("Mira B-PER B-NAME\nsings O\n\nRome B-LOC\n", "tag_column", 2),
        ("Mira Rao B-PER\nsings O\n\nRome B-LOC\n", "tag_column", -1),
    ],
)
def test_where_two_readings_fit_the_error_names_the_option_that_settles_it(text, option, value):
    with pytest.raises(CorpusError, match=f"`{option}="):
        read(text)
    assert read(text, **{option: value}) == NER
    expected = text.replace("B-PER", "S-PER").replace("B-LOC", "S-LOC")
    assert rewritten(text, **{option: value}) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Mira\tB-PER\n\tI-PER\nsings\tO\n\nRome\tB-LOC\n",
        "Mira B-PER\n  I-PER\nsings O\n\nRome B-LOC\n",
        "Mira _ B-PER\n  _ I-PER\nsings _ O\n\nRome _ B-LOC\n",
    ],
)
def test_a_row_with_a_tag_and_no_token_is_kept_as_a_space(text):
    assert read(text) == [(["Mira", " ", "sings"], ["B-PER", "I-PER", "O"]), NER[1]]
    assert rewritten(text) == text.replace("I-PER", "E-PER").replace("B-LOC", "S-LOC")


@pytest.mark.parametrize("header", ["sentence_id,words", "id,token"])
def test_a_table_of_ids_and_words_has_no_tags(header):
    text = f"{header}\n7,Mira\n7,sings\n8,Rome\n"
    assert [(x.tokens, x.tags) for x in Reader().read_tokens(stream(text))] == [
        (x, None) for x, _ in NER
    ]
    with pytest.raises(CorpusError, match="`tag_column=`"):
        read(text)


def test_blank_lines_part_sentences_whose_ids_start_again():
    text = "word sentence_id tag\nMira 1 B-PER\nsings 1 O\n\nRome 1 B-LOC\n\nOslo 2 B-LOC\n"
    assert read(text) == [*NER, (["Oslo"], ["B-LOC"])]


def test_ids_part_the_sentences_of_files_that_were_joined_with_a_blank_line():
    rows = "1,Mira,B-PER\n1,sings,O\n2,Rome,B-LOC\n"
    assert read(f"sentence,token,gold\n{rows}\n{rows}") == NER * 2


def test_a_column_of_whole_sentences_is_refused():
    text = "id,text\n1,Mira sings\n2,Rome is big\n"
    with pytest.raises(CorpusError, match="look like sentences"):
        list(Reader().read_tokens(stream(text)))
    with pytest.raises(CorpusError, match="`format=`"):
        list(Reader(token_column=2).read_tokens(stream(text)))
    assert list(Reader(token_column=2, format="csv").read_tokens(stream(text)))


def test_choosing_the_columns_settles_the_doubts():
    assert read("7,Mira,B-PER\n7,sings,O\n8,Rome,B-LOC\n", token_column=2) == NER
    assert read("a Mira B-PER\na sings O\nb Rome B-LOC\n", sentence_column=1) == NER
    assert read("Mira a b B-PER\nsings O\n\nRome a B-LOC\n", tag_column=-1) == NER


def test_a_tab_in_a_long_header_wins_over_the_spaces_in_its_ids():
    rows = "".join(f"Sentence: {x // 3}\tw\tO\n" for x in range(6))
    assert read(f"Sentence #\tWord\tTag\n{rows}") == [(["w"] * 3, ["O"] * 3)] * 2


def test_an_element_inside_a_sentence_is_refused():
    with pytest.raises(CorpusError, match=":3: expected 2 columns"):
        read("<s>\na\tO\n<phrase>\nb\tO\n</phrase>\nc\tO\n</s>\n")


def test_tags_that_no_model_knows_are_not_taken_for_words():
    [sentence] = Reader().read_tokens(stream("a/n b/v " * 6))
    assert sentence.tags == ["n", "v"] * 6
    with pytest.raises(CorpusError, match="`format="):
        list(Reader().read_tokens(stream("a n\nb v\n" * 3)))


def test_numbers_can_be_tokens():
    assert read("1 CD O\n") == [(["1"], ["O"])]
    assert read("1 O\n2 B-X\n") == read("1 O O\n2 B-X B-X\n") == [(["1", "2"], ["O", "B-X"])]
    with pytest.raises(CorpusError, match="`token_column=`"):
        read("19 CD O\n7 CD B-X\n")
    assert read("19 CD O\n7 CD B-X\n", token_column=1) == [(["19", "7"], ["O", "B-X"])]


@pytest.mark.parametrize(
    "text", ["I O\nO B-X\n", "Hà_Nội\tN_NNP\nthủ_đô\tN_NN\n", "猫 名詞,一般\n走る 動詞,自立\n"]
)
def test_two_columns_stay_columns_whatever_they_hold(text):
    assert read(text) == [(text.split()[::2], text.split()[1::2])]


def test_the_rows_of_an_analyser_may_end_in_plain_tags():
    text = "Mira m sg NNP\nsings sing 3 sg pres VBZ\n. .\n\nRome r NNP\nsleeps s 3 sg VBZ\n. . .\n"
    with pytest.raises(CorpusError, match="`tag_column="):
        read(text)
    assert read(text, tag_column=-1) == POS


@pytest.mark.parametrize(
    "text", ["Mira left Rome today .\nShe sings .\nIt rained .\n", "a a DET\nb b\nc c NOUN\n"]
)
def test_sentences_and_rows_that_lack_their_tag_are_not_ragged_rows(text):
    with pytest.raises(CorpusError, match="expected 3 columns"):
        read(text)


@pytest.mark.parametrize("mark", ["#", ";", "$", "##", "%"])
def test_the_marks_of_comments_are_also_tokens(mark):
    for tags in (["O", "B-X"], ["SYM", "NOUN"]):
        for delimiter in " \t":
            text = f"{mark}{delimiter}{tags[0]}\na{delimiter}{tags[1]}\n"
            assert read(text) == [([mark, "a"], tags)]


@pytest.mark.parametrize("mark", ["#", "##", ";"])
def test_a_comment_as_wide_as_a_row_of_plain_tags_is_skipped(mark):
    assert read(f"{mark} text\na DET\nb NOUN\n") == [(["a", "b"], ["DET", "NOUN"])]


def test_a_comment_that_ends_in_a_key_and_value_is_no_row_of_plain_tags():
    assert read("# id 7\tdomain=en\na _ _ DET\nb _ _ NOUN\n") == [(["a", "b"], ["DET", "NOUN"])]


@pytest.mark.parametrize("numbers", [("", "", ""), ("1\t", "2\t", "3\t")])
def test_a_last_column_of_nested_entities_is_refused(numbers):
    text = "{}Oslo\tB-ORG\tB-LOC\n{}Bank\tI-ORG\tO\n{}Mira\tB-PER\tO\n".format(*numbers)
    for before in ("", "".join(f"{x}a\tO\tO\n" for x in numbers) * 50):
        with pytest.raises(CorpusError, match=r"nested entities.*`tag_column=`"):
            read(before + text)
    assert read(text, tag_column=-1) == [(["Oslo", "Bank", "Mira"], ["B-LOC", "O", "O"])]
    assert read(text, tag_column=-2) == [(["Oslo", "Bank", "Mira"], ["B-ORG", "I-ORG", "B-PER"])]
    assert next(Reader().read(stream(text), predicted=True)).tags == ["B-LOC", "O", "O"]


@pytest.mark.parametrize(
    "text",
    [
        "EU NNP B-NP B-ORG\nrejects VBZ B-VP O\nGerman JJ B-NP O\ncall NN I-NP O\n",
        "EU S-n B-ORG\n" + "".join(f"{x} S-n O\n" for x in "abcdefghijklmnopqrstuvwxyz.,!?"),
        "token gold predicted\nEU B-ORG B-ORG\nrejects O B-ORG\n",
    ],
    ids=["chunks", "word edges", "predictions"],
)
def test_other_columns_of_span_labels_are_no_rivals(text):
    [(_, tags)] = read(text)
    assert tags == ["B-ORG"] + ["O"] * len(tags[1:])


@pytest.mark.parametrize(
    "text",
    [
        "EU O B-ORG\nrejects B-LISTED O\nGerman B-LISTED O\n",
        "EU B-ORG B-ORG\nrejects O O\nGerman B-MISC O\n",
        "EU B-A B-ORG\nrejects B-A O\nGerman O O\n" + "a O B-ORG\n" * 5 + "b O O\n" * 9,
    ],
    ids=["a gazetteer", "gold beside predictions", "a smaller layer"],
)
def test_of_two_columns_of_entities_the_user_chooses(text):
    with pytest.raises(CorpusError, match=r"columns 2 and 3 .*`tag_column=`"):
        read(text)
    for options in {"tag_column": -1}, {"feature_columns": [2]}:
        assert read(text, **options)[0][1][:3] == ["B-ORG", "O", "O"]


def test_an_intent_below_each_sentence_is_left_out():
    text = "Mira B-PER\nsings O\nplay\n\nRome B-LOC\nfly#book\n\n" * 2
    with pytest.warns(CorpusWarning, match=":3: intents left out: 4"):
        assert read(text) == NER * 2
    with pytest.warns(CorpusWarning):
        assert rewritten(text) == text.replace("B-", "S-")
    with pytest.raises(CorpusError, match=":16: expected 2 columns"):
        read(text + "a O\nb\nc O\nplay\n")
    with pytest.raises(CorpusError, match=":9: expected 2 columns"):
        read("a O\nb O\n\n" * 2 + "a O\nb O\nc\n")


@pytest.mark.parametrize("options", [{}, {"tag_column": -1}])
def test_sentences_in_an_unknown_format_never_become_rows(options):
    text = "".join(f"to:O {'a:O ' * x}<=> fly\n" for x in range(6))
    with pytest.raises(CorpusError, match="look like sentences"):
        read(text, **options)
    assert read(text, format="columns", tag_column=-1) == [(["to:O"] * 6, ["fly"] * 6)]


@pytest.mark.parametrize(
    "text",
    [
        "[('Mira sings', {'entities': [(0, 4, 'PER')]})]\n",
        'TRAIN = [("Mira sings", {"entities": []})]\n',
        "version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 12\n",
    ],
)
def test_source_code_and_pointers_are_no_corpora(text):
    with pytest.raises(CorpusError, match="another format"):
        read(text)


def test_tags_alone_are_not_tagged_as_words():
    with pytest.raises(CorpusError, match=r"only tags.*`token_file=`"):
        list(Reader().read_tokens(stream("O O B-city I-city\nO B-city\n")))


def test_tagged_words_with_no_space_between_them_are_refused():
    text = "a/n|b/v\nc/n\na/n|b/v|c/n\n" * 2
    with pytest.raises(CorpusError, match="separate them with spaces"):
        read(text)
    assert read(text.replace("|", " "))[0] == (["a", "b"], ["n", "v"])


def test_prefixes_with_no_hyphen_are_not_taken_for_bare_types():
    with pytest.raises(CorpusError, match=":1: expected a hyphen"):
        read("Mira BPER\nRao IPER\nsings O\n")
    assert read("a BRAND\nb ITEM\nc O\n")[0][1] == ["BRAND", "ITEM", "O"]
    assert read("a Bn\nb In\n")[0][1] == ["Bn", "In"]


@pytest.mark.parametrize("comment", ["#DOCSTART", "$Mira"])
def test_a_comment_needs_no_space_where_no_token_comes_first(comment):
    assert read(f"{comment}\n1\tMira\tB-PER\n2\tsings\tO\n\n{comment}\n1\tRome\tB-LOC\n") == NER


def test_csv_may_be_separated_by_spaces():
    assert read('a O\n"""" B-X\n', format="csv") == [(["a", '"'], ["O", "B-X"])]


@pytest.mark.parametrize("tag", ["B-نام\u200cها", "اسم\u200cخاص", "അവന്\u200d"])  # noqa: RUF001
def test_a_tag_may_hold_a_joiner(tag):
    assert read(f"a\t{tag}\n") == [(["a"], [tag])]


def test_a_joiner_after_an_ascii_tag_is_a_stray():
    with pytest.raises(CorpusError, match="visible"):
        read("a\tO\u200c\n")


@pytest.mark.parametrize("separator", "/_|\\:")
def test_a_tag_may_be_joined_to_its_word(separator):
    text = INLINE.replace("/", separator)
    assert read(text) == [(x.tokens, x.tags) for x in Reader().read_tokens(stream(text))] == POS


def test_a_word_may_hold_the_separator_of_its_tag():
    assert read("1/2/CD //SYM a/DT\n") == [(["1/2", "/", "a"], ["CD", "SYM", "DT"])]
    assert next(Reader().read_tokens(stream("and/or his/her\n"))).tokens == ["and/or", "his/her"]
    assert next(Reader().read_tokens(stream("TCP/IP\n"))).tokens == ["TCP/IP"]
    assert read("Hà_Nội N_NP\nto V_M\n\nViệt_Nam N_NP\n")[1] == (["Việt_Nam"], ["N_NP"])
    assert read("Hà_Nội B_LOC\n") == [(["Hà_Nội"], ["B_LOC"])]
    assert read("a::X b::Y\n", delimiter="::") == [(["a", "b"], ["X", "Y"])]


@pytest.mark.parametrize("delimiter", "/|:")
def test_columns_with_a_named_delimiter_may_hold_a_space(delimiter):
    tokens = ["New York", *"abcde"]
    text = "".join(f"{token}{delimiter}NN\n" for token in tokens)
    assert read(text, delimiter=delimiter) == [(tokens, ["NN"] * 6)]


def test_a_word_with_no_tag_among_joined_ones_is_refused():
    with pytest.raises(CorpusError, match=":3: expected each word as word/TAG, got 'Oslo'"):
        read(INLINE + "Oslo sleeps/VBZ\n")


@pytest.mark.parametrize(
    "text", ["O B-city O\nB-city I-city O\n", "O\nB-city\nO\n\nB-city\nI-city\nO\n"]
)
def test_tags_alone_take_their_words_from_another_file(text):
    tags = [["O", "B-city", "O"], ["B-city", "I-city", "O"]]
    assert read(text) == [([NO_TOKEN] * 3, x) for x in tags]
    with pytest.raises(CorpusError, match=r":1: .*only tags.*`token_file=`"):
        list(Reader().rewrite(stream(text), list, format="jsonl"))
    names = iter(["to", "Rome", "now", "New", "York", "please"])
    words = "\n".join(" ".join(next(names) for _ in x.split()) for x in text.split("\n"))
    found = read(text, token_file=stream(words))
    assert found == [(["to", "Rome", "now"], tags[0]), (["New", "York", "please"], tags[1])]


@pytest.mark.parametrize(
    ("words", "message"),
    [("a b\nc\n", ":2: got 2 tags for the 1 words"), ("a b\n", ":2: got 2 tags .* ends")],
)
def test_words_that_do_not_fit_their_tags_are_refused(words, message):
    with pytest.raises(CorpusError, match=message):
        read("DT NN\nDT NN\n", token_file=stream(words))


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("O O O\n", [["O", "O", "O"]]),
        ("O city O\nO O city city\n", [["O", "city", "O"], ["O", "O", "city", "city"]]),
        ("B-X\nI-X\nO\n", [["B-X", "I-X", "O"]]),
    ],
)
def test_tags_alone_need_no_entity_no_prefix_and_no_second_sentence(text, tags):
    assert [x.predicted for x in Reader().read_pair(stream(text), stream(text))] == tags


def test_plain_tags_alone_are_pointed_to_their_format():
    text = "DT NN VBZ\nNNP VBZ\nDT JJ NN VBZ\n"
    with pytest.raises(CorpusError, match="`format=`"):
        read(text)
    pairs = Reader(format="tags").read_pair(stream(text), stream(text))
    assert [x.tags for x in pairs] == [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        '[{"tokens": ["Mira"],\n"tags": ["B-PER"]}]',
        '{"text": "", "tokens": [], "tags": []}\n{"tokens": ["Mira"], "tags": ["B-PER"]}',
        '{"data": {}, "predictions": ["O"], "tokens": ["Mira"], "tags": ["B-PER"]}',
    ],
)
def test_json_with_lists_of_tokens_is_no_span_data(text):
    assert read(text) == [(["Mira"], ["B-PER"])]
    assert read(rewritten(text)) == [(["Mira"], ["S-PER"])]


def test_columns_may_be_named_as_brats_files_are(tmp_path):
    for path in (paths := [tmp_path / "a.txt", tmp_path / "a.ann"]):
        path.write_text("Mira\tB-PER\nsings\tO\n\nRome\tB-LOC\n")
    assert [(sentence.tokens, sentence.tags) for sentence in Reader().read(paths)] == NER * 2


def test_two_columns_of_tags_with_no_tokens_are_refused():
    with pytest.raises(CorpusError, match="the tokens look like tags"):
        read("B-X B-X\nO O\n\nB-X O\n")


@pytest.mark.parametrize(
    "text",
    [
        "B-X B-X O\nO O O\n\nB-Y B-Y B-Y\n",
        PLUS.format("FORM NE") + "a\tB-X\tO\nb\tO\tO\n\nc\tB-Y\tB-Y\n",
        PLUS.format("FORM NE SYSTEM") + "a\tB-X\tO\nb\tO\tO\n\nc\tB-Y\tB-Y\n",
    ],
    ids=["tags for tokens", "an undeclared column", "a column of any name"],
)
def test_the_last_two_columns_are_scored_whatever_comes_before(text):
    found = [(x.tags, x.predicted) for x in Reader().read_predictions(stream(text))]
    assert found == [(["B-X", "O"], ["O", "O"]), (["B-Y"], ["B-Y"])]


@pytest.mark.parametrize("delimiter", " \t")
def test_a_hash_is_a_token_of_conllu_plus_where_tokens_come_first(delimiter):
    rows = "#a O\nb B-X\n# SYM\n".replace(" ", delimiter)
    text = PLUS.format("FORM NE") + "# newdoc\n" + rows
    with pytest.raises(CorpusError, match=":5: expected a prefix on 'SYM'"):
        read(text)
    assert read(text, outside="SYM") == [(["#a", "b", "#"], ["O", "B-X", "O"])]


def test_one_key_of_misc_or_feats_can_be_the_tag():
    assert read(MISC, tag_column="misc:name") == read(MISC, tag_column="MISC:Name") == NER
    assert read(MISC, tag_column="upos+feats:case")[0][1] == ["PROPN|Nom", "VERB"]
    assert rewritten(MISC, tag_column="misc:name") == MISC.replace("=B-", "=S-")
    with pytest.raises(CorpusError, match="no word has 'ner' in its MISC column"):
        read(MISC, tag_column="misc:ner")


@pytest.mark.parametrize("column", ["misc", 10])
def test_the_whole_of_misc_points_to_its_key(column):
    with pytest.raises(CorpusError, match='`tag_column="misc:name"`'):
        read(MISC, tag_column=column)


def test_conllu_plus_names_its_columns():
    text = PLUS.format("ID FORM UPOS LEMMA XPOS FEATS HEAD DEPREL DEPS MISC")
    assert read(text + "1\tsings\tVERB\tsing" + "\t_" * 6) == [(["sings"], ["VERB"])]
    text = PLUS.format("ID LEMMA FORM UPOS X:NE") + "1\tm\tMira\tPROPN\tB-PER\n"
    assert read(text) == read(text, tag_column="x:ne") == [(["Mira"], ["B-PER"])]
    two = PLUS.format("FORM NE LEMMA UPOS") + "Mira\tB-PER\tm\tX\n"
    with pytest.raises(CorpusError, match=r"span tags.*`tag_column=`"):
        read(two)
    assert read(two, tag_column="ne") == read(text)
    scored = stream(PLUS.format("FORM GOLD PRED") + "Mira\tB-PER\tO\n")
    assert next(Reader().read_predictions(scored)) == Sentence(["Mira"], ["B-PER"], ["O"], [2])
    assert read(text, tag_column="upos") == [(["Mira"], ["PROPN"])]
    with pytest.raises(CorpusError, match="`tag_column=`"):
        read(PLUS.format("ID FORM LEMMA") + "1\tsings\tsing\n")


@pytest.mark.parametrize(
    ("text", "columns", "tags"),
    [
        ("Mira NNP name B-PER\nsings VBZ - O\n", [2, 3], ["B-PER", "O"]),
        ("Mira B-PER NNP name\nsings O VBZ -\n", [-2, -1], ["B-PER", "O"]),
        ("Mira NNP name\nsings VBZ -\n", [2, 3], None),
        ("word,list,pos\nMira,name,NNP\nsings,-,VBZ\n", ["pos", "list"], None),
        ("Mira/NNP/name/B-PER sings/VBZ/-/O\n", [2, 3], ["B-PER", "O"]),
        (
            '{"tokens": ["Mira", "sings"], "pos": ["NNP", "VBZ"], "g": ["name", "-"]}',
            ["pos", "g"],
            None,
        ),
    ],
)
def test_feature_columns_are_given_by_name_and_are_never_the_tags(text, columns, tags):
    reader, (a, b) = Reader(feature_columns=columns), map(str, columns)
    [sentence] = reader.read_tokens(stream(text))
    assert (sentence.tokens, sentence.tags) == (["Mira", "sings"], tags)
    assert sentence.features == [{a: "NNP", b: "name"}, {a: "VBZ", b: "-"}]
    assert not tags or next(reader.read(stream(text))).features == sentence.features


def test_features_come_from_conllu_and_may_be_empty():
    sentence = next(Reader(feature_columns=["lemma", "misc:name"]).read(stream(MISC)))
    assert sentence.features[0] == {"lemma": "mira", "misc:name": "B-PER"}
    [sentence] = Reader(feature_columns=[3]).read(stream("a\tO\t\nb\tB-X\tcity\nc\tO\t\n"))
    assert sentence.features == [{"3": ""}, {"3": "city"}, {"3": ""}]


@pytest.mark.parametrize(("text", "format"), [("a\nb\n", None), ("a b\n", "text")])
def test_a_file_that_lacks_its_feature_columns_is_refused(text, format):
    with pytest.raises(CorpusError, match="column"):
        list(Reader(feature_columns=[2], format=format).read_tokens(stream(text)))


def test_several_files_are_read_in_turn_each_in_its_format():
    files = [stream("Mira B-PER\nsings O\n"), stream('{"tokens": ["Rome"], "tags": ["B-LOC"]}')]
    assert [(sentence.tokens, sentence.tags) for sentence in Reader().read(files)] == NER


@pytest.mark.slow
@pytest.mark.parametrize("name", ["en-ner/emerging.dev.conll", "id-ner/valid_preprocess.txt"])
@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_published_corpus_comes_back_from_another_format(shared_data, name, format):
    path = shared_data / "corpora" / name
    text = "\n".join(Reader().rewrite(path, list, format=format))
    assert read(text) == [(sentence.tokens, sentence.tags) for sentence in Reader().read(path)]


def test_csv_can_be_rewritten_as_columns():
    lines = Reader().rewrite(stream('Mira,B-PER\n",",O\n'), list, format="columns")
    assert list(lines) == ["Mira\tB-PER", ",\tO", ""]


@pytest.mark.parametrize("format", ["tsv", "conllu", "iob2"])
def test_a_format_that_cannot_be_written_is_refused(format):
    with pytest.raises(ValueError, match="expected columns, csv, jsonl"):
        list(Reader().rewrite(stream("Mira B-PER\n"), list, format=format))


def test_a_table_with_one_column_of_tags_cannot_be_scored_alone():
    with pytest.raises(CorpusError, match="got only column 3; give two files"):
        list(Reader().read_predictions(stream("sentence_id,word,tag\n1,Mira,B-PER\n")))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x/Mira/O/B-PER\n", {"token_column": 2, "tag_column": 4, "predicted_column": 3}),
        ("Mira::B-PER::O x::O::O\n", {"delimiter": "::"}),
        (
            "1\tx\tMira\tX\tO\t_\t0\tB-PER\t_\t_\n",
            {"token_column": "lemma", "tag_column": "deprel", "predicted_column": "xpos"},
        ),
        (PLUS.format("ID FORM PRED GOLD") + "1\tMira\tO\tB-PER\n", {}),
        ("1\tMira\tB-PER\t-\tO\n", {"format": "iob2", "predicted_column": 5}),
        ("Mira,O/0.9,B-PER/0.8\n", {"tag_column": 3, "predicted_column": 2}),
    ],
)
def test_the_columns_to_score_can_be_chosen_in_each_format(text, options):
    [found] = Reader(**options).read_predictions(stream(text))
    assert (found.tokens[0], found.tags[0], found.predicted[0]) == ("Mira", "B-PER", "O")


def test_tags_from_several_columns_or_in_a_pair_are_not_rewritten():
    with pytest.raises(CorpusError, match="several columns"):
        list(Reader(tag_column="upos+feats").rewrite(stream(MISC), lambda x: ["A"] * len(x)))
    with pytest.raises(CorpusError, match="cannot rewrite a pair"):
        rewritten('[["Mira"], ["B-PER"]]\n' * 2)
