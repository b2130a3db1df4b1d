"""Pooling as elementwise maxima or sums of shifted copies, which needs no channels and no transposing.

Seen as one flat run, a padded array has each tap of an axis at a fixed distance, whatever the dilation. A binary kernel
joins the taps at every position, an axis at a time, and a reorder then picks the positions where windows start.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from dnnl_ffi import post_ops
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Pooling
from dnnl_ffi.functional._plans.pooling.program import PoolingProgram
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Place, Strided

_MINUS_INFINITY = -(2**23)  # the bits of this float, as an s32


class ShiftedPlan(PoolingProgram):
    def __init__(self, kernels: Kernels, problem: Pooling, probe: bool) -> None:
        super().__init__(kernels, problem, "forward", probe)
        dims = problem.units, *(axis.extent for axis in problem.axes), problem.width
        steps, length, is_max = _dense_steps(dims), math.prod(dims), problem.algorithm == "max"
        buffers = self.temporary(4 * length), self.temporary(4 * length)
        source = self._padded(dims, buffers[1])
        joined = [(axis, step) for axis, step in zip(problem.axes, steps[1:], strict=False) if axis.kernel > 1]
        for index, (axis, step) in enumerate(joined):
            length -= (axis.span - 1) * step
            taps = [source.after(tap * axis.dilation * step) for tap in range(axis.kernel)]
            source = buffers[index % 2]
            divide = [post_ops.Eltwise("linear", 1 / problem.taps)] if index == len(joined) - 1 and not is_max else []
            self.join("max" if is_max else "add", length, taps, source, then=divide)
        picked = problem.units, *(axis.outputs for axis in problem.axes), problem.width
        windows = Strided(source, list(map(operator.mul, steps, (1, *(axis.stride for axis in problem.axes), 1))))
        self.copy(picked, windows, Strided(RESULT, _dense_steps(picked), problem.data_type))

    def _padded(self, dims: tuple[int, ...], room: Place) -> Place:
        """The source as floats, in an array of (units, *spatial, width) that includes the padding."""
        problem, steps = self._problem, _dense_steps(dims)
        real = problem.units, *(axis.size for axis in problem.axes), problem.width
        if real == dims and problem.data_type == "f32":
            return SOURCE
        if real != dims:
            bits = _MINUS_INFINITY if problem.algorithm == "max" else 0  # as integers, since scratch may hold NaN
            self.map(
                "linear", math.prod(dims), room, room, data_type="s32", alpha=0, beta=bits, purpose="fill the padding:"
            )
        inside = room.after(sum(axis.before * step for axis, step in zip(problem.axes, steps[1:], strict=False)))
        self.copy(real, Strided(SOURCE, _dense_steps(real), problem.data_type), Strided(inside, steps))
        return room


def _dense_steps(dims: Sequence[int]) -> list[int]:
    return [math.prod(dims[index + 1 :]) for index in range(len(dims))]
