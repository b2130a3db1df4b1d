"""Sparse matrices. oneDNN follows their indices without a check, so it only ever gets a checked, read-only copy.

The copy is one block of bytes with the library's three buffers in it: the values, and two arrays of s32.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, aligned_bytes, dtype_of
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError


def checked_copy(name: str, matrix: Any, desc: MemoryDesc) -> Array:
    (rows, columns), values = desc.dims, np.asarray(matrix.data)
    if values.ndim != 1:
        raise ArgumentError(f"{name}.data must have one axis, not the shape {values.shape}")
    if desc.layout == "csr":
        pointers = _indices(f"{name}.indptr", matrix.indptr, rows + 1, len(values) + 1)
        if pointers[0] or (np.diff(pointers) < 0).any():
            raise ArgumentError(f"{name}.indptr must start at 0 and never decrease")
        parts = [values, _indices(f"{name}.indices", matrix.indices, len(values), columns), pointers]
    else:
        row = _indices(f"{name}.row", matrix.row, len(values), rows)
        order = np.argsort(row, kind="stable")  # the kernel assumes that the rows are in order
        parts = [part[order] for part in (values, row, _indices(f"{name}.col", matrix.col, len(values), columns))]
    block = aligned_bytes(desc.size, zeroed=True)
    parts[0] = parts[0].astype(dtype_of(desc.data_type), copy=False)  # this only mends the byte order
    for start, part in zip(desc._sparse_offsets, parts, strict=False):
        block[start : start + part.nbytes].view(part.dtype)[:] = part
    return block


def _indices(name: str, given: Any, count: int, limit: int) -> Array:
    indices = np.array(given)  # a copy, so that what is checked is what is used
    if indices.dtype.kind not in "iu" or indices.shape != (count,):
        raise ArgumentError(f"{name} must be {count} integers, not {indices.dtype} of shape {indices.shape}")
    if count and not 0 <= indices.min() <= indices.max() < limit:
        raise ArgumentError(f"{name} must be from 0 to {limit - 1}, not from {indices.min()} to {indices.max()}")
    return indices.astype(np.int32, copy=False)


def buffers(desc: MemoryDesc, pointer: Any) -> list[Any]:
    """The addresses of the three buffers in a block."""
    return [pointer + offset for offset in desc._sparse_offsets[:3]]


def raw_memory(desc: MemoryDesc, pointers: list[Any]) -> Any:
    library = desc.library
    return library._abi.make("memory", library.c.dnnl_memory_create_v2, desc.handle, library._engine, 3, pointers)


def point(memory: Any, desc: MemoryDesc, pointer: Any) -> None:
    for index, buffer in enumerate(buffers(desc, pointer)):
        desc.library.c.dnnl_memory_set_data_handle_v2(memory, buffer, index)
