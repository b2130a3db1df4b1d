"""Frozen dataclasses that check and normalise each field by its type."""

from __future__ import annotations

import dataclasses
import functools
import operator
import typing
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, ClassVar, TypeAlias

from dnnl_ffi._common import checks
from dnnl_ffi._common.symbol import as_symbol
from dnnl_ffi._core.arrays import Array, as_data_type
from dnnl_ffi._core.library import Library, require_same
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc, describe
from dnnl_ffi._generated.enums import Algorithm, DataType, FpmathMode, NormalizationFlag, PropKind, RnnDirection
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError

Tensor: TypeAlias = MemoryDesc | Memory | Array
Ints: TypeAlias = int | Sequence[int]

_MAX_SOURCES = 1000  # DNNL_ARG_MULTIPLE_SRC has room for 1024
# What frameworks call oneDNN's eltwise algorithms, where the spelling would not lead there.
_OTHER_NAMES = {
    "clamp": "clip",
    "gelu": "gelu_erf, or gelu_tanh for the approximation",
    "hardtanh": "clip with alpha=-1, beta=1",
    "leaky_relu": "relu with alpha=0.01",
    "relu6": "clip with alpha=0, beta=6",
    "sigmoid": "logistic",
    "silu": "swish with alpha=1",
    "softplus": "soft_relu with alpha=1",
}


def _flags(name: str, value: Any) -> tuple[NormalizationFlag, ...]:
    names = [value] if isinstance(value, str) else checks.as_sequence(name, value)
    return tuple(sorted({as_symbol(name, flag, NormalizationFlag) for flag in names}))


def _floats(name: str, value: Any) -> tuple[float, ...]:
    return tuple(checks.as_float(name, item) for item in checks.as_sequence(name, value, _MAX_SOURCES))


_CONVERTERS: dict[object, Callable[[str, Any], Any]] = {
    bool: checks.as_bool,
    int: checks.as_int,
    float: checks.as_float,
    Ints: checks.as_ints,
    Sequence[float]: _floats,
    Sequence[NormalizationFlag | str]: _flags,
    DataType | str: as_data_type,
    FpmathMode | str: lambda name, value: as_symbol(name, value, FpmathMode),
    PropKind | str: lambda name, value: as_symbol(name, value, PropKind),
    RnnDirection | str: lambda name, value: as_symbol(name, value, RnnDirection),
}
_TENSORS, _ALGORITHM = Sequence[Tensor], Algorithm | str


class Checked:
    """A field whose type has no converter here is left to the subclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _algorithms: ClassVar[str] = ""  # the prefix of the algorithms that it takes, which users may leave out

    def __post_init__(self) -> None:
        library = self._library
        for name, kind, optional in self._field_types():
            value = getattr(self, name)
            if value is None and optional:
                continue
            if kind == Tensor:
                value = _as_desc(name, value, library)
            elif kind in _CONVERTERS:
                value = _CONVERTERS[kind](name, value)
            elif kind == _TENSORS:
                value = tuple(_as_desc(name, item, library) for item in checks.as_sequence(name, value, _MAX_SOURCES))
            elif kind == _ALGORITHM:
                value = self._as_algorithm(name, value)
            object.__setattr__(self, name, value)

    @classmethod
    @functools.cache
    def _field_types(cls) -> list[tuple[str, object, bool]]:
        """For each field: its name, its type without None, and whether it may be None."""
        hints, found = typing.get_type_hints(cls), []
        for field in dataclasses.fields(cls):
            kind = hints[field.name]
            if optional := NoneType in typing.get_args(kind):
                kind = functools.reduce(operator.or_, [each for each in typing.get_args(kind) if each is not NoneType])
            found.append((field.name, kind, optional))
        return found

    @classmethod
    def _tensor_fields(cls) -> list[str]:
        return [name for name, kind, _ in cls._field_types() if kind == Tensor]

    @property
    def _library(self) -> Library | None:
        """The library of the first field that has one. Arrays in other fields are described for it."""
        for value in vars(self).values():
            for item in value if isinstance(value, list | tuple) else [value]:
                library = getattr(item.desc if isinstance(item, Memory) else item, "library", None)
                if isinstance(library, Library):
                    return library
        return None

    def _as_algorithm(self, name: str, value: object) -> Algorithm:
        prefix = self._algorithms
        choices = [member.removeprefix(prefix) for member in Algorithm.__members__ if member.startswith(prefix)]
        short = value.removeprefix(prefix) if isinstance(value, str) else value
        if prefix == "eltwise_" and isinstance(short, str) and short.lower() in _OTHER_NAMES:
            raise ArgumentError(f"{name} cannot be {short!r}: oneDNN calls that {_OTHER_NAMES[short.lower()]}")
        return Algorithm[prefix + checks.as_choice(name, short, choices)]


def _as_desc(name: str, value: Any, library: Library | None) -> MemoryDesc:
    if isinstance(value, tuple | list):
        raise ArgumentTypeError(f"{name} must be a MemoryDesc or an array: pass MemoryDesc(dims), not dims alone")
    desc = value.desc if isinstance(value, Memory) else value
    if not isinstance(desc, MemoryDesc):
        return describe(name, value, library)
    require_same(name, desc.library, library or desc.library)
    return desc
