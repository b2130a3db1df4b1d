"""Checks that turn what callers pass into clean values, or raise an error that names the argument."""

from __future__ import annotations

import enum
import numbers
import operator
import reprlib
import sys
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from acl_ffi._errors import ArgumentError, ArgumentTypeError

Array = NDArray[Any]
_T = TypeVar("_T")
_E = TypeVar("_E", bound=enum.Enum)

MAX_EXTENT = 2**24  # ACL computes output sizes in float32, which is exact up to here.


def brief(value: object) -> str:
    """Return a short repr, whatever the value's size."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return f"a huge {type(value).__name__}"


def as_int(name: str, value: Any, low: int = 0, high: int = MAX_EXTENT) -> int:
    try:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {brief(value)}") from None
    if not low <= number <= high:
        raise ArgumentError(f"{name} must be from {low} to {high}, not {brief(number)}")
    return number


def as_float(name: str, value: Any) -> float:
    """Return a finite number, rounded to the float32 that ACL keeps."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {brief(value)}")
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not -1e38 <= number <= 1e38:
        raise ArgumentError(f"{name} must be from -1e38 to 1e38, not {brief(value)}")
    return float(np.float32(number))


def as_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that `value` names, in any case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    error = ArgumentError if isinstance(value, str) else ArgumentTypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {brief(value)}")


def as_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def as_instance(name: str, value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{name} must be a {kind.__name__}, not {brief(value)}")
    return value


def as_member(name: str, value: object, kind: type[_E]) -> _E:
    """Return the member of a string enum that `value` names, in any case."""
    if isinstance(value, str) and value.upper() in kind.__members__:
        return kind[value.upper()]
    error = ArgumentError if isinstance(value, str) else ArgumentTypeError
    raise error(f"{name} must be one of {', '.join(repr(member.value) for member in kind)}, not {brief(value)}")


def as_array(name: str, value: Any) -> Array:
    """View a NumPy array, a DLPack tensor or a buffer as a plain array, without copying."""
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentTypeError(f"{name} is a masked array, and ACL would ignore its mask; pass {name}.filled(...)")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    torch: Any = sys.modules.get("torch")  # Whoever has one of its tensors has imported it.
    is_tensor = isinstance(value, getattr(torch, "Tensor", ()))
    if is_tensor and value.requires_grad and torch.is_grad_enabled():
        raise ArgumentTypeError(
            f"{name} requires a gradient, which this call would not record; detach() it, or call under torch.no_grad()"
        )
    try:
        if is_tensor:
            return np.asarray(value.detach().numpy())
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))
    except Exception as error:  # The exporter is someone else's code, and may raise anything.
        raise ArgumentTypeError(
            f"{name} must be a NumPy array or a CPU tensor with DLPack, not {type(value).__name__} ({error})"
        ) from None


def as_operand(name: str, value: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like `as_array`, for an array whose shape and type are settled. Either byte order will do."""
    array = as_array(name, value)
    if array.dtype.type is not dtype.type:
        raise ArgumentTypeError(f"{name} must have dtype {dtype}, not {array.dtype}")
    if array.shape != shape:
        raise ArgumentError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def as_output(name: str, value: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    array = as_operand(name, value, shape, dtype)
    if any(stride == 0 and length > 1 for stride, length in zip(array.strides, shape, strict=True)):
        raise ArgumentError(f"{name} is broadcast, so its elements share memory; pass a real array")
    if not array.flags.writeable:
        raise ArgumentError(f"{name} is read-only; pass a writable NumPy array")
    return array


class _SymbolType(enum.EnumMeta):
    def __call__(cls, value: object) -> Any:  # type: ignore[override]
        """Look a member up in any case, and raise our own errors."""
        kind: Any = cls
        return as_member(cls.__name__, value, kind)


class Symbol(str, enum.Enum, metaclass=_SymbolType):
    """The base of the enums, whose members are also strings."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __str__(self) -> str:
        return str(self.value)
