"""Whatever training leaves in a folder can be shared without the rare words of its text."""

import json
import shutil

import numpy as np
import pytest

from seqlabel_fast.segmentation import Segmenter
from seqlabel_fast.taggers import MODELS, Tagger
from seqlabel_fast.taggers._features import Spellings, Text
from seqlabel_fast.taggers._own import _key
from seqlabel_fast.taggers._training.output import CHECKPOINT
from tests.hf import tiny
from tests.taggers.sample import NETWORKS, PAIRS, edit_manifest, reseal, train, weights_of
from tests.taggers.test_resuming import interrupt

# Each with the number of times that it comes.
SECRETS = {
    "123-45-6789": 1,
    "+47.5550.1987": 5,
    "Qvist-Zwyrk": 1,
    "Jyxx/Wuqq": 1,
    "'Xhaqiri": 1,
    "Zbyszkowicz": 1,
    "qzv@wxy.example": 5,
    "\u9f98\u9750\u9f49": 1,
    "$*#%?&^~": 1,
    "\U0001f355\U0001f511\U0001f40d": 1,
}


def planted(secrets, describe=None):
    rows = [["My", "number", "is", x] for x, times in secrets.items() for _ in range(times)]
    pairs = PAIRS[:16] + [(row, ["O", "O", "O", "B-ID"]) for row in rows]
    return [(describe(words), tags) for words, tags in pairs] if describe else pairs


def described(words):
    pairs = zip(words, ["", *words], strict=False)
    return [{"word": x, "lower": x.lower(), "-1": y, f"is={x}": True} for x, y in pairs]


def traces(secret):
    """Its spellings, and the hashes by which any table could know it or its longer affixes."""
    for form in {secret, secret.lower()}:
        yield from (form.encode(), form.encode("utf-16-le"), json.dumps(form)[1:-1].encode())
    text, spellings = Text([["is", secret]]), Spellings([secret])
    keys = [spellings.cased, spellings.lower, text.keys("spelling")[2, [1, 2, 9, 10, 15, 16]]]
    keys += [text.keys("context")[0, [2, 13, 16]], text.keys("context")[1, [12]]]
    keys += [np.array([_key(f"lower:{secret.lower()}"), _key(f"is={secret}")], np.uint64)]
    yield from (key.tobytes() for key in np.concatenate(keys) if key)


def contents(folder):
    files = (x for x in folder.rglob("*") if x.is_file())
    return {x.relative_to(folder).as_posix(): x.read_bytes() for x in files}


def found_in(folder, secrets):
    files = contents(folder).items()
    return {(x, name) for x in secrets for name, data in files if any(map(data.count, traces(x)))}


@pytest.mark.parametrize("name", [*MODELS, "features", "vectors", "init"])
def test_no_byte_of_a_folder_gives_a_secret_away(tmp_path, trained, monkeypatch, name):
    options = {
        "model": name,
        "sentences": planted(SECRETS, described if name == "features" else None),
    }
    if name.startswith("bert"):
        options["encoder"] = tiny.save_encoder(tmp_path / "encoder")
    elif name == "vectors":
        monkeypatch.setattr("seqlabel_fast.taggers._models.vectors.COMMON_WORDS", 1)
        lines = (f"{word} 1.0 2.0\n" for word in ["is", "number", *SECRETS])
        (tmp_path / "vectors").write_text("".join(lines), encoding="utf-8")
        options |= {"model": "rnn", "vectors": tmp_path / "vectors"}
    elif name == "init":
        options |= {"model": None, "init": trained("crf")}
    elif name == "features":
        options["model"] = "bilstm-crf"
    options["dev"], folder = options["sentences"][-4:], tmp_path / "model"
    interrupt(folder, 2, **options)
    assert CHECKPOINT in contents(folder)
    assert found_in(folder, SECRETS) == set()
    train(folder, resume=True, **options)
    assert found_in(folder, SECRETS) == set()
    assert bool(found_in(folder, ["number"])) or name.startswith("bert")  # so the search can find


@pytest.mark.parametrize("name", NETWORKS)
def test_no_weight_or_digest_can_confirm_a_guess(tmp_path, name):
    """The two names differ only in letters that nothing else has, so only they could show."""
    folders = []
    for secret in "\u0416\u0443\u043a", "\u042f\u0448\u0430":
        pairs = planted({secret: 1})
        train(tmp_path / secret, pairs, dev=pairs[-3:], model=name)
        folders.append({**contents(tmp_path / secret), "metrics.jsonl": "has times"})
    assert folders[0] == folders[1]


@pytest.mark.parametrize("secrets", [("qz!#xj$", "qz%&xj^"), ("^~|", "|^~")])
def test_nor_can_a_shape_confirm_the_symbols_of_a_password(tmp_path, secrets):
    folders = []
    for at, secret in enumerate(secrets):
        pairs = planted({secret: 1})
        train(tmp_path / str(at), pairs, dev=pairs[-3:])
        folders.append({**contents(tmp_path / str(at)), "metrics.jsonl": "has times"})
    assert folders[0] == folders[1]


def test_a_number_seen_once_teaches_its_shape(seqlabel):
    record = {"text": "My number is 123-45-6789", "label": [[13, 24, "ID"]]}
    files = {"a.jsonl": json.dumps(record)}
    assert seqlabel("train", "a.jsonl", "--out", "m", **files).status == 0
    (result,) = Tagger.load("m").annotate(["My number is 987-65-4321"])
    assert [(x.text, x.type) for x in result.entities] == [("987-65-4321", "ID")]


def test_the_largest_value_of_a_feature_is_not_stored_exactly(tmp_path):
    def scales(largest):
        pairs = [([{"amount": 1}, {"amount": largest}], ["A", "B"])] * 3
        return train(tmp_path / str(largest), pairs, dev=None)._model.arrays["own_scales"].tolist()

    assert scales(731_902) == scales(728_455) != scales(500_000)


def test_a_model_that_lists_rare_words_opens_but_does_not_hand_them_on(folder, tmp_path):
    rules = Segmenter(
        whole_words=frozenset({"qvist/zwyrk"}), clitics=frozenset({"n't", "'xhaqiri"})
    )
    path = weights_of(folder) / "spec.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "segmentation": rules.to_json()}))
    edit_manifest(folder, segmentation=rules.to_json(), written_by="seqlabel_fast 0.1.0")
    reseal(folder)
    assert Tagger.load(folder).segmenter == rules
    old = shutil.copytree(folder, tmp_path / "old")
    with pytest.raises(ValueError, match="stored hashes of rare words"):
        train(folder, init=folder, overwrite=True)
    tagger = train(folder, init=folder, overwrite=True, keep_old_hashes=True)
    assert "n't" in tagger.segmenter.clitics
    assert len(found_in(old, ["Qvist/Zwyrk", "'Xhaqiri"])) == 4
    assert found_in(folder, ["Qvist/Zwyrk", "'Xhaqiri"]) == set()
