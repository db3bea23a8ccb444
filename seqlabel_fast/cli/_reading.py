"""The options of every command that reads a corpus, declared once."""

import json
import os
import re
from collections.abc import Callable
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

from seqlabel_fast.cli._options import option
from seqlabel_fast.cli._output import refuse_same_file
from seqlabel_fast.corpus import FORMATS, Reader, files_behind, names_by_id, shown

# Each is a keyword of `Reader`, which has its default. With no metavar, it is a switch.
_OPTIONS = {
    "format": ("NAME", f"One of {', '.join(FORMATS)}."),
    "encoding": ("NAME", "The input's encoding."),
    "delimiter": ("TEXT", "What separates columns, if not tabs or spaces."),
    "token_column": ("COLUMN", "A number from 1 or from -1, a name or a JSON key."),
    "tag_column": ("COLUMN", "Likewise; in CoNLL-U xpos, upos+feats or misc:KEY."),
    "sentence_column": ("COLUMN", "Ids that separate the sentences."),
    "token_file": ("FILE", "The words of a file that has only tags."),
    "labels": ("LIST", "Names of integer tags: O,B-PER,I-PER, a map or a file."),
    "outside": ("TAG", "A tag to read as O."),
    "single_tokens": ("", "Each tag with no prefix is an entity of one token."),
    "offsets": ("UNIT", "code-points, utf-16 or graphemes; add +inclusive for such ends."),
    "annotator": ("ID", "Whose annotations, of several; or last."),
    "overlaps": ("RULE", "longest: of spans that overlap, only that becomes tags."),
    "split_fragments": ("", "Each fragment of a discontinuous span is a span."),
}
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "\\|": "|"}  # conlleval's -d is a pattern
_JSON = re.compile(r"""\[\s*["']|\{""")  # Python's quotes too, to refuse them; but not [PAD]
# A label with its id beside it, a comment, a code fence, or a piece of a quoted list.
_NO_LABEL = re.compile(r"""^[0-9]+[ \t,;:]+\S|\S[ \t,;][0-9]+$|^(# |//|```)|^\[?["']\w""")

reading_option = partial(option, rich_help_panel="Reading files")
FEATURE_COLUMNS = reading_option("LIST", "More columns for the model to read, such as 2,3 or pos.")


def parse_column(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else text


def parse_columns(text: str | None) -> tuple[int | str, ...]:
    return tuple(parse_column(x.strip()) or 0 for x in text.split(",") if x.strip()) if text else ()


def with_reader(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the reading options in place of the command's first parameter, a `Reader`."""
    _, *own = signature(command).parameters.values()
    shared = [name for name in _OPTIONS if name not in {x.name for x in own}]
    parameters = [x.replace(kind=x.KEYWORD_ONLY) for x in (*own, *map(_parameter, shared))]

    @wraps(command)
    def run(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in shared}
        if "output" in arguments:  # the command itself looks after its FILE
            for file in files_behind(arguments["file"]):
                refuse_same_file(str(file), arguments["output"], "the input")
            refuse_same_file(options["labels"], arguments["output"], "the list of labels")
            refuse_same_file(options["token_file"], arguments["output"], "the words")
        options |= {x: parse_column(options[x]) for x in shared if _OPTIONS[x][0] == "COLUMN"}
        options["delimiter"] = _DELIMITER_NAMES.get(options["delimiter"], options["delimiter"])
        if options["labels"] is not None:
            options["labels"] = parse_labels(options["labels"])
        command(Reader(**options), **arguments)

    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(name: str) -> Parameter:
    metavar, help = _OPTIONS[name]
    flags = [f"--{name.replace('_', '-')}", *["-d"] * (name == "delimiter")]
    default = reading_option(metavar, help, getattr(Reader, name), *flags)
    kind = str | None if metavar else bool
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def parse_labels(argument: str) -> list[str] | dict[str, str]:
    """JSON, a label a line, or labels separated by commas: in a file, or given in its place."""
    is_file = not re.search("[,{]", argument) or os.path.exists(argument)  # noqa: PTH110 (takes any length)
    name = argument if is_file else "--labels"
    try:
        text = Path(argument).read_text(encoding="utf-8-sig") if is_file else argument
        if _JSON.match(bare := text.strip()):
            labels = json.loads(text)
        else:
            labels = [label.strip() for label in bare.split("\n" if "\n" in bare else ",")]
    except UnicodeError:
        raise ValueError(f"{name}: expected the labels in UTF-8; save the file again") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name}: cannot read the labels as JSON: {error}") from None
    expected = "expected a label on each line or between commas, or a JSON list or map of labels"
    if isinstance(labels, dict):  # which may be a model's config.json
        try:
            return names_by_id(labels.get("id2label") or labels.get("label2id") or labels)
        except (TypeError, ValueError):
            raise ValueError(f"{name}: {expected}, got {shown(labels)}") from None
    for label in labels:
        if not label or not isinstance(label, str) or _NO_LABEL.search(label):
            raise ValueError(f"{name}: {expected}, got {shown(label)}")
    return labels
