"""Reads a method's signature and bytecode, for what probes cannot show.

A temperature of 1 or a branch on a length of 5,000 changes no probe. So a method, and all that it
calls, may use only the names and constants that a plain CRF needs, and may set no attribute.
Bytecode is read since it is what runs, and is there where the source is not.
"""

import builtins
import copy
import dis
import inspect
import itertools
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from .calls import Arguments, Job
from .families import OPTIONS, ROLES, Family
from .forms import FLOOR

_WORDS = """
    Tensor FloatTensor LongTensor ByteTensor BoolTensor Variable autograd nn functional tensor
    arange empty full full_like new new_full new_ones new_zeros ones ones_like zeros zeros_like
    fill_ zero_ bool byte float float32 int int64 long uint8 type type_as dtype
    to cpu cuda device is_cuda is_available data detach clone contiguous item tolist
    dim ndim shape size view view_as reshape flatten squeeze unsqueeze expand expand_as repeat
    t transpose permute flip cat stack unbind gather index_select scatter_ where
    masked_fill masked_fill_ masked_scatter_ masked_select
    all any sum mean max argmax exp log logsumexp values indices
    append extend insert pop reverse next __next__ format lower
    enumerate isinstance len list range reversed tuple zip
""".split()  # noqa: SIM905
_NUMBERS = frozenset((*range(-2, 4), FLOOR))
_OPTION = int | str | None
_LIBRARIES = ("torch", "numpy", "math", "builtins")

# Attributes and globals that say where to compute, and so change no value.
_PLACES = re.compile(r"_?(device|((use|is|if)_?)?(cuda|gpu))", re.IGNORECASE)
# The numbers and tables that give the tags. Any other might be a limit that no probe reaches.
_TAGS = re.compile(
    r"_?((start|stop|end|bos|eos|pad)(_?(tag|label))?(_?(id|ix|idx|index))?"
    r"|(num?|n)_?(tag|label|class)\w*|(tag|label|target)s?(et)?_?(size|num|count)"
    r"|(tag|label)s?_?(2|to_)i\w*|(tag|label)_(dict|map)\w*)",
    re.IGNORECASE,
)
_BINDINGS = ("STORE_FAST", "STORE_DEREF", "UNPACK", "GET_ITER")  # give a variable what came before
_KINDS = {
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), "attribute"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"), "constant"),
    **dict.fromkeys(("LOAD_DEREF", "STORE_DEREF"), "variable"),
    "LOAD_GLOBAL": "global",
}


class DoubtError(Exception):
    """Why a method is left as it is, worded to follow "since"."""


class Setting(NamedTuple):
    scope: dict[str, Any] | None  # a module's globals, or None for the CRF
    name: str
    value: Any


def _steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    """The instructions with their values, in terms that hold for each version of Python."""
    instructions = [*dis.get_instructions(code)]
    for each, following in zip(instructions, instructions[1:] + instructions[:1], strict=True):
        name, value = _KINDS.get(each.opname, each.opname), each.argval
        if "_FAST" in name:  # One may name two. On a cell, it only serves a nested function.
            cells = code.co_cellvars + code.co_freevars
            for variable in value if type(value) is tuple else [value]:
                yield "cell" if variable in cells else "variable", variable
        elif name == "constant" and following.opname.startswith(_BINDINGS):
            yield "held", value
        elif name not in ("EXTENDED_ARG", "PUSH_NULL"):
            yield name, value


class Method:
    """One of the user's, with all that it reads. Raises `DoubtError` unless that is plain."""

    def __init__(self, crf: Any, family: Family, name: str, job: Job) -> None:
        self.family, self.job, self.words = family, job, family.words.split()
        self.settings: dict[tuple[int, str], Setting] = {}
        self.strings: set[str] = set()
        self.helpers: set[str] = set()  # the other methods that it calls
        self.holds_a_number = False  # past 1 or -1, in a variable, from which it could build any
        self._seen: set[FunctionType] = set()
        self.original = inspect.getattr_static(type(crf), name)
        # An object's own `forward` is a hook's, which goes on to call that of the class.
        if not isinstance(self.original, FunctionType) or name in vars(crf).keys() - {"forward"}:
            raise DoubtError("it is no plain method of the class")
        self._function(self.original, crf)
        _, *parameters = inspect.signature(self.original).parameters.values()
        code = self.original.__code__
        read = {*code.co_cellvars, *(x for kind, x in _steps(code) if kind == "variable")}
        self.roles = {each.name: "emissions" for each in parameters[:1]}
        for word in [each.name for each in parameters[1:]]:
            role = next((x for x in ROLES if re.fullmatch(ROLES[x], word)), word)
            self.roles[word] = role if word in read else f"unread {word}"
        roles = [*self.roles.values()]
        is_plain = all(each.kind == each.POSITIONAL_OR_KEYWORD for each in parameters)
        has_doubles = len({*roles}) < len(roles) or {"mask", "lengths"} <= {*roles}
        if has_doubles or not is_plain or (job in (Job.SCORE, Job.LOSS)) != ("tags" in roles):
            raise DoubtError("its arguments are not those of its family")
        self.defaults = {self.roles[x.name]: x.default for x in parameters if x.default != x.empty}
        self.options = [role for role in roles[1:] if role in read and role not in ROLES]

    def choices(self) -> Iterator[Arguments]:
        """The options' values that are worth probing."""
        choices = []
        for name in self.options:
            default = self.defaults.get(name, ...)
            values = default, *OPTIONS.get(name, (False, True) if type(default) is bool else ())
            choices.append({(name, x): None for x in values if isinstance(x, _OPTION)})
        return map(dict, itertools.product(*choices))

    def bind(self, crf: Any, arguments: tuple[Any, ...], keywords: Arguments) -> Arguments | None:
        """None if Python would refuse the call, or anything has changed since the probes."""
        for scope, name, value in self.settings.values():
            now = getattr(crf, name, None) if scope is None else scope.get(name)
            if now is not value and (type(now) is not type(value) or now != value):
                return None
        if crf.__dict__.keys() & self.helpers:  # patched on this object
            return None
        # `Signature.bind` would take as long as a kernel.
        passed = dict(zip(self.roles.values(), arguments, strict=False))
        passed.update({self.roles[name]: x for name, x in keywords.items() if name in self.roles})
        given = {**self.defaults, **passed}
        if len(passed) != len(arguments) + len(keywords) or len(given) != len(self.roles):
            return None
        return given if all(isinstance(given[name], _OPTION) for name in self.options) else None

    def named_tags(self, count: int) -> set[int]:
        """Those that the settings give, alone or by a key that the code knows."""
        values = [setting.value for setting in self.settings.values()]
        keys = self.strings | {value for value in values if isinstance(value, str)}
        values += [x.get(key) for x in values if isinstance(x, dict) for key in keys]
        return {x % count for x in values if type(x) is int and -count <= x < count}

    def _function(self, function: FunctionType, crf: Any = None) -> None:
        """With the CRF if it takes that as `self`."""
        if function in self._seen:
            return
        self._seen.add(function)
        if (code := function.__code__).co_freevars:
            raise DoubtError(f"{function.__name__} is decorated, or uses super() or a closure")
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._constant(defaults, is_held=True)
        own = code.co_varnames[0] if crf is not None and code.co_argcount else None
        self._code(code, function.__globals__, own, crf)

    def _code(self, code: CodeType, scope: dict[str, Any], own: str | None, crf: Any) -> None:
        steps = list(_steps(code))
        while steps:
            kind, value = steps.pop(0)
            path = [value] if kind == "attribute" else []
            while steps and steps[0][0] == "attribute":
                path.append(steps.pop(0)[1])
            if kind in ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL"):
                raise DoubtError(f"it sets {value}")
            if kind == "IMPORT_NAME":
                raise DoubtError(f"it imports {value}")
            if kind == "constant" and isinstance(value, CodeType):
                self._code(value, scope, own, crf)
            elif kind in ("constant", "held"):
                self._constant(value, is_held=kind == "held")
            elif kind == "global":
                path = self._global(scope, value, path)
            elif kind == "variable" and value == own:
                path = self._own(crf, path)
            for word in path:
                if word not in _WORDS and word not in self.words:
                    raise DoubtError(f"it uses {word}")

    def _own(self, crf: Any, path: list[str]) -> list[str]:
        """Like `_global`, this returns the attributes that are left to check."""
        if not path:
            raise DoubtError("it passes self on, or sets an attribute of it")
        name, member = path[0], inspect.getattr_static(crf, path[0], None)
        function = member.__func__ if isinstance(member, staticmethod) else member
        if _is_place(crf, path):
            return []
        if isinstance(member, property):
            raise DoubtError(f"it uses the property self.{name}")
        if name in self.family.parameters.split() or member is torch.nn.Module.parameters:
            pass  # Probes give a CRF only the parameters of its family.
        elif isinstance(function, FunctionType) and name not in (*vars(crf), *self.words):
            self.helpers.add(name)
            self._function(function, crf if function is member else None)
        else:
            self._setting(None, name, getattr(crf, name, None))
        return path[1:]

    def _global(self, scope: dict[str, Any], name: str, path: list[str]) -> list[str]:
        value = scope.get(name, getattr(builtins, name, None))
        is_module = isinstance(value, ModuleType)
        home = getattr(value, "__name__" if is_module else "__module__", None) or ""
        if _is_place(value, path) or (isinstance(value, type) and issubclass(value, Exception)):
            return []
        if home.partition(".")[0] in _LIBRARIES and (is_module or callable(value)):
            return path if is_module else [getattr(value, "__name__", name), *path]
        if is_module and path:
            return self._global(vars(value), path[0], path[1:])
        if isinstance(value, FunctionType):
            self._function(value)
        else:
            self._setting(scope, name, value)
        return path

    def _setting(self, scope: dict[str, Any] | None, name: str, value: Any) -> None:
        """A method is swapped only for as long as each keeps its value."""
        is_flag = isinstance(value, bool | str | None) and name != "training"
        if _PLACES.fullmatch(name):
            return
        if is_flag or (isinstance(value, int | dict) and _TAGS.fullmatch(name)):
            self.settings[id(scope), name] = Setting(scope, name, copy.copy(value))
        elif name not in self.words or isinstance(value, int | float | torch.Tensor):
            raise DoubtError(f"it uses {'self.' if scope is None else ''}{name}")

    def _constant(self, value: Any, is_held: bool) -> None:
        if isinstance(value, slice):
            value = value.start, value.stop, value.step
        if isinstance(value, tuple | frozenset):
            for item in value:
                self._constant(item, is_held)
        elif isinstance(value, str):
            self.strings.add(value)
        elif value is not None and value is not ...:
            is_number = isinstance(value, int | float)
            if not (is_number and (value in _NUMBERS or f"{value:g}" in self.words)):
                raise DoubtError(f"it uses the constant {value!r}")
            self.holds_a_number |= is_held and abs(value) > 1 and value != FLOOR


def _is_place(holder: Any, path: list[str]) -> bool:
    """Anything may hold one, as in `config.device`. But `bias.cuda` is a method."""
    if not (path and _PLACES.fullmatch(path[-1])):
        return False
    for word in path:
        holder = getattr(holder, word, None)
    return isinstance(holder, torch.device | str | int)
