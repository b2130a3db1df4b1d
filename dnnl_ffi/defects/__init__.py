"""The one table of known oneDNN defects: which builds have each, on what condition, and with what effect.

The object level refuses a known crash and warns of a known wrong result. The array functions go around both.
Conformance runs turn the guards off, and use the table to label what they find.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects import (
    _aarch64,
    _additions,
    _convolution,
    _elementwise,
    _linear,
    _movement,
    _normalization,
    _others,
    _pooling,
    _recurrent,
)
from dnnl_ffi.defects._defect import Defect as Defect

_TABLES = (
    _recurrent,
    _pooling,
    _convolution,
    _linear,
    _elementwise,
    _normalization,
    _movement,
    _others,
    _additions,
    _aarch64,
)
DEFECTS: tuple[Defect, ...] = tuple(defect for table in _TABLES for defect in table.DEFECTS)

T = TypeVar("T")

_guarded = ContextVar("guarded", default=True)


def find(problem: Problem) -> tuple[Defect, ...]:
    """A layout that the kernel chose for `any` brings on a defect as one that was given does."""
    undecided = [role for role, desc in problem.tensors().items() if desc.format_kind == "any"]
    decided = {role: desc for role, desc in (problem.chosen or {}).items() if role in undecided}
    views = [problem, problem.but(**decided)] if decided else [problem]
    return tuple(defect for defect in DEFECTS if any(map(defect._applies, views)))


def guarded() -> bool:
    return _guarded.get()


def call_unguarded(function: Callable[..., T], *arguments: Any) -> T:
    """As a `with unguarded():` block, but Ctrl-C at the wrong moment cannot leave the guards off."""
    context = copy_context()
    context.run(_guarded.set, False)
    return context.run(function, *arguments)


@contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """Let known defects happen. Sizes, types and layouts are still checked."""
    token = _guarded.set(False)
    try:
        yield
    finally:
        _guarded.reset(token)
