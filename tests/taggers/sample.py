"""The bundled sample, and quick ways to make models of it."""

import json
from contextlib import contextmanager
from pathlib import Path

import torch

from seqlabel_fast import taggers
from seqlabel_fast.corpus import Reader
from seqlabel_fast.taggers import _folder
from seqlabel_fast.taggers._folder import checksum
from seqlabel_fast.taggers._models.network import Network
from seqlabel_fast.taggers._training.examples import repair
from seqlabel_fast.taggers._training.sources import collect

ROOT = Path(__file__).parents[2]
TRAIN, DEV, TEST = (ROOT / "examples" / "sample" / f"{x}.txt" for x in ("train", "dev", "test"))
NETWORKS = ("crf", "rnn", "bilstm", "bilstm-crf")
PAIRS = [(sentence.tokens, sentence.tags) for sentence in Reader().read(TRAIN)]
TOKENS, TAGS = map(
    list, zip(*((sentence.tokens, sentence.tags) for sentence in Reader().read(TEST)), strict=True)
)


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


# What a program may have set around its call to a tagger.
OUTER_STATES = {
    "autocast": lambda: torch.autocast("cpu"),
    "float64": float64_by_default,
    "device": lambda: torch.device("meta"),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
}


def train(out, sentences=PAIRS[:16], **options):
    defaults = {"dev": DEV, "model": "crf", "epochs": 2, "batch_size": 8, "progress": False}
    return taggers.train(sentences, out=out, **{**defaults, **options})


def random_network(name, count=12, vectors=None):
    """With weights large enough for each part to matter, and the examples it was made for."""
    examples, spec = repair(collect(PAIRS[:count], "training"), name, None, raw=False)
    torch.manual_seed(0)
    network = Network.create(spec, examples.tokens, vectors)
    for key, weight in network.named_parameters():
        if "weight_hh" not in key:  # with these as large, a plain RNN is chaotic
            torch.nn.init.normal_(weight, std=0.2)
    return network, examples


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def outcome(folder):
    """All that a run leaves, but for its times. The manifest has the weights' checksums."""
    log = [[x[key] for key in ("epoch", "loss", "accuracy", "f1")] for x in metrics(folder)]
    names = sorted(path.name for path in folder.iterdir())
    return names, (folder / "tagger.json").read_text(), log


def edit_manifest(folder, **changes):
    path = folder / "tagger.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def weights_of(folder):
    (weights,) = folder.glob("weights-*")
    return weights


def reseal(folder):
    """Make the checksums right again, so that only the content is at fault."""
    files = {x.name: checksum(x) for x in weights_of(folder).iterdir()}
    name = weights_of(folder).rename(folder / _folder._name(files)).name
    edit_manifest(folder, sha256=files, weights=name)
