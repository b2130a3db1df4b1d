"""Check execution arguments against their descriptors. The library checks nothing, and crashes or miscomputes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import as_array, data_type_of, dtype_of
from dnnl_ffi._core.library import require_same
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc, describe, describe_array
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError


def as_memory(role: str, value: Any, wanted: MemoryDesc) -> Memory:
    """The value as memory of any layout, with the wanted dims and data type."""
    if wanted._is_sparse:
        return _as_sparse(role, value, wanted)
    if isinstance(value, Memory):
        require_same(role, value.desc.library, wanted.library)
        _require_elements(role, value.desc.dims, value.desc.data_type, wanted)
        return value
    array = as_array(role, value)
    _require_elements(role, array.shape, data_type_of(role, array.dtype), wanted)
    if wanted._bits == 4:  # it has to be copied in any case, so that may as well be into the wanted layout
        direct = wanted._holds_only_elements and not wanted._is_broadcast
        return Memory._packing(array, wanted if direct else describe_array(role, array, wanted.library))
    # Most arrays are row-major, and describing one costs more than a small kernel does.
    plain = wanted._is_row_major and array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return Memory._over(wanted if plain else describe_array(role, array, wanted.library), array)


def _as_sparse(role: str, value: Any, wanted: MemoryDesc) -> Memory:
    """Nothing converts a sparse matrix, so it has to be just what the descriptor says."""
    desc = value.desc if isinstance(value, Memory) else describe(role, value, wanted.library)
    require_same(role, desc.library, wanted.library)
    if desc != wanted:
        raise ArgumentError(f"{role} is {desc!r}, but the primitive needs {wanted!r}: make a primitive for this matrix")
    return value if isinstance(value, Memory) else Memory.__new__(Memory)._adopt_sparse(role, value, desc)


def require_layout(role: str, memory: Memory, wanted: MemoryDesc) -> None:
    if memory.desc != wanted and 0 not in wanted.dims:
        raise ArgumentError(
            f"{role} has layout {memory.desc.layout!r}, but the primitive needs {wanted!r}: reorder it, or call "
            "primitive(...) itself, which does"
        )


def require_packed(role: str, memory: Memory, is_output: bool) -> None:
    """Packed weights hold offsets that kernels follow, so only the library may have filled them."""
    memory._packed |= is_output
    if not memory._packed:
        raise ArgumentError(f"{role} has a packed layout that nothing has filled: reorder into it, or use hold()")


def require_apart(memories: Mapping[str, Memory], outputs: list[str], in_place: tuple[str, ...]) -> None:
    """No output overlaps another argument, unless it is exactly one of the `in_place` inputs."""
    for output in outputs:
        written = memories[output]
        for role, other in memories.items():
            if role == output or not _overlap(written, other):
                continue
            replaces = output == ("diff_src" if role == "diff_dst" else "dst") and role in in_place
            if not (replaces and other._address == written._address and other.desc == written.desc):
                raise ArgumentError(f"{output} overlaps {role}, and this cannot run in place: pass a copy of one")


def _overlap(first: Memory, second: Memory) -> bool:
    sizes = first.desc.size, second.desc.size
    if 0 in sizes or first._address + sizes[0] <= second._address or second._address + sizes[1] <= first._address:
        return False
    if any(each.desc.format_kind != "blocked" or each.desc._bits == 4 for each in (first, second)):
        return True
    try:  # they may interleave, as two parts of one tensor do
        return bool(np.shares_memory(first._blocks(), second._blocks(), max_work=10_000))  # type: ignore[arg-type]
    except RuntimeError:
        return True


def _require_elements(role: str, dims: tuple[int, ...], data_type: str, wanted: MemoryDesc) -> None:
    if wanted._bits == 4 and data_type != wanted.data_type:
        raise ArgumentTypeError(
            f"{role} is {data_type}, but the primitive needs {wanted.data_type}: pass an array of that type from "
            f"ml_dtypes, or for packed bytes, Memory(MemoryDesc({wanted.dims}, {wanted.data_type!r}), {role})"
        )
    if dims != wanted.dims:
        raise ArgumentError(f"{role} has shape {dims}, but the primitive needs {wanted.dims}")
    if data_type != wanted.data_type:
        hint = f"convert it with .astype('{dtype_of(wanted.data_type)}')"
        raise ArgumentTypeError(f"{role} is {data_type}, but the primitive needs {wanted.data_type}: {hint}")
