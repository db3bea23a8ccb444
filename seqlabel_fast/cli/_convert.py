"""`seqlabel convert`."""

import codecs
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from seqlabel_fast import schemes
from seqlabel_fast.cli._failures import say
from seqlabel_fast.cli._options import OUTPUT, argument, flag, option
from seqlabel_fast.cli._output import is_same_file, is_stream, open_output, refuse_same_file
from seqlabel_fast.cli._reading import with_reader
from seqlabel_fast.corpus import Reader, check_spelling, format_of, name_of, open_bytes


@with_reader
def convert(
    reader: Reader,
    file: str = argument("FILE", "A tagged file; - is standard input."),
    to: str = option("SCHEME", f"{', '.join(schemes.SCHEMES)}.", ...),
    scheme: str | None = option("NAME", "The file's own: IO, if its types have no prefix."),
    may_merge: bool = flag("--merge-neighbours", "Let IO join spans of one type that touch."),
    output: Path | None = OUTPUT,
) -> None:
    """Rewrite a file's tags in another scheme, or repair them in their own.

    Text with character spans becomes columns, unless --output is named .csv or .jsonl.
    """
    to, scheme = schemes.scheme_name(to), scheme and schemes.scheme_name(scheme)
    if is_stream(output):  # any other may be the input, since it is replaced in one step
        refuse_same_file(file, output, "the input")
    counts: Counter[bool] = Counter()  # the tags, by whether they change
    in_scheme = schemes.convert if may_merge else schemes.convert_losslessly

    def change(tags: list[str]) -> list[str]:
        prefixed = schemes.with_prefixes(tags, scheme)
        try:
            converted = in_scheme(prefixed, to)
        except ValueError:
            cause = f"{name_of(file)}: IO would merge neighbouring spans of one type"
            raise ValueError(
                f"{cause}; choose another scheme, or pass --merge-neighbours"
            ) from None
        counts.update(map(str.__ne__, tags, converted))
        return converted

    check = partial(schemes.detect_scheme, scheme=scheme) if scheme else _check
    if is_same_file(file, output):
        reader = replace(reader, encoding=_exact(reader.encoding, str(output)))
        with open_output(output, encoding=reader.encoding) as stream:
            stream.writelines(reader.repair(file, change, check=check))
    else:
        with open_output(output) as stream:
            lines = reader.rewrite(file, change, check=check, format=format_of(output))
            stream.writelines(f"{line}\n" for line in lines)
            stream.flush()
    say(f"changed {counts[True]} of {counts.total()} tags")


def _exact(encoding: str, file: str) -> str:
    """The codec that keeps a byte-order mark as text, so that it writes the bytes that it read."""
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    with open_bytes(file) as stream:
        orders = [f"{name}-le", f"{name}-be"] if name in ("utf-16", "utf-32") else []
        return next((x for x in orders if stream.peek(4).startswith("\ufeff".encode(x))), name)


def _check(tags: Collection[str]) -> None:
    check_spelling(tags)
    if not schemes.marks_spans(tags) and (plain := schemes.plain_labels(tags)):
        cause = f"expected tags such as 'B-PER', got plain ones: {schemes.listed(plain)}"
        advice = "see --tag-column, or if they are types pass --scheme IO or --single-tokens"
        raise schemes.LabelError(f"{cause}; {advice}", plain)
