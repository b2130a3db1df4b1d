"""Record the calls that describe a problem to the C API, and print them as C.

A program that is written from the real calls cannot differ from what was tested, and needs no code of its own for any
operation, attribute or generation of the API.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dnnl_ffi._core.library import Library

_MAKES = re.compile("_(create|init|reshape|permute_axes)")
_MAKES_KERNELS = re.compile("primitive_desc_(iterator_)?create")
_CHANGES = re.compile("attr_set_|post_ops_append_")
_ARGUMENT_FLAGS = ("ATTR_POST_OP_DW", "ATTR_ZERO_POINTS", "ATTR_SCALES")


@dataclass
class Call:
    function: str
    arguments: Sequence[Any]
    changes: list[Call] = field(default_factory=list)
    """The later calls that set something in the object that this one made."""
    expression: str = ""
    """How C refers to that object, once its declaration has been printed."""


@dataclass
class _Array:
    ctype: str
    items: Sequence[Any]


class CreationReached(Exception):
    """Raised with the `Call`, in place of creating a primitive descriptor, while `Recorder.stops` is set."""


class _Forwarding:
    """Stands in for an object, and lets `intercept` replace its attributes."""

    def __init__(self, real: Any, intercept: Callable[[str, Any], Any]) -> None:
        self._real, self._intercept = real, intercept

    def __getattr__(self, name: str) -> Any:
        return self._intercept(name, getattr(self._real, name))


class Recorder:
    """It changes the library for good, and frees nothing so that no address is used twice. Use it only in a worker."""

    def __init__(self, library: Library) -> None:
        self.stops = False
        self.statements: list[str] = []
        abi = self._abi = library._abi
        self._ffi, self._c = abi.ffi, abi.c
        self._sources: dict[int, Call | _Array] = {self._address(library._engine): Call("", (), expression="engine")}
        self._kept: list[Any] = []
        self._variables: set[str] = set()
        replaced = {"new": self._new, "gc": lambda handle, destroy: handle, "typeof": self._typeof}
        abi.ffi = _Forwarding(self._ffi, replaced.get)
        abi.c = _Forwarding(self._c, self._recording)

    def _recording(self, name: str, value: Any) -> Any:
        return functools.partial(self._call, name) if callable(value) else value

    def _typeof(self, value: Any) -> Any:
        return self._ffi.typeof(getattr(self._c, value.args[0]) if isinstance(value, functools.partial) else value)

    def _new(self, ctype: Any, content: Any = None) -> Any:
        made = self._ffi.new(ctype, content)
        self._kept.append(made)
        if isinstance(content, list | tuple):
            self._sources[self._address(made)] = _Array(ctype, content)
        elif content is not None:  # 2.x copies a descriptor by value
            self._alias(made, content)
        return made

    def _call(self, function: str, *arguments: Any) -> Any:
        call = Call(function, arguments)
        if self.stops and _MAKES_KERNELS.search(function):
            raise CreationReached(call)
        result = getattr(self._c, function)(*arguments)
        if function.endswith("_query_md"):
            self._sources[self._address(result)] = call
        elif function.endswith("_iterator_fetch"):
            self._alias(result, arguments[0])
        elif function.endswith("_clone"):
            self._alias(arguments[0][0], arguments[1])
        elif _MAKES.search(function):
            self._sources[self._address(arguments[0][0])] = call
        elif _CHANGES.search(function):
            self.origin(arguments[0]).changes.append(call)
        return result

    def _address(self, value: Any) -> int:
        is_struct = self._ffi.typeof(value).kind == "struct"
        return int(self._ffi.cast("uintptr_t", self._ffi.addressof(value) if is_struct else value))

    def _alias(self, copy: Any, original: Any) -> None:
        if source := self._sources.get(self._address(original)):
            self._sources[self._address(copy)] = source

    def origin(self, handle: Any) -> Call:
        call = self._sources[self._address(handle)]
        assert isinstance(call, Call)
        return call

    def variable(self, wanted: str) -> str:
        """A name that the program does not have yet."""
        numbered = (f"{wanted}_{number}" for number in range(2, len(self._variables) + 3))
        name = next(name for name in (wanted, *numbered) if name not in self._variables)
        self._variables.add(name)
        return name

    def expression(self, value: Any, name: str) -> str:
        """A pointer in C. The statements that make its object are printed first, with `name` for its variable."""
        if value == self._ffi.NULL:
            return "NULL"
        source = self._sources[self._address(value)]
        if isinstance(source, _Array):
            return f"({source.ctype}){{{', '.join(self._item(each, name) for each in source.items) or 0}}}"
        if source.function.endswith("_query_md"):
            return self._text(source, name)
        source.expression = source.expression or self.declare(source, name)
        return source.expression

    def declare(self, call: Call, name: str) -> str:
        """Print a call that makes an object, and the calls that change it. Return a pointer to the object."""
        made, name = self._ffi.typeof(call.arguments[0]).item, self.variable(name)
        text = self._text(call, name, first=f"&{name}")
        ctype = re.sub(r"struct (\w+) \*", r"\1_t", made.cname)
        self.statements += [f"{ctype} {name};", f"SET_UP({text});"]
        for change in call.changes:
            # Calls that only repeat a default are left out, because an older version may lack them.
            if change.function.endswith("set_post_ops") and not self.origin(change.arguments[1]).changes:
                continue
            if not (text := self._text(change, name, first=name)).endswith("_mode_strict)"):
                self.statements.append(f"SET_UP({text});")
        return f"&{name}" if made.kind == "struct" else name

    def _text(self, call: Call, name: str, first: str = "") -> str:
        ctypes = self._ffi.typeof(getattr(self._c, call.function)).args
        given = list(zip(self._abi.facts.PARAMETERS[call.function], ctypes, call.arguments, strict=True))
        words = [first] if first else []
        for parameter, ctype, value in given[len(words) :]:
            if parameter == "arg" or words[-1:] == ["dnnl_query_exec_arg_md"]:
                words.append(self.argument(value, name.removesuffix("_desc")))
            elif parameter == "flags" and "normalization" in call.function:
                flags = [self._member("dnnl_normalization_flags_t", 1 << bit) for bit in range(8) if value >> bit & 1]
                words.append(" | ".join(flags) or "0")
            elif ctype.kind == "enum":
                words.append(self._member(ctype.cname, value))
            elif isinstance(value, list | tuple):
                words.append(f"({ctype.item.cname}[]){{{numbers(value)}}}")
            else:
                words.append(self._item(value, parameter))
        return f"{call.function}({', '.join(words)})"

    def _item(self, value: Any, name: str) -> str:
        if not isinstance(value, self._ffi.CData):
            return "DNNL_RUNTIME_DIM_VAL" if value == self._c.DNNL_RUNTIME_DIM_VAL else numbers([value])
        pointer = self.expression(value, name)
        return f"*{pointer}".removeprefix("*&") if self._ffi.typeof(value).kind == "struct" else pointer

    def _member(self, enum: str, number: int) -> str:
        """Constants are printed by name, since their numbers move between versions."""
        names = (name for name in self._ffi.typeof(enum).relements if getattr(self._c, name, None) == number)
        return next(names, str(number))

    def argument(self, number: int, role: str = "") -> str:
        """An execution argument's number by its name. Many numbers have several, and `role` says which fits."""
        position, rest = divmod(number, self._c.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE)
        parts = [f"DNNL_ARG_ATTR_MULTIPLE_POST_OP({position - 1})"] if position else []
        for name in _ARGUMENT_FLAGS:
            if rest & (flag := getattr(self._c, f"DNNL_ARG_{name}", 0)):
                parts, rest = [*parts, f"DNNL_ARG_{name}"], rest - flag
        if 0 <= (index := rest - self._c.DNNL_ARG_MULTIPLE_SRC) < self._c.DNNL_ARG_MULTIPLE_SRC:
            return " | ".join([*parts, f"(DNNL_ARG_MULTIPLE_SRC + {index})"])
        names = (f"DNNL_ARG_{role.upper()}", *self._argument_names)
        return " | ".join([*parts, next((name for name in names if getattr(self._c, name, None) == rest), str(rest))])

    @functools.cached_property
    def _argument_names(self) -> list[str]:
        names = (name for name in dir(self._c) if name.startswith("DNNL_ARG_") and not name.endswith(("_TO", "_FROM")))
        return sorted(names, key=len)


def numbers(values: Iterable[Any]) -> str:
    """C literals, with as many digits as f32 and s32 need."""
    return ", ".join(map(_literal, values))


def _literal(value: Any) -> str:
    number = float(value)
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return str(int(value)) if number.is_integer() and abs(number) < 2**53 else repr(number)
