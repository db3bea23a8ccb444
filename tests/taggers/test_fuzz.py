"""A damaged folder raises `ModelError` or works. SEQLABEL_FUZZ_SECONDS=600 runs for longer."""

import json
import os
import random
import re
import shutil
import time
from itertools import count

import torch
from safetensors.torch import load, save

from seqlabel_fast.taggers import MODELS, ModelError, Tagger
from seqlabel_fast.taggers._folder import load_model, save_model
from tests.hf import tiny
from tests.taggers.sample import reseal, train, weights_of
from tests.taggers.test_stored_models import STORED

MIN_CASES = 250
VALUES = [
    *[None, True, 0, -1, 1, 2, 1.0, 10**30, float("nan"), [], {}, [[]], [1], {"a": []}],
    *["", "O", "B-", "I-X", "..", "/", "\0", "\ud800", "x" * 5000, "IOB1", "BMES", "IO", *MODELS],
]
TENSOR_FAULTS = [
    lambda x: x[1:],
    lambda x: x[:0],
    lambda x: x[..., 1:],
    lambda x: x[..., :0],
    lambda x: x[None],
    lambda x: x.flip(0),
    lambda x: x.sum(),
    lambda x: x.flatten(),
    lambda x: x * 0,
    lambda x: x * 1e37,
    lambda x: x * torch.nan,
    lambda x: x.new_empty(0, 2**40),
    lambda x: x.new_empty(len(x), 0),
    *(lambda x, kind=kind: x.to(kind) for kind in (torch.bfloat16, torch.int64, torch.bool)),
]


def damage_bytes(rng, data):
    start = rng.randrange(min(len(data), rng.choice([8, 2000, len(data)])))
    stop = start + rng.choice([0, 1, 1, 1, 8, len(data)])
    return data[:start] + rng.choice([b"", b"9", b'"', b"[" * 2000, rng.randbytes(1)]) + data[stop:]


def damage_json(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = damage_json(rng, value[key])
    return value


def damage_tensors(rng, data):
    tensors = load(data)
    name = rng.choice(sorted(tensors))
    if rng.random() < 0.2:
        tensors[rng.choice(["x", "vectors", "paths.deep.vectors"])] = tensors.pop(name)
    else:
        tensors[name] = rng.choice(TENSOR_FAULTS)(tensors[name]).contiguous()
    return save(tensors)


def damage(rng, folder):
    manifest = folder / "tagger.json"
    path = rng.choice([manifest, *sorted(weights_of(folder).iterdir())])
    data, kind = path.read_bytes(), rng.random()
    if kind < 0.05:
        path.unlink()
        if rng.random() < 0.5:
            path.mkdir()
        return
    if kind < 0.4:
        path.write_bytes(damage_bytes(rng, data))
    elif path.suffix == ".json":
        path.write_text(json.dumps(damage_json(rng, json.loads(data))))
    else:
        path.write_bytes(damage_tensors(rng, data))
    if path != manifest and rng.random() < 0.9:
        reseal(folder)


def works(folder):
    try:
        tagger = Tagger.load(folder)
    except ModelError as error:
        assert len(str(error)) < 1000  # noqa: PT017
        return False
    words = ["Ana", "left", "Oslo"]
    tokens = [{"word": x, "size": len(x)} for x in words] if tagger.has_features else words
    try:
        (prediction,) = tagger.predict([tokens])
    except ValueError as error:  # weights may be finite and yet overflow, or keys be others
        assert re.search("are not finite|knows none of", str(error))  # noqa: PT017
        return False
    assert set(prediction.tags) <= set(tagger.labels)
    assert all(0 <= confidence <= 1 for confidence in prediction.confidences)
    return True


def test_only_the_documented_error_escapes_the_loader(tmp_path):
    (tmp_path / "fresh").mkdir()
    save_model(load_model(STORED[0]), tmp_path / "fresh")
    encoder = tiny.save_encoder(tmp_path / "encoder")
    train(tmp_path / "bert", model="bert-bilstm-crf", encoder=encoder, epochs=1)
    models = [*STORED, tmp_path / "fresh", tmp_path / "bert"]
    deadline = time.monotonic() + float(os.environ.get("SEQLABEL_FUZZ_SECONDS", 0))
    outcomes = []
    for case in count():
        if case >= MIN_CASES and time.monotonic() > deadline:
            break
        rng = random.Random(case)
        folder = shutil.copytree(rng.choice(models), tmp_path / str(case))
        damage(rng, folder)
        try:
            outcomes.append(works(folder))
        except Exception as error:
            raise AssertionError(f"case {case} in {folder}") from error
        shutil.rmtree(folder)
    print(f"{len(outcomes)} cases, of which {sum(outcomes)} still worked")
    assert set(outcomes) == {True, False}
