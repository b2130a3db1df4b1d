"""Pooling as elementwise maxima or sums of shifted copies, which needs no channels and no transposing.

Seen as one flat run, a padded tile has each tap of an axis at a fixed distance, whatever the dilation. A binary kernel
joins the taps at every position, an axis at a time, and a reorder then picks the positions where windows start.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_ffi import post_ops
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.pooling.geometry import Pooling
from dnnl_ffi.functional._plans.pooling.program import PoolingProgram
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Place, Strided
from dnnl_ffi.functional._plans.tuning import Tuning

_MINUS_INFINITY = -(2**23)  # the bits of this float, as an s32


def shifts_are_faster(problem: Pooling) -> bool:
    """Whether `ShiftedPlan` can do the problem, and sooner than the pooling kernels."""
    axes, is_max = problem.axes, problem.algorithm == "max"
    divides_evenly = problem.algorithm == "avg_include_padding" and not any(axis.overhangs for axis in axes)
    if not (is_max or (divides_evenly and problem.data_type == "f32")) or problem.work < Tuning.shifted_taps:
        return False
    if not all(axis.stride <= axis.span and axis.kernel <= Tuning.streams for axis in axes) or problem.taps == 1:
        return False
    extents = _extents(problem)
    if (
        axes[0].span * problem.width * math.prod(extents[1:]) > Tuning.shifted_elements
        or math.prod(extents) > 4 * problem.plane
    ):
        return False
    # Each phase would be gathered and pooled apart, which is fast only with many channels last.
    has_phases = problem.width < 32 and any(axis.stride % axis.dilation for axis in axes)
    lacks_channels = (problem.width if problem.channels_last else problem.units) < 8
    is_row = is_max and len(axes) == 1 and not problem.channels_last
    return has_phases or is_row or (lacks_channels and all(axis.stride == 1 for axis in axes))


class ShiftedPlan(PoolingProgram):
    def __init__(self, kernels: Kernels, problem: Pooling, probe: bool) -> None:
        super().__init__(kernels, problem, "forward", problem.work)
        self._probe = probe
        lead, (height, *others) = problem.axes[0], _extents(problem)
        row = problem.width * math.prod(others)
        # Each cut reads a window's worth twice, so stay well above that.
        bands = pieces(lead.outputs, max(Tuning.shifted_elements // row, 2 * lead.span) // lead.stride)
        units = pieces(problem.units, Tuning.shifted_elements // (row * height) if len(bands) == 1 else 1)
        heights = [height if len(bands) == 1 else (outputs - 1) * lead.stride + lead.span for _, outputs in bands]
        self._padded, *self._spares = (self.temporary(4 * units[0][1] * heights[0] * row) for _ in range(3))
        self._filled: tuple[int, ...] = ()
        for (first, outputs), height in zip(bands, heights, strict=True):
            for unit, count in units:
                self._tile(unit, first, outputs, (count, height, *others, problem.width))

    def _tile(self, unit: int, first: int, outputs: int, dims: tuple[int, ...]) -> None:
        """Pool `outputs` rows from the `first`, by way of a padded tile of (units, *spatial, width)."""
        problem, steps = self._problem, _dense_steps(dims)
        source = self._gather(unit, first * problem.axes[0].stride - problem.axes[0].before, dims)
        joined = [(axis, step) for axis, step in zip(problem.axes, steps[1:], strict=False) if axis.kernel > 1]
        length, is_max = math.prod(dims), problem.algorithm == "max"
        for index, (axis, step) in enumerate(joined):
            length -= (axis.span - 1) * step
            taps = [source.after(tap * axis.dilation * step) for tap in range(axis.kernel)]
            source = self._spares[index % 2]
            divide = [post_ops.Eltwise("linear", 1 / problem.taps)] if index == len(joined) - 1 and not is_max else []
            self.join("max" if is_max else "add", length, taps, source, then=divide)
        sizes = [axis.outputs for axis in problem.axes]
        picked, y_steps = (dims[0], outputs, *sizes[1:], dims[-1]), _dense_steps((1, *sizes, dims[-1]))
        strides = (1, *(axis.stride for axis in problem.axes), 1)
        windows = Strided(source, [step * stride for step, stride in zip(steps, strides, strict=True)])
        target = RESULT.after(unit * y_steps[0] + first * y_steps[1], problem.data_type)
        self.copy(picked, windows, Strided(target, y_steps, problem.data_type))

    def _gather(self, unit: int, top: int, dims: tuple[int, ...]) -> Place:
        """The tile that starts at row `top`, which may lie in the padding."""
        problem, steps = self._problem, _dense_steps(dims)
        sizes, start = [axis.size for axis in problem.axes], max(top, 0)
        real = (dims[0], min(top + dims[1], sizes[0]) - start, *sizes[1:], dims[-1])
        x_steps = _dense_steps((1, *sizes, dims[-1]))
        source = SOURCE.after(unit * x_steps[0] + start * x_steps[1], problem.data_type)
        if self._probe:
            self.probe(source, math.prod(real))
        if real == dims and problem.data_type == "f32":
            return source
        corner = (0, start - top, *(axis.before for axis in problem.axes[1:]), 0)
        if real != dims and self._filled != (corner[1], real[1], dims[1]):  # else the padding is still there
            bits = _MINUS_INFINITY if problem.algorithm == "max" else 0  # as integers, since scratch may hold NaN
            in_place = self._padded, self._padded
            self.map(
                "linear", math.prod(dims), *in_place, data_type="s32", alpha=0, beta=bits, purpose="fill the padding:"
            )
        self._filled = corner[1], real[1], dims[1]
        inside = self._padded.after(sum(offset * step for offset, step in zip(corner, steps, strict=True)))
        self.copy(real, Strided(source, x_steps, problem.data_type), Strided(inside, steps))
        return self._padded


def _extents(problem: Pooling) -> list[int]:
    """The sizes of a padded plane."""
    return [max((axis.outputs - 1) * axis.stride + axis.span, axis.before + axis.size) for axis in problem.axes]


def _dense_steps(dims: Sequence[int]) -> list[int]:
    return [math.prod(dims[index + 1 :]) for index in range(len(dims))]
