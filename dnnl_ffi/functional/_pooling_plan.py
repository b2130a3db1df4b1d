"""Pooling as a chain of fast kernels.

oneDNN pools fast only without dilation, and with the channels innermost. Where the input is not like that, it is
cut into tiles, and each is gathered into such a layout, pooled while it is in cache, and scattered into the result.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi.functional._kernel import Kernel, Kernels
from dnnl_ffi.functional._pieces import pieces
from dnnl_ffi.functional._pooling_geometry import Pooling, Run, Segment
from dnnl_ffi.functional._pooling_program import PoolingProgram
from dnnl_ffi.functional._program import (
    DIRECT_BYTES,
    EXTRA,
    ITEM_BYTES,
    PROBED_BYTES,
    RESULT,
    SOURCE,
    STAGED_BYTES,
    Call,
    Place,
)
from dnnl_ffi.ops.pooling import PoolingBackward, PoolingForward

_SMALL_WORK = 1 << 12  # taps in all, for which the reorders would cost more than a slow kernel does
_STRIPS_BYTES = 4 << 20  # of input and output, from which strips are faster with 256 channels
_ACCUMULATE = Attributes(post_ops=[post_ops.Sum()])


class _View(NamedTuple):
    """A tile's part of an array, as (N, C, *spatial), in elements."""

    start: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]


class PoolingPlan(PoolingProgram):
    def __init__(self, kernels: Kernels, problem: Pooling, job: str, probe: bool) -> None:
        super().__init__(kernels, problem, job, max(problem.work, problem.batch * problem.channels * problem.plane))
        axes, letters = problem.axes, "dhw"[-len(problem.axes) :]
        # Integer kernels round averages inexactly, cannot train, and have no blocked layout.
        is_native = problem.channels_last and problem.algorithm == "max" and job == "forward"
        self._work_type = problem.data_type if is_native and problem.data_type != "s32" else "f32"
        self._own_layout = f"n{letters}c" if problem.channels_last else f"nc{letters}"

        whole = [axis.segments(axis.size + axis.span + axis.before + axis.after, self._clips) for axis in axes]
        self._direct = self._can_run_directly(whole)
        self._layout, block = (self._own_layout, 1) if self._direct else self._fast_layout(letters)
        self._strip = self._strip_width()
        most = STAGED_BYTES if not self._direct else PROBED_BYTES if probe else DIRECT_BYTES
        most //= ITEM_BYTES[self._work_type]
        width, units, unit_size = problem.width, problem.units, problem.width * problem.plane
        split = whole
        if not self._direct:
            split = self._split(most // (width * block), block if units < block else 1)
        elif job != "backward":  # some rows of one image are dense too
            split = [self._split(most // width, 1)[0], *whole[1:]]
        is_whole = self._is_whole(split)
        self._accumulates = job == "backward" and not is_whole
        probed = 0
        parts = pieces(units, most // unit_size if is_whole or not self._direct else 1, block)
        first, count = parts[-1]
        if count > block and count % block and not self._direct:  # transposing is fast only for whole blocks
            rest = count % block if self._accumulates else block  # or take some planes twice
            parts[-1:] = [(first, count - count % block), (units - rest, rest)]
        for first, count in parts:
            for segments in itertools.product(*split):
                lanes, (start, length, _) = segments[0].lanes, segments[0].inputs
                unread = axes[0].size - start - length if self._direct else 0
                reach = (first + count) * unit_size - unread * unit_size // axes[0].size
                if probe and reach > probed:
                    self.probe(SOURCE.after(probed), reach - probed)
                    probed = reach
                for unit, number in [(first + index, 1) for index in range(count)] if lanes > 1 else [(first, count)]:
                    with self.reusing_scratch():
                        self._tile(unit, number, segments)

    def run(self, source: Array, result: Array, extra: Array | None = None, call: Call | None = None) -> bool:
        if self._accumulates:
            result.fill(0)
        return super().run(source, result, extra, call)

    @property
    def _clips(self) -> bool:
        return self._problem.algorithm == "avg_include_padding"

    def _is_whole(self, split: Sequence[Sequence[Segment]]) -> bool:
        return all(
            len(segments) == 1 and segments[0].inputs == Run(0, axis.size, 1)
            for axis, segments in zip(self._problem.axes, split, strict=True)
        )

    def _can_run_directly(self, whole: Sequence[Sequence[Segment]]) -> bool:
        problem = self._problem
        if self._work_type != problem.data_type or not self._is_whole(whole):
            return False
        return problem.channels_last or problem.work <= _SMALL_WORK

    def _strip_width(self) -> int:
        """The kernel walks a whole row for each 32 channels, in jumps that the caches cannot follow through memory.

        With such strips of channels as one more spatial axis, it finishes each position before the next. That takes
        a call for each position, so the fewer the channels, the larger the arrays have to be to gain.
        """
        problem = self._problem
        if not self._direct or problem.data_type != "f32" or self._job == "backward" or len(problem.axes) == 3:
            return 0
        size = 4 * problem.units * problem.width * (problem.plane + math.prod(axis.outputs for axis in problem.axes))
        if problem.width < 64 or size * problem.width < 256 * _STRIPS_BYTES:
            return 0
        return next((width for width in (32, 16, 8) if problem.width % width == 0), 0)

    def _fast_layout(self, letters: str) -> tuple[str, int]:
        """The layout of a tile, and the number of planes that it likes."""
        problem = self._problem
        if problem.channels_last:
            return self._own_layout, 1
        # Dilation gathers parts of a tile, and only strides can describe those on every build.
        for block in () if any(axis.dilation > 1 for axis in problem.axes) else (16, 8):
            src = self.desc((1, block, *[2] * len(letters)), f"nC{letters}{block}c")
            if self.is_jit(PoolingForward(algorithm=problem.algorithm, src=src, kernel=2, strides=2)):
                # Rows are shared among threads. Without rows, only blocks are.
                return f"nC{letters}{block}c", block * (1 if len(letters) > 1 else min(self.library._get_threads(), 2))
        return f"n{letters}c", 16

    def _split(self, most: int, lanes: int) -> list[list[Segment]]:
        """The segments of each axis, so that a tile's plane has about `most` elements."""
        axes, split = self._problem.axes, []
        for index, axis in enumerate(axes):
            inner = math.prod(math.ceil(later.size / later.dilation) for later in axes[index + 1 :])
            size = math.ceil(axis.size / axis.dilation)
            # Each cut reads a window's worth twice, so stay well above that.
            length = max(most // inner, 4 * axis.kernel)
            length = axis.span + axis.before + axis.size + axis.after if 2 * size <= 3 * length else length
            split.append(axis.segments(length, self._clips, lanes if index == 0 else 1))
            most = max(2 * most // min(length, size), 1)
        return split

    def _view(self, unit: int, count: int, segments: Sequence[Segment], of_output: bool) -> _View:
        problem, lead = self._problem, segments[0]
        sizes = [axis.outputs if of_output else axis.size for axis in problem.axes]
        runs = [segment.outputs if of_output else segment.inputs for segment in segments]
        width = problem.width
        steps = [width * math.prod(sizes[index + 1 :]) for index in range(len(sizes))]
        unit_step = steps[0] * sizes[0]
        if problem.channels_last:
            dims, strides = (count, width), (unit_step, 1)
        elif lead.lanes > 1:
            lane_step = lead.lane_outputs * (1 if of_output else problem.axes[0].stride) * steps[0]
            dims, strides = (1, lead.lanes), (0, lane_step)
        else:
            dims, strides = (1, count), (0, unit_step)
        return _View(
            unit * unit_step + sum(run.start * step for run, step in zip(runs, steps, strict=True)),
            (*dims, *(run.length for run in runs)),
            (*strides, *(run.step * step for run, step in zip(runs, steps, strict=True))),
        )

    def _tile(self, unit: int, count: int, segments: Sequence[Segment]) -> None:
        job, data_type = self._job, self._problem.data_type
        x, y = (self._view(unit, count, segments, of_output) for of_output in (False, True))
        src, dst = (self.desc(view.dims, self._layout, self._work_type) for view in (x, y))
        forward = self._forward(src, dst, segments)
        chosen: Kernel = self.find(forward) or self.kernels.require(forward)
        workspace = chosen.desc.outputs.get("workspace")
        taps = []
        if workspace and job == "backward":
            taps = [self.temporary(workspace.size)]
            self.add(forward, self._gather(SOURCE, x, src), self.temporary(dst.size), *taps)
        if job == "backward":
            gradient = self._place(RESULT, x, src)
            self.add(PoolingBackward(forward=chosen.desc), self._gather(EXTRA, y, dst), *taps, gradient)
            self._scatter(gradient, src, RESULT, x, data_type)
            return
        pooled = self._place(RESULT, y, dst)
        taps = [self._place(EXTRA, y, workspace)] if workspace else []
        self.add(forward, self._gather(SOURCE, x, src), pooled, *taps)
        self._scatter(pooled, dst, RESULT, y, data_type)
        if workspace:  # it has dst's layout, and holds the row-major tap of each window's first maximum
            self._scatter(taps[0], workspace, EXTRA, y, self._problem.tap_type)

    def _forward(self, src: MemoryDesc, dst: MemoryDesc, segments: Sequence[Segment]) -> PoolingForward:
        if self._strip:
            groups = Run(0, src.dims[1] // self._strip, 1)
            segments = [*segments, Segment(groups, groups, kernel=1, stride=1, before=0, after=0)]
            layout = CHANNELS_LAST[2 + len(segments)]
            src, dst = (
                self.desc((n, self._strip, *rest, groups.length), layout) for n, _, *rest in (src.dims, dst.dims)
            )
        _, _, window, strides, before, after, _, _ = zip(*segments, strict=True)
        return PoolingForward(
            algorithm=self._problem.algorithm,
            src=src,
            dst=dst,
            kernel=window,
            strides=strides,
            padding_l=before,
            padding_r=after,
            prop_kind="forward_inference" if self._job == "forward" else "forward_training",
        )

    def _place(self, array: Place, view: _View, tile: MemoryDesc) -> Place:
        return array.after(view.start, tile.data_type) if self._direct else self.temporary(tile.size)

    def _gather(self, array: Place, view: _View, tile: MemoryDesc) -> Place:
        place = self._place(array, view, tile)
        for part, part_place, tile_part, tile_place in self._parts(array, view, place, tile, self._problem.data_type):
            self.add(Reorder(src=part, dst=tile_part), part_place, tile_place)
        return place

    def _scatter(self, place: Place, tile: MemoryDesc, array: Place, view: _View, data_type: str) -> None:
        attributes = _ACCUMULATE if self._accumulates else None
        for part, part_place, tile_part, tile_place in self._parts(array, view, place, tile, data_type):
            self.add(Reorder(src=tile_part, dst=part), tile_place, part_place, attributes=attributes)

    def _parts(
        self, array: Place, view: _View, place: Place, tile: MemoryDesc, data_type: str
    ) -> Iterator[tuple[MemoryDesc, Place, MemoryDesc, Place]]:
        """The parts of the view, each with its part of the tile at `place`. None if the tile is the view."""
        if self._direct:
            return
        # oneDNN takes every other element of 5 for 6 elements, which overlap the next row. So the last goes apart.
        choices = []
        for size, stride in zip(view.dims, view.strides, strict=True):
            spills = any(
                n > 1 and stride < outer < size * stride for n, outer in zip(view.dims, view.strides, strict=True)
            )
            choices.append([(0, size - 1), (size - 1, 1)] if spills else [(0, size)])
        for choice in itertools.product(*choices):
            offsets, dims = zip(*choice, strict=True)
            start, tile_start = (sum(map(operator.mul, offsets, steps)) for steps in (view.strides, tile.strides))
            tile_part = tile if dims == view.dims else self.strided(dims, tile.strides, tile.data_type)
            part = self.strided(dims, view.strides, data_type)
            yield part, array.after(view.start + start, data_type), tile_part, place.after(tile_start, tile.data_type)
