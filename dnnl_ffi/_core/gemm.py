"""oneDNN's three BLAS-like functions. An array's shape and strides give the sizes and the flags that they take."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._common.checks import INT_MAX, as_float, as_int, is_sequence
from dnnl_ffi._core.arrays import Array, as_array, new_array, pointer
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._native.signals import holding_signals
from dnnl_ffi.defects._int8 import WITHOUT_VNNI
from dnnl_ffi.defects._signals import gemm_moves_its_stack
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, DefectWarning


def sgemm(
    a: Any, b: Any, c: Any = None, *, alpha: float = 1.0, beta: float = 0.0, library: Library | None = None
) -> Array:
    """`alpha * a @ b + beta * c` for float32 matrices, by `dnnl_sgemm`. `c` is overwritten and returned.

    Without `c` the result is a new array. Transposed views and blocks of larger matrices are read where they lie.

    >>> a, c = np.float32([[1, 2], [3, 4]]), np.ones((2, 2), np.float32)
    >>> dnnl.sgemm(a, a.T, c, beta=10).tolist()
    [[15.0, 21.0], [21.0, 35.0]]
    """
    library = library_or_default(library)
    alpha, beta = as_float("alpha", alpha), as_float("beta", beta)
    left, right, result = _operands(a, b, c, beta, (np.float32, np.float32, np.float32))
    sizes = *result.array.shape, left.array.shape[1]
    function = library.c.dnnl_sgemm
    if defects.guarded() and gemm_moves_its_stack(library, sizes[2]):
        function = functools.partial(holding_signals, library._threads, library._get_threads(), function)
    matrices = *left.arguments(library), *right.arguments(library), beta, *result.arguments(library)
    return _call(library, result, function, left.flag, right.flag, *sizes, alpha, *matrices)


def gemm_u8s8s32(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    ao: int = 0,
    bo: int = 0,
    co: Any = 0,
    library: Library | None = None,
) -> Array:
    """`alpha * (a - ao) @ (b - bo) + beta * c + co` for uint8 `a`, int8 `b` and int32 `c`, by `dnnl_gemm_u8s8s32`.

    `co` is an integer, or an int32 array of shape (N,), (1, N) or (M, 1). The rest is as for `sgemm`. On x86 without
    VNNI, oneDNN adds pairs of products in 16 bits, and values that could saturate those give a `DefectWarning`.

    >>> dnnl.gemm_u8s8s32(np.uint8([[1, 2]]), np.int8([[3], [-4]]), ao=1, co=10).tolist()
    [[6]]
    """
    return _integer_gemm("dnnl_gemm_u8s8s32", np.uint8, a, b, c, alpha, beta, ao, bo, co, library)


def gemm_s8s8s32(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    ao: int = 0,
    bo: int = 0,
    co: Any = 0,
    library: Library | None = None,
) -> Array:
    """As `gemm_u8s8s32`, for int8 `a`, by `dnnl_gemm_s8s8s32`.

    >>> dnnl.gemm_s8s8s32(np.int8([[-1, 2]]), np.int8([[3], [-4]])).tolist()
    [[-11]]
    """
    return _integer_gemm("dnnl_gemm_s8s8s32", np.int8, a, b, c, alpha, beta, ao, bo, co, library)


def _integer_gemm(
    name: str, a_type: Any, a: Any, b: Any, c: Any, alpha: float, beta: float, ao: int, bo: int, co: Any, library: Any
) -> Array:
    library = library_or_default(library)
    alpha, beta = as_float("alpha", alpha), as_float("beta", beta)
    ao, bo = as_int("ao", ao, np.iinfo(a_type).min, np.iinfo(a_type).max), as_int("bo", bo, -128, 127)
    left, right, result = _operands(a, b, c, beta, (a_type, np.int8, np.int32))
    rows, columns = result.array.shape
    offsets = _typed("co", co, np.int32) if is_sequence(co) else np.array([as_int("co", co)], np.int32)
    flag = {(rows, 1): b"C", (columns,): b"R", (1, columns): b"R", (1,): b"F"}.get(offsets.shape)
    if flag is None:
        raise ArgumentError(f"co has shape {offsets.shape}: pass an integer, or shape {(columns,)} or {(rows, 1)}")
    offsets = np.array(offsets, np.int32, order="C")  # a copy, which cannot overlap c
    if (
        defects.guarded()
        and result.array.size
        and library.isa in WITHOUT_VNNI
        and _may_saturate(left.array, right.array)
    ):
        warnings.warn(
            f"oneDNN {library.version}: without VNNI, 8-bit products are added in pairs that saturate at 16 bits. "
            "Keep b from -64 to 63, or an unsigned a below 128",
            DefectWarning,
            stacklevel=3,
        )
    return _call(
        library,
        result,
        getattr(library.c, name),
        *(left.flag, right.flag, flag, rows, columns, left.array.shape[1], alpha),
        *(*left.arguments(library), ao, *right.arguments(library), bo),
        *(beta, *result.arguments(library), library.ffi.cast("void *", pointer(offsets))),
    )


def _may_saturate(a: Array, b: Array) -> bool:
    """A signed `a` is made unsigned by adding 128."""
    return bool(len(b) > 1 and (b.min() < -64 or b.max() > 63) and (a.dtype == np.int8 or a.max() > 127))


class _Matrix(NamedTuple):
    array: Array
    flag: bytes
    """`T` if it is the columns that are contiguous, and otherwise `N`."""
    leading_dimension: int

    def arguments(self, library: Library) -> tuple[Any, int]:
        return library.ffi.cast("void *", pointer(self.array)), self.leading_dimension


def _operands(a: Any, b: Any, c: Any, beta: float, types: tuple[Any, Any, Any]) -> tuple[_Matrix, _Matrix, _Matrix]:
    a, b = _typed("a", a, types[0]), _typed("b", b, types[1])
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ArgumentError(f"a and b must have shapes (M, K) and (K, N), not {a.shape} and {b.shape}")
    if max(*a.shape, *b.shape) > INT_MAX or not a.shape[1]:
        raise ArgumentError(f"M and N may be up to {INT_MAX}, and K from 1 to that: a is {a.shape} and b {b.shape}")
    shape = a.shape[0], b.shape[1]
    if c is None and beta:
        raise ArgumentError("beta multiplies c, which is missing: pass c, or leave beta at 0")
    c = new_array(shape, types[2], zeroed=True) if c is None else _typed("c", c, types[2])
    if c.shape != shape:
        raise ArgumentError(f"c has shape {c.shape}, but the product has shape {shape}")
    step = _row_step(c)
    if step is None or not c.flags.writeable:
        raise ArgumentError("c must be writable, with contiguous rows that follow one another: pass c.copy()")
    return _readable(a, c), _readable(b, c), _Matrix(c, b"N", step)


def _typed(name: str, value: Any, dtype: Any) -> Array:
    array = as_array(name, value)
    if array.dtype.type is not dtype:
        raise ArgumentTypeError(f"{name} is {array.dtype}: convert it with {name}.astype(np.{dtype.__name__})")
    return array


def _readable(array: Array, result: Array) -> _Matrix:
    """The array where it lies, or a copy if BLAS cannot describe it or the result may overwrite it."""
    if not np.may_share_memory(array, result):
        for flag, view in ((b"N", array), (b"T", array.T)):
            if step := _row_step(view):
                return _Matrix(array, flag, step)
    copy = new_array(array.shape, array.dtype.newbyteorder("="))
    copy[...] = array
    return _Matrix(copy, b"N", max(array.shape[1], 1))


def _row_step(array: Array) -> int | None:
    """The elements from one row to the next, or None if the array is not row-major."""
    rows, columns = array.shape
    if not array.size:
        return max(columns, 1)
    step = array.strides[0] // array.itemsize if rows > 1 else columns
    is_row_major = (columns == 1 or array.strides[1] == array.itemsize) and columns <= step <= INT_MAX
    return int(step) if is_row_major and array.flags.aligned and array.dtype.isnative else None


def _call(library: Library, result: _Matrix, function: Any, *arguments: Any) -> Array:
    if result.array.size:
        # The work is divided by the number of threads that are asked for, so exactly that many have to run.
        library._abi.check(library._threads.call(library._get_threads(), function, *arguments), "multiply a by b")
    return result.array
