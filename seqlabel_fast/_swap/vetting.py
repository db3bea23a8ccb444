"""Reads a method's bytecode, for what probes cannot show.

A temperature of 1 or a branch on a length of 5,000 changes no probe. So a method, and all that it
calls, may use only the names and constants that a plain CRF needs, and may set no attribute.
Bytecode is read since it is what runs, and is there where the source is not.
"""

import builtins
import copy
import dis
import inspect
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from .families import Family
from .layouts import FLOOR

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
"""
_SHARED_WORDS = frozenset(_WORDS.split())
SMALL_NUMBERS = range(-2, 4)
_NUMBERS = frozenset((*SMALL_NUMBERS, FLOOR))
_LIBRARIES = ("torch", "numpy", "math")

# Attributes and globals that say where to compute, and so change no value.
_PLACES = re.compile(r"_?(device|((use|is|if)_?)?(cuda|gpu))", re.IGNORECASE)
# Those that give the tags. A method is swapped only for as long as they keep their values.
_SETTINGS = re.compile(
    r"_?((start|stop|end|bos|eos)(_?(tag|label))?(_?(id|ix|idx|index))?"
    r"|(num?|n)_?(tag|label|class)\w*|(tag|label|target)s?(et)?_?(size|num|count)"
    r"|(tag|label)s?_?(2|to_)i\w*|(tag|label)_(dict|map)\w*"
    r"|average_(batch|words)|batch_first|include_start_end_transitions)",
    re.IGNORECASE,
)


class DoubtError(Exception):
    """Why a method is left as it is, worded to follow "since"."""


class Setting(NamedTuple):
    scope: dict[str, Any] | None  # a function's globals, or None for the CRF
    name: str
    value: Any

    def holds(self, crf: Any) -> bool:
        now = getattr(crf, self.name, None) if self.scope is None else self.scope.get(self.name)
        return now is self.value or (type(now) is type(self.value) and now == self.value)


class _Step(NamedTuple):
    kind: str  # "attribute", "global", "variable", "constant", or the instruction's name
    value: Any


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions in terms that hold for each version of Python."""
    for each in dis.get_instructions(code):
        name, value = each.opname, each.argval
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            yield _Step("attribute", value)
        elif name == "LOAD_GLOBAL":
            yield _Step("global", value)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"):
            yield _Step("constant", value)
        elif name in ("LOAD_DEREF", "STORE_DEREF"):
            yield _Step("variable", value)
        elif "_FAST" in name:  # One may name two. On a cell, it only serves a nested function.
            cells = code.co_cellvars + code.co_freevars
            for variable in value if type(value) is tuple else [value]:
                yield _Step("cell" if variable in cells else "variable", variable)
        elif name not in ("EXTENDED_ARG", "PUSH_NULL"):
            yield _Step(name, value)


def _is_place(holder: Any, path: list[str]) -> bool:
    """Anything may hold one, as in `config.device`. But `bias.cuda` is a method."""
    if not (path and _PLACES.fullmatch(path[-1])):
        return False
    for word in path:
        holder = getattr(holder, word, None)
    return isinstance(holder, torch.device | str | int)


class Vetting:
    """Raises `DoubtError`, or collects the settings and the strings that a method reads."""

    def __init__(self, crf: Any, family: Family, method: str) -> None:
        self.crf, self.family = crf, family
        self.own_words = frozenset(family.words.split())
        self.settings: dict[tuple[int, str], Setting] = {}
        self.strings: set[str] = set()
        self.functions: list[FunctionType] = []
        self.helpers: set[str] = set()  # the other methods that it calls
        # An object's own `forward` is a hook's, which goes on to call that of the class.
        member = inspect.getattr_static(type(crf) if method == "forward" else crf, method)
        if not isinstance(member, FunctionType) or member is vars(crf).get(method):
            raise DoubtError("it is no plain method of the class")
        self._function(member, is_method=True)

    def _member(self, name: str) -> None:
        member = inspect.getattr_static(self.crf, name, None)
        if isinstance(member, staticmethod) and isinstance(member.__func__, FunctionType):
            self.helpers.add(name)
            self._function(member.__func__, is_method=False)
        elif isinstance(member, FunctionType) and member is not vars(self.crf).get(name):
            self.helpers.add(name)
            self._function(member, is_method=True)
        elif name in self.family.parameters.split() and not isinstance(member, property):
            pass
        elif not isinstance(member, property) or _PLACES.fullmatch(name):
            self._value(None, name, getattr(self.crf, name, None), f"self.{name}")
        else:
            raise DoubtError(f"it uses the property self.{name}")

    def _value(self, scope: dict[str, Any] | None, name: str, value: Any, shown: str) -> None:
        if _PLACES.fullmatch(name) or name in self.own_words:
            return
        if not (_SETTINGS.fullmatch(name) and isinstance(value, int | str | dict | None)):
            raise DoubtError(f"it uses {shown}")
        kept = copy.copy(value)
        self.settings[id(scope), name] = Setting(scope, name, kept)

    def _function(self, function: FunctionType, is_method: bool) -> None:
        if function in self.functions:
            return
        self.functions.append(function)
        code = function.__code__
        if code.co_freevars:
            raise DoubtError(f"{function.__name__} is decorated, or uses super() or a closure")
        self._constant((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))
        own = code.co_varnames[0] if is_method and code.co_argcount else None
        self._code(code, function.__globals__, own)

    def _code(self, code: CodeType, scope: dict[str, Any], own: str | None) -> None:
        steps = list(_steps(code))
        while steps:
            kind, value = steps.pop(0)
            path = []
            while steps and steps[0].kind == "attribute":
                path.append(steps.pop(0).value)
            if kind == "attribute":
                path.insert(0, value)
            elif kind in ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL"):
                raise DoubtError(f"it sets {value}")
            elif kind == "IMPORT_NAME":
                raise DoubtError(f"it imports {value}")
            elif kind == "constant" and isinstance(value, CodeType):
                self._code(value, scope, own)
            elif kind == "constant":
                self._constant(value)
            elif kind == "global":
                is_place = _is_place(scope.get(value), path)
                path = [] if is_place else self._global(scope, value, path)
            elif kind == "variable" and value == own:
                path = [] if _is_place(self.crf, path) else self._own(path)
            for word in path:
                if word not in _SHARED_WORDS and word not in self.own_words:
                    raise DoubtError(f"it uses {word}")

    def _own(self, path: list[str]) -> list[str]:
        if not path:
            raise DoubtError("it passes self on, or sets an attribute of it")
        if path[0] not in self.own_words:
            self._member(path[0])
        return path[1:]

    def _global(self, scope: dict[str, Any], name: str, path: list[str]) -> list[str]:
        """Returns the words that are left to check."""
        value = scope.get(name, getattr(builtins, name, None))
        is_module = isinstance(value, ModuleType)
        home = getattr(value, "__name__" if is_module else "__module__", None) or ""
        if isinstance(value, type) and issubclass(value, Exception):
            return path
        if home.partition(".")[0] in (*_LIBRARIES, "builtins") and (is_module or callable(value)):
            return path if is_module else [getattr(value, "__name__", name), *path]
        if is_module and path:
            return self._global(vars(value), path[0], path[1:])
        if isinstance(value, FunctionType):
            self._function(value, is_method=False)
        else:
            self._value(scope, name, value, name)
        return path

    def _constant(self, value: Any) -> None:
        if isinstance(value, slice):
            value = value.start, value.stop, value.step
        if isinstance(value, tuple | frozenset):
            for item in value:
                self._constant(item)
        elif isinstance(value, str):
            self.strings.add(value)
        elif value is not None and value is not ...:
            is_number = isinstance(value, int | float)
            if not (is_number and (value in _NUMBERS or value in self.family.numbers)):
                raise DoubtError(f"it uses the constant {value!r}")
