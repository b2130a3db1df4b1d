"""What stands between the pooling functions' arrays and a plan: memory order, indices, NaN and exact integers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_bool
from dnnl_ffi._core.arrays import Array, data_type_of, dtype_of, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError, UnimplementedError
from dnnl_ffi.functional._check.plans import CheckedPlan
from dnnl_ffi.functional._kernel import MOST_PLANS
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, native, require_exact
from dnnl_ffi.functional._pieces import pieces
from dnnl_ffi.functional._pooling_geometry import Pooling, frozen, geometry
from dnnl_ffi.functional._pooling_indices import write_indices
from dnnl_ffi.functional._pooling_plan import PoolingPlan
from dnnl_ffi.functional._program import PROBED_BYTES
from dnnl_ffi.functional._reducer import reducer_for
from dnnl_ffi.functional._shifting_plan import ShiftingPlan, shifts_are_faster
from dnnl_ffi.functional.plan import note_numpy

# Stand-ins for the values that the kernels cannot tell apart, as the bits of small positive floats. NaN adds its
# position, since PyTorch takes the last NaN of a window, and the first of any other maximum.
_MINUS_INFINITY, _LOWEST, _ORDINARY, _NAN = range(0x0080_0000, 0x0080_0004)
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
        window = tuple(map(frozen, _WINDOW_NAMES, window))
    return _cached_pooler(library, library._get_threads(), algorithm, x.shape, x.strides, x.dtype, *window)


class Pooler:
    """One geometry on arrays of one shape, type and memory order. Inside, axes are in the order of memory."""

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
        if not 3 <= len(shape) <= 5:
            raise ArgumentError(
                f"x has shape {shape}, but needs a batch axis, a channel axis and 1 to 3 spatial ones: add what is "
                "missing, as in x[None]"
            )
        channel = len(shape) - 1 if channels_last else 1
        spatial = [index for index in range(1, len(shape)) if index != channel]
        axes = geometry(tuple(shape[index] for index in spatial), ceil_mode, *window[:4])
        steps = [abs(strides[index]) for index in spatial if shape[index] > 1]
        innermost = shape[channel] > 1 and (abs(strides[channel]) < min(steps) if steps else channels_last)
        order = (0, *spatial, channel) if innermost else (0, channel, *spatial)
        self._order, self._back = order, tuple(order.index(index) for index in range(len(order)))
        self._spatial, self._is_reordered = tuple(spatial), order != tuple(sorted(order))
        outputs = dict(zip(spatial, (axis.outputs for axis in axes), strict=True))
        self._y_shape = tuple(outputs.get(index, size) for index, size in enumerate(shape))
        self._y_in_memory = tuple(self._y_shape[index] for index in order)

        self._library, self._dtype = library, native(dtype)
        self._is_integer, self._is_max = dtype.kind in "iu", algorithm == "max"
        self._work = self._dtype if self._is_integer else F32
        unpadded = not any(axis.before or axis.after for axis in axes)
        if algorithm == "avg_include_padding" and unpadded and any(axis.overhangs for axis in axes):
            algorithm = "avg_exclude_padding"  # the same, and it needs no separate last windows
        self._problem = Pooling(shape[0], shape[channel], axes, innermost, data_type_of("x", self._work), algorithm)
        is_global = unpadded and all(axis.kernel == axis.size and axis.dilation == 1 for axis in axes)
        # A reduction needs no reorder, and adds more accurately than one long window does.
        self._reduces = is_global and (not innermost or self._is_integer or self._problem.taps > 128)
        self._plans: dict[tuple[str, bool, int], CheckedPlan] = {}

    def _plan(self, job: str, probe: bool = False, units: int = 0) -> CheckedPlan:
        """The plan for the whole array, or for so many of its units."""
        if (key := (job, probe, units)) not in self._plans:
            problem = self._problem._replace(batch=units, channels=self._problem.width) if units else self._problem
            if job == "forward" and shifts_are_faster(problem):
                self._plans[key] = CheckedPlan(ShiftingPlan, self._library, problem, probe)
            else:
                self._plans[key] = CheckedPlan(PoolingPlan, self._library, problem, job, probe)
        return self._plans[key]

    def forward(self, x: Array, out: Any, with_indices: bool, assume_finite: bool) -> Array | tuple[Array, Array]:
        out = check_out(out, self._y_shape, self._dtype)
        if self._reduces and not with_indices:
            return deliver(self._reduce(x, assume_finite), out, self._dtype)
        # An integer result may yet be refused, and then `out` has to be as it was.
        target = None if out is None or self._is_integer else self._inward(out)
        y = destination(target, self._y_in_memory, self._work, x)
        taps = None
        if x.size:
            x = dense(self._inward(x), self._work)
            if self._is_integer and not self._is_max:
                self._require_exact_averages(x)
            plan = self._plan("taps" if with_indices else "forward", not (assume_finite or self._is_integer))
            taps = new_array(y.shape, dtype_of(self._problem.tap_type)) if with_indices else None
            if not plan.run(x, y, taps):
                self._repair(x, y, taps)
            if self._is_integer and self._is_max and x.itemsize == 4:
                require_exact("max", y)
        result = out if out is not None and y is target else deliver(self._outward(y), out, self._dtype)
        if not with_indices:
            return result
        indices = new_array(y.shape, np.int64)
        if taps is not None:
            write_indices(self._by_unit(indices), self._by_unit(taps), self._problem.axes)
        return result, self._outward(indices)

    def backward(self, grad: Array, x: Array, out: Any, assume_finite: bool) -> Array:
        if grad.shape != self._y_shape:
            raise ArgumentError(f"grad has shape {grad.shape}, but pooling x this way gives {self._y_shape}")
        out = check_out(out, x.shape, self._dtype)
        target, x, grad = None if out is None else self._inward(out), self._inward(x), self._inward(grad)
        result = destination(target, x.shape, F32, x, grad)
        if x.size:
            grad = dense(grad)
            x = dense(x) if self._is_max else result  # an average's gradient does not read it
            if not self._plan("backward", not assume_finite).run(x, result, grad):
                self._repair_gradient(grad, x, result)
        return out if out is not None and result is target else deliver(self._outward(result), out, self._dtype)

    def _inward(self, array: Array) -> Array:
        return array.transpose(self._order) if self._is_reordered else array

    def _outward(self, array: Array) -> Array:
        return array.transpose(self._back) if self._is_reordered else array

    def _reduce(self, x: Array, assume_finite: bool) -> Array:
        y = reducer_for(x, self._library, "max" if self._is_max else "mean", self._spatial, True, assume_finite)(x)
        return np.rint(y) if y.itemsize == 8 else y

    def _require_exact_averages(self, x: Array) -> None:
        """Below this bound the sum is exact in f32, and the quotient cannot round onto a tie."""
        largest = 256 if x.itemsize == 1 else max(-int(x.min()), int(x.max()))
        if largest * self._problem.taps > 2**23:
            raise UnimplementedError(
                f"a window of {self._problem.taps} values up to {largest} could pass 2**23, and oneDNN would round its "
                "average wrongly: use x.astype(np.float32) if rounding will do"
            )

    def _repair(self, x: Array, y: Array, taps: Array | None) -> None:
        """The kernels drop NaN, and take -inf and the lowest float for no value at all."""
        for part, keys in self._odd_parts(x):
            values = self._by_unit(y)[part]
            best = np.empty(values.shape, np.int32)
            if taps is None:
                self._plan("forward", units=len(keys)).run(keys, best.view(F32))
            else:
                their_taps = np.empty(values.shape, taps.dtype)
                self._plan("taps", units=len(keys)).run(keys, best.view(F32), their_taps)
                np.copyto(self._by_unit(taps)[part], their_taps, where=best != _ORDINARY)
            values[best == _MINUS_INFINITY] = -np.inf
            values[best >= _NAN] = np.nan

    def _repair_gradient(self, grad: Array, x: Array, result: Array) -> None:
        """Ordinary windows send their gradient by x, and the others by the keys."""
        for part, keys in self._odd_parts(x):
            shares, values, total = (self._by_unit(array)[part] for array in (grad, x, result))
            best, rest, zero = np.empty(shares.shape, np.int32), np.empty_like(total), np.float32(0)
            self._plan("forward", units=len(keys)).run(keys, best.view(F32))
            plan = self._plan("backward", units=len(keys))
            plan.run(values, total, np.where(best == _ORDINARY, shares, zero))
            plan.run(keys, rest, np.where(best == _ORDINARY, zero, shares))
            total += rest

    def _odd_parts(self, x: Array) -> Iterator[tuple[slice, Array]]:
        """Each run of units that has NaN, -inf or the lowest float, with the keys that stand in for its values."""
        x, lowest = self._by_unit(x), np.finfo(F32).min
        if x.shape[1] > 2**30:
            raise UnimplementedError("x has NaN or infinities in planes of over 2**30 elements: pool it in parts")
        for first, count in pieces(len(x), PROBED_BYTES // x[0].nbytes):
            values = x[first : first + count]
            if not values.min() > lowest:
                note_numpy("repair", "put NaN and infinities back")
                keys = np.full(values.shape, _MINUS_INFINITY, np.int32)
                keys += values > -np.inf
                keys += values > lowest
                np.copyto(keys, np.arange(_NAN, _NAN + x.shape[1], dtype=np.int32)[:, None], where=np.isnan(values))
                yield slice(first, first + count), keys.view(F32)

    def _by_unit(self, array: Array) -> Array:
        """A dense array as (units, positions in a plane, width)."""
        return array.reshape(self._problem.units, -1, self._problem.width)


_cached_pooler = functools.lru_cache(MOST_PLANS, typed=True)(Pooler)
