"""Matrix products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32, apart, check_out, deliver, dense, is_bf16, is_dense, native, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import MAX_PLANS
from dnnl_ffi.functional._plans.matmul import MatmulPlan, batch_pairs, computes_bf16
from dnnl_ffi.functional._plans.pieces import SLAB_ELEMENTS, Shape, stretch_of_sum

_plan = cached(MatmulPlan)
_MAX_COPIED = 3 * SLAB_ELEMENTS
_SHORTEST_CUT_SIDE = 512  # a smaller piece of the result would not repay the copies of its operands


def matmul(a: Any, b: Any, *, out: Any = None, library: Library | None = None) -> Array:
    """`a @ b` as NumPy computes it, in floating point: (..., M, K) and (..., K, N) give (..., M, N).

    Leading axes broadcast. A 1-D `a` is a row and a 1-D `b` a column, and that axis is left out of the result, so
    two vectors give a 0-D array. The sums are float32, and so is the result unless `a` and `b` share a type.

    >>> a = np.arange(6, dtype=np.float32).reshape(2, 3)
    >>> dnnl.matmul(a, a.T).tolist()
    [[5.0, 14.0], [14.0, 50.0]]
    """
    library = library_or_default(library)
    a, b = operand("a", a), operand("b", b)
    shape = _result_shape(a.shape, b.shape)
    dtype = native(a.dtype) if a.dtype.type is b.dtype.type else F32
    out = check_out(out, shape, dtype)
    result = apart(out, shape, dtype, a, b)
    if not a.shape[-1]:
        result[...] = 0
    elif result.size:
        (_multiply if a.size + b.size + result.size <= _MAX_COPIED else _multiply_large)(a, b, result, library)
    return deliver(result, out, dtype)


def _multiply(a: Array, b: Array, out: Array, library: Library) -> None:
    dtype = _working_type(a, b, out, library)
    result = out if is_dense(out, dtype) else new_array(out.shape, dtype)
    left, left_is_transposed = _stored(a, dtype)
    right, right_is_transposed = _stored(b, dtype)
    plan = _plan(library, "f32" if dtype is F32 else "bf16", a.shape, left_is_transposed, b.shape, right_is_transposed)
    plan.run(left, result, right)
    deliver(result, out, out.dtype)


def _multiply_large(a: Array, b: Array, out: Array, library: Library) -> None:
    """Halve the product until the copies that it needs are small."""
    dtype = _working_type(a, b, out, library)
    copied = [each for each in (a, b) if not is_dense(each, dtype) and not _is_transposed(each, dtype)]
    if sum(each.size for each in copied) + out.size * (not is_dense(out, dtype)) <= _MAX_COPIED:
        return _multiply(a, b, out, library)
    if b.ndim == 1:
        b, out = b[:, None], out[..., None]
    if a.ndim == 1:
        out = out[..., None, :]
    a, b = (each[(None,) * (out.ndim - each.ndim)] for each in (a, b))
    *batch, rows, columns = out.shape
    if max(batch, default=1) > 1:
        axis = next(axis for axis, size in enumerate(batch) if size > 1)
        lefts, rights = ([each] * 2 if each.shape[axis] == 1 else np.array_split(each, 2, axis) for each in (a, b))
    elif max(rows, columns) > _SHORTEST_CUT_SIDE:
        axis = -2 if rows >= columns else -1
        lefts, rights = (np.array_split(a, 2, -2), [b, b]) if axis == -2 else ([a, a], np.array_split(b, 2, -1))
    else:
        sums = new_array((2, *out.shape), F32)
        for half in zip(np.array_split(a, 2, -1), np.array_split(b, 2, -2), sums, strict=True):
            _multiply_large(*half, library)
        with np.errstate(all="ignore"):
            deliver(sums[0] + sums[1], out, out.dtype)
        return None
    for half in zip(lefts, rights, np.array_split(out, 2, axis), strict=True):
        _multiply_large(*half, library)
    return None


def _working_type(a: Array, b: Array, out: Array, library: Library) -> np.dtype[Any]:
    """bfloat16 if all have that type and the CPU multiplies it, else float32. The sums are float32 either way."""
    if out.dtype is F32 or not all(map(is_bf16, (a, b, out))) or stretch_of_sum(a.shape[-1]) < a.shape[-1]:
        return F32
    return out.dtype if computes_bf16(library) else F32


@functools.lru_cache(MAX_PLANS)
def _result_shape(a: Shape, b: Shape) -> Shape:
    if not (a and b):
        raise ArgumentError(f"{'b' if a else 'a'} is a scalar, which is no matrix: multiply with * instead")
    if a[-1] != b[-2:][0]:
        raise ArgumentError(f"a {a} has {a[-1]} columns, but b {b} has {b[-2:][0]} rows: they must be equal")
    pairs = batch_pairs(a, b)
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise ArgumentError(f"the leading axes of a {a} and b {b} do not broadcast: each pair is equal or has a 1")
    return *(right if left == 1 else left for left, right in pairs), *a[-2:-1], *b[1:][-1:]


def _stored(array: Array, dtype: np.dtype[Any]) -> tuple[Array, bool]:
    """Dense matrices, and whether they are the transposes of `array`'s: kernels read those without a copy."""
    return (np.swapaxes(array, -1, -2), True) if _is_transposed(array, dtype) else (dense(array, dtype), False)


def _is_transposed(array: Array, dtype: np.dtype[Any]) -> bool:
    return array.ndim > 1 and not array.flags.c_contiguous and is_dense(np.swapaxes(array, -1, -2), dtype)
