"""The one table of known oneDNN defects: which builds have each, on what condition, and with what effect.

The object level refuses a known crash and warns of a known wrong result. The array functions go around both.
Conformance runs turn the guards off, and use the table to label what they find.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from dnnl_ffi._core.problems import Problem
from dnnl_ffi.defects import (
    _aarch64,
    _acl,
    _any_primitive,
    _attributes,
    _convolution,
    _convolution_gemm,
    _elementwise,
    _int8,
    _linear,
    _movement,
    _normalization,
    _pooling,
    _recurrent,
)
from dnnl_ffi.defects._defect import Defect as Defect

_TABLES = (
    _recurrent,
    _pooling,
    _convolution,
    _convolution_gemm,
    _linear,
    _elementwise,
    _normalization,
    _movement,
    _any_primitive,
    _attributes,
    _int8,
    _aarch64,
    _acl,
)
DEFECTS: tuple[Defect, ...] = tuple(defect for table in _TABLES for defect in table.DEFECTS)

T = TypeVar("T")

_guarded = ContextVar("guarded", default=True)


def find(problem: Problem) -> tuple[Defect, ...]:
    """The defects that a problem has. A layout that the kernel chose for `any` counts as if it had been given."""
    record: type = type(problem)
    library = problem.library
    candidates = _candidates(record, problem.name, problem.implementation, library.version, library.isa)
    undecided = [role for role, desc in problem.tensors().items() if desc.format_kind == "any"]
    decided = {role: desc for role, desc in problem.chosen.items() if role in undecided}
    views = [problem, problem.replace(**decided)] if decided else [problem]
    return tuple(defect for defect in candidates if any(map(defect._when.condition, views)))


@functools.cache
def _candidates(record: type[Problem], name: str, kernel: str, version: tuple[int, ...], isa: str) -> list[Defect]:
    return [defect for defect in DEFECTS if defect._when.covers(record, name, kernel, version, isa)]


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
