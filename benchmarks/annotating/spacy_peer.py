"""spaCy as a peer: its small English model, and its entity recogniser trained on our corpus."""

import hashlib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus import Sentence

SMALL = "en_core_web_sm"


def small_model() -> Any:
    """With only what entities need. Its recogniser has an encoder of its own."""
    import_module("spacy")  # so that it is the one named where both are absent
    return import_module(SMALL).load(enable=["ner"])


def trained(train: Sequence[Sentence], dev: Sequence[Sentence], out: Path, quick: bool) -> Any:
    """As `spacy init config --pipeline ner` and `spacy train` do it, from the gold tokens.

    That takes minutes, so the model is kept in `out` under a digest of what it came from.
    """
    import spacy
    from spacy.cli.init_config import init_config
    from spacy.cli.train import train as run
    from spacy.tokens import Doc, DocBin

    source = spacy.__version__, quick, [(x.tokens, x.tags) for x in (*train, *dev)]
    folder = out / f"spacy-{hashlib.sha256(repr(source).encode()).hexdigest()[:12]}"
    if not folder.exists():
        vocabulary, settings = spacy.blank("xx").vocab, {"training.max_steps": 2} if quick else {}
        with TemporaryDirectory(dir=out) as name:
            work = Path(name)
            for split, sentences in ("train", train), ("dev", dev):
                documents = (
                    Doc(vocabulary, x.tokens, ents=schemes.convert(x.tags, "BIO"))
                    for x in sentences
                )
                settings[f"paths.{split}"] = str(work / f"{split}.spacy")
                DocBin(docs=documents).to_disk(settings[f"paths.{split}"])
            init_config(lang="xx", pipeline=["ner"]).to_disk(work / "config.cfg")
            run(work / "config.cfg", work, overrides=settings)
            (work / "model-best").rename(folder)
    return spacy.load(folder)


def tags(model: Any, sentences: Sequence[list[str]]) -> list[list[str]]:
    from spacy.tokens import Doc

    return [
        [f"{x.ent_iob_}-{x.ent_type_}" if x.ent_type_ else "O" for x in document]
        for document in model.pipe(Doc(model.vocab, words) for words in sentences)
    ]
