"""Pooling tile by tile: each is gathered into a fast layout, pooled while in cache, and scattered into the result."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Job, Pooling
from dnnl_ffi.functional._plans.pooling.program import PoolingProgram
from dnnl_ffi.functional._plans.pooling.segments import Run, Segment
from dnnl_ffi.functional._plans.pooling.tiling import Tile, Tiling, View
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Call, Place, Strided, extra
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.ops.pooling import PoolingBackward, PoolingForward

_TAPS = _GRADIENT = extra(0)


class TiledPlan(PoolingProgram):
    def __init__(self, kernels: Kernels, problem: Pooling, job: Job, probe: bool) -> None:
        super().__init__(kernels, problem, job, max(problem.work, problem.batch * problem.channels * problem.plane))
        self._tiling = Tiling(self, problem, job, probe)
        self._strip = _strip_width(problem) if self._tiling.is_direct and job != "backward" else 0
        probed = 0
        for tile in self._tiling:
            if probe and tile.reach > probed:
                self.probe(SOURCE.after(probed), tile.reach - probed)
                probed = tile.reach
            src, dst = (self.desc(view.dims, self._tiling.layout, self._tiling.data_type) for view in (tile.x, tile.y))
            with self.reusing_scratch():
                (self._add_backward if job == "backward" else self._add_forward)(tile, src, dst)

    def run(self, source: Array, result: Array, *extras: Array, call: Call | None = None) -> bool:
        if self._tiling.accumulates:
            result.fill(0)
        return super().run(source, result, *extras, call=call)

    def _add_forward(self, tile: Tile, src: MemoryDesc, dst: MemoryDesc) -> None:
        op = self._forward_op(src, dst, tile.segments)
        workspace = self.require(op).desc.outputs.get("workspace")
        source, pooled = self._gather(SOURCE, tile.x, src), self._place(RESULT, tile.y, dst)
        tap_type = self._problem.tap_type
        # A workspace has dst's layout, and holds the row-major tap of each window's first maximum.
        if workspace is None:
            self.add(op, source, pooled)
        elif self._tiling.is_direct and workspace.data_type != tap_type:  # ACL's is s32 for any window
            taps, result = self.temporary(workspace.size), _TAPS.after(tile.y.start, tap_type)
            self.add(op, source, pooled, taps)
            self.copy([math.prod(dst.dims)], Strided(taps, [1], workspace.data_type), Strided(result, [1], tap_type))
        else:
            taps = self._place(_TAPS, tile.y, workspace)
            self.add(op, source, pooled, taps)
            self._scatter(taps, workspace, _TAPS, tile.y, tap_type)
        self._scatter(pooled, dst, RESULT, tile.y, self._problem.data_type)

    def _add_backward(self, tile: Tile, src: MemoryDesc, dst: MemoryDesc) -> None:
        op = self._forward_op(src, dst, tile.segments)
        forward, taps = self.require(op).desc, []
        if workspace := forward.outputs.get("workspace"):  # the gradient of a maximum needs to know where it was
            taps = [self.temporary(workspace.size)]
            self.add(op, self._gather(SOURCE, tile.x, src), self.temporary(dst.size), *taps)
        gradient = self._place(RESULT, tile.x, src)
        self.add(PoolingBackward(forward=forward), self._gather(_GRADIENT, tile.y, dst), *taps, gradient)
        self._scatter(gradient, src, RESULT, tile.x, self._problem.data_type)

    def _forward_op(self, src: MemoryDesc, dst: MemoryDesc, segments: Sequence[Segment]) -> PoolingForward:
        if self._strip:
            strips = Run(0, src.dims[1] // self._strip, 1)
            segments = [*segments, Segment(strips, strips, kernel=1, stride=1, before=0, after=0)]
            layout = CHANNELS_LAST[2 + len(segments)]
            src, dst = (
                self.desc((n, self._strip, *rest, strips.length), layout) for n, _, *rest in (src.dims, dst.dims)
            )
        return PoolingForward(
            algorithm=self._problem.algorithm,
            src=src,
            dst=dst,
            kernel=[segment.kernel for segment in segments],
            strides=[segment.stride for segment in segments],
            padding_l=[segment.before for segment in segments],
            padding_r=[segment.after for segment in segments],
            prop_kind="forward_inference" if self._job == "forward" else "forward_training",
        )

    def _place(self, array: Place, view: View, tile: MemoryDesc) -> Place:
        """Where the kernel finds this view of the array."""
        return array.after(view.start, tile.data_type) if self._tiling.is_direct else self.temporary(tile.size)

    def _gather(self, array: Place, view: View, tile: MemoryDesc) -> Place:
        place = self._place(array, view, tile)
        for part, part_place, tile_part, tile_place in self._parts(array, view, place, tile, self._problem.data_type):
            self.add(Reorder(src=part, dst=tile_part), part_place, tile_place)
        return place

    def _scatter(self, place: Place, tile: MemoryDesc, array: Place, view: View, data_type: str) -> None:
        attributes = Attributes(post_ops=[post_ops.Sum()]) if self._tiling.accumulates else None
        for part, part_place, tile_part, tile_place in self._parts(array, view, place, tile, data_type):
            self.add(Reorder(src=tile_part, dst=part), tile_place, part_place, attributes=attributes)

    def _parts(
        self, array: Place, view: View, place: Place, tile: MemoryDesc, data_type: str
    ) -> Iterator[tuple[MemoryDesc, Place, MemoryDesc, Place]]:
        """The parts of the view that one reorder can move, each with its part of the tile at `place`."""
        if self._tiling.is_direct:
            return
        # oneDNN counts 3 elements with a stride of 2 as 6, and refuses them in rows of 5. So the last one goes apart.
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


def _strip_width(problem: Pooling) -> int:
    """How many channels go into a strip, or 0 if strips would not be faster.

    The channels-last kernel walks a whole row for each 32 channels, in jumps that the caches cannot follow. When strips
    of channels are one more spatial axis, it finishes each position before the next. That takes an inner call for each
    position, so the fewer the channels, the larger the arrays have to be for it to pay.
    """
    size = 4 * problem.units * problem.width * (problem.plane + math.prod(axis.outputs for axis in problem.axes))
    is_large = problem.width >= 64 and size * problem.width >= 256 * Tuning.strip_bytes
    if not is_large or problem.data_type != "f32" or len(problem.axes) == 3:
        return 0
    return next((width for width in (32, 16, 8) if problem.width % width == 0), 0)
