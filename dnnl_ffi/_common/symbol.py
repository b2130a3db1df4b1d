"""The base of the generated enums."""

from __future__ import annotations

import enum
from typing import TypeVar

from dnnl_ffi._common.checks import as_choice

S = TypeVar("S", bound="Symbol")


class Symbol(str, enum.Enum):
    """A name. Its number depends on the library, because nearly every number moved between 2.x and 3.x."""

    def __str__(self) -> str:
        return self._name_

    def __repr__(self) -> str:
        return repr(self._name_)


def as_symbol(name: str, value: object, kind: type[S]) -> S:
    return kind[as_choice(name, value, kind.__members__)]
