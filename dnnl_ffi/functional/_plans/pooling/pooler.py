"""From the arguments and arrays of a pooling function to a dense problem, and from its result back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_bool
from dnnl_ffi._core.arrays import Array, data_type_of, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError, UnimplementedError
from dnnl_ffi.functional._operands import F32, apart, check_out, deliver, native, require_exact
from dnnl_ffi.functional._plans.kernels import MAX_PLANS
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import stretch_of_sum
from dnnl_ffi.functional._plans.pooling.dense import DensePooling
from dnnl_ffi.functional._plans.pooling.geometry import Axis, Pooling, as_cache_key, geometry
from dnnl_ffi.functional._plans.pooling.long_windows import average_in_stretches
from dnnl_ffi.functional._plans.pooling.slabs import slabs_of
from dnnl_ffi.functional._plans.reduction.reducer import reducer_for
from dnnl_ffi.functional._plans.tuning import Tuning

_WINDOW_NAMES = "kernel_size", "stride", "padding", "dilation", "ceil_mode", "channels_last"
_SCALARS = frozenset({int, bool, type(None)})  # these are cache keys as they are


def pooler_for(
    x: Array,
    algorithm: str,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    channels_last: Any,
    library: Library | None,
) -> Pooler:
    library = library_or_default(library)
    window: tuple[Any, ...] = kernel_size, stride, padding, dilation, ceil_mode, channels_last
    if not _SCALARS.issuperset(map(type, window)):
        window = tuple(map(as_cache_key, _WINDOW_NAMES, window))
    return _cached_pooler(library, library._get_threads(), algorithm, x.shape, x.strides, x.dtype, *window)


class Pooler:
    """One pooling of arrays that have one shape, type and memory order."""

    def __init__(
        self,
        library: Library,
        threads: int,
        algorithm: str,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype[Any],
        *window: Any,
    ) -> None:
        ceil_mode, channels_last = map(as_bool, _WINDOW_NAMES[4:], window[4:])
        channel, self._spatial = _channel_and_spatial_axes(shape, channels_last)
        axes = geometry(tuple(shape[index] for index in self._spatial), ceil_mode, *window[:4])
        outputs = dict(zip(self._spatial, (axis.outputs for axis in axes), strict=True))
        self._y_shape = tuple(outputs.get(index, size) for index, size in enumerate(shape))

        steps = [abs(strides[index]) for index in self._spatial if shape[index] > 1]
        innermost = shape[channel] > 1 and (abs(strides[channel]) < min(steps) if steps else channels_last)
        self._order = MemoryOrder((0, *self._spatial, channel) if innermost else (0, channel, *self._spatial))
        self._y_in_memory = self._order.arrange(self._y_shape)

        self._library, self._dtype = library, native(dtype)
        self._is_integer, self._is_max = dtype.kind in "iu", algorithm == "max"
        self._may_round = self._is_integer and self._is_max and dtype.itemsize == 4
        data_type = data_type_of("x", self._dtype if self._is_integer else F32)
        unpadded = not any(axis.before or axis.after for axis in axes)
        if algorithm == "avg_include_padding" and unpadded and any(axis.overhangs for axis in axes):
            algorithm = "avg_exclude_padding"  # the same result, and the last windows need no separate calls
        problem = Pooling(shape[0], shape[channel], axes, innermost, data_type, algorithm)
        self._problem, self._dense = problem, DensePooling(library, problem)
        is_global = unpadded and all(axis.kernel == axis.size and axis.dilation == 1 for axis in axes)
        # A reduction needs no reorder, and adds more accurately than one long window does.
        self._reduces = is_global and (not innermost or self._is_integer or problem.taps > 128)
        self._is_long_sum = not (self._is_max or self._is_integer) and stretch_of_sum(problem.taps) < problem.taps

    def forward(self, x: Array, out: Any, with_indices: bool, assume_finite: bool) -> Array | tuple[Array, Array]:
        out, order = check_out(out, self._y_shape, self._dtype), self._order
        if self._reduces and not with_indices:
            return deliver(self._reduce(x, assume_finite), out, self._dtype)
        # A maximum of int32 may yet be refused, and then `out` has to be as it was.
        target = None if out is None or self._may_round else order.for_plan(out)
        y = apart(target, self._y_in_memory, self._dtype, x)
        indices = new_array(y.shape, np.int64) if with_indices else None
        if x.size:
            self._fill(order.for_plan(x), y, indices, assume_finite)
        result = out if out is not None and y is target else deliver(order.for_caller(y), out, self._dtype)
        return result if indices is None else (result, order.for_caller(indices))

    def _fill(self, x: Array, y: Array, indices: Array | None, assume_finite: bool) -> None:
        if self._is_long_sum:
            for slab in slabs_of(self._problem, Tuning.most_staged_bytes // 2):
                deliver(average_in_stretches(x[slab.inputs], slab.problem, self._average), y[slab.outputs], y.dtype)
            return
        if self._is_integer and not self._is_max:
            _require_exact_averages(x, self._problem.taps)
        self._dense.forward(x, y, indices, not (assume_finite or self._is_integer))
        if self._may_round:
            require_exact("max", y)

    def backward(self, grad: Array, x: Array, out: Any, assume_finite: bool) -> Array:
        if grad.shape != self._y_shape:
            raise ArgumentError(f"grad has shape {grad.shape}, but pooling x this way gives {self._y_shape}")
        out, order = check_out(out, x.shape, self._dtype), self._order
        target, x, grad = None if out is None else order.for_plan(out), order.for_plan(x), order.for_plan(grad)
        result = apart(target, x.shape, self._dtype, x, grad)
        if x.size:
            self._dense.backward(x if self._is_max else None, result, grad, not assume_finite)
        return out if out is not None and result is target else deliver(order.for_caller(result), out, self._dtype)

    def _average(self, x: Array, axes: Sequence[Axis]) -> Array:
        kernel, stride, dilation = zip(*((axis.kernel, axis.stride, axis.dilation) for axis in axes), strict=True)
        pooler = pooler_for(x, "avg_include_padding", kernel, stride, 0, dilation, False, False, self._library)
        return np.asarray(pooler.forward(x, None, False, True))

    def _reduce(self, x: Array, assume_finite: bool) -> Array:
        y = reducer_for(x, self._library, "max" if self._is_max else "mean", self._spatial, True, assume_finite)(x)
        return np.rint(y) if y.itemsize == 8 else y  # the mean of integers is float64


def _channel_and_spatial_axes(shape: tuple[int, ...], channels_last: bool) -> tuple[int, tuple[int, ...]]:
    if not 3 <= len(shape) <= 5:
        raise ArgumentError(
            f"x has shape {shape}, but needs a batch axis, a channel axis and 1 to 3 spatial ones: add what is "
            "missing, as in x[None]"
        )
    channel = len(shape) - 1 if channels_last else 1
    return channel, tuple(index for index in range(1, len(shape)) if index != channel)


def _require_exact_averages(x: Array, taps: int) -> None:
    """Below this bound a window's sum is exact in f32, and its quotient cannot be rounded onto a tie."""
    largest = 256 if x.itemsize == 1 else max(-int(x.min()), int(x.max()))
    if largest * taps > 2**23:
        raise UnimplementedError(
            f"a window of {taps} values up to {largest} could pass 2**23, and oneDNN would round its average "
            "wrongly: use x.astype(np.float32) if rounding will do"
        )


_cached_pooler = functools.lru_cache(MAX_PLANS, typed=True)(Pooler)
