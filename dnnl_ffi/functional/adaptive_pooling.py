"""`adaptive_avg_pool`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_sequence, is_sequence, per_axis
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.functional._operands import F32, compute, images
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional.matrices import matmul
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.functional.pooling import avg_pool

_OUTPUTS_PER_PRODUCT = 128  # each output's window is short, so a larger matrix would be nearly all zeros


def adaptive_avg_pool(
    x: Any, output_size: int | Sequence[int | None], *, out: Any = None, library: Library | None = None
) -> Array:
    """Average `x`, which is (N, C, *spatial), down to `output_size`, as PyTorch's `adaptive_avg_pool1d` to `3d` do.

    Along an axis of n inputs and m outputs, output i is the mean of the inputs from floor(i·n/m) to before
    ceil((i + 1)·n/m). A size of None keeps its axis. The result keeps the channels where `x` has them in memory.

    >>> dnnl.adaptive_avg_pool(np.array([[[0, 2, 6]]], np.float32), 2).tolist()
    [[[1.0, 4.0]]]
    """
    library, x = library_or_default(library), images("x", x)
    wanted: Any = output_size
    if is_sequence(output_size) and len(given := as_sequence("output_size", output_size)) == x.ndim - 2:
        wanted = [old if new is None else new for old, new in zip(x.shape[2:], given, strict=True)]
    sizes, order = per_axis("output_size", wanted, x.ndim - 2, 0), MemoryOrder.of_images(x)

    def fill(source: Array, result: Array) -> None:
        # Where the size divides the axis, the windows are those of an ordinary pooling.
        kernel = [1 if old % new else old // new for old, new in zip(x.shape[2:], sizes, strict=True)]
        if max(kernel) > 1:
            source = avg_pool(source, kernel, channels_last=not order.is_row_major, library=library)
        for axis, size in enumerate(result.shape):
            if size != source.shape[axis]:
                rows = source.reshape(math.prod(source.shape[:axis]), source.shape[axis], -1)
                source = _average_unevenly(rows, size, library).reshape(
                    *result.shape[: axis + 1], *source.shape[axis + 1 :]
                )
        result[...] = source

    return compute(fill, x, x.shape[:2] + sizes, out, order, separable=(0, 1))


def _average_unevenly(x: Array, size: int, library: Library) -> Array:
    """Along the middle one of three axes. The matrix's zeros would turn NaN and infinities into NaN everywhere."""
    y = _multiply(x, size, library)
    if not np.isfinite(y).all():
        note_numpy("repair", "put NaN and infinities back")
        y = _multiply(np.where(np.isfinite(x), x, np.float32(0)), size, library)
        high, low = (_multiply((~is_below).astype(F32), size, library) > 0 for is_below in (x < np.inf, -x < np.inf))
        y[high], y[low], y[high & low] = np.inf, -np.inf, np.nan  # NaN counts as both
    return y


def _multiply(x: Array, size: int, library: Library) -> Array:
    y = np.empty((len(x), size, x.shape[2]), F32)
    for first, count in pieces(size, _OUTPUTS_PER_PRODUCT):
        inputs, matrix = _averaging_matrix(x.shape[1], size, first, count)
        if x.shape[2] == 1:
            matmul(x[:, inputs, 0], matrix.T, out=y[:, first : first + count, 0], library=library)
        else:
            matmul(matrix, x[:, inputs], out=y[:, first : first + count], library=library)
    return y


@functools.lru_cache(16)
def _averaging_matrix(old: int, new: int, first: int, count: int) -> tuple[slice, Array]:
    """The inputs that these outputs read, and a row of weights for each output."""
    outputs = np.arange(first, first + count)[:, None]
    starts, ends = outputs * old // new, -(-(outputs + 1) * old // new)
    inputs = np.arange(starts.min(), ends.max())
    return slice(inputs[0], inputs[-1] + 1), (((starts <= inputs) & (inputs < ends)) / (ends - starts)).astype(F32)
