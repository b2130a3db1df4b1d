"""How a pooling is cut into tiles, and in which layout and type the kernel gets them.

oneDNN pools fast only without dilation, and with the channels innermost. A tile is a part of the problem that has no
dilation and fits in cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.pooling.geometry import Job, Pooling
from dnnl_ffi.functional._plans.pooling.segments import Run, Segment, cut
from dnnl_ffi.functional._plans.program import ITEM_BYTES, Program
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.ops.pooling import PoolingForward


class View(NamedTuple):
    """A tile's part of an array, as (N, C, *spatial). The start and the strides count elements."""

    start: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]


class Tile(NamedTuple):
    x: View
    y: View
    segments: Sequence[Segment]  # one for each spatial axis
    reach: int  # so many elements from the start of x cover this tile and all before it


class Tiling:
    def __init__(self, program: Program, problem: Pooling, job: Job, probe: bool) -> None:
        self._problem, self._clips = problem, problem.algorithm == "avg_include_padding"
        # Integer kernels round averages inexactly, cannot train, and have no blocked layout.
        keeps_type = problem.channels_last and problem.algorithm == "max" and job == "forward"
        self.data_type = problem.data_type if keeps_type and problem.data_type != "s32" else "f32"

        uncut = [cut(axis, axis.size + axis.span + axis.before + axis.after, self._clips) for axis in problem.axes]
        is_fast_enough = problem.channels_last or problem.work <= Tuning.unstaged_taps
        self.is_direct = is_fast_enough and self.data_type == problem.data_type and self._is_whole(uncut)
        """Whether the kernel works on the arrays themselves, rather than on copies in scratch memory."""
        self.layout, self._block = self._layout(program)

        size = (
            program.tuning.staged_bytes
            if not self.is_direct
            else program.tuning.probed_bytes
            if probe
            else Tuning.direct_bytes
        )
        self._elements = size // ITEM_BYTES[self.data_type]
        if not self.is_direct:
            lanes = self._block if problem.units < self._block else 1
            self._segments = self._cut_axes(self._elements // (problem.width * self._block), lanes)
        elif job != "backward":  # some rows of one image are dense too
            self._segments = [self._cut_axes(self._elements // problem.width, 1)[0], *uncut[1:]]
        else:
            self._segments = uncut
        self.accumulates = job == "backward" and not self._is_whole(self._segments)
        """Whether several tiles add to one element of the result."""

    def __iter__(self) -> Iterator[Tile]:
        height, unit_size = self._problem.axes[0].size, self._problem.width * self._problem.plane
        for first, count in self._runs_of_units():
            for segments in itertools.product(*self._segments):
                rows = segments[0].inputs
                unread_rows = height - rows.start - rows.length if self.is_direct else 0
                reach = (first + count) * unit_size - unread_rows * unit_size // height
                runs = [(first + index, 1) for index in range(count)] if segments[0].lanes > 1 else [(first, count)]
                for run in runs:
                    yield Tile(self._view(*run, segments, False), self._view(*run, segments, True), segments, reach)

    def _is_whole(self, segments_by_axis: Sequence[Sequence[Segment]]) -> bool:
        return all(
            len(segments) == 1 and segments[0].inputs == Run(0, axis.size, 1)
            for axis, segments in zip(self._problem.axes, segments_by_axis, strict=True)
        )

    def _layout(self, program: Program) -> tuple[str, int]:
        """The layout of a tile, and the number of planes of which it should have a multiple."""
        problem, letters = self._problem, "dhw"[-len(self._problem.axes) :]
        if problem.channels_last or self.is_direct:
            return f"n{letters}c" if problem.channels_last else f"nc{letters}", 1
        # Dilation gathers parts of a tile, and only strides can describe those on every build.
        for block in () if any(axis.dilation > 1 for axis in problem.axes) else (16, 8):
            layout = f"nC{letters}{block}c"
            src = program.desc((1, block, *[2] * len(letters)), layout)
            if program.is_jit(PoolingForward(algorithm=problem.algorithm, src=src, kernel=2, strides=2)):
                # Threads share out the rows. With one spatial axis there are none, and they share out the blocks.
                return layout, block * (1 if len(letters) > 1 else min(program.library._get_threads(), 2))
        return f"n{letters}c", 16

    def _cut_axes(self, elements: int, lanes: int) -> list[list[Segment]]:
        """The segments of each axis, so that a plane of a tile has about so many elements."""
        axes, segments = self._problem.axes, []
        for index, axis in enumerate(axes):
            inner = math.prod(math.ceil(later.size / later.dilation) for later in axes[index + 1 :])
            size = math.ceil(axis.size / axis.dilation)
            # The inputs of one window are read twice at each cut, so a segment should be several windows long.
            length = max(elements // inner, 4 * axis.kernel)
            length = axis.span + axis.before + axis.size + axis.after if 2 * size <= 3 * length else length
            segments.append(cut(axis, length, self._clips, lanes if index == 0 else 1))
            elements = max(2 * elements // min(length, size), 1)
        return segments

    def _runs_of_units(self) -> list[tuple[int, int]]:
        """The first unit of each tile, and how many it has."""
        problem, block = self._problem, self._block
        is_dense = self._is_whole(self._segments) or not self.is_direct
        runs = pieces(problem.units, self._elements // (problem.width * problem.plane) if is_dense else 1, block)
        first, count = runs[-1]
        if count > block and count % block:  # transposing is fast only for whole blocks
            last = count % block if self.accumulates else block  # a whole block pools some planes a second time
            runs[-1:] = [(first, count - count % block), (problem.units - last, last)]
        return runs

    def _view(self, unit: int, count: int, segments: Sequence[Segment], of_output: bool) -> View:
        problem, lead = self._problem, segments[0]
        sizes = [axis.outputs if of_output else axis.size for axis in problem.axes]
        runs = [segment.outputs if of_output else segment.inputs for segment in segments]
        steps = [problem.width * math.prod(sizes[index + 1 :]) for index in range(len(sizes))]
        unit_step = steps[0] * sizes[0]
        if problem.channels_last:
            dims, strides = (count, problem.width), (unit_step, 1)
        elif lead.lanes > 1:
            lane_step = lead.lane_outputs * (1 if of_output else problem.axes[0].stride) * steps[0]
            dims, strides = (1, lead.lanes), (0, lane_step)
        else:
            dims, strides = (1, count), (0, unit_step)
        return View(
            unit * unit_step + sum(run.start * step for run, step in zip(runs, steps, strict=True)),
            (*dims, *(run.length for run in runs)),
            (*strides, *(run.step * step for run, step in zip(runs, steps, strict=True))),
        )
