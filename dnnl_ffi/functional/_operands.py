"""Arrays as people have them, in and out of the array functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Container
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, as_array, new_array
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import SLAB_ELEMENTS, slabs
from dnnl_ffi.functional.plan import note_numpy

FLOATS = ("float32", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int8", "uint8", "int32")
F32 = np.dtype(np.float32)


def operand(name: str, value: Any, types: tuple[str, ...] = FLOATS) -> Array:
    """A view of the argument, whose type is one of `types`. It may still have any strides and byte order."""
    array = value if type(value) is np.ndarray else as_array(name, value)
    if array.dtype is not F32 and _name(array.dtype) not in types:
        nearest = "uint8" if array.dtype.kind == "b" else "int32" if array.dtype.kind in "iu" else "float32"
        raise ArgumentTypeError(
            f"{name} is {array.dtype}, but oneDNN takes {', '.join(types)} here: convert it with "
            f"{name}.astype(np.{nearest if nearest in types else 'float32'})"
        )
    return array


def images(name: str, value: Any) -> Array:
    """An operand that is (N, C, *spatial), with at least one element on each of its 1 to 3 spatial axes."""
    array = operand(name, value)
    if not 3 <= array.ndim <= 5 or 0 in array.shape[2:]:
        raise ArgumentError(
            f"{name} has shape {array.shape}, but needs a batch axis, a channel axis and 1 to 3 spatial ones that are "
            f"not empty: add what is missing, as in {name}[None]"
        )
    return array


@functools.lru_cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy works out in Python each time


def is_bf16(array: Array) -> bool:
    return _name(array.dtype) == "bfloat16" and array.dtype.isnative


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_dense(array: Array, dtype: np.dtype[Any] = F32) -> bool:
    """Whether a kernel can take the array's address as that of row-major elements of `dtype`."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype == dtype


def dense(array: Array, dtype: np.dtype[Any] = F32) -> Array:
    """The array itself if `is_dense`, else such a copy."""
    if is_dense(array, dtype):
        return array
    copy = new_array(array.shape, dtype)
    if array.dtype == dtype and array.ndim > 1 and array.strides[-1] == array.itemsize < array.shape[-1] < 256:
        row = np.dtype((np.void, array.shape[-1] * array.itemsize))  # NumPy moves a short row faster as one element
        copy.view(row)[...] = array.view(row)
    else:
        copy[...] = array
    note_numpy("copy", f"{_name(array.dtype)} to dense {_name(dtype)}")
    return copy


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array | None:
    """A view of `out=`, if there is one. Call this before the work, so that a refusal is quick and changes nothing."""
    if out is None:
        return None
    array = as_array("out", out)
    if array.shape != shape:
        raise ArgumentError(f"out has shape {array.shape}, but the result has shape {shape}")
    if native(array.dtype) != dtype:
        raise ArgumentTypeError(f"out is {array.dtype}, but the result is {dtype}: pass an array of that type")
    if not array.flags.writeable:
        raise ArgumentError("out is read-only: pass a writable array")
    if array.size and any(stride == 0 and size > 1 for size, stride in zip(shape, array.strides, strict=True)):
        raise ArgumentError("out is a broadcast view, whose elements share memory: pass a real array")
    return array


def destination(out: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any], *inputs: Array) -> Array:
    """Where kernels write a row-major result: `out` if they safely can, else a new array for `deliver`."""
    return apart(out if out is not None and is_dense(out, dtype) else None, shape, dtype, *inputs)


def apart(out: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any], *inputs: Array) -> Array:
    """`out` if writing to it leaves the inputs as they are, else a new array for `deliver`."""
    if out is not None and not any(np.may_share_memory(out, array) for array in inputs):
        return out
    return new_array(shape, dtype)


def deliver(result: Array, out: Array | None, dtype: np.dtype[Any]) -> Array:
    """`result` as `dtype`, in `out` if there is one."""
    if result is out or (out is None and result.dtype == dtype):
        return result
    out = np.empty_like(result, dtype) if out is None else out
    with np.errstate(over="ignore"):  # float16 overflows to infinity, as it does in its own arithmetic
        np.copyto(out, result, casting="unsafe")
    note_numpy("copy", f"the result to {_name(dtype)}")
    return out


def compute(
    fill: Callable[[Array, Array], None],
    x: Array,
    shape: tuple[int, ...],
    out: Any,
    order: MemoryOrder | None = None,
    others: Collection[Array] = (),
    *,
    dtype: np.dtype[Any] = F32,
    separable: Container[int] = (),
) -> Array:
    """The result of an array function, with x's type. `others` are its further inputs, which `out` may overlap.

    `fill` gets x and the result as dense arrays of `dtype` with their axes in `order`, unless the result is empty.
    Along the `separable` axes, each slice of x makes the same slice of the result. There `fill` may get them in slabs.
    """
    final = native(x.dtype)
    target = checked = check_out(out, shape, final)
    if order and not order.is_row_major:
        x, shape = order.for_plan(x), order.arrange(shape)
        target = None if checked is None else order.for_plan(checked)
    if (elements := max(x.size, math.prod(shape))) > SLAB_ELEMENTS and separable:
        axes = [axis for axis in range(x.ndim) if (order.axes[axis] if order else axis) in separable]
        if is_dense(x, dtype):  # only cuts along its leading axes leave it so
            axes = [axis for rank, axis in enumerate(axes) if axis == rank]
        is_in_place = target is not None and target.__array_interface__ == x.__array_interface__
        result = apart(target, shape, final, *others, *[x] * (not is_in_place))
        for where in slabs(shape, axes, elements):
            compute(fill, x[where], result[where].shape, result[where], dtype=dtype)
    elif (result := destination(target, shape, dtype, x, *others)).size:
        fill(dense(x, dtype), result)
    if checked is not None and result is target:
        return checked
    return deliver(order.for_caller(result) if order else result, checked, final)


def require_exact(op: str, result: Array) -> None:
    """Refuse an integer result that may have been rounded: the kernels compute in f32."""
    if result.size and not -(2**24) < result.min() <= result.max() < 2**24:
        raise UnimplementedError(
            f"the {op} of x reaches 2**24, past which oneDNN rounds integers: use NumPy, or x.astype(np.float32) "
            "if rounding will do"
        )
