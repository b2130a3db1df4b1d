"""From the arguments and arrays of `reduce` to a dense problem, and from its result back."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import MAX_BYTES, Array, new_array
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, is_dense, native
from dnnl_ffi.functional._plans.kernels import MAX_PLANS
from dnnl_ffi.functional._plans.memory_order import by_strides
from dnnl_ffi.functional._plans.pieces import SLAB_ELEMENTS, slabs
from dnnl_ffi.functional._plans.reduction.dense import DenseReduction
from dnnl_ffi.functional._plans.reduction.settings import as_axes, as_settings
from dnnl_ffi.functional.plan import note_numpy

_SCALARS = frozenset({str, int, float, bool, type(None)})  # these are cache keys as they are
_INT = frozenset({int})
_JOINS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}


def reducer_for(
    x: Array,
    library: Library,
    op: Any,
    axis: Any,
    keepdims: Any = True,
    assume_finite: Any = False,
    p: Any = 2.0,
    eps: Any = 0.0,
) -> Reducer:
    settings: tuple[Any, ...] = op, keepdims, assume_finite, p, eps
    if not _SCALARS.issuperset(map(type, settings)):
        settings = as_settings(*settings)
    if type(axis) not in _SCALARS and not (type(axis) is tuple and _INT.issuperset(map(type, axis))):
        axis = as_axes(axis, x.ndim)
    return _cached_reducer(library, library._get_threads(), x.shape, x.strides, x.dtype, axis, *settings)


class Reducer:
    """One reduction of arrays that have one shape, type and memory order."""

    def __init__(
        self,
        library: Library,
        threads: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype[Any],
        axis: Any,
        *arguments: Any,
    ) -> None:
        settings, axes = as_settings(*arguments), as_axes(axis, len(shape))
        if settings.op in ("max", "min") and any(shape[index] == 0 for index in axes):
            raise ArgumentError(f"x has shape {shape}, and an empty axis has no {settings.op}: reduce along other axes")
        kept = [1 if index in axes else size for index, size in enumerate(shape)]
        self._result_shape = tuple(size for index, size in enumerate(kept) if settings.keepdims or index not in axes)
        self._result_type = settings.result_type(native(dtype))
        self._settings, self._needs_finish = settings, settings.op != settings.fold

        is_integer = dtype.kind in "iu"
        self._is_exact, self._plan_type = is_integer and not settings.power, native(dtype) if is_integer else F32
        order = self._order = by_strides(shape, strides)
        probe = settings.fold in ("max", "min") and not (settings.assume_finite or is_integer)
        self._reduced = tuple(map(order.axes.index, axes))
        fixed = self._reduced, self._plan_type, settings.fold, settings.power, probe
        self._reduction_of = functools.cache(lambda shape: DenseReduction(library, shape, *fixed))
        self._dense = self._reduction_of(order.arrange(shape))
        # Whether a product of integers is exact depends on all of its factors. And a view that is broadcast beyond
        # the machine's memory would take hours in slabs, so it is refused when its copy cannot be allocated.
        is_whole = (self._is_exact and settings.fold == "mul") or (0 in strides and math.prod(shape) > MAX_BYTES)
        self._has_slabs = math.prod(shape) > SLAB_ELEMENTS and not is_whole

    def __call__(self, x: Array, out: Any = None) -> Array:
        out = check_out(out, self._result_shape, self._result_type)
        if x.size == 0:
            result = new_array(self._result_shape, F32)
            result[...] = self._settings.op == "mul"
        elif self._order.is_row_major:
            result = self._total(x, out)
        else:
            result = self._order.for_caller(self._total(self._order.for_plan(x), None))
        if result.shape != self._result_shape:
            result = result.reshape(self._result_shape)
        if self._needs_finish:
            total = result.astype(np.float64 if self._result_type == np.float64 else F32, copy=False)
            result = self._settings.finish(total, self._dense.count)
        return deliver(result, out, self._result_type)

    def _total(self, x: Array, out: Array | None) -> Array:
        if self._has_slabs and not is_dense(x, self._plan_type):
            return self._total_in_slabs(x)
        return self._run(self._dense, dense(x, self._plan_type), out)

    def _total_in_slabs(self, x: Array) -> Array:
        """Convert one slab at a time, and join its result to those of the slabs before it."""
        total = None
        for where in slabs(x.shape, range(x.ndim), x.size):
            part = self._run(self._reduction_of(x[where].shape), dense(x[where], self._plan_type), None)
            if self._is_exact and self._settings.fold == "sum":
                part = part.astype(np.int64)
            total = new_array(self._dense.result_shape, part.dtype) if total is None else total
            target = total[tuple(slice(None) if axis in self._reduced else cut for axis, cut in enumerate(where))]
            if any(where[axis].start for axis in self._reduced):
                note_numpy("repair", "join the results of the slabs")
                with np.errstate(all="ignore"):
                    _JOINS[self._settings.fold](target, part, out=target)
            else:
                target[...] = part
        return np.asarray(total)

    def _run(self, reduction: DenseReduction, x: Array, out: Array | None) -> Array:
        if self._is_exact:  # it may yet be refused, and then `out` has to be as it was
            return reduction.exact(x)
        result = destination(out, reduction.result_shape, F32, x)
        reduction.run(x, result)
        return result


_cached_reducer = functools.lru_cache(MAX_PLANS, typed=True)(Reducer)
