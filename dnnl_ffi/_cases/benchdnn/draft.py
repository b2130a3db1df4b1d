"""A case while it is being read from a benchdnn problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.values import UnsupportedError, integer
from dnnl_ffi._core.operation import Operation
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.descriptors import Dims

T = TypeVar("T")

INVALID = "benchdnn holds it invalid"


class Options:
    """A problem's options. Reading one removes it, so those that are left at the end are not supported."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.unread = dict(given)

    def take(self, name: str, default: str = "") -> str:
        return self.unread.pop(name, default)

    def read(self, name: str, default: str, convert: Callable[[str], T]) -> T:
        value = self.take(name, default)
        try:
            return convert(value)
        except (UnsupportedError, ArgumentError) as error:
            raise UnsupportedError(f"--{name}: {error}") from None

    def choice(self, name: str, *choices: str) -> str:
        """The option's value, which must be one of `choices`. The first is the default."""
        value = self.take(name, choices[0])
        if value.lower() not in choices:
            raise UnsupportedError(f"--{name}={value[:40]} is not supported")
        return value.lower()

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, str(int(default)), "true", "false", "1", "0") in ("true", "1")

    def override(self, sizes: dict[str, int], *names: str) -> dict[str, int]:
        return sizes | {name: size for name in names if (size := self.read(name, "0", integer))}


@dataclass
class Draft:
    """The problem's text, and the fields of a `Case` as far as they have been read."""

    options: Options
    descriptor: str  # without the problem's name
    operation: type[Operation]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    backward: str | None = None
    backward_tensors: dict[str, Tensor] = field(default_factory=dict)
    backward_settings: dict[str, Any] = field(default_factory=dict)
    in_place: dict[str, str] = field(default_factory=dict)

    def add(self, **dims: Dims) -> None:
        """Add f32 tensors whose layouts are left to the library."""
        self.tensors |= {role: Tensor(sizes, "f32", "any") for role, sizes in dims.items()}

    def change(self, role: str, **fields: Any) -> None:
        self.tensors[role] = self.tensors[role]._replace(**fields)

    def case(self) -> Case:
        fields = {name: value for name, value in vars(self).items() if name in Case.__dataclass_fields__}
        return Case(self.operation.__name__, **fields)
