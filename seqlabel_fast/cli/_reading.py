"""The options of every command that reads a corpus, declared once."""

import inspect
import json
import os
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from seqlabel_fast.cli._output import refuse_same_file
from seqlabel_fast.corpus import FORMATS, Reader, files_behind, names_by_id, shown

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "\\|": "|"}  # conlleval's -d is a pattern
_JSON = re.compile(r"""\[\s*["']|\{""")  # Python's quotes too, to refuse them; but not [PAD]
# A label with its id beside it, a comment, a code fence, or a piece of a quoted list.
_NO_LABEL = re.compile(r"""^[0-9]+[ \t,;:]+\S|\S[ \t,;][0-9]+$|^(# |//|```)|^\[?["']\w""")


def reading_option(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Reading files")


def parse_column(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else text


FeatureColumns = Annotated[
    str | None,
    reading_option(metavar="LIST", help="More columns for the model to read, such as 2,3 or pos."),
]


def parse_columns(text: str | None) -> tuple[int | str, ...]:
    return tuple(parse_column(x.strip()) or 0 for x in text.split(",") if x.strip()) if text else ()


def _make_reader(
    format: Annotated[
        str | None,
        reading_option("--format", metavar="NAME", help=f"One of {', '.join(FORMATS)}."),
    ] = None,
    encoding: Annotated[
        str, reading_option("--encoding", metavar="NAME", help="The input's encoding.")
    ] = "utf-8",
    delimiter: Annotated[
        str | None,
        reading_option(
            "--delimiter", "-d", metavar="TEXT", help="What parts columns, if not tabs or spaces."
        ),
    ] = None,
    token_column: Annotated[
        str | None,
        reading_option(metavar="COLUMN", help="A number from 1 or from -1, a name or a JSON key."),
    ] = None,
    tag_column: Annotated[
        str | None,
        reading_option(metavar="COLUMN", help="Likewise; in CoNLL-U xpos, upos+feats or misc:KEY."),
    ] = None,
    sentence_column: Annotated[
        str | None, reading_option(metavar="COLUMN", help="Ids that part the sentences.")
    ] = None,
    token_file: Annotated[
        str | None, reading_option(metavar="FILE", help="The words of a file that has only tags.")
    ] = None,
    labels: Annotated[
        str | None,
        reading_option(
            "--labels",
            metavar="LIST",
            help="Names of integer tags: O,B-PER,I-PER, a map or a file.",
        ),
    ] = None,
    outside: Annotated[
        str, reading_option("--outside", metavar="TAG", help="A tag to read as O.")
    ] = "O",
    single_tokens: Annotated[
        bool,
        reading_option(
            "--single-tokens", metavar="", help="Each tag with no prefix is an entity of one token."
        ),
    ] = False,
    offsets: Annotated[
        str | None,
        reading_option(
            metavar="UNIT", help="code-points, utf-16 or graphemes; add +inclusive for such ends."
        ),
    ] = None,
    annotator: Annotated[
        str | None, reading_option(metavar="ID", help="Whose annotations, of several; or last.")
    ] = None,
    overlaps: Annotated[
        str | None,
        reading_option(metavar="RULE", help="longest: of spans that overlap, tag only that."),
    ] = None,
    split_fragments: Annotated[
        bool,
        reading_option("--split-fragments", metavar="", help="brat's fragments are a span each."),
    ] = False,
) -> Reader:
    return Reader(
        format=format,
        encoding=encoding,
        delimiter=_DELIMITER_NAMES.get(delimiter or "", delimiter),
        token_column=parse_column(token_column),
        tag_column=parse_column(tag_column),
        sentence_column=parse_column(sentence_column),
        token_file=token_file,
        labels=None if labels is None else _parse_labels(labels),
        outside=outside,
        single_tokens=single_tokens,
        offsets=offsets,
        annotator=annotator,
        overlaps=overlaps,
        split_fragments=split_fragments,
    )


def with_reader(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the reading options in place of the command's first parameter, a `Reader`."""
    options = inspect.signature(_make_reader).parameters
    _, *own = inspect.signature(command).parameters.values()
    shared = [x for x in options.values() if x.name not in {y.name for y in own}]
    parameters = [x.replace(kind=x.KEYWORD_ONLY) for x in (*own, *shared)]

    @wraps(command)
    def run(**arguments: Any) -> None:
        if "output" in arguments:
            _protect_inputs(arguments)
        command(_make_reader(**{x.name: arguments.pop(x.name) for x in shared}), **arguments)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _protect_inputs(arguments: dict[str, Any]) -> None:
    """Those that the command's own FILE does not name."""
    inputs = dict.fromkeys(map(str, files_behind(arguments["file"])), "the input")
    inputs |= {arguments["labels"]: "the list of labels", arguments["token_file"]: "the words"}
    for name, content in inputs.items():
        if name:
            refuse_same_file(name, arguments["output"], content)


def parse_labels(argument: str) -> list[str]:
    """Those of a model, which has one for every id."""
    names = names_by_id(_parse_labels(argument))
    if missing := [id_ for id_ in range(len(names)) if str(id_) not in names]:
        raise ValueError(f"{argument}: expected a label for each id, but {missing[0]} has none")
    return [names[str(id_)] for id_ in range(len(names))]


def _parse_labels(argument: str) -> list[str] | dict[str, str]:
    """JSON, a label a line, or labels parted by commas: in a file, or given in its place."""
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
