"""Describes the public surface, one promise a line. Run it to bring the listing up to date.

The surface is what the manual shows, and the operators that exported models hold. An addition, such
as an optional argument at the end, only adds lines. A line goes only with a changelog entry.
"""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import torch
import typer
from markdown_it import MarkdownIt

import seqlabel_fast
from seqlabel_fast.cli._app import app

PACKAGE = seqlabel_fast.__name__
LISTING = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).resolve().parents[2]
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
SECOND_HOMES = ("constraints", "crf", "losses", "recurrent")  # of names that the package exports
PROTOCOLS = {f"__{name}__" for name in ("add", "call", "contains", "getitem", "iter", "len")}


def module_names():
    found = pkgutil.walk_packages(seqlabel_fast.__path__, f"{PACKAGE}.")
    return [PACKAGE, *(module.name for module in found if not module.name.endswith(".__main__"))]


def public_modules():
    return [importlib.import_module(name) for name in module_names() if "._" not in name]


def describe_call(name, function, skip=0):
    """One line for the arguments that a call must give, and one for each that it may."""
    required = []
    for place, parameter in enumerate([*inspect.signature(function).parameters.values()][skip:]):
        text = re.sub(" at 0x[0-9a-f]+", "", str(parameter.replace(annotation=parameter.empty)))
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.kind == parameter.POSITIONAL_ONLY:
            text = f"unnamed {text}"
        by_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        where = "keyword" if by_keyword else f"argument {place}"
        if parameter.default is parameter.empty and not is_variadic:
            required.append(f"keyword {text}" if by_keyword else text)
        else:
            yield f"{name} {where}: {text}"
    yield f"{name}({', '.join(required)})"


def describe_class(name, cls):
    yield f"{name} class"
    own = [base for base in cls.__mro__ if base.__module__.startswith(PACKAGE)]
    bases = {base for each in own for base in each.__bases__} - {cls, object}
    yield from (f"{name} is a {base.__name__}" for base in bases if base.__name__[0] != "_")
    if any({"__init__", "__new__"} & vars(base).keys() for base in own):
        yield from describe_call(name, cls)
    for key in {key for base in own for key in (*vars(base), *inspect.get_annotations(base))}:
        member = inspect.getattr_static(cls, key, None)
        function = getattr(member, "__func__", member)
        if key.startswith("_") and key not in PROTOCOLS:
            continue
        if inspect.isfunction(function):
            skip = 0 if isinstance(member, staticmethod) else 1
            yield from describe_call(f"{name}.{key}", function, skip)
        else:
            yield f"{name}.{key}"


def describe_module(module):
    for key in getattr(module, "__all__", ()):
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        if inspect.isclass(value):
            yield from describe_class(name, value)
        elif inspect.isfunction(value):
            yield from describe_call(name, value)
        else:
            yield name
            if isinstance(value, tuple):
                yield from (f"{name} holds {item!r}" for item in value)


def choices_in(hint):
    if get_origin(hint) is Literal:
        return get_args(hint)
    return [choice for part in get_args(hint) for choice in choices_in(part)]


def describe_command(name, command):
    required = [parameter for parameter in command.params if parameter.required]
    yield " ".join([name, *(parameter.opts[0] for parameter in required)])
    for parameter in command.params:
        value = "" if getattr(parameter, "is_flag", False) else " VALUE"
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{name} takes {flag}{value}"
        for choice in choices_in(get_type_hints(command.callback)[parameter.name]):
            yield f"{name} takes {parameter.opts[0]} {choice}"
    for key, inner in getattr(command, "commands", {}).items():
        yield from describe_command(f"{name} {key}", inner)


def current():
    modules = public_modules()  # which also registers the operators
    schemas = torch._C._jit_get_all_schemas()
    return {
        *(line for module in modules for line in describe_module(module)),
        *describe_command("seqlabel", typer.main.get_command(app)),
        *(str(schema) for schema in schemas if schema.name.startswith(f"{PACKAGE}::")),
    }


def code_in(page):
    """The words in a page's code spans and blocks. A flag also counts as the keyword like it."""
    blocks = MarkdownIt().parse(page)
    tokens = (x for block in blocks for x in (block, *(block.children or ())))
    code = " ".join(x.content for x in tokens if x.type in ("fence", "code_inline"))
    flags = re.findall(r"(?<![\w-])--?\w[\w-]*", code)
    words = re.findall(r"\w+", code) + re.findall(r"\w+(?:-\w+)+", code)
    return {*words, *flags, *(x.lstrip("-").replace("-", "_") for x in flags)}


def names_in(line):
    """What a program has to write to rely on this line, from the outermost name inwards."""
    subject, *rest = re.split(r"[ (]", line)
    if subject == "seqlabel":
        return [x for x in rest if x.startswith("-")] or rest[:1]
    names = [x for x in subject.split(".")[1:] if x not in PROTOCOLS | {"forward"}]
    if detail := re.search(
        r" (?:keyword|argument \d+): (?:unnamed )?(\w+)| holds '(.*)'| is a (\w+)", line
    ):
        names.append(detail[detail.lastindex])
    return names


def is_operator(line):
    return line.startswith(f"{PACKAGE}::")


def shown(lines, words):
    """The lines that a reader of the manual can rely on. A second way to import a name is none."""

    def is_shown(line):
        names = names_in(line)
        if line.startswith(f"{PACKAGE}.") and len(names) > 1 and names[0] in SECOND_HOMES:
            return False
        return words.issuperset(names)

    return {line for line in lines if is_operator(line) or is_shown(line)}


def in_the_manual(lines):
    return shown(lines, set().union(*(code_in(x.read_text(encoding="utf-8")) for x in PAGES)))


def unexplained(lines, changelog):
    """Those that may not be removed: any operator, and what the newest release does not name."""
    words = code_in(changelog.split("\n## ")[1])
    return {x for x in lines if is_operator(x) or not words.issuperset(names_in(x)[-1:])}


def gone(promised, lines):
    """The promises that `lines` do not keep. An argument that was required may gain a default."""

    def with_defaults(promise):
        name, _, arguments = promise.removesuffix(")").partition("(")
        optional = {x.partition("=")[0] for x in lines if x.startswith(f"{name} ")}
        required = [
            argument
            for place, argument in enumerate(arguments.split(", "))
            if f"{name} argument {place}: {argument}" not in optional
            and f"{name} {argument.replace('keyword ', 'keyword: ')}" not in optional
        ]
        return f"{name}({', '.join(required)})"

    return sorted(x for x in promised - lines if not (x[-1] == ")" and with_defaults(x) in lines))


def listed():
    return set(LISTING.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    promised = in_the_manual(current())
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    lines = sorted(promised | unexplained(gone(listed(), promised), changelog))
    LISTING.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
