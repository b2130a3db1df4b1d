"""Turn users' scalar arguments into plain Python values, or raise an error that names the argument."""

from __future__ import annotations

import difflib
import math
import numbers
import operator
import reprlib
from collections.abc import Collection
from typing import Any, TypeVar

from dnnl_ffi.errors import ArgumentError, ArgumentTypeError

INT_MAX = 2**31 - 1
FLOAT32_MAX = 3.4028234663852886e38

T = TypeVar("T")


def brief(value: object) -> str:
    """A value as it is quoted in a message, however large it is."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge integer"


def as_int(name: str, value: Any, low: int = -INT_MAX, high: int = INT_MAX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or _is_bool(value):
        raise ArgumentTypeError(f"{name} must be an integer, not {brief(value)}")
    if not low <= number <= high:
        raise ArgumentError(f"{name} must be from {low} to {high}, not {brief(number)}")
    return number


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) in range(1, 65)


def as_sequence(name: str, value: Any, longest: int = 12) -> tuple[Any, ...]:
    if not is_sequence(value) or not hasattr(value, "__getitem__"):
        raise ArgumentTypeError(f"{name} must be a tuple or a list, not {brief(value)}")
    items = tuple(value[: longest + 1])
    if len(items) > longest:
        raise ArgumentError(f"{name} may have at most {longest} items")
    return items


def as_ints(name: str, value: Any, low: int = -INT_MAX, high: int = INT_MAX) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    if type(value) is int:
        return (as_int(name, value, low, high),)
    return tuple(
        as_int(name, item, low, high) for item in (as_sequence(name, value) if is_sequence(value) else [value])
    )


def per_axis(name: str, value: Any, axes: int, low: int = -INT_MAX, high: int = INT_MAX) -> tuple[int, ...]:
    """One integer for all the spatial axes, or one for each."""
    items = as_ints(name, value, low, high)
    if len(items) not in (1, axes):
        raise ArgumentError(f"{name} must be one integer, or one for each of the {axes} spatial axes, not {items}")
    return items * axes if len(items) == 1 else items


def as_float(name: str, value: Any) -> float:
    """A number that a C float can hold. Infinities pass; NaN does not."""
    if type(value) is not float and (not isinstance(value, numbers.Real) or _is_bool(value)):
        raise ArgumentTypeError(f"{name} must be a number, not {brief(value)}")
    number: Any = value if isinstance(value, int) else float(value)
    if not (abs(number) <= FLOAT32_MAX or abs(number) == math.inf):
        raise ArgumentError(f"{name} must be a number that float32 holds, not {brief(value)}")
    return float(number)


def as_bool(name: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    if not (_is_bool(value) or (type(value) is int and value in (0, 1))):
        raise ArgumentTypeError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def as_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{name} must be a name such as {next(iter(choices))!r}, not {brief(value)}")
    if value not in choices:
        near = choices if len(choices) <= 20 else difflib.get_close_matches(value[:40], choices, n=5, cutoff=0)
        raise ArgumentError(f"{name} cannot be {brief(value)}: try {', '.join(near)}")
    return str(value)


def as_instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{name} must be a {kind.__name__}, not {brief(value)}")
    return value


def _is_bool(value: object) -> bool:
    return type(value).__name__ in ("bool", "bool_")  # NumPy's too, without importing it
