"""Pooling in NumPy, with ACL's meaning.

The output is cut into tiles, so that temporaries stay in the cache and small beside the input. Within a tile the
loops are over a window's rows and then its columns, never over outputs. Sums are kept in float64.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from acl_ffi._arguments import Array
from acl_ffi._runtime.tensors import DataLayout
from acl_ffi._runtime.window import Window
from acl_ffi.operators.pooling.attributes import PoolingType
from acl_ffi.operators.pooling.problem import Axis, Problem

_Box = dict[str, range]  # The outputs along each of "N", "C", "H" and "W", outermost first.
_SMALLEST_TILE, _LARGEST_TILE = 2**12, 2**16  # Elements in a tile's largest temporary.
_MANY_TAPS = 32  # With this many, one reduction over whole windows is faster than a loop over rows and columns.


def run(problem: Problem, src: Array, dst: Array, indices: Array | None, window: Window | None) -> None:
    """Write the window's part of `dst` and `indices`, or all of them. The outputs must not overlap `src`."""
    box = dict(zip(problem.layout, reversed((window or problem.window).dimensions), strict=True))
    budget = min(max((src.nbytes + dst.nbytes) // 32, _SMALLEST_TILE), _LARGEST_TILE)
    for tile in _tiles(problem, box, budget):
        where = tuple(slice(tile[letter].start, tile[letter].stop) for letter in "NCHW")
        planes = problem.as_nchw(src)[where[:2]]
        result = _pool(problem, planes, tile["H"], tile["W"])
        problem.as_nchw(dst)[where] = result
        if indices is not None:
            _locate(problem, planes, result, tile, problem.as_nchw(indices)[where])


def _tiles(problem: Problem, box: _Box, budget: int) -> Iterator[_Box]:
    """Halve the box along its outermost axes until each part's temporaries fit the budget."""
    rows, columns = len(box["H"]), len(box["W"])
    plane = rows * columns
    if not _reduces_whole_windows(problem):
        halfway = (
            rows * len(_reach(problem.width, box["W"]))
            if _rows_first(problem)
            else columns * len(_reach(problem.height, box["H"]))
        )
        plane = max(plane, halfway)
    letter = next((letter for letter, span in box.items() if len(span) > 1), None)
    if letter is None or len(box["N"]) * len(box["C"]) * plane <= budget:
        yield box
        return
    middle = len(box[letter]) // 2
    for half in box[letter][:middle], box[letter][middle:]:
        yield from _tiles(problem, {**box, letter: half}, budget)


def _reduces_whole_windows(problem: Problem) -> bool:
    """Whether the windows are large, disjoint and all inside the input, as in global pooling."""
    apart = all(axis.outputs == 1 or axis.stride >= axis.size for axis in (problem.height, problem.width))
    return apart and math.prod(problem.pool_size) >= _MANY_TAPS and not (problem.has_padding or problem.has_overhang)


def _rows_first(problem: Problem) -> bool:
    """Combining whole rows first is faster, unless the other order has a far smaller intermediate result."""
    return problem.height.outputs * problem.width.length <= 4 * problem.height.length * problem.width.outputs


def _reach(axis: Axis, outputs: range) -> range:
    """The inputs that these outputs read."""
    first, last = outputs[0] * axis.stride - axis.before, outputs[-1] * axis.stride - axis.before
    return range(max(first, 0), min(last + axis.size, axis.length))


def _taps(axis: Axis, outputs: range) -> Iterator[tuple[slice, slice]]:
    """For each position in the window: the outputs for which it is not padding, and the inputs that they read."""
    reach = _reach(axis, outputs)
    origin = outputs.start * axis.stride - axis.before - reach.start
    for start in range(origin, min(origin + axis.size, len(reach))):
        first = max(0, -(start // axis.stride))
        stop = min(len(outputs), (len(reach) - 1 - start) // axis.stride + 1)
        if first < stop:
            inputs = slice(start + first * axis.stride, start + (stop - 1) * axis.stride + 1, axis.stride)
            yield slice(first, stop), inputs


def _patch(problem: Problem, planes: Array, rows: range, columns: range) -> Array:
    ys, xs = _reach(problem.height, rows), _reach(problem.width, columns)
    return planes[:, :, ys.start : ys.stop, xs.start : xs.stop]


def _pool(problem: Problem, planes: Array, rows: range, columns: range) -> Array:
    result = _patch(problem, planes, rows, columns)
    if _reduces_whole_windows(problem):
        result = _reduce_windows(problem, result, len(rows), len(columns))
    else:
        passes = [(2, problem.height, rows), (3, problem.width, columns)]
        square = problem.pool_type is PoolingType.L2
        for dimension, axis, outputs in passes if _rows_first(problem) else passes[::-1]:
            result = _fold(result, dimension, axis, outputs, problem.pool_type is PoolingType.MAX, square)
            square = False

    zero = problem.src_quantization.offset
    if problem.pool_type is PoolingType.MAX:
        if problem.src_quantization == problem.dst_quantization:
            return result
        return problem.quantize(np.subtract(result, zero, dtype=np.float64))
    if zero:
        result -= zero * _areas(problem, rows, columns, exclude_padding=True)
    result /= _areas(problem, rows, columns, problem.exclude_padding)
    if problem.pool_type is PoolingType.L2:
        np.sqrt(result, out=result)
    return problem.quantize(result) if problem.quantized else result


def _reduce_windows(problem: Problem, patch: Array, rows: int, columns: int) -> Array:
    *planes, down, across = patch.strides
    strides = (*planes, down * problem.height.stride, across * problem.width.stride, down, across)
    windows = as_strided(patch, (*patch.shape[:2], rows, columns, *problem.pool_size), strides, writeable=False)
    if problem.pool_type is PoolingType.MAX:
        return np.asarray(windows.max(axis=(4, 5)))
    if problem.pool_type is PoolingType.AVG:
        return np.asarray(np.einsum("nchwij->nchw", windows, dtype=np.float64))
    return np.asarray(np.einsum("nchwij,nchwij->nchw", windows, windows, dtype=np.float64))


def _fold(values: Array, dimension: int, axis: Axis, outputs: range, maximum: bool, square: bool) -> Array:
    """Take the maximum or the sum of each window along one dimension."""
    shape = (*values.shape[:dimension], len(outputs), *values.shape[dimension + 1 :])
    if maximum:
        lowest: Any = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).min
        total: Array = np.full_like(values, lowest, values.dtype.type, shape=shape)
    else:
        total = np.zeros_like(values, np.float64, shape=shape)
    combine = np.maximum if maximum else np.add
    outer = (slice(None),) * dimension
    for targets, sources in _taps(axis, outputs):
        part, tap = total[(*outer, targets)], values[(*outer, sources)]
        combine(part, np.square(tap, dtype=np.float64) if square else tap, out=part)
    return total


def _areas(problem: Problem, rows: range, columns: range, exclude_padding: bool) -> Array:
    """Each window's area, clipped to the real or the padded input."""

    def lengths(axis: Axis, outputs: range) -> Array:
        low, high = (axis.before, axis.before + axis.length) if exclude_padding else (0, axis.padded)
        starts = np.arange(outputs.start, outputs.stop, dtype=np.float64) * axis.stride
        clipped: Array = np.minimum(starts + axis.size, high) - np.maximum(starts, low)
        return clipped

    return np.outer(lengths(problem.height, rows), lengths(problem.width, columns))


def _locate(problem: Problem, planes: Array, maxima: Array, tile: _Box, indices: Array) -> None:
    """Write where each window's first maximum, or first NaN, lies within its image."""
    height, width = problem.height, problem.width
    patch = _patch(problem, planes, tile["H"], tile["W"])
    spans = tile["C"], _reach(height, tile["H"]), _reach(width, tile["W"])
    c, y, x = np.ix_(*(np.arange(span.start, span.stop, dtype=np.uint32) for span in spans))
    for rows, ys in reversed(list(_taps(height, tile["H"]))):  # Backwards, so that the first of equals is written last.
        for columns, xs in reversed(list(_taps(width, tile["W"]))):
            pixels = y[:, ys] * np.uint32(width.length) + x[:, :, xs]
            if problem.layout is DataLayout.NCHW:
                offsets = c * np.uint32(height.length * width.length) + pixels
            else:
                offsets = pixels * np.uint32(problem.channels) + c
            tap = patch[:, :, ys, xs]
            np.copyto(indices[:, :, rows, columns], offsets, where=(tap == maxima[:, :, rows, columns]) | np.isnan(tap))
