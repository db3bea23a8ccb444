"""CRFsuite through python-crfsuite, as its users run it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from seqlabel_fast.taggers._training.examples import Examples


def features(tokens: Sequence[str]) -> list[list[str]]:
    """The customary ones: words and shapes in a window of two, word bigrams, and affixes."""
    words = ["<s>", "<s>", *(token.lower() for token in tokens), "</s>", "</s>"]
    shapes = ["<s>", "<s>", *map(_shape, tokens), "</s>", "</s>"]
    return [
        [
            "bias",
            *(f"word{k}={words[at + k]}" for k in range(-2, 3)),
            *(f"shape{k}={shapes[at + k]}" for k in range(-2, 3)),
            *(f"pair{k}={words[at + k]} {words[at + k + 1]}" for k in (-1, 0)),
            *(f"prefix{k}={words[at][:k]}" for k in range(1, 5)),
            *(f"suffix{k}={words[at][-k:]}" for k in range(1, 5)),
        ]
        for at in range(2, len(tokens) + 2)
    ]


def dicts(tokens: Sequence[str]) -> list[dict[str, Any]]:
    """As users of sklearn-crfsuite write them: strings, flags and a number."""

    def near(at: int, prefix: str) -> dict[str, Any]:
        if not 0 <= at < len(tokens):
            return {f"{prefix}edge": True}
        word = tokens[at]
        entries = {"lower": word.lower(), "title": word.istitle(), "upper": word.isupper()}
        return {prefix + key: value for key, value in entries.items()}

    return [
        {"bias": 1.0, "last3": word[-3:], "last2": word[-2:], "digit": word.isdigit()}
        | near(at, "")
        | near(at - 1, "-1:")
        | near(at + 1, "+1:")
        for at, word in enumerate(tokens)
    ]


def train(
    examples: Examples, folder: Path, quick: bool, describe: Callable[..., Any] = features
) -> Any:
    """A `pycrfsuite.Tagger`, which takes what `describe` gives."""
    import pycrfsuite

    settings = {"c1": 0.1, "c2": 0.1, "max_iterations": 5 if quick else 100}
    trainer = pycrfsuite.Trainer("lbfgs", settings, verbose=False)
    for tokens, tags in zip(examples.tokens, examples.tags, strict=True):
        trainer.append(describe(tokens), tags)
    trainer.train(str(folder / "model"))
    tagger = pycrfsuite.Tagger()
    tagger.open(str(folder / "model"))
    return tagger


def _shape(token: str) -> str:
    kinds = (
        "X" if x.isupper() else "x" if x.isalpha() else "d" if x.isdigit() else x for x in token
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
