"""`seqlabel convert`."""

import warnings
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Annotated

import typer

from seqlabel_fast import schemes
from seqlabel_fast.cli._failures import say
from seqlabel_fast.cli._output import (
    Output,
    is_same_file,
    is_stream,
    open_output,
    refuse_same_file,
)
from seqlabel_fast.cli._reading import with_reader
from seqlabel_fast.corpus import Reader, format_of


@with_reader
def convert(
    reader: Reader,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A tagged file; - is standard input.")
    ],
    to: Annotated[str, typer.Option(metavar="SCHEME", help=f"{', '.join(schemes.SCHEMES)}.")],
    scheme: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The file's own: IO, if its types have no prefix."),
    ] = None,
    output: Output = None,
) -> None:
    """Rewrite a file's tags in another scheme, or repair them in their own.

    Text with character spans becomes columns. So does any file become what the name of --output
    asks for: .csv or .jsonl.
    """
    to, scheme = schemes.scheme_name(to), scheme and schemes.scheme_name(scheme)
    if is_stream(output):  # --output may be the input, since it is replaced in one step
        refuse_same_file(file, output, "the input")
    counts: Counter[str] = Counter()

    def change(tags: list[str]) -> list[str]:
        prefixed = schemes.with_prefixes(tags, scheme)
        converted = schemes.convert(prefixed, to)
        counts["tags"] += len(tags)
        counts["changed"] += sum(old != new for old, new in zip(tags, converted, strict=True))
        if to == "IO":
            counts["merged"] += len(schemes.spans(prefixed)) - len(schemes.spans(converted))
        return converted

    in_place = is_same_file(file, output)
    check = partial(schemes.detect_scheme, scheme=scheme) if scheme else _check
    if in_place:
        target, text = (
            open_output(output, reader.encoding, ""),
            reader.repair(file, change, check=check),
        )
    else:
        lines = reader.rewrite(file, change, check=check, format=format_of(output))
        target, text = open_output(output), (f"{line}\n" for line in lines)
    with target as stream:
        stream.writelines(text)
        stream.flush()
        if counts["merged"] and in_place:
            raise ValueError(
                f"{output}: IO would merge {counts['merged']} spans with their neighbours, "
                "which cannot be undone; choose an output other than the input"
            )
    if counts["merged"]:
        message = f"IO cannot part neighbours of one type, so {counts['merged']} spans were merged"
        warnings.warn(message, stacklevel=1)
    say(f"changed {counts['changed']} of {counts['tags']} tags")


def _check(tags: Collection[str]) -> None:
    if schemes.marks_spans(tags):
        schemes.check_spelling(tags)
    elif plain := schemes.plain_labels(tags):
        raise schemes.LabelError(
            f"expected tags such as 'B-PER', got plain ones: {schemes.listed(plain)}; "
            "choose another column with --tag-column, or if they are types pass --scheme IO "
            "or --single-tokens",
            plain,
        )
