"""Matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import string
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, pointer
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._kernel import MOST_PLANS, Kernel, kernel
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, is_dense, native, operand
from dnnl_ffi.ops.linear import Matmul

_MOST_BATCH_AXES = 10

Shape = tuple[int, ...]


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
        product = _plan(library, library._get_threads(), a.shape, left_is_transposed, b.shape, right_is_transposed)
        product(pointer(left), pointer(right), pointer(result))
    return deliver(result, out, dtype)


@functools.lru_cache(MOST_PLANS)
def _result_shape(a: Shape, b: Shape) -> Shape:
    if not (a and b):
        raise ArgumentError(f"{'b' if a else 'a'} is a scalar, which is no matrix: multiply with * instead")
    if a[-1] != b[-2:][0]:
        raise ArgumentError(f"a {a} has {a[-1]} columns, but b {b} has {b[-2:][0]} rows: they must be equal")
    pairs = _batch_pairs(a, b)
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise ArgumentError(f"the leading axes of a {a} and b {b} do not broadcast: each pair is equal or has a 1")
    return *(right if left == 1 else left for left, right in pairs), *a[-2:-1], *b[1:][-1:]


def _batch_pairs(a: Shape, b: Shape) -> list[tuple[int, int]]:
    """a's and b's size along each leading axis of the result."""
    return list(itertools.zip_longest(a[-3::-1], b[-3::-1], fillvalue=1))[::-1]


def _stored(array: Array) -> tuple[Array, bool]:
    """Dense f32 matrices, and whether they are the transposes of `array`'s: kernels read those without a copy."""
    if array.ndim > 1 and not array.flags.c_contiguous and is_dense(transposed := np.swapaxes(array, -1, -2)):
        return transposed, True
    return dense(array), False


@functools.lru_cache(MOST_PLANS)
def _plan(library: Library, threads: int, a: Shape, a_is_transposed: bool, b: Shape, b_is_transposed: bool) -> Kernel:
    rows, inner, columns = math.prod(a[-2:-1]), a[-1], math.prod(b[1:][-1:])
    # Neighbouring axes that broadcast in the same way are one axis.
    pairs = [pair for pair in _batch_pairs(a, b) if pair != (1, 1)]
    runs = [zip(*run, strict=True) for _, run in itertools.groupby(pairs, lambda pair: (pair[0] == 1, pair[1] == 1))]
    batch = [(math.prod(lefts), math.prod(rights)) for lefts, rights in runs]
    if batch and batch[-1][1] == 1 and not a_is_transposed:  # matrices that meet the same b are one tall matrix
        rows *= batch.pop()[0]
    if len(batch) > _MOST_BATCH_AXES:
        raise ArgumentError(f"a {a} and b {b} broadcast in over {_MOST_BATCH_AXES} ways: use np.broadcast_to on one")

    def describe(side: int, matrix: Shape, is_transposed: bool) -> MemoryDesc:
        tag = string.ascii_lowercase[: len(batch) + 2]
        tag = tag[:-2] + tag[:-3:-1] if is_transposed else tag
        return MemoryDesc((*(pair[side] for pair in batch), *matrix), "f32", tag, library=library)

    src, weights = describe(0, (rows, inner), a_is_transposed), describe(1, (inner, columns), b_is_transposed)
    product = kernel(Matmul(src=src, weights=weights))
    product.warn_if_slow()
    return product
