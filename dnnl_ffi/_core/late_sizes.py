"""Fill in the sizes and the strides that a descriptor leaves to run time."""

from __future__ import annotations

import contextlib
from typing import Any

from dnnl_ffi._core.arrays import as_array
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError


def dims_of(role: str, value: Any) -> tuple[int, ...]:
    return value.desc.dims if isinstance(value, Memory) else as_array(role, value).shape


def completed(role: str, declared: MemoryDesc, dims: tuple[int, ...], value: Any) -> MemoryDesc:
    """The descriptor for one execution. `value` is the argument, or None for an output that has to be allocated."""
    if len(dims) != len(declared.dims) or any(
        fixed not in (None, size) for fixed, size in zip(declared.dims, dims, strict=True)
    ):
        raise ArgumentError(f"{role} has shape {dims}, but the primitive needs {declared.dims}")
    if not declared._is_incomplete:
        return declared
    if declared._tag:  # a tag leaves no gaps, whatever the sizes
        return declared._like(declared._tag, dims=dims)
    fixed = _with_plain_vectors(role, declared.strides, dims)
    for strides in (_adopted(fixed, dims, _strides_of(role, value)), fixed):
        with contextlib.suppress(ArgumentError):  # the elements would overlap
            return declared._like(_without_gaps(strides, dims), dims=dims)
    raise ArgumentError(f"{role} has shape {dims}, which does not fit in the strides {declared.strides}")


def _with_plain_vectors(role: str, strides: tuple[Any, ...], dims: tuple[int, ...]) -> tuple[Any, ...]:
    """Make a matrix of one row or one column row-major.

    GEMM kernels misread any other. They decline it if they see it at creation, but do not look again at execution.
    """
    if len(dims) < 2 or 1 not in dims[-2:]:
        return strides
    if any(size > 1 and stride not in (None, 1) for size, stride in zip(dims[-2:], strides[-2:], strict=True)):
        raise ArgumentError(f"{role} has shape {dims}, and a single row or column cannot have the gaps of {strides}")
    return (*strides[:-2], max(dims[-1], 1), 1)


def _strides_of(role: str, value: Any) -> tuple[int, ...]:
    """In elements. There are none for a blocked layout."""
    if value is None:
        return ()
    if isinstance(value, Memory):
        return () if value.desc.inner_blocks else value.desc.strides
    array = as_array(role, value)
    return tuple(stride // array.itemsize for stride in array.strides)


def _adopted(declared: tuple[Any, ...], dims: tuple[int, ...], given: tuple[int, ...]) -> tuple[Any, ...]:
    """The declared strides, with the given ones for None if the two agree. An axis of size 1 has no say."""
    if len(given) != len(dims):
        return declared
    axes = list(zip(declared, dims, given, strict=True))
    if any(size > 1 and (stride < 1 or fixed not in (None, stride)) for fixed, size, stride in axes):
        return declared
    return tuple(stride if size > 1 else fixed for fixed, size, stride in axes)


def _without_gaps(strides: tuple[Any, ...], dims: tuple[int, ...]) -> list[int]:
    """Each stride that is still None becomes the least that clears the others, from the last axis to the first."""
    filled = list(strides)
    for axis in reversed(range(len(dims))):
        if filled[axis] is None:
            reaches = [max(size, 1) * stride for size, stride in zip(dims, filled, strict=True) if stride]
            filled[axis] = max(reaches, default=1)
    return filled
