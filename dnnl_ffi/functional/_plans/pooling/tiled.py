"""Pooling by oneDNN's pooling kernels, which are fast only without dilation and with the channels innermost.

Where the array is not like that, each tile of it is gathered into such a layout, pooled while in cache, and scattered
into the result.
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
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Job, Method, Pooling
from dnnl_ffi.functional._plans.pooling.program import PoolingProgram
from dnnl_ffi.functional._plans.pooling.segments import Run, Segment, cut, is_uncut
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Call, Place, Strided, extra
from dnnl_ffi.ops.pooling import PoolingBackward, PoolingForward

_TAPS = _GRADIENT = extra(0)


class View(NamedTuple):
    """A tile's part of an array, as (N, C, *spatial). The start and the strides count elements."""

    start: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]


def kernel_type(kernels: Kernels, problem: Pooling, job: Job) -> str:
    """Integer kernels round averages inexactly, cannot train, and have no blocked layout."""
    is_plain_max = problem.channels_last and problem.algorithm == "max" and job == "forward"
    return problem.data_type if is_plain_max and problem.item_bytes == 1 and kernels.pools_bytes else "f32"


def strip_width(problem: Pooling) -> int:
    """How many channels go into a strip, or 0 if there can be no strips.

    The channels-last kernel walks a whole row for each few vectors of channels, in jumps that the caches cannot follow.
    When strips of channels are one more spatial axis, it finishes each position before the next.
    """
    if problem.width < 64 or problem.data_type != "f32" or len(problem.axes) == 3:
        return 0
    return next((width for width in (32, 16, 8) if problem.width % width == 0), 0)


class TiledPlan(PoolingProgram):
    def __init__(self, kernels: Kernels, problem: Pooling, job: Job, probe: bool, method: Method) -> None:
        super().__init__(kernels, problem, job, probe)
        self._is_direct, self._strip = method != "tiles", strip_width(problem) if method == "strips" else 0
        self._accumulates = job == "backward" and not is_uncut(problem)  # several tiles add to one element
        (layout, block), data_type = self._layout(), kernel_type(kernels, problem, job)
        odd, runs = problem.units % block, [(0, problem.units)]
        if odd and problem.units > block:  # transposing is fast only for whole blocks, so the last repeats some planes
            last = odd if self._accumulates else block
            runs = [(0, problem.units - odd), (problem.units - last, last)]
        cuts = [cut(axis, problem.algorithm) for axis in problem.axes]
        for run, segments in itertools.product(runs, itertools.product(*cuts)):
            x, y = self._view(*run, segments, False), self._view(*run, segments, True)
            src, dst = self.desc(x.dims, layout, data_type), self.desc(y.dims, layout, data_type)
            with self.reusing_scratch():
                add = self._add_backward if job == "backward" else self._add_forward
                add(self._forward_op(src, dst, segments), x, y, src, dst)

    def run(self, source: Array, result: Array, *extras: Array, call: Call | None = None) -> bool:
        if self._accumulates:
            result.fill(0)
        return super().run(source, result, *extras, call=call)

    def _layout(self) -> tuple[str, int]:
        """The layout in which the kernel gets a tile, and the number of planes in a block of it."""
        problem, letters = self._problem, "dhw"[-len(self._problem.axes) :]
        if self._is_direct and not problem.channels_last:
            return f"nc{letters}", 1
        # Dilation gathers parts of a tile, and only strides can describe those on every build.
        if not problem.channels_last and all(axis.dilation == 1 for axis in problem.axes):
            for block in (16, 8) if problem.units >= 16 else (8, 16):
                src = self.desc((1, block, *[2] * len(letters)), layout := f"nC{letters}{block}c")
                # Even a block that is mostly padding is faster than part of a vector, but it takes memory.
                fits = problem.units >= block or 4 * block * problem.plane <= 2 * self.tuning.most_staged_bytes
                if fits and self.is_jit(PoolingForward(algorithm=problem.algorithm, src=src, kernel=2, strides=2)):
                    return layout, block
        return f"n{letters}c", 1

    def _view(self, unit: int, count: int, segments: Sequence[Segment], of_output: bool) -> View:
        problem = self._problem
        sizes = [axis.outputs if of_output else axis.size for axis in problem.axes]
        runs = [segment.outputs if of_output else segment.inputs for segment in segments]
        unit_step, *steps = (problem.width * math.prod(sizes[index:]) for index in range(len(sizes) + 1))
        dims, strides = (
            ((count, problem.width), (unit_step, 1)) if problem.channels_last else ((1, count), (0, unit_step))
        )
        return View(
            unit * unit_step + sum(run.start * step for run, step in zip(runs, steps, strict=True)),
            (*dims, *(run.length for run in runs)),
            (*strides, *(run.step * step for run, step in zip(runs, steps, strict=True))),
        )

    def _add_forward(self, op: PoolingForward, x: View, y: View, src: MemoryDesc, dst: MemoryDesc) -> None:
        workspace = self.require(op).desc.outputs.get("workspace")
        source, pooled = self._gather(SOURCE, x, src), self._place(RESULT, y, dst)
        tap_type = self._problem.tap_type
        # A workspace has dst's layout, and holds the row-major tap of each window's first maximum.
        if workspace is None:
            self.add(op, source, pooled)
        elif self._is_direct and workspace.data_type != tap_type:  # ACL's is s32 for any window
            taps, result = self.temporary(workspace.size), _TAPS.after(y.start, tap_type)
            self.add(op, source, pooled, taps)
            self.copy([math.prod(dst.dims)], Strided(taps, [1], workspace.data_type), Strided(result, [1], tap_type))
        else:
            taps = self._place(_TAPS, y, workspace)
            self.add(op, source, pooled, taps)
            self._scatter(taps, workspace, _TAPS, y, tap_type)
        self._scatter(pooled, dst, RESULT, y, self._problem.data_type)

    def _add_backward(self, op: PoolingForward, x: View, y: View, src: MemoryDesc, dst: MemoryDesc) -> None:
        forward, taps = self.require(op).desc, []
        if workspace := forward.outputs.get("workspace"):  # the gradient of a maximum needs to know where it was
            taps = [self.temporary(workspace.size)]
            self.add(op, self._gather(SOURCE, x, src), self.temporary(dst.size), *taps)
        gradient = self._place(RESULT, x, src)
        self.add(PoolingBackward(forward=forward), self._gather(_GRADIENT, y, dst), *taps, gradient)
        self._scatter(gradient, src, RESULT, x, self._problem.data_type)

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
        return array.after(view.start, tile.data_type) if self._is_direct else self.temporary(tile.size)

    def _gather(self, array: Place, view: View, tile: MemoryDesc) -> Place:
        place = self._place(array, view, tile)
        for part, part_place, tile_part, tile_place in self._parts(array, view, place, tile, self._problem.data_type):
            self.add(Reorder(src=part, dst=tile_part), part_place, tile_place)
        return place

    def _scatter(self, place: Place, tile: MemoryDesc, array: Place, view: View, data_type: str) -> None:
        attributes = Attributes(post_ops=[post_ops.Sum()]) if self._accumulates else None
        for part, part_place, tile_part, tile_place in self._parts(array, view, place, tile, data_type):
            self.add(Reorder(src=tile_part, dst=part), tile_place, part_place, attributes=attributes)

    def _parts(
        self, array: Place, view: View, place: Place, tile: MemoryDesc, data_type: str
    ) -> Iterator[tuple[MemoryDesc, Place, MemoryDesc, Place]]:
        """The parts of the view that one reorder can move, each with its part of the tile at `place`."""
        if self._is_direct:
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
