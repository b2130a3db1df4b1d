"""Pooling of arrays in the order of memory: run a plan on each slab, and repair what its kernels get wrong.

The kernels drop NaN, and take -inf and the lowest float for no value at all. Where the input has any of these, the
same pooling runs again on keys, which are ordinary floats that tell what kind of value each element is.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import UnimplementedError
from dnnl_ffi.functional._operands import F32, deliver, dense, destination, is_dense
from dnnl_ffi.functional._plans.checked import CheckedPlan
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Job, Method, Pooling
from dnnl_ffi.functional._plans.pooling.indices import write_indices
from dnnl_ffi.functional._plans.pooling.methods import methods_for, stacks_for
from dnnl_ffi.functional._plans.pooling.shifted import ShiftedPlan
from dnnl_ffi.functional._plans.pooling.slabs import Slab, Stack, slabs_of
from dnnl_ffi.functional._plans.pooling.tiled import TiledPlan
from dnnl_ffi.functional._plans.tuning import Tuning, fastest
from dnnl_ffi.functional.plan import note_numpy, untraced

# The keys, as the bits of small positive floats. A NaN's key also adds its position, because PyTorch takes the last
# NaN of a window, but the first of any other maximum.
_MINUS_INFINITY, _LOWEST, _ORDINARY, _NAN = range(0x0080_0000, 0x0080_0004)

_Steps: TypeAlias = list[tuple[Stack, CheckedPlan]]


class DensePooling:
    def __init__(self, library: Library, problem: Pooling) -> None:
        self._kernels, self._problem, self._type = Kernels(library), problem, dtype_of(problem.data_type)
        self._plans: dict[tuple[Pooling, Job, bool, Method], CheckedPlan] = {}
        self._chosen: dict[tuple[Job, bool, bool], _Steps] = {}

    def forward(self, x: Array, y: Array, indices: Array | None, probe: bool) -> None:
        """`probe` looks for values that need repair."""
        job: Job = "forward" if indices is None else "taps"
        copied = not (is_dense(x, self._type) and is_dense(y, self._type))
        if not (steps := self._chosen.get((job, probe, copied))):
            method, *others = methods = methods_for(self._kernels, self._problem, job)
            steps_of = functools.cache(functools.partial(self._steps, job, probe, copied))
            if others and not copied and Tuning.timed_bytes <= x.nbytes <= Tuning.direct_bytes:
                method = fastest(methods, lambda each: untraced(self._forward, steps_of(each), x, y, indices))
            steps = self._chosen[job, probe, copied] = steps_of(method)
        if len(steps) > 1 or steps[0][0].slabs[1:] or copied or indices is not None:
            self._forward(steps, x, y, indices)
        elif not steps[0][1].run(x, y):  # the same, with less Python for a small call
            self._repair(self._problem, x, y, None)

    def _forward(self, steps: _Steps, x: Array, y: Array, indices: Array | None) -> None:
        for stack, plan in steps:
            source, first = stack.gather(x, self._type), y[stack.slabs[0].outputs]
            result = stack.room(first, self._type) if stack.slabs[1:] else destination(first, first.shape, self._type)
            taps = None if indices is None else stack.room(first, dtype_of(stack.problem.tap_type))
            if not (plan.run(source, result) if taps is None else plan.run(source, result, taps)):
                self._repair(stack.problem, source, result, taps)
            for slab, part in stack.split(result) if result is not first else ():
                deliver(part, y[slab.outputs], y.dtype)
            if indices is not None and taps is not None:
                for slab, part in stack.split(taps):
                    write_indices(indices[slab.outputs], part, slab, self._problem.axes)

    def backward(self, x: Array | None, result: Array, grad: Array, probe: bool) -> None:
        """The gradient of an average needs no `x`."""
        copied = not all(is_dense(array) for array in (x, result, grad) if array is not None)
        if not (steps := self._chosen.get(("backward", probe, copied))):
            method = methods_for(self._kernels, self._problem, "backward")[0]
            steps = self._chosen["backward", probe, copied] = self._steps("backward", probe, copied, method)
        for stack, plan in steps:
            shares, first = stack.gather(grad, F32, outputs=True), result[stack.slabs[0].inputs]
            owns_all = not stack.slabs[1:] and first[stack.slabs[0].owned].size == first.size
            total = destination(first, first.shape, F32) if owns_all else stack.room(first, F32)
            source = total if x is None else stack.gather(x, F32)
            if not plan.run(source, total, shares):
                self._repair_gradient(stack.problem, source, total, shares)
            for slab, part in stack.split(total) if total is not first else ():
                deliver(part[slab.owned], result[slab.inputs][slab.owned], result.dtype)

    def _steps(self, job: Job, probe: bool, copied: bool, method: Method) -> _Steps:
        found = stacks_for(self._kernels.tuning, self._problem, job, probe, method, copied)
        return [(stack, self._plan(stack.problem, job, probe, method)) for stack in found]

    def _plan(self, problem: Pooling, job: Job, probe: bool = False, method: Method = "tiles") -> CheckedPlan:
        if (key := (problem, job, probe, method)) not in self._plans:
            kind, settings = (ShiftedPlan, (problem, probe)) if method == "shifts" else (TiledPlan, key)
            self._plans[key] = CheckedPlan(kind, self._kernels.library, *settings)
        return self._plans[key]

    def _repair(self, problem: Pooling, x: Array, y: Array, taps: Array | None) -> None:
        for slab, keys in self._slabs_to_repair(problem, x, False):
            values = y[slab.outputs]
            best = np.empty(values.shape, np.int32)
            if taps is None:
                self._plan(slab.problem, "forward").run(keys, best.view(F32))
            else:
                taps_of_keys = np.empty(values.shape, taps.dtype)
                self._plan(slab.problem, "taps").run(keys, best.view(F32), taps_of_keys)
                np.copyto(taps[slab.outputs], taps_of_keys, where=best != _ORDINARY)
            values[best == _MINUS_INFINITY] = -np.inf
            values[best >= _NAN] = np.nan

    def _repair_gradient(self, problem: Pooling, x: Array, result: Array, grad: Array) -> None:
        """Windows with an ordinary maximum pass their gradient on by x, and the others by the keys."""
        for slab, keys in self._slabs_to_repair(problem, x, True):
            shares, zero, plan = grad[slab.outputs], np.float32(0), self._plan(slab.problem, "backward")
            best, total, rest = np.empty(shares.shape, np.int32), np.empty_like(keys), np.empty_like(keys)
            self._plan(slab.problem, "forward").run(keys, best.view(F32))
            plan.run(dense(x[slab.inputs]), total, dense(np.where(best == _ORDINARY, shares, zero)))
            plan.run(keys, rest, dense(np.where(best == _ORDINARY, zero, shares)))
            np.add(total[slab.owned], rest[slab.owned], out=result[slab.inputs][slab.owned])

    def _slabs_to_repair(self, problem: Pooling, x: Array, backward: bool) -> Iterator[tuple[Slab, Array]]:
        """Each slab that has NaN, -inf or the lowest float, with its keys."""
        lowest = np.finfo(F32).min
        for slab in slabs_of(problem, self._kernels.tuning.staged_bytes // 4, backward=backward):
            values = x[slab.inputs]
            if not values.min() > lowest:
                if values.size > 2**30:
                    raise UnimplementedError("x has NaN or infinities in windows of 2**30 elements: pool it in parts")
                note_numpy("repair", "put NaN and infinities back")
                keys = np.full(values.shape, _MINUS_INFINITY, np.int32)
                keys += values > -np.inf
                keys += values > lowest
                positions = np.flatnonzero(np.isnan(values))
                keys.reshape(-1)[positions] = _NAN + positions
                yield slab, keys.view(F32)
