"""Matrix products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, is_dense, native, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import MAX_PLANS
from dnnl_ffi.functional._plans.matmul import MatmulPlan, batch_pairs
from dnnl_ffi.functional._plans.pieces import Shape

_plan = cached(MatmulPlan)


def matmul(a: Any, b: Any, *, out: Any = None, library: Library | None = None) -> Array:
    """`a @ b` as NumPy computes it, in floating point: (..., M, K) and (..., K, N) give (..., M, N).

    Leading axes broadcast. A 1-D `a` is a row and a 1-D `b` a column, and that axis is left out of the result, so
    two vectors give a 0-D array. The arithmetic is float32, and so is the result unless `a` and `b` share a type.

    >>> a = np.arange(6, dtype=np.float32).reshape(2, 3)
    >>> dnnl.matmul(a, a.T).tolist()
    [[5.0, 14.0], [14.0, 50.0]]
    """
    library = library_or_default(library)
    a, b = operand("a", a), operand("b", b)
    shape = _result_shape(a.shape, b.shape)
    dtype = native(a.dtype) if a.dtype.type is b.dtype.type else F32
    out = check_out(out, shape, dtype)
    result = destination(out, shape, F32, a, b)
    if not a.shape[-1]:
        result[...] = 0
    elif result.size:
        left, left_is_transposed = _stored(a)
        right, right_is_transposed = _stored(b)
        plan = _plan(library, a.shape, left_is_transposed, b.shape, right_is_transposed)
        plan.run(left, result, right)
    return deliver(result, out, dtype)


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


def _stored(array: Array) -> tuple[Array, bool]:
    """Dense f32 matrices, and whether they are the transposes of `array`'s: kernels read those without a copy."""
    if array.ndim > 1 and not array.flags.c_contiguous and is_dense(transposed := np.swapaxes(array, -1, -2)):
        return transposed, True
    return dense(array), False
