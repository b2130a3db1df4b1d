"""Pooling of dense arrays: choose a plan, run it, and repair what its kernels get wrong about NaN and infinities.

The kernels drop NaN, and take -inf and the lowest float for no value at all. Where the input has any of these, the
same pooling runs again on keys, which are ordinary floats that tell what kind of value each element is.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import UnimplementedError
from dnnl_ffi.functional._operands import F32
from dnnl_ffi.functional._plans.checked import CheckedPlan
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.pooling.geometry import Job, Pooling
from dnnl_ffi.functional._plans.pooling.shifted import ShiftedPlan, shifts_are_faster
from dnnl_ffi.functional._plans.pooling.tiled import TiledPlan
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.plan import note_numpy

# The keys, as the bits of small positive floats. A NaN's key also adds its position, because PyTorch takes the last
# NaN of a window, but the first of any other maximum.
_MINUS_INFINITY, _LOWEST, _ORDINARY, _NAN = range(0x0080_0000, 0x0080_0004)


class DensePooling:
    def __init__(self, library: Library, problem: Pooling) -> None:
        self._library, self._problem = library, problem
        self._plans: dict[tuple[Job, bool, int], CheckedPlan] = {}

    def forward(self, x: Array, y: Array, taps: Array | None, probe: bool) -> None:
        """`taps` receives the position of each maximum in its window. `probe` looks for values that need repair."""
        if self._plan("forward", probe).run(x, y) if taps is None else self._plan("taps", probe).run(x, y, taps):
            return
        for part, keys in self._parts_to_repair(x):
            values = self._problem.by_unit(y)[part]
            best = np.empty(values.shape, np.int32)
            if taps is None:
                self._plan("forward", units=len(keys)).run(keys, best.view(F32))
            else:
                taps_of_keys = np.empty(values.shape, taps.dtype)
                self._plan("taps", units=len(keys)).run(keys, best.view(F32), taps_of_keys)
                np.copyto(self._problem.by_unit(taps)[part], taps_of_keys, where=best != _ORDINARY)
            values[best == _MINUS_INFINITY] = -np.inf
            values[best >= _NAN] = np.nan

    def backward(self, x: Array, result: Array, grad: Array, probe: bool) -> None:
        if self._plan("backward", probe).run(x, result, grad):
            return
        # Windows with an ordinary maximum pass their gradient on by x, and the others by the keys.
        for part, keys in self._parts_to_repair(x):
            shares, values, total = (self._problem.by_unit(array)[part] for array in (grad, x, result))
            best, rest, zero = np.empty(shares.shape, np.int32), np.empty_like(total), np.float32(0)
            self._plan("forward", units=len(keys)).run(keys, best.view(F32))
            plan = self._plan("backward", units=len(keys))
            plan.run(values, total, np.where(best == _ORDINARY, shares, zero))
            plan.run(keys, rest, np.where(best == _ORDINARY, zero, shares))
            total += rest

    def _plan(self, job: Job, probe: bool = False, units: int = 0) -> CheckedPlan:
        """The plan for the whole array, or for so many of its units."""
        if (key := (job, probe, units)) not in self._plans:
            problem = self._problem._replace(batch=units, channels=self._problem.width) if units else self._problem
            if job == "forward" and shifts_are_faster(problem):
                self._plans[key] = CheckedPlan(ShiftedPlan, self._library, problem, probe)
            else:
                self._plans[key] = CheckedPlan(TiledPlan, self._library, problem, job, probe)
        return self._plans[key]

    def _parts_to_repair(self, x: Array) -> Iterator[tuple[slice, Array]]:
        """Each run of units that has NaN, -inf or the lowest float, with its keys."""
        x, lowest = self._problem.by_unit(x), np.finfo(F32).min
        if x.shape[1] > 2**30:
            raise UnimplementedError("x has NaN or infinities in planes of over 2**30 elements: pool it in parts")
        for first, count in pieces(len(x), Tuning(self._library).probed_bytes // x[0].nbytes):
            values = x[first : first + count]
            if not values.min() > lowest:
                note_numpy("repair", "put NaN and infinities back")
                keys = np.full(values.shape, _MINUS_INFINITY, np.int32)
                keys += values > -np.inf
                keys += values > lowest
                np.copyto(keys, np.arange(_NAN, _NAN + x.shape[1], dtype=np.int32)[:, None], where=np.isnan(values))
                yield slice(first, first + count), keys.view(F32)
